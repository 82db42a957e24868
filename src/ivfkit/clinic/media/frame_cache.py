"""Random access to the frames and focal planes of a proposal. A still has one frame."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2

from ivfkit.clinic.access import SYSTEM, Actor
from ivfkit.clinic.errors import NotFound
from ivfkit.clinic.media.proposals import get_proposal_source, get_upload_id, list_frames
from ivfkit.clinic.store import Clinic
from ivfkit.io.images import Photograph, read_image
from ivfkit.io.recordings.discovery import find_recordings
from ivfkit.io.recordings.frames import FrameSource

_FrameReader = Callable[[int, int], Photograph]


@dataclass(frozen=True)
class FrameIndex:
    """Frames and planes are indexed from 0. A still has no `hours`.

    `planes` holds the plane names, and `plane` is the index of the analysed one.
    """

    hours: tuple[float, ...]
    planes: tuple[str, ...]
    plane: int


class FrameCache:
    """An LRU cache of open recordings. Every call checks that the upload is not withdrawn."""

    def __init__(self, clinic: Clinic) -> None:
        self._clinic, self._load_cached = clinic, lru_cache(64)(self._load_frames)

    def get_frame_index(self, actor: Actor, proposal_id: int) -> FrameIndex:
        get_upload_id(self._clinic, actor, proposal_id)
        return self._load_cached(proposal_id)[0]

    def read_frame_jpeg(self, actor: Actor, proposal_id: int, position: int, plane: int) -> bytes:
        """Return the frame at `position` in focal plane index `plane`, as JPEG."""
        index = self.get_frame_index(actor, proposal_id)
        if not (0 <= position < max(1, len(index.hours)) and 0 <= plane < len(index.planes)):
            raise NotFound("There is no such frame or focal plane.")
        grey = self._load_cached(proposal_id)[1](position, plane).grey
        return cv2.imencode(".jpg", grey, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()

    def _load_frames(self, proposal_id: int) -> tuple[FrameIndex, _FrameReader]:
        proposal, directory = get_proposal_source(self._clinic, SYSTEM, proposal_id)
        if proposal.annotation is None and (graded := proposal.graded):
            files = graded.planes or (graded.image,)
            index = FrameIndex((), tuple(file.name for file in files), files.index(graded.image))
            return index, lambda _, plane: read_image(directory / files[plane])
        frame_infos = list_frames(self._clinic, SYSTEM, proposal_id)
        if not frame_infos or proposal.annotation is None:
            raise NotFound("This recording has no frame that can be shown.")
        frames = _open_recording(directory, proposal.annotation.source, proposal.source)
        planes = frames.planes
        names = tuple(f"{plane:+}" if plane else "0" for plane in planes)
        index = FrameIndex(
            tuple(info.hours for info in frame_infos), names, planes.index(frames.central_plane)
        )
        return index, lambda position, plane: frames.read(
            frame_infos[position].index, planes[plane]
        )


def _open_recording(directory: Path, source: Path, name: str) -> FrameSource:
    """Open the recording at `source`, using `name` where it holds several wells."""
    matches = [
        r for r in find_recordings([directory], any_series=True) if r.source == directory / source
    ]
    if len(matches) > 1:
        matches = [r for r in matches if r.name.rpartition("/")[2] == name.rpartition("/")[2]]
    if len(matches) != 1:
        raise NotFound("The recording cannot be found among the uploaded files.")
    return matches[0].open()
