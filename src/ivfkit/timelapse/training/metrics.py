"""Agreement of predicted events and phases with reference labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ivfkit.domain.durations import Durations
from ivfkit.domain.estimate import Estimate
from ivfkit.domain.events import PHASES, TOLERANCE_HOURS, Event
from ivfkit.domain.typing import FloatArray

UNLABELLED = -1
_MIN_BOOTSTRAP_PATIENTS = 5


@dataclass(frozen=True)
class PhaseLabels:
    """Reference labels. `phases` has each frame's index in `PHASES`, or `UNLABELLED`."""

    hours: FloatArray
    phases: FloatArray
    events: Mapping[Event, float]

    @property
    def scored_events(self) -> list[Event]:
        """The events that have a tolerance and lie within the range of `hours`."""
        first, last = self.hours[[0, -1]]
        return [e for e, t in self.events.items() if e in TOLERANCE_HOURS and first < t <= last]


@dataclass(frozen=True)
class RecordingScore:
    """`errors` are predicted minus labelled hours, with NaN for a missed event.

    `later_event_count` counts predicted events after the last labelled one.
    """

    frame_count: int
    correct_frame_count: int
    errors: Mapping[Event, float]
    later_event_count: int

    @property
    def within_tolerance(self) -> list[Event]:
        return [e for e, error in self.errors.items() if abs(error) <= TOLERANCE_HOURS[e] + 1e-6]


def score_recording(
    labels: PhaseLabels, phases: FloatArray, events: Mapping[Event, float]
) -> RecordingScore:
    """Return the agreement of the predicted `phases` and `events` with `labels`."""
    is_labelled = labels.phases != UNLABELLED
    last_order = max(event.order for event in labels.events)
    return RecordingScore(
        frame_count=int(is_labelled.sum()),
        correct_frame_count=int((phases == labels.phases)[is_labelled].sum()),
        errors={e: events.get(e, np.nan) - labels.events[e] for e in labels.scored_events},
        later_event_count=sum(event.order > last_order for event in events),
    )


def assign_phases(hours: FloatArray, events: Mapping[Event, float], default: int) -> FloatArray:
    """Return the phase index at each of `hours`, and `default` before the first of `events`."""
    phases = np.full(len(hours), default)
    for event in sorted(events, key=PHASES.index):
        phases[hours >= events[event] - 1e-6] = event.order
    return phases


def score_clock_baseline(labels: PhaseLabels, durations: Durations) -> RecordingScore:
    """Return the score of a baseline that predicts each event at its median onset hour."""
    median_hours = dict(zip(PHASES, durations.onsets[:, 1].tolist(), strict=True))
    events = {event: time for event, time in median_hours.items() if time <= labels.hours[-1]}
    return score_recording(labels, assign_phases(labels.hours, events, 0), events)


def estimate_proportion(
    counts: Iterable[tuple[int, int]], patients: Sequence[str]
) -> Estimate | None:
    """Return the pooled proportion of `(successes, trials)` `counts`, or `None` with no trials.

    The 95% interval is a bootstrap over `patients`, and needs `_MIN_BOOTSTRAP_PATIENTS` of them.
    """
    _, groups = np.unique(patients, return_inverse=True)
    successes, trials = (np.bincount(groups, column) for column in np.array(list(counts)).T)
    if not trials.sum():
        return None
    proportion = float(successes.sum() / trials.sum())
    if len(successes) < _MIN_BOOTSTRAP_PATIENTS:
        return Estimate(proportion, None, None)
    resamples = np.random.default_rng(0).integers(len(successes), size=(1000, len(successes)))
    proportions = successes[resamples].sum(axis=1) / np.maximum(trials[resamples].sum(axis=1), 1)
    low, high = np.quantile(proportions, [0.025, 0.975]).tolist()
    return Estimate(proportion, low, high)
