"""Labelled recordings for training, and checks of their labels against their frames."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ivfkit.domain.embryo import Stage
from ivfkit.domain.errors import InputError
from ivfkit.domain.events import PHASES, Event
from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.network import Segmenter
from ivfkit.io.recordings.discovery import Recording
from ivfkit.io.recordings.timing import TimingOptions
from ivfkit.timelapse.emissions import StarterStager
from ivfkit.timelapse.events import Timeline
from ivfkit.timelapse.feature_series import FeatureSeries
from ivfkit.timelapse.refinement import decode_track
from ivfkit.timelapse.tracking import track_embryo
from ivfkit.timelapse.training.metrics import UNLABELLED, PhaseLabels, assign_phases

_MAX_T2_ERROR_HOURS = 4.0
_END_TOLERANCE_FRAMES = 2
_END_TOLERANCE_HOURS = 2.0
_STAGE_INDEX_BY_PHASE = np.array([list(Stage).index(phase.stage) for phase in PHASES])

PhaseSpans = Mapping[Event, tuple[int, int]]
"""The first and last frame number of each phase."""


class LabelConflictError(InputError):
    """A recording's labels are inconsistent with its frames."""


@dataclass(frozen=True)
class LabelledRecording:
    """`labels` has one row for each row of `series`."""

    embryo: str
    patient: str
    series: FeatureSeries
    labels: PhaseLabels


def build_labelled_recording(
    recording: Recording,
    patient: str,
    events: Mapping[Event, float],
    spans: PhaseSpans,
    timing: TimingOptions,
    network: Segmenter,
) -> LabelledRecording:
    """Return `recording` with labels from `spans` in frame numbers, or else `events` in hours.

    Raises `LabelConflictError` if the labels are inconsistent with the frames.
    """
    source = recording.open()
    for event, (first, _) in spans.items():
        if first > source.numbers[-1] + _END_TOLERANCE_FRAMES:
            raise LabelConflictError(
                f"{event} is labelled at frame {first}, and its last frame is {source.numbers[-1]}."
            )
    hours = timing.hours(recording, source)
    end_hours = np.inf
    if spans:
        numbers, times = np.array(source.numbers)[~np.isnan(hours)], hours[~np.isnan(hours)]
        events = {e: float(np.interp(first, numbers, times)) for e, (first, _) in spans.items()}
        end_hours = float(np.interp(max(last for _, last in spans.values()), numbers, times))
    series, timeline = decode_track(track_embryo(source, hours, network), StarterStager(), {})
    phases = assign_phases(series.hours, events, UNLABELLED)
    phases[series.hours > end_hours] = UNLABELLED
    labels = PhaseLabels(series.hours, phases, events)
    if reasons := list(_iter_label_conflicts(labels, timeline)):
        raise LabelConflictError(" ".join(reasons))
    return LabelledRecording(recording.name, patient, series, labels)


def _iter_label_conflicts(labels: PhaseLabels, timeline: Timeline) -> Iterator[str]:
    """Yield a message for each conflict. A doubtful t2 is ignored, to keep difficult embryos."""
    events, last_hours = labels.events, float(labels.hours[-1])
    if list(events.values()) != sorted(events.values()):
        yield "Its events are out of order."
    if late_events := [
        event for event, time in events.items() if time > last_hours + _END_TOLERANCE_HOURS
    ]:
        label = f"{late_events[0]} is labelled at {events[late_events[0]]:.1f} h"
        yield f"{label}, and the embryo is last seen at {last_hours:.1f} h."
    if Event.T2 in events and Event.T2 in timeline.events and Event.T2 not in timeline.doubtful:
        decoded_hours = timeline.events[Event.T2].estimate
        if abs(decoded_hours - events[Event.T2]) > _MAX_T2_ERROR_HOURS:
            yield f"t2 is labelled at {events[Event.T2]:.1f} h, and shows at {decoded_hours:.1f} h."
    if (rate := _compute_stage_mismatch_rate(labels.phases, timeline.phases, events)) > 0.15:
        yield f"{rate:.0%} of its frames are two stages or more from their labels."


def _compute_stage_mismatch_rate(
    labelled: FloatArray, decoded: FloatArray, events: Mapping[Event, float]
) -> float:
    """Return the fraction of frames decoded two or more stages from their label.

    Frames from the last labelled event on are excluded, because annotation may have stopped there.
    """
    is_compared = (labelled != UNLABELLED) & (labelled < max(event.order for event in events))
    distances = np.abs(_STAGE_INDEX_BY_PHASE[labelled] - _STAGE_INDEX_BY_PHASE[decoded])
    return float((distances[is_compared] > 1).sum() / max(int(is_compared.sum()), 1))
