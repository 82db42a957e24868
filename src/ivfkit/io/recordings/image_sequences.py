"""Recordings stored as one image file for each frame."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ivfkit.domain.errors import InputError
from ivfkit.io.images import read_image
from ivfkit.io.recordings.frames import MISSING_FRAME, FrameDecoder, FrameSource

MIN_TIMELAPSE_FRAMES = 12  # fewer could be the focal planes of a still

_IMAGE = re.compile(r"([^.].*)\.(jpe?g|png|bmp|tiff?)", re.IGNORECASE)
_PLANE_DIRECTORY = re.compile(r"F([-+]?\d{1,3})", re.IGNORECASE)
_PLANE_COPY = re.compile(r"(.+)_F([-+]?\d{1,3})")  # Nantes: embryo_dataset_F15/NAME
_WELL = re.compile(r"well[ _-]?(\d{1,3})", re.IGNORECASE)
# The first two are incubators' own names; the last is any name with a running number.
_FRAME_NAME_PATTERNS = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<series>.*?)[_ -]?(?<![a-z])RUN(?P<number>\d{1,9})(?:_F?(?P<plane>[-+]?\d{1,3}))?",
        r"(?P<series>[^_]+)_(?P<number>\d{1,9})_(?P<hours>\d{1,3}\.\d+)(?:_[^_]*)?"
        r"_(?P<plane>-?\d{1,3})",
        r"(?P<series>.*?)[_ (-]?(?P<number>\d{1,15})\)?(?:_F(?P<plane>[-+]?\d{1,3}))?\D*",
    )
)
_FRAME_COUNTER_PREFIX = re.compile(r"|(.*[_ -])?(frame|image|img|time|t)", re.IGNORECASE)


class FrameName(NamedTuple):
    """The parts of a frame's file name. `series` is the part that one recording's frames share."""

    series: str
    number: int
    plane: int | None
    hours: float | None
    is_incubator_name: bool


def parse_frame_name(file_name: str) -> FrameName | None:
    """Return the parts of `file_name`, or `None` unless it is a numbered image."""
    if image := _IMAGE.fullmatch(file_name):
        for pattern in _FRAME_NAME_PATTERNS:
            if match := pattern.fullmatch(image[1]):
                plane, hours = match["plane"], match.groupdict().get("hours")
                return FrameName(
                    match["series"],
                    int(match["number"]),
                    int(plane) if plane else None,
                    float(hours) if hours else None,
                    pattern is not _FRAME_NAME_PATTERNS[-1],
                )
    return None


def parse_well_number(name: str) -> int | None:
    """Return the number after `well` in `name`, or `None`."""
    match = _WELL.search(name)
    return int(match[1]) if match else None


def list_entries(directory: Path) -> list[os.DirEntry[str]]:
    """Return the entries of `directory` that are not hidden."""
    try:
        with os.scandir(directory) as listing:
            return [entry for entry in listing if not entry.name.startswith(".")]
    except OSError as error:
        raise InputError(f"{directory} cannot be opened: {error.strerror}.") from error


def is_directory(entry: os.DirEntry[str]) -> bool:
    """Return `entry.is_dir()`, but `False` instead of an error for a link loop."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112


def is_plane_directory(directory: Path) -> bool:
    """Return whether `directory` names a focal plane (`F0`, `F-15`), not an embryo (`F1`)."""
    match = _PLANE_DIRECTORY.fullmatch(directory.name)
    return match is not None and int(match[1]) % 5 == 0


def is_slide_well(directory: Path) -> bool:
    """Return whether `directory` is a well, such as `WELL05`, of a slide with a recording."""
    if not _WELL.fullmatch(directory.name):
        return False
    wells = [
        Path(e.path)
        for e in list_entries(directory.parent)
        if is_directory(e) and _WELL.fullmatch(e.name)
    ]
    return any(
        series.frames >= MIN_TIMELAPSE_FRAMES
        for well in wells
        for series in summarize_series(find_plane_directories(well)).values()
    )


def is_plane_copy(directory: Path) -> bool:
    """Return whether `directory` is `NAME_F15` beside `NAME`, as in the Nantes data set."""
    match = _PLANE_COPY.fullmatch(directory.name)
    return match is not None and directory.with_name(match[1]).is_dir()


def find_plane_directories(directory: Path) -> dict[Path, int]:
    """Return the focal plane of each directory that may hold frames of those in `directory`."""
    planes = {directory: 0}
    for entry in list_entries(directory):
        if is_directory(entry) and is_plane_directory(subdirectory := Path(entry.path)):
            planes[subdirectory] = int(subdirectory.name[1:])
    parent = directory.absolute().parent
    if parent.name:
        for copy in parent.parent.glob("*_F*[0-9]"):
            copy_match = _PLANE_COPY.fullmatch(copy.name)
            if copy_match and copy_match[1] == parent.name and (copy / directory.name).is_dir():
                planes[copy / directory.name] = int(copy_match[2])
    return planes


def _iter_frame_files(directories: Mapping[Path, int]) -> Iterator[tuple[FrameName, int, str]]:
    for directory, plane in directories.items():
        for entry in list_entries(directory):
            if (name := parse_frame_name(entry.name)) and not is_directory(entry):
                yield name, plane if name.plane is None else name.plane, entry.path


class SeriesSummary(NamedTuple):
    """A series' frame count; `evident` is true if its names alone identify a time-lapse."""

    frames: int
    evident: bool


def summarize_series(directories: Mapping[Path, int]) -> dict[str, SeriesSummary]:
    """Return a summary of each series of numbered images in `directories`, by series name."""
    numbers: defaultdict[str, set[int]] = defaultdict(set)
    incubator_series = set()
    for name, _, _ in _iter_frame_files(directories):
        numbers[name.series].add(name.number)
        if name.is_incubator_name:
            incubator_series.add(name.series)
    in_well = any(_WELL.fullmatch(directory.absolute().name) for directory in directories)

    def is_timelapse(series: str, count: int) -> bool:
        counts_frames = _FRAME_COUNTER_PREFIX.fullmatch(series) and (in_well or count >= 80)
        return series in incubator_series or bool(counts_frames)

    return {
        key: SeriesSummary(len(frame_numbers), is_timelapse(key, len(frame_numbers)))
        for key, frame_numbers in numbers.items()
    }


@dataclass(frozen=True, kw_only=True)
class ImageSequenceFrames(FrameSource):
    files: Mapping[tuple[int, int], str]
    """The path of each `(frame number, plane)`."""

    def iter_decoders(self, indices: Sequence[int], plane: int) -> Iterator[FrameDecoder]:
        for index in indices:
            file = self.get_file(index, plane)
            yield partial(read_image, file) if file else MISSING_FRAME

    def get_file(self, index: int, plane: int) -> Path | None:
        path = self.files.get((self.numbers[index], plane))
        return Path(path) if path else None


def open_image_sequence(directories: Mapping[Path, int], series: str) -> FrameSource:
    """Return the frames of `series` in `directories`, which map each directory to its plane."""
    files: dict[tuple[int, int], str] = {}
    hours: dict[int, float] = {}
    for name, plane, path in _iter_frame_files(directories):
        if name.series != series:
            continue
        if (existing_path := files.setdefault((name.number, plane), path)) != path:
            names = " and ".join(sorted(Path(file).name for file in (existing_path, path)))
            raise InputError(f"{names} are both frame {name.number}. Remove one.")
        if name.hours is not None:
            hours[name.number] = min(name.hours, hours.get(name.number, name.hours))
    numbers = tuple(sorted({number for number, _ in files}))
    return ImageSequenceFrames(
        numbers=numbers,
        planes=tuple(sorted({plane for _, plane in files})),
        hours=tuple(hours[n] for n in numbers) if len(hours) == len(numbers) else None,
        files=files,
    )
