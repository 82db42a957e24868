"""Single frames of a recording: the graded frame, and the frames around each event."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import cv2

from ivfkit.domain.embryo import Stage
from ivfkit.domain.errors import InputError
from ivfkit.domain.events import PHASES
from ivfkit.grading.results import GradingResult, GradingStatus
from ivfkit.imaging.transforms import CropFrame, extract_crop
from ivfkit.io.files import escape_surrogates
from ivfkit.io.image_discovery import EmbryoFiles
from ivfkit.io.images import Photograph
from ivfkit.io.recordings.discovery import Recording
from ivfkit.timelapse.events import Timeline
from ivfkit.timelapse.results import EventImages
from ivfkit.timelapse.tracking import EmbryoTrack, TrackedFrame

GRADE_WITHIN_HOURS = 2.0
_IMAGE_SIZE_PX = 200

Grader = Callable[..., Iterator[GradingResult]]
"""`grading.pipeline.grade_files` with its `model` bound."""


def grade_nearest_frame(
    hours: float, recording: Recording, track: EmbryoTrack, timeline: Timeline, grader: Grader
) -> tuple[float, GradingResult] | None:
    """Return the hour and grade of the frame nearest to `hours`, or `None` if none is in range.

    If a blastocyst is not gradable there, the first and last frames within `GRADE_WITHIN_HOURS` are
    tried.
    """
    frames = track.embryo_frames
    rows = [row for row, f in enumerate(frames) if abs(f.hours - hours) <= GRADE_WITHIN_HOURS]
    if not rows:
        return None
    nearest = min(rows, key=lambda row: abs(frames[row].hours - hours))
    stage = PHASES[timeline.phases[nearest]].stage
    if stage is not Stage.BLASTOCYST:
        planes = (track.frames.central_plane,)
        result = _grade_frame(frames[nearest], recording, track, planes, grader)
        # A cavity in the last one or two hours is too recent for the decoder to time.
        is_compacted = stage is Stage.MORULA or (timeline.suspected and rows[-1] == len(frames) - 1)
        is_early_blastocyst = is_compacted and result.status is GradingStatus.GRADED
        result = result if is_early_blastocyst else _override_stage(result, stage)
        return frames[nearest].hours, result
    attempts = []
    for row in dict.fromkeys([nearest, rows[0], rows[-1]]):
        result = _grade_frame(frames[row], recording, track, track.frames.planes, grader)
        attempts.append((frames[row].hours, result))
        if result.status is GradingStatus.GRADED:
            return attempts[-1]
    return attempts[0]


def _grade_frame(
    frame: TrackedFrame,
    recording: Recording,
    track: EmbryoTrack,
    planes: Iterable[int],
    grader: Grader,
) -> GradingResult:
    images: dict[Path, Photograph] = {}
    for plane in planes:
        name = f"frame {track.frames.numbers[frame.index]}, plane {plane}"
        try:
            path = track.frames.get_file(frame.index, plane) or recording.source / name
            images[path] = track.frames.read(frame.index, plane)
        except InputError:  # skip it; the central plane is known to be readable
            continue
    files = EmbryoFiles(escape_surrogates(recording.name), recording.folder, tuple(images))
    (result,) = grader([files], read=lambda path: [images[path]])
    return result


def _override_stage(result: GradingResult, stage: Stage) -> GradingResult:
    """Return `result` as not a blastocyst, since the timeline's `stage` is more reliable."""
    return GradingResult(
        image=result.image,
        embryo=result.embryo,
        status=GradingStatus.NOT_BLASTOCYST,
        reason=f"It is at the {stage} stage, and Gardner's grade is for blastocysts.",
        stage=stage,
        measurements=result.measurements if result.status is GradingStatus.NOT_BLASTOCYST else None,
        planes=result.planes,
        folder=result.folder,
        model=result.model,
        pictures=result.pictures,
    )


def extract_event_images(track: EmbryoTrack, timeline: Timeline) -> EventImages:
    """Return JPEG crops before and at each event, all at one scale so that expansion is visible."""
    frames = track.embryo_frames
    rows = sorted({row - offset for row in timeline.starts.values() for offset in (0, 1)})
    selected = [(frames[row].index, disc) for row in rows if (disc := frames[row].disc)]
    indices = [index for index, _ in selected]
    stream = track.frames.iter_decoders(indices, track.frames.central_plane)
    step = 2.15 * max((disc.radius for _, disc in selected), default=1) / _IMAGE_SIZE_PX
    jpegs = {}
    for (index, disc), decoder in zip(selected, stream, strict=True):
        grey = extract_crop(decoder().grey, CropFrame(disc.centre, step, step * 1j, _IMAGE_SIZE_PX))
        brightened = cv2.convertScaleAbs(grey, alpha=min(250 / (float(grey.max()) + 1), 3))
        jpegs[index] = cv2.imencode(".jpg", brightened, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
    pairs = {e.value: (frames[r - 1].index, frames[r].index) for e, r in timeline.starts.items()}
    return EventImages(jpegs, pairs)
