"""Discovery of time-lapse recordings in files and directories."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ivfkit.domain.errors import InputError
from ivfkit.io.files import make_absolute
from ivfkit.io.image_discovery import (
    VIDEO_SUFFIXES,
    check_depth,
    create_traversal_filter,
    is_dangling_directory_link,
    make_natural_sort_key,
)
from ivfkit.io.recordings import image_sequences as folders
from ivfkit.io.recordings.embryoscope import list_pdb_wells, open_pdb
from ivfkit.io.recordings.frames import FrameSource, RecordingTooLongError
from ivfkit.io.recordings.image_sequences import MIN_TIMELAPSE_FRAMES
from ivfkit.io.recordings.tiff import open_tiff

MIN_FRAMES = 3

_GERI_PLANE = re.compile(r"(.+)_zid(\d{1,3})", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Recording:
    """One embryo's unopened recording. Recordings in one `folder` are one patient's.

    `open()` returns its `FrameSource`, or raises `InputError`.
    """

    name: str
    source: Path
    folder: Path
    well: int | None = None
    series: str | None = None
    frame_folders: frozenset[Path] = frozenset()
    open: Callable[[], FrameSource] = field(compare=False, repr=False)

    def contains_file(self, file: Path) -> bool:
        """Return whether `file` is the recording or one of its frames."""
        file = make_absolute(file)
        if self.series is None:
            return file == make_absolute(self.source)
        name = folders.parse_frame_name(file.name)
        return name is not None and name.series == self.series and file.parent in self.frame_folders


def find_recordings(paths: Iterable[Path], *, any_series: bool = False) -> list[Recording]:
    """Return the recordings in `paths`, at any depth, in order of name.

    Numbered images may be stills of different embryos, so they count only if their names or
    directories identify frames, or if `any_series` is true.
    """
    recordings: list[Recording] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        recordings += (
            _RecordingWalker(path, any_series).walk_directory(path)
            if path.is_dir()
            else _find_in_files([path], any_series)
        )
    recordings = list({(make_absolute(r.source), r.name): r for r in recordings}.values())
    names = Counter(recording.name for recording in recordings)
    return [
        r if names[r.name] == 1 else replace(r, name=f"{r.folder.name}/{r.name}")
        for r in recordings
    ]


def walk_recordings(directory: Path) -> Iterator[Recording]:
    """Yield every image sequence, video and stack below `directory`."""
    return _RecordingWalker(directory, any_series=True).walk_directory(directory)


def is_recording(path: Path) -> bool:
    """Return whether `path` is exactly one embryo's recording."""
    recordings = find_recordings([path]) if path.exists() else []
    return len(recordings) == 1 and recordings[0].source == path


def normalize_label(name: str) -> str:
    """Return a key equal for `WELL01` and `Well 1`, or `1.0` and `1`; not `1-12` and `11-2`."""
    parts = re.findall(r"\d+|[^\W\d_]+", re.sub(r"^(\d+)[.,]0+$", r"\1", name.casefold()))
    return " ".join(part.lstrip("0") or "0" for part in parts)


class _RecordingWalker:
    def __init__(self, root: Path, any_series: bool) -> None:
        self._root, self._any_series, self._is_unvisited = (
            root,
            any_series,
            create_traversal_filter(root),
        )

    def walk_directory(self, directory: Path) -> Iterator[Recording]:
        check_depth(directory, self._root)
        listing = sorted(
            folders.list_entries(directory), key=lambda entry: make_natural_sort_key(entry.name)
        )
        files = [Path(entry.path) for entry in listing if not folders.is_directory(entry)]
        file_recordings = list(_find_in_files(files, self._any_series))
        yield from file_recordings
        for recording in _find_image_sequences(directory, self._any_series):
            if not any(recording.contains_file(other.source) for other in file_recordings):
                yield recording
        for link in (Path(entry.path) for entry in listing if entry.is_symlink()):
            if self._any_series and is_dangling_directory_link(link):
                yield _create_unreadable_recording(
                    link, InputError(f"It links to {link.readlink()}, which is not there.")
                )
        for subdirectory in (Path(entry.path) for entry in listing if folders.is_directory(entry)):
            is_planes = folders.is_plane_directory(subdirectory) or folders.is_plane_copy(
                subdirectory
            )
            if not is_planes and self._is_unvisited(subdirectory):
                try:
                    yield from self._walk_subdirectory(subdirectory)
                except InputError as error:
                    yield _create_unreadable_recording(subdirectory, error)

    def _walk_subdirectory(self, directory: Path) -> Iterator[Recording]:
        """Yield the recordings in `directory`; raise `InputError` for a nearly empty well."""
        is_empty = True
        for recording in self.walk_directory(directory):
            is_empty = False
            yield recording
        if is_empty and self._any_series and folders.is_slide_well(directory):
            raise InputError(f"It has fewer than {MIN_FRAMES} frames. Export it again.")


def _find_image_sequences(directory: Path, any_series: bool) -> Iterator[Recording]:
    planes = folders.find_plane_directories(directory)
    series_keys = [
        key
        for key, series in folders.summarize_series(planes).items()
        if (series.evident and series.frames >= MIN_TIMELAPSE_FRAMES)
        or (any_series and series.frames >= MIN_FRAMES)
    ]
    sequence_directory = make_absolute(directory)
    sequence_directory = (
        sequence_directory.parent
        if folders.is_plane_directory(sequence_directory)
        else sequence_directory
    )
    for key in sorted(series_keys, key=make_natural_sort_key):
        is_only_series = len(series_keys) == 1
        yield Recording(
            name=sequence_directory.name if is_only_series else key or sequence_directory.name,
            source=directory,
            folder=sequence_directory.parent if is_only_series else sequence_directory,
            well=folders.parse_well_number(f"{key} {sequence_directory.name}"),
            series=key,
            frame_folders=frozenset(map(make_absolute, planes)),
            open=partial(folders.open_image_sequence, planes, key),
        )


def _find_in_files(files: list[Path], any_series: bool) -> Iterator[Recording]:
    videos: defaultdict[tuple[str, str], dict[int, Path]] = defaultdict(dict)
    for file in files:
        if (suffix := file.suffix.lower()) in VIDEO_SUFFIXES:
            geri = _GERI_PLANE.fullmatch(file.stem)
            videos[geri[1] if geri else file.stem, suffix][int(geri[2]) if geri else 0] = file
        elif suffix == ".pdb":
            yield from _find_in_pdb(file)
        elif suffix in (".tif", ".tiff"):
            yield from _find_in_tiff(file, MIN_FRAMES if any_series else MIN_TIMELAPSE_FRAMES)
    stems = Counter(stem for stem, _ in videos)
    for (stem, suffix), planes in videos.items():
        name = stem if stems[stem] == 1 else stem + suffix
        yield _create_file_recording(planes[max(planes)], name, partial(_open_videos, planes))


def _open_videos(planes: Mapping[int, Path]) -> FrameSource:
    from ivfkit.io.recordings.video import open_videos  # FFmpeg is slow to load

    return open_videos(planes)


def _find_in_tiff(file: Path, min_frames: int) -> Iterator[Recording]:
    try:
        if len(open_tiff(file)) >= min_frames:
            yield _create_file_recording(file, file.stem, partial(open_tiff, file))
    except InputError as error:
        names_well = min_frames == MIN_FRAMES and folders.parse_well_number(file.stem) is not None
        if names_well or isinstance(error, RecordingTooLongError):
            yield _create_unreadable_recording(file, error)


def _find_in_pdb(file: Path) -> Iterator[Recording]:
    try:
        wells = list_pdb_wells(file)
    except InputError as error:
        yield _create_unreadable_recording(file, error)
        return
    for well in wells:
        recording = _create_file_recording(
            file, f"{file.stem}_WELL{well:02}", partial(open_pdb, file, well)
        )
        yield replace(recording, folder=make_absolute(file), well=well)


def _create_file_recording(file: Path, name: str, opener: Callable[[], FrameSource]) -> Recording:
    well = folders.parse_well_number(name)
    return Recording(
        name=name, source=file, folder=make_absolute(file).parent, well=well, open=opener
    )


def _create_unreadable_recording(path: Path, error: InputError) -> Recording:
    """Return a recording whose `open` raises `error`, so that its embryo is still listed."""

    def raise_error() -> FrameSource:
        raise InputError(str(error))

    return _create_file_recording(path, path.stem, raise_error)
