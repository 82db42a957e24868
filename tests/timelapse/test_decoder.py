from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from ivfkit.domain.durations import create_diffuse_prior, estimate_durations
from ivfkit.domain.events import PHASES, Event
from ivfkit.io.durations import load_shipped_durations
from ivfkit.timelapse.decoder import BEFORE_RECORDING, Emissions, sample_state_paths
from ivfkit.timelapse.events import decode_timeline, is_supported, select_reportable_events

HOURS = np.arange(1, 60, 0.25)
TYPICAL_EVENTS = {Event.PNA: 7, Event.PNF: 24, Event.T2: 26.5, Event.T3: 38, Event.T4: 39}


def create_emissions(events, hours=HOURS, first=0, strength=8.0):
    phases = np.full(len(hours), first)
    for event, onset_hours in events.items():
        phases[hours >= onset_hours] = event.order
    appearance = strength * (phases[:, None] == np.arange(len(PHASES)))
    return Emissions(hours, appearance, np.zeros_like(appearance))


def sample_paths(*hypotheses):
    return sample_state_paths(hypotheses, load_shipped_durations())[1]


def test_strong_emissions_recover_the_true_start_frames():
    median_path = np.median(sample_paths(create_emissions(TYPICAL_EVENTS)), axis=0).astype(int)
    assert HOURS[median_path[1:6]].tolist() == list(TYPICAL_EVENTS.values())
    assert median_path[0] == BEFORE_RECORDING
    assert (median_path[6:] == len(HOURS)).all()


def test_paths_are_ordered_under_random_emissions():
    noise = np.random.default_rng(0).normal(0, 3, (2, len(HOURS), len(PHASES)))
    assert (np.diff(sample_paths(Emissions(HOURS, *noise)), axis=1) >= 0).all()


def test_a_skipped_phase_begins_with_the_next():
    events = {
        event: onset_hours for event, onset_hours in TYPICAL_EVENTS.items() if event is not Event.T3
    }
    median_path = np.median(sample_paths(create_emissions(events, strength=40)), axis=0).astype(int)
    assert HOURS[median_path[Event.T3.order]] == HOURS[median_path[Event.T4.order]] == 39


def test_an_arrest_outweighs_the_prior():
    paths = sample_paths(create_emissions({Event.PNA: 7, Event.PNF: 24}, strength=1))
    assert (paths[:, Event.T2.order] == len(HOURS)).mean() > 0.9


def test_prior_samples_match_the_consensus_hours():
    """The Istanbul consensus puts t2 at 26 h and t4 at 38 h after ICSI."""
    starts = sample_paths(create_emissions({}, strength=0))[:, [Event.T2.order, Event.T4.order]]
    reached = starts[(starts < len(HOURS)).all(axis=1)]
    assert np.median(HOURS[reached], axis=0) == pytest.approx([26, 38], abs=3)


def test_hypotheses_are_weighted_by_log_prior():
    early, late = (
        create_emissions(TYPICAL_EVENTS, strength=40),
        create_emissions(TYPICAL_EVENTS | {Event.PNA: 7.25}, strength=40),
    )
    unlikely = Emissions(HOURS, late.appearance, late.onset, np.log(0.25))
    onset_hours = HOURS[sample_paths(early, unlikely)[:, Event.PNA.order]]
    assert (onset_hours == 7.25).mean() == pytest.approx(0.2, abs=0.05)


def test_unsupported_event_is_not_reported():
    starts = {
        event: int(np.searchsorted(HOURS, onset_hours))
        for event, onset_hours in TYPICAL_EVENTS.items()
    }
    emissions = create_emissions({Event.T2: 26.5})
    supported = [event for event in starts if is_supported(event, starts, emissions)]
    assert list(select_reportable_events(starts, supported)) == [Event.T2]


def test_bimodal_division_time_is_doubtful():
    early, late = (
        create_emissions(TYPICAL_EVENTS | {Event.T3: onset_hours, Event.T4: 44})
        for onset_hours in (36, 41)
    )
    bimodal = replace(early, appearance=np.maximum(early.appearance, late.appearance))
    series = SimpleNamespace(hours=HOURS, change=np.full(len(HOURS), 0.1), burst=0 * HOURS)
    timeline = decode_timeline(series, [bimodal], load_shipped_durations(), {})
    assert timeline.events[Event.T3].high - timeline.events[Event.T3].low > 2
    assert Event.T3 in timeline.doubtful
    assert Event.T2 not in timeline.doubtful


def test_durations_keep_the_prior_for_unobserved_phases():
    embryos = [
        {Event.T2: 25 + i / 10, Event.T3: 35 + i / 10, Event.T4: 35 + i / 10} for i in range(21)
    ]
    durations = estimate_durations(embryos, create_diffuse_prior())
    assert durations.lengths[Event.T2.order] == pytest.approx(10)
    assert durations.onsets[Event.T2.order] == pytest.approx([25.1, 26, 26.9])
    assert (durations.lengths[Event.M.order] == create_diffuse_prior().lengths[0]).all()


def test_t4_to_t8_under_8_hours_is_rare():
    """None of 208 Nantes embryos went from t4 to t8 in under 8 hours."""
    starts = sample_paths(create_emissions({}, np.arange(1, 100, 0.5), strength=0))
    reached = starts[
        (starts[:, Event.T4.order] > BEFORE_RECORDING) & (starts[:, Event.T8.order] < 198)
    ]
    spans = (reached[:, Event.T8.order] - reached[:, Event.T4.order]) / 2
    assert (spans < 8).mean() < 0.015
