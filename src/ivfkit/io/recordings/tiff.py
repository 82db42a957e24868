"""Recordings stored as a TIFF with one page for each frame."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from PIL import Image

from ivfkit.domain.errors import InputError
from ivfkit.io import tiff_metadata
from ivfkit.io.images import (
    DECODING_ERRORS,
    Photograph,
    decode_tiff_page,
    translate_decoding_errors,
)
from ivfkit.io.recordings.frames import (
    FrameDecoder,
    FrameSource,
    RecordingTooLongError,
    create_failing_decoder,
)

MAX_PAGES = 20_000  # Pillow's seek time is quadratic in the page count


@dataclass(frozen=True, kw_only=True)
class TiffFrames(FrameSource):
    path: Path
    frame_step: int
    plane_step: int
    """The page strides between consecutive frames and between consecutive focal planes."""

    @property
    def central_plane(self) -> int:
        return self.planes[len(self.planes) // 2]

    def iter_decoders(self, indices: Sequence[int], plane: int) -> Iterator[FrameDecoder]:
        with _open_stack(self.path) as stack:
            for index in indices:
                try:
                    with translate_decoding_errors():
                        stack.seek(index * self.frame_step + plane * self.plane_step)
                        page = decode_tiff_page(stack)
                except InputError as error:
                    yield create_failing_decoder(str(error))
                else:
                    yield partial(Photograph, page.grey, page.scale)


def _open_stack(path: Path) -> Image.Image:
    with translate_decoding_errors():
        if not path.is_file():
            raise InputError("It is not a file that can be opened.")
        return Image.open(path, formats=["TIFF"])


def open_tiff(path: Path) -> FrameSource:
    """Return the pages at `path` as frames, split into planes where ImageJ or OME declares them."""
    with _open_stack(path) as stack:
        with translate_decoding_errors():
            sizes = tiff_metadata.parse_axis_sizes(tiff_metadata.read_description(stack))
        page_count = 1
        with suppress(*DECODING_ERRORS):  # the last page, or a truncated file
            while page_count <= MAX_PAGES:
                stack.seek(page_count)
                page_count += 1
    if max(page_count, sizes["Z"]) > MAX_PAGES:
        raise RecordingTooLongError(
            f"It has over {MAX_PAGES:,} pages. Export fewer frames or focal planes."
        )
    strides = tiff_metadata.compute_page_strides(sizes)
    frame_count = page_count // strides["T"]
    if [*sizes][-1] != "T":
        frame_count = min(frame_count, sizes["T"])
    return TiffFrames(
        numbers=tuple(range(1, frame_count + 1)),
        planes=tuple(range(sizes["Z"])),
        path=path,
        frame_step=strides["T"],
        plane_step=strides["Z"],
    )
