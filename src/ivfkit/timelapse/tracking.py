"""Embryo tracking: each frame is compared with the previous one, and a subset is segmented."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import ceil
from statistics import median

import numpy as np

from ivfkit.domain.embryo import Disc
from ivfkit.domain.errors import InputError
from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.network import Segmenter
from ivfkit.imaging.parallel import map_in_threads
from ivfkit.io.images import Photograph
from ivfkit.io.recordings.frames import FrameDecoder, FrameSource
from ivfkit.timelapse.frame_features import (
    FrameFeatures,
    compute_displacement,
    extract_frame_features,
)
from ivfkit.timelapse.motion import (
    FrameDifference,
    Patch,
    PatchSampler,
    compare_patches,
    is_blank,
    mask_stamps,
)

SEGMENTATION_INTERVAL_HOURS = 2.0
MIN_STEP_HOURS = 0.15  # closer frames differ too little to detect a division
MIN_DETECTIONS = 2

_MAX_CHUNK_FRAMES = 56  # fixed, so that results do not depend on the core count
_LARGE_CHANGE = 0.55  # a larger change triggers segmentation
_MAX_TRACKING_ERROR = 0.06  # in radii
_MIN_JUMP = 0.25


@dataclass(slots=True)
class TrackedFrame:
    """One frame of a track. `disc` is `None` where no embryo was tracked.

    `features` is `None` unless the frame was `segmented` and an embryo was detected. `jumped` marks
    a displacement of the whole embryo, as when the dish is handled.
    """

    index: int
    hours: float
    disc: Disc | None = None
    difference: FrameDifference = field(default_factory=FrameDifference)
    texture: float = 0.0
    jumped: bool = False
    segmented: bool = False
    features: FrameFeatures | None = None

    @property
    def has_large_change(self) -> bool:
        return self.difference.change > _LARGE_CHANGE


@dataclass
class EmbryoTrack:
    """`tracked_frames` is in time order, and excludes the `damaged` and `blank` frame indices."""

    frames: FrameSource
    network: Segmenter
    tracked_frames: list[TrackedFrame] = field(default_factory=list)
    damaged: dict[int, str] = field(default_factory=dict)
    blank: set[int] = field(default_factory=set)

    @property
    def embryo_frames(self) -> list[TrackedFrame]:
        return [frame for frame in self.tracked_frames if frame.disc]

    def decode_frame(self, index: int, decoder: FrameDecoder) -> Photograph | None:
        """Return the image with its stamps masked, or record it as damaged or blank."""
        try:
            image = decoder()
        except InputError as error:
            self.damaged[index] = str(error)
            return None
        if is_blank(image.grey):
            self.blank.add(index)
            return None
        return replace(image, grey=mask_stamps(image.grey))

    def segment_frames(self, frames: Iterable[TrackedFrame]) -> None:
        """Set `features` on each of `frames` that has not been segmented yet."""
        unsegmented = {frame.index: frame for frame in frames if not frame.segmented}
        indices = sorted(unsegmented)

        def segment_frame(task: tuple[int, FrameDecoder]) -> None:
            if image := self.decode_frame(*task):
                frame = unsegmented[task[0]]
                frame.features = extract_frame_features(
                    image, self.network, frame.disc, frame.index
                )
                frame.segmented = True

        stream = self.frames.iter_decoders(indices, self.frames.central_plane)
        list(map_in_threads(segment_frame, zip(indices, stream, strict=True)))


def track_embryo(source: FrameSource, hours: FloatArray, network: Segmenter) -> EmbryoTrack:
    """Return the track in the central plane, skipping frames whose `hours` is NaN.

    Frames are streamed, so memory does not grow with the number of images.
    """
    track = EmbryoTrack(source, network)
    indices: list[int] = []
    for index in np.flatnonzero(~np.isnan(hours)).tolist():
        if not indices or hours[index] - hours[indices[-1]] >= MIN_STEP_HOURS:
            indices.append(index)

    step_count = max(len(indices) - 1, 1)
    even_chunk_count = 2 * ceil(step_count / (2 * _MAX_CHUNK_FRAMES))
    chunk_length = ceil(step_count / (even_chunk_count if step_count > _MAX_CHUNK_FRAMES else 1))

    def track_from(start: int, last_disc: Disc | None = None) -> list[TrackedFrame]:
        """Track one chunk. Chunks overlap by one frame, so that each frame has a predecessor."""
        chunk = indices[start : start + chunk_length + 1]
        is_last_chunk = start + chunk_length + 1 >= len(indices)
        return _track_chunk(track, chunk, hours, last_disc, is_last_chunk=is_last_chunk)

    starts = range(0, step_count, chunk_length)
    for start, chunk in zip(starts, map_in_threads(track_from, starts), strict=True):
        last_segmented = next((f for f in reversed(track.tracked_frames) if f.segmented), None)
        if chunk and not chunk[0].disc and last_segmented and last_segmented.features:
            chunk = track_from(start, track.tracked_frames[-1].disc)  # retry from the last position
        if chunk and track.tracked_frames and chunk[0].index == track.tracked_frames[-1].index:
            overlap, duplicate = track.tracked_frames[-1], chunk.pop(0)
            overlap.segmented = True
            if duplicate.features:
                overlap.features, overlap.disc = duplicate.features, duplicate.disc
                overlap.texture = duplicate.texture
        track.tracked_frames += chunk
    _remove_false_detections(track.tracked_frames)
    _clear_empty_frames(track.tracked_frames)
    return track


def _track_chunk(
    track: EmbryoTrack,
    indices: Sequence[int],
    hours: FloatArray,
    last_disc: Disc | None,
    *,
    is_last_chunk: bool,
) -> list[TrackedFrame]:
    frames: list[TrackedFrame] = []
    previous: Patch | None = None
    second_previous: Patch | None = None
    due_hours, is_zygote = -np.inf, False
    decoders = track.frames.iter_decoders(indices, track.frames.central_plane)
    for index, decoder in zip(indices, decoders, strict=True):
        if not (image := track.decode_frame(index, decoder)):
            continue
        frame, current = TrackedFrame(index, float(hours[index])), None
        if previous:
            sampler = PatchSampler(image.grey, previous.disc.radius)
            current = sampler.track_patch(previous, previous.disc.centre)
            frame.difference = compare_patches(current, previous, second_previous, flow=is_zygote)
        is_due = frame.hours >= due_hours
        is_due |= frame.has_large_change and not frames[-1].has_large_change
        frame.segmented = is_last_chunk if index == indices[-1] else is_due
        if frame.segmented:
            due_hours = frame.hours + SEGMENTATION_INTERVAL_HOURS - MIN_STEP_HOURS / 2
            expected_disc = current.disc if current else last_disc
            frame.features = extract_frame_features(image, track.network, expected_disc, index)
        if features := frame.features:
            is_zygote, disc = features.stage.argmax() == 0, features.disc
            if current and previous and compute_displacement(previous.disc, disc) > _MIN_JUMP:
                frame.jumped = True
                realigned = sampler.track_patch(previous, disc.centre)
                frame.difference = compare_patches(realigned, previous, None, flow=False)
            if not current or compute_displacement(current.disc, disc) > _MAX_TRACKING_ERROR:
                current, previous = PatchSampler(image.grey, disc.radius).extract_patch(disc), None
        if current:
            frame.disc, frame.texture = current.disc, current.texture
        second_previous, previous = previous, current
        frames.append(frame)
    return frames


def _remove_false_detections(frames: Sequence[TrackedFrame]) -> None:
    """Clear detections whose radius or texture departs from the recent median, such as bubbles."""
    radii: list[float] = []
    textures: list[float] = []
    for frame in frames:
        if not frame.features:
            continue
        radius = frame.features.disc.radius
        if len(radii) >= 3 and (
            frame.texture < median(textures[-5:]) / 6 or not 0.5 < radius / median(radii[-5:]) < 1.7
        ):
            frame.features = None
        else:
            radii.append(radius)
            textures.append(frame.texture)


def _clear_empty_frames(frames: Sequence[TrackedFrame]) -> None:
    """Clear `disc` in undetected frames that follow a loss of texture or a large change."""
    detection_rows = [-1, *(i for i, frame in enumerate(frames) if frame.features), len(frames)]
    for start, end in pairwise(detection_rows):
        between = frames[start + 1 : end]
        if miss_count := sum(frame.segmented for frame in between):
            # A single missed detection may be a division, which is a large change too.
            is_absent, is_lost = start < 0, miss_count > 1 or end == len(frames)
            for frame in between:
                is_faint = frame.texture < frames[start].texture / 2
                is_absent = is_absent or is_faint or (is_lost and frame.has_large_change)
                frame.disc = None if is_absent else frame.disc
