"""Access to a recording's frames by index and focal plane, in any storage format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ivfkit.domain.errors import InputError
from ivfkit.io.images import Photograph

MAX_FRAMES = 10_000  # a week at one frame a minute

FrameDecoder = Callable[[], Photograph]
"""Decodes one frame, in any thread. A damaged or missing frame raises `InputError`."""


class RecordingTooLongError(InputError):
    """A recording exceeds a limit on frames, pages or wells."""


@dataclass(frozen=True, kw_only=True)
class FrameSource(ABC):
    """A recording's frames. It keeps no file open and holds no image.

    `numbers` are the incubator's frame numbers, which may have gaps. `hours` is set if the files
    give times; unless `from_insemination`, they count from the first frame.
    """

    numbers: tuple[int, ...]
    planes: tuple[int, ...] = (0,)
    hours: tuple[float, ...] | None = None
    from_insemination: bool = True

    def __post_init__(self) -> None:
        check_frame_count(len(self.numbers))

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def central_plane(self) -> int:
        return 0 if 0 in self.planes else self.planes[len(self.planes) // 2]

    @abstractmethod
    def iter_decoders(self, indices: Sequence[int], plane: int) -> Iterator[FrameDecoder]:
        """Yield a decoder for each of the ascending `indices` on `plane`."""

    def read(self, index: int, plane: int | None = None) -> Photograph:
        """Return the frame at the zero-based `index`, on `plane` or else the central plane."""
        if not 0 <= index < len(self) or (plane is not None and plane not in self.planes):
            raise InputError("The recording has no such frame or focal plane.")
        (decoder,) = self.iter_decoders([index], self.central_plane if plane is None else plane)
        return decoder()

    def get_file(self, index: int, plane: int) -> Path | None:
        """Return the frame's own file, or `None` if frames share a file."""
        return None

    def label(self, index: int) -> str:
        file = self.get_file(index, self.central_plane)
        return file.name if file else f"frame {self.numbers[index]}"


def check_frame_count(frame_count: int) -> None:
    if frame_count > MAX_FRAMES:
        raise RecordingTooLongError(f"It has over {MAX_FRAMES:,} frames. Export fewer.")


def create_failing_decoder(reason: str) -> FrameDecoder:
    """Return a decoder that raises `InputError` with `reason`."""

    def raise_error() -> Photograph:
        raise InputError(reason)

    return raise_error


MISSING_FRAME = create_failing_decoder("This focal plane was not recorded.")
