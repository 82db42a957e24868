"""Event times, intervals and review flags from the decoder's sampled paths."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ivfkit.domain.durations import Durations
from ivfkit.domain.estimate import Estimate
from ivfkit.domain.events import INTERVALS, PHASES, TOLERANCE_HOURS, Event
from ivfkit.domain.typing import FloatArray
from ivfkit.timelapse.decoder import BEFORE_RECORDING, Emissions, sample_state_paths
from ivfkit.timelapse.feature_series import FeatureSeries, compute_window_mean

_MIN_LOG_RATIO = 0.3  # in log likelihood an hour
_CONTEXT_HOURS = 10.0
_MIN_T9_HOURS = 12.0
_PRONUCLEAR = (Event.PNA, Event.PNF)


def is_supported(event: Event, starts: Mapping[Event, int], emissions: Emissions) -> bool:
    """Return whether `emissions` alone, without the prior, favour `event` at its start row."""
    start, end, hours = starts[event], len(emissions.hours), emissions.hours
    if event in _PRONUCLEAR:
        end = starts.get(PHASES[event.order + 1], end)
        log_ratio = emissions.appearance[:, event.order] - emissions.appearance[:, event.order - 1]
    else:
        earlier, later = np.split(emissions.appearance, [event.order], axis=1)
        log_ratio = later.max(axis=1) - earlier.max(axis=1)
    if end == start:
        return False
    if event.cells is None:  # gradual events: use the strongest 2 h window on each side
        before = compute_window_mean(hours, log_ratio, -2, 0)[1 : start + 1]
        after = compute_window_mean(hours, log_ratio, 0, 2)[start:]
        return bool(before.min() < -_MIN_LOG_RATIO / 2 and after.max() > _MIN_LOG_RATIO)
    before = log_ratio[:start][hours[:start] >= hours[start - 1] - _CONTEXT_HOURS]
    after = log_ratio[start:end][hours[start:end] <= hours[start] + _CONTEXT_HOURS]
    contrast = after.mean() - before.mean()
    if event in _PRONUCLEAR:
        return bool(contrast > _MIN_LOG_RATIO and after.max() > 0)
    has_onset_score = emissions.onset[max(start - 1, 1) : start + 2, event.order].max() > 0
    is_plausible = after.mean() > -_MIN_LOG_RATIO
    if event is Event.T9:  # eight cells with fragments can be counted as nine for hours
        is_persistent = hours[-1] - hours[start] >= _MIN_T9_HOURS
        is_plausible = after.mean() > _MIN_LOG_RATIO / 2 and is_persistent
    min_contrast = _MIN_LOG_RATIO / 15 if has_onset_score else _MIN_LOG_RATIO
    return bool(contrast > min_contrast and is_plausible)


def select_reportable_events(
    starts: Mapping[Event, int], supported: Collection[Event]
) -> dict[Event, int]:
    """Return `starts` for the `supported` events and those that necessarily precede them."""
    last_order = max((event.order for event in supported), default=-1)
    selected = {event: start for event, start in starts.items() if event.order <= last_order}
    if Event.PNA not in supported:  # pronuclei may be visible from the start, or absent
        selected.pop(Event.PNA, None)
        if Event.PNF not in supported and Event.PNA in starts:
            selected.pop(Event.PNF, None)
    return selected


_MIN_DIVISION_CHANGE = 0.02
_MIN_CONFIDENCE = 0.9
_TEMPERED_COUNT_WEIGHT = 0.25
# The posterior is overconfident above four cells; tM, tSB and tHB are untested on real embryos.
_ALWAYS_DOUBTFUL = (*PHASES[Event.T5.order : Event.B.order], Event.HB)
_HATCHING_TOLERANCE_HOURS = 5.0
_POLAR_BODY_BURST = 1.0


class Stager(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def durations(self) -> Durations: ...

    def compute_emissions(self, series: FeatureSeries) -> list[Emissions]: ...


@dataclass(frozen=True)
class Timeline:
    """`starts` has each event's row in the series, and `phases` each row's index in `PHASES`.

    `suspected` is a final phase, from tM on, that was decoded but is not supported by the images.
    """

    events: dict[Event, Estimate]
    starts: dict[Event, int]
    doubtful: tuple[Event, ...]
    entered: tuple[Event, ...]
    intervals: dict[str, Estimate]
    phases: FloatArray
    suspected: Event | None


def decode_time_scaled(
    initial: Timeline,
    series: FeatureSeries,
    hypotheses: Sequence[Emissions],
    durations: Durations,
    entered: Mapping[Event, float],
) -> Timeline:
    """Return the timeline with durations scaled to the speed of development in `initial`.

    Appearance scores are divided by the same factor, so a slow embryo gives no more evidence.
    """
    ratios = [
        time.estimate / durations.onsets[event.order, 1]
        for event, time in initial.events.items()
        if event.order >= Event.PNF.order
    ]
    time_scale = float(np.clip(np.median(ratios or [1]), 0.7, 1.7))
    scaled = [replace(e, appearance=e.appearance / time_scale) for e in hypotheses]
    durations = durations.scale_time(time_scale)
    return decode_timeline(series, scaled, durations, entered, widen_intervals=True)


def decode_timeline(
    series: FeatureSeries,
    hypotheses: Sequence[Emissions],
    durations: Durations,
    entered: Mapping[Event, float],
    *,
    widen_intervals: bool = False,
) -> Timeline:
    """Return the timeline of posterior medians, constrained by the `entered` event hours.

    With `widen_intervals`, the intervals also cover a persistent miscount above four cells.
    """
    frame_count, hours = len(series.hours), series.hours
    constrained = [_constrain_emissions(e, series, entered) for e in hypotheses]
    emissions, paths = sample_state_paths(constrained, durations)
    median_path = np.quantile(paths, 0.5, axis=0, method="lower")
    if widen_intervals:
        tempered = _constrain_emissions(_temper_cell_counts(hypotheses[0]), series, entered)
        paths = np.vstack([paths, sample_state_paths([tempered], durations)[1]])
    medians = zip(PHASES, median_path.tolist(), strict=True)
    decoded = {event: int(row) for event, row in medians if BEFORE_RECORDING < row < frame_count}
    supported = [e for e in decoded if e in entered or is_supported(e, decoded, emissions)]
    starts = select_reportable_events(decoded, supported)

    first_phase = PHASES[int((median_path == BEFORE_RECORDING).sum()) - 1]
    if decoded and not starts:  # no supported event: use the appearance scores alone
        first_phase = PHASES[int(emissions.appearance.sum(axis=0).argmax())]
    elif Event.PNF in starts and Event.PNA not in starts:
        first_phase = Event.PNA
    phases = np.full(frame_count, first_phase.order)
    events, doubtful = {}, []
    for event, start in starts.items():
        phases[start:] = event.order
        events[event], is_precise = _estimate_event_time(event, start, paths[:, event.order], hours)
        if not is_precise or event not in supported or event in _ALWAYS_DOUBTFUL:
            doubtful.append(event)
    if first_phase is Event.PB2 and (polar_body := _detect_polar_body(series, phases, durations)):
        starts[Event.PB2], events[Event.PB2] = polar_body
        doubtful.insert(0, Event.PB2)
    events |= {event: Estimate(event_hours, None, None) for event, event_hours in entered.items()}
    suspected = [e for e in decoded if e.cells is None and e.order > phases[-1]]
    return Timeline(
        events={event: events[event] for event in PHASES if event in events},
        starts=starts,
        doubtful=tuple(event for event in doubtful if event not in entered),
        entered=tuple(entered),
        intervals=dict(_estimate_intervals(events, entered, paths, hours)),
        phases=phases,
        suspected=suspected[-1] if suspected else None,
    )


def _temper_cell_counts(emissions: Emissions) -> Emissions:
    """Return `emissions` with the evidence for counts above four cells down-weighted."""
    appearance, onset = emissions.appearance.copy(), emissions.onset.copy()
    scores = appearance[:, Event.T4.order : Event.M.order]
    scores += (1 - _TEMPERED_COUNT_WEIGHT) * (scores.max(axis=1, keepdims=True) - scores)
    onset[:, Event.T5.order : Event.M.order] *= _TEMPERED_COUNT_WEIGHT
    return replace(emissions, appearance=appearance, onset=onset)


def _estimate_event_time(
    event: Event, start: int, samples: FloatArray, hours: FloatArray
) -> tuple[Estimate, bool]:
    """Return the time of `event`, and whether the posterior lies within its tolerance."""
    observed = samples[(samples > BEFORE_RECORDING) & (samples < len(hours))]
    low, high = map(int, np.quantile(observed, [0.025, 0.975], method="nearest"))
    tolerance = TOLERANCE_HOURS.get(event, _HATCHING_TOLERANCE_HOURS)
    within_fraction = (np.abs(hours[observed] - hours[start]) <= tolerance).sum() / len(samples)
    # The event occurred after the previous frame, hence `low - 1`.
    max_error = max(hours[start] - hours[low - 1], hours[high] - hours[start])
    is_precise = within_fraction >= _MIN_CONFIDENCE and max_error <= 2 * tolerance
    return _build_estimate(hours[start], hours[low - 1], hours[high]), bool(is_precise)


def _build_estimate(*hours: float) -> Estimate:
    point, low, high = (round(float(value), 2) for value in hours)
    return Estimate(point, min(low, point), max(high, point))


def _constrain_emissions(
    emissions: Emissions, series: FeatureSeries, entered: Mapping[Event, float]
) -> Emissions:
    """Return `emissions` with no onset in an unchanged frame, and the `entered` hours enforced."""
    appearance, onset = emissions.appearance.copy(), emissions.onset.copy()
    onset[series.change < _MIN_DIVISION_CHANGE, Event.T2.order : Event.M.order] -= 25
    onset[series.change < 1e-4] -= 1e3
    for event, event_hours in entered.items():
        is_after = series.hours >= event_hours - np.minimum(emissions.steps / 2, 0.1)
        appearance[is_after, : event.order] -= 1e5
        if event is not Event.PB2:
            appearance[~is_after, event.order :] -= 1e5
    return replace(emissions, appearance=appearance, onset=onset)


def _estimate_intervals(
    events: Mapping[Event, Estimate],
    entered: Collection[Event],
    paths: FloatArray,
    hours: FloatArray,
) -> Iterator[tuple[str, Estimate]]:
    for name, (begin, end) in INTERVALS.items():
        if begin not in events or end not in events:
            continue
        span = events[end].estimate - events[begin].estimate
        pairs = paths[:, [begin.order, end.order]]
        pairs = pairs[(pairs[:, 0] > BEFORE_RECORDING) & (pairs[:, 1] < len(hours))]
        if (begin in entered and end in entered) or not len(pairs):
            yield name, Estimate(round(span, 2), None, None)
        else:
            shortest = np.maximum(hours[pairs[:, 1] - 1] - hours[pairs[:, 0]], 0)
            longest = hours[pairs[:, 1]] - hours[pairs[:, 0] - 1]
            low, high = np.quantile(shortest, 0.025), np.quantile(longest, 0.975)
            yield name, _build_estimate(span, low, high)


def _detect_polar_body(
    series: FeatureSeries, phases: FloatArray, durations: Durations
) -> tuple[int, Estimate] | None:
    """Return the row and time of tPB2 from a burst of change, or `None`.

    The polar body is too small to segment, but its extrusion is the only motion at that time.
    """
    early, _, late = durations.onsets[Event.PB2.order]
    is_in_window = (series.hours > early / 2) & (series.hours < late * 1.3)
    is_in_window &= phases == Event.PB2.order
    burst_rows = np.flatnonzero(is_in_window & (series.burst > _POLAR_BODY_BURST))
    if not len(burst_rows):
        return None
    row = int(burst_rows[series.burst[burst_rows].argmax()])
    return row, _build_estimate(*series.hours[[row, int(burst_rows[0]) - 1, int(burst_rows[-1])]])
