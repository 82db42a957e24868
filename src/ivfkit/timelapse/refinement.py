"""Coarse-to-fine decoding: decode, segment the frames around each event, and decode again."""

from collections.abc import Mapping

import numpy as np

from ivfkit.domain.errors import InputError
from ivfkit.domain.events import Event
from ivfkit.timelapse.events import Stager, Timeline, decode_time_scaled, decode_timeline
from ivfkit.timelapse.feature_series import FeatureSeries, build_feature_series
from ivfkit.timelapse.tracking import MIN_DETECTIONS, EmbryoTrack

# Frames to segment, relative to an event's initial estimate. Divisions need few, because frame
# differences time them.
_REFINEMENT_OFFSETS_HOURS = {
    Event.PNA: (-1.0, 0.0, 1.0),
    Event.PNF: (-0.75, -0.5, -0.25, 0.0, 0.25, 0.5),
    Event.T2: (-0.25, 0.0, 0.5),
    Event.T3: (-0.25, 0.25),
    Event.T4: (0.5,),
    Event.T5: (-0.25,),
    Event.SB: (-1.0, 1.0),
    Event.B: (-1.0, 1.0),
    Event.EB: (0.0,),
    Event.HB: (-1.0, 1.0),
}
_COLLAPSE_BURST = 1.2
_SHUFFLED_CHANGE = 0.5


class NoEmbryoError(InputError):
    """The recording is readable but contains no embryo."""


def _check_track(track: EmbryoTrack) -> None:
    if len(track.tracked_frames) < 2:
        reason = next(iter(track.damaged.values()), "They are blank.")
        raise InputError(f"Fewer than two of its frames can be read. {reason}")
    if sum(bool(frame.features) for frame in track.tracked_frames) < MIN_DETECTIONS:
        raise NoEmbryoError(
            "No embryo was found: the well is empty, or the frames show something else."
        )
    changes = np.array([frame.difference.change for frame in track.embryo_frames])
    is_densely_sampled = np.median(np.diff([frame.hours for frame in track.embryo_frames])) < 0.6
    stages = np.array([frame.features.stage for frame in track.tracked_frames if frame.features])
    after_compaction = np.cumsum(stages[:, 2:4].sum(axis=1) > 0.9) >= 3
    is_stage_reversed = (after_compaction & (stages[:, 0] > 0.9)).mean() > 0.15
    if is_stage_reversed or (is_densely_sampled and (changes > _SHUFFLED_CHANGE).mean() > 0.4):
        raise InputError(
            "Its frames do not follow on from each other. Check that they show one embryo and "
            "are numbered in order of time."
        )


def decode_track(
    track: EmbryoTrack, stager: Stager, entered: Mapping[Event, float], *, every_frame: bool = False
) -> tuple[FeatureSeries, Timeline]:
    """Return the feature series and timeline of `track`, with the `entered` hours fixed.

    Raises `NoEmbryoError` for an empty well, and `InputError` for unreadable or unordered frames.
    """
    _check_track(track)
    frames = track.embryo_frames
    if every_frame:
        track.segment_frames(frames)
    series = build_feature_series(frames)
    default_hypothesis = stager.compute_emissions(series)[:1]
    initial = decode_timeline(series, default_hypothesis, stager.durations, entered)
    track.segment_frames(frames[row] for row in _select_refinement_rows(series, initial))
    series = build_feature_series(frames)
    hypotheses = stager.compute_emissions(series)
    return series, decode_time_scaled(initial, series, hypotheses, stager.durations, entered)


def _select_refinement_rows(series: FeatureSeries, initial: Timeline) -> set[int]:
    times = [
        time.estimate + offset
        for event, time in initial.events.items()
        for offset in _REFINEMENT_OFFSETS_HOURS.get(event, ())
    ]
    rows = {int(np.abs(series.hours - time).argmin()) for time in times}
    # A collapse takes one or two frames, and may be over before the next segmented frame.
    is_burst = (series.burst > _COLLAPSE_BURST) & (series.rise > 0.7)
    return rows | set(np.flatnonzero(is_burst & (initial.phases >= Event.B.order)).tolist())
