"""Annotation of recordings, from their frames to `Annotation` results."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ivfkit.domain.durations import Durations
from ivfkit.domain.embryo import Stage
from ivfkit.domain.errors import InputError
from ivfkit.domain.events import PHASES, Event
from ivfkit.domain.options import AnyPath
from ivfkit.domain.typing import FloatArray
from ivfkit.grading.pipeline import grade_files
from ivfkit.imaging.network import Segmenter, get_shipped_segmenter
from ivfkit.io.files import escape_surrogates
from ivfkit.io.recordings.discovery import Recording, find_recordings
from ivfkit.io.recordings.time_tables import MAX_HOURS
from ivfkit.io.recordings.timing import TimingError, TimingOptions
from ivfkit.io.tables.options import TableSource
from ivfkit.timelapse.emissions import StarterStager
from ivfkit.timelapse.events import Stager, Timeline
from ivfkit.timelapse.findings import assess_cleavage, measure_expansion
from ivfkit.timelapse.frame_features import restrict_to_phase
from ivfkit.timelapse.key_frames import (
    GRADE_WITHIN_HOURS,
    Grader,
    extract_event_images,
    grade_nearest_frame,
)
from ivfkit.timelapse.refinement import NoEmbryoError, decode_track
from ivfkit.timelapse.results import AnnotatedFrame, Annotation, AnnotationStatus
from ivfkit.timelapse.tracking import EmbryoTrack, TrackedFrame, track_embryo
from ivfkit.timelapse.trained_stager import load_stager

RecordingSources = AnyPath | Recording | Iterable[AnyPath | Recording]

ARREST_HOURS = 24.0
_MAX_ZYGOTE_HOURS = 48.0
_MIN_GAP_HOURS = 1.5
# About half of the earliest time at which embryos reach each stage.
_MIN_STAGE_HOURS = {Stage.CLEAVAGE: 10.0, Stage.MORULA: 30.0, Stage.BLASTOCYST: 40.0}


@dataclass(frozen=True, kw_only=True)
class Annotator:
    """The models and options of an annotation run. `grade_at` and `until` are in hours."""

    timing: TimingOptions
    network: Segmenter
    stager: Stager
    grader: Grader
    grade_at: float | None = None
    until: float | None = None
    every_frame: bool = False
    pictures: bool = False

    def annotate(self, recording: Recording, entered: Mapping[Event, float]) -> Annotation:
        """Return the annotation of `recording`, with the `entered` event hours fixed.

        On invalid input, `status` and `reason` give the cause; only `TimingError` is raised.
        """
        base_result = Annotation(
            embryo=escape_surrogates(recording.name),
            status=AnnotationStatus.UNREADABLE,
            source=recording.source,
            folder=recording.folder,
            well=recording.well,
            model=f"{self.stager.name} on {self.network.name}",
        )
        try:
            source = recording.open()
            hours = self.timing.hours(recording, source)
            until_hours = np.inf if self.until is None else self.until
            if (hours <= until_hours).sum() < 2:
                raise InputError(f"It has fewer than two frames by {until_hours:g} h.")
            tracked_hours = np.where(hours <= until_hours, hours, np.nan)
            track = track_embryo(source, tracked_hours, self.network)
            entered = {event: time for event, time in entered.items() if time <= until_hours}
            _, timeline = decode_track(track, self.stager, entered, every_frame=self.every_frame)
            hours = hours[~(hours > until_hours)]
            return self._build_annotation(base_result, recording, track, hours, timeline)
        except TimingError:
            raise
        except NoEmbryoError as error:
            return replace(base_result, status=AnnotationStatus.NO_EMBRYO, reason=str(error))
        except InputError as error:
            return replace(base_result, reason=escape_surrogates(error))

    def _build_annotation(
        self,
        base_result: Annotation,
        recording: Recording,
        track: EmbryoTrack,
        hours: FloatArray,
        timeline: Timeline,
    ) -> Annotation:
        frames = track.embryo_frames
        first_hours, last_hours = frames[0].hours, frames[-1].hours
        notes, doubtful = list(_iter_tracking_notes(track, hours)), timeline.doubtful
        if timing_note := _describe_implausible_timing(frames, timeline):
            notes.insert(0, timing_note)
            doubtful = tuple(event for event in timeline.events if event not in timeline.entered)
        if suspected := timeline.suspected:
            notes.append(
                f"The last frames may show {suspected} ({suspected.meaning}), but not "
                "clearly enough to time it. Look at them."
            )
        target_hours = last_hours if self.grade_at is None else self.grade_at
        grading = grade_nearest_frame(target_hours, recording, track, timeline, self.grader)
        grade_hours, graded = grading or (None, None)
        if graded is None:
            notes.append(
                f"No frame shows it within {GRADE_WITHIN_HOURS:g} h of {target_hours:g} h to grade."
            )
        return replace(
            base_result,
            status=AnnotationStatus.ANNOTATED,
            events={event.value: time for event, time in timeline.events.items()},
            doubtful=tuple(event.value for event in doubtful),
            entered=tuple(event.value for event in timeline.entered),
            intervals=timeline.intervals,
            first_phase=PHASES[timeline.phases[0]],
            last_phase=PHASES[timeline.phases[-1]],
            first_hours=round(first_hours, 2),
            last_hours=round(last_hours, 2),
            arrested=_is_arrested(timeline, frames, self.stager.durations),
            cleavage=assess_cleavage(frames, timeline),
            expansion=measure_expansion(frames, timeline),
            grade=graded.grade if graded else None,
            grade_hours=None if grade_hours is None else round(grade_hours, 2),
            graded=graded,
            notes=tuple(notes),
            skipped=tuple(
                escape_surrogates(f"{track.frames.label(i)}: {reason}")
                for i, reason in sorted(track.damaged.items())
            ),
            planes=track.frames.planes,
            frames=tuple(_iter_annotated_frames(track, hours, timeline)),
            strip=extract_event_images(track, timeline) if self.pictures else None,
        )


def _describe_implausible_timing(frames: Sequence[TrackedFrame], timeline: Timeline) -> str | None:
    """Return a note if a stage starts before `_MIN_STAGE_HOURS`, otherwise `None`.

    This is not an error, because a warmed embryo's recording may be timed from warming.
    """
    for frame, phase in zip(frames, timeline.phases, strict=True):
        stage = PHASES[phase].stage
        if frame.hours < _MIN_STAGE_HOURS.get(stage, 0):
            return (
                f"It is at the {stage} stage at {frame.hours:.1f} h, which no embryo is. Unless "
                "the times are corrected to hours after insemination, events will be wrong or "
                "missed."
            )
    return None


def _is_arrested(timeline: Timeline, frames: Sequence[TrackedFrame], durations: Durations) -> bool:
    """Return whether the last phase outlasts `ARREST_HOURS` and its highest duration quantile."""
    phase, first_hours, last_hours = PHASES[timeline.phases[-1]], frames[0].hours, frames[-1].hours
    last_stage_index = [frame.features.stage.argmax() for frame in frames if frame.features][-1]
    if last_stage_index > list(Stage).index(phase.stage):  # the next stage may be starting
        return False
    last_event_hours = max([first_hours, *(t.high or t.estimate for t in timeline.events.values())])
    if phase.cells == 1:
        return last_hours >= _MAX_ZYGOTE_HOURS and last_hours - first_hours >= ARREST_HOURS
    max_phase_hours = max(ARREST_HOURS, durations.lengths[phase.order, -1])
    return phase.order < Event.SB.order and bool(last_hours - last_event_hours > max_phase_hours)


def _iter_annotated_frames(
    track: EmbryoTrack, hours: FloatArray, timeline: Timeline
) -> Iterator[AnnotatedFrame]:
    phases = {f.index: PHASES[p] for f, p in zip(track.embryo_frames, timeline.phases, strict=True)}
    frames_by_index = {frame.index: frame for frame in track.tracked_frames}
    phase = None
    for index in np.flatnonzero(~np.isnan(hours)).tolist():
        change = morphology = None
        if frame := frames_by_index.get(index):  # untracked frames keep the previous phase
            phase = phases.get(index)
            if phase and not np.isnan(frame.difference.change):
                change = round(frame.difference.change, 3)
            if phase and frame.features:
                morphology = restrict_to_phase(frame.features.morphology, phase.cells)
        yield AnnotatedFrame(
            index=index,
            number=track.frames.numbers[index],
            hours=round(float(hours[index]), 3),
            phase=None if index in track.damaged or index in track.blank else phase,
            change=change,
            morphology=morphology,
        )


def _iter_tracking_notes(track: EmbryoTrack, hours: FloatArray) -> Iterator[str]:
    embryo_hours = np.array([frame.hours for frame in track.embryo_frames])
    if untimed_count := int(np.isnan(hours).sum()):
        yield f"Frames left out as the table gives them no time: {untimed_count}."
    if track.blank:
        yield f"Frames left out as dark or blank: {len(track.blank)}."
    if embryo_hours[0] > track.tracked_frames[0].hours:
        yield f"No embryo shows before {embryo_hours[0]:.1f} h."
    steps = np.diff(embryo_hours)
    for row in np.flatnonzero(steps > max(_MIN_GAP_HOURS, 3 * np.median(steps))):
        gap_start, gap_end = embryo_hours[row : row + 2]
        yield f"No frame shows the embryo between {gap_start:.1f} and {gap_end:.1f} h."
    if embryo_hours[-1] < track.tracked_frames[-1].hours:
        yield f"The well is empty after {embryo_hours[-1]:.1f} h."


def annotate_recordings(
    annotator: Annotator,
    recordings: Sequence[Recording],
    entered: Sequence[Mapping[Event, float]] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> list[Annotation]:
    """Return an annotation for each recording; raise `InputError` if none can be annotated.

    `entered[i]` has the event hours that a user entered for `recordings[i]`.
    """
    results = []
    # Segmentation uses every core and decoding only one, so two recordings run concurrently.
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(annotator.annotate, recordings, entered or [{}] * len(recordings)):
            results.append(result)
            if progress:
                progress(len(results), len(recordings))
    if all(result.status is not AnnotationStatus.ANNOTATED for result in results):
        raise InputError("\n".join(f"{result.embryo}: {result.reason}" for result in results[:24]))
    return results


def create_annotator(
    *,
    times: TableSource | None = None,
    interval: float | None = None,
    start: float | None = None,
    until: float | None = None,
    grade_at: float | None = None,
    model: AnyPath | None = None,
    network: AnyPath | None = None,
    grader: AnyPath | None = None,
    every_frame: bool = False,
    pictures: bool = False,
) -> Annotator:
    """Return an `Annotator` for the options of `ivfkit.annotate`; `network` is its `segmenter`."""
    for name, hours in (("until", until), ("grade_at", grade_at)):
        if hours is not None and not 0 <= hours <= MAX_HOURS:
            message = f"{{parameter}} is in hours after insemination, from 0 to {MAX_HOURS:g}."
            raise InputError(message, parameter=name)
    timing = TimingOptions(times=times, interval_minutes=interval, start_hours=start)
    segmenter = load_annotation_segmenter(network)
    grader_path = Path(path) if (path := grader or network) else None
    return Annotator(
        timing=timing,
        network=segmenter,
        stager=StarterStager() if model is None else load_stager(Path(model), segmenter),
        grader=partial(grade_files, model=grader_path, pictures=pictures),
        grade_at=grade_at,
        until=until,
        every_frame=every_frame,
        pictures=pictures,
    )


def resolve_recordings(sources: RecordingSources) -> list[Recording]:
    """Return the recordings in `sources`; raise `InputError` for a path that has none."""
    items = [sources] if isinstance(sources, str | os.PathLike | Recording) else list(sources)
    recordings = [item for item in items if isinstance(item, Recording)]
    paths = [Path(item) for item in items if not isinstance(item, Recording)]
    recordings += find_recordings(paths, any_series=True)
    for path in paths:
        if not any(
            r.source.is_relative_to(path) or r.source.parent == path.parent for r in recordings
        ):
            raise InputError(
                f"There is no recording in {path}. Give a folder of numbered frames, a slide's "
                "folder, an AVI or MP4, a multi-page TIFF or a .pdb."
            )
    if not recordings:
        raise InputError("Give at least one recording.")
    return recordings


def load_annotation_segmenter(path: AnyPath | None) -> Segmenter:
    if path is None:
        return get_shipped_segmenter()
    from ivfkit.grading.models.custom import load_custom_segmenter

    return load_custom_segmenter(Path(path))
