"""Lazy discovery of an archive's embryos, one directory at a time."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from ivfkit.batch.temporary_database import sort_pairs
from ivfkit.domain.errors import InputError
from ivfkit.io import image_discovery
from ivfkit.io.files import make_absolute
from ivfkit.io.image_discovery import EmbryoFiles, find_embryos, make_natural_sort_key
from ivfkit.io.recordings import image_sequences
from ivfkit.io.recordings.discovery import Recording, find_recordings, walk_recordings
from ivfkit.io.recordings.timing import find_time_tables

_CHUNK_SIZE = 200
# Sort order of a directory's entries. A numbered directory may be a focal plane.
_IMAGE, _UNREADABLE, _NUMBERED_DIRECTORY, _DIRECTORY = b"1", b"2", b"3", b"4"

type _SortEntry = tuple[bytes, bytes]  # sort key and path
type _PathFilter = Callable[[Path], bool]


def resolve_roots(paths: Iterable[Path]) -> tuple[Path, ...]:
    """Return `paths` as absolute paths, without those that lie inside another."""
    resolved = dict.fromkeys(map(make_absolute, paths))
    for path in resolved:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
    return tuple(path for path in resolved if resolved.keys().isdisjoint(path.parents))


def iterate_stills(paths: Sequence[Path]) -> Iterator[EmbryoFiles]:
    """Yield the embryos that `find_embryos(paths)` returns, in bounded memory."""
    is_new = image_discovery.create_traversal_filter(*filter(Path.is_dir, paths))
    files = (_make_sort_entry(_IMAGE, str(path)) for path in paths if not path.is_dir())
    yield from _iterate_listing(files, is_new)
    for _, siblings in groupby(sorted(filter(Path.is_dir, paths)), lambda path: path.parent):
        yield from _iterate_siblings(list(siblings), is_new)


def _iterate_listing(listing: Iterable[_SortEntry], is_new: _PathFilter) -> Iterator[EmbryoFiles]:
    for kind, entries in groupby(sort_pairs(listing), lambda entry: entry[0][:1]):
        keyed_paths = ((key, Path(os.fsdecode(path))) for key, path in entries)
        paths = (path for _, path in keyed_paths)
        if kind == _IMAGE:
            yield from _group_embryos(keyed_paths)
        elif kind == _UNREADABLE:
            yield from (EmbryoFiles(path.name, path.parent, (path,)) for path in paths)
        elif kind == _NUMBERED_DIRECTORY:
            yield from _iterate_siblings(list(filter(is_new, paths)), is_new)
        else:
            for directory in filter(is_new, paths):
                yield from _iterate_listing(_list_directories([directory]), is_new)


def _iterate_siblings(siblings: list[Path], is_new: _PathFilter) -> Iterator[EmbryoFiles]:
    """Yield the embryos in `siblings`, listing directories of focal planes together."""
    planes = image_discovery.filter_plane_directories(siblings)
    for group in (planes, *([directory] for directory in siblings if directory not in planes)):
        yield from _iterate_listing(_list_directories(group), is_new)


def _list_directories(directories: list[Path]) -> Iterator[_SortEntry]:
    for directory in directories:
        image_discovery.check_depth(directory, Path(directory.anchor))
        try:
            with os.scandir(directory) as entries:
                kinds = ((_classify_entry(entry), entry.path) for entry in entries)
                yield from (_make_sort_entry(kind, path) for kind, path in kinds if kind)
        except OSError:
            yield _make_sort_entry(_UNREADABLE, str(directory))


def _classify_entry(entry: os.DirEntry[str]) -> bytes | None:
    if entry.name.startswith("."):
        return None
    if image_sequences.is_directory(entry):
        return (
            _DIRECTORY if image_discovery.strip_plane_numbers(entry.name) else _NUMBERED_DIRECTORY
        )
    if image_discovery.is_image(Path(entry)):
        return None if entry.is_symlink() and image_discovery.is_alias(Path(entry)) else _IMAGE
    return (
        _UNREADABLE
        if entry.is_symlink() and image_discovery.is_dangling_directory_link(Path(entry))
        else None
    )


def _make_sort_entry(kind: bytes, path: str) -> _SortEntry:
    """Return `(sort key, path)`. Files that may be planes of one embryo get the same key."""
    if kind == _IMAGE:
        key = re.sub(r"[\W_]", "", image_discovery.strip_plane_numbers(Path(path).stem)).casefold()
    else:
        key = "\0".join(make_natural_sort_key(Path(path).name)[0])
    return kind + os.fsencode(key), os.fsencode(path)


def _group_embryos(files: Iterable[tuple[bytes, Path]]) -> Iterator[EmbryoFiles]:
    """Yield the embryos of `files` in chunks that never split files with the same key."""
    chunk: list[Path] = []
    for _, same_key in groupby(files, lambda file: file[0]):
        chunk += (path for _, path in same_key)
        if len(chunk) >= _CHUNK_SIZE:
            yield from find_embryos(chunk)
            chunk = []
    yield from find_embryos(chunk)


def iterate_recordings(paths: Iterable[Path]) -> Iterator[Recording]:
    yield from find_recordings([path for path in paths if not path.is_dir()], any_series=True)
    for directory in filter(Path.is_dir, paths):
        yield from walk_recordings(directory)


def iterate_recording_files(recording: Recording, times: Path | None) -> Iterator[Path]:
    """Yield the frames or videos of `recording`, and its own tables of frame times."""
    yield from find_time_tables(recording, times)
    if recording.series is None:
        yield recording.source
        if len(planes := re.split("_zid", recording.source.name, flags=re.IGNORECASE)) > 1:
            yield from (f for f in recording.folder.iterdir() if f.name.startswith(planes[0]))
    for directory in recording.frame_folders:
        for entry in image_sequences.list_entries(directory):
            name = image_sequences.parse_frame_name(entry.name)
            if name is not None and name.series == recording.series:
                yield Path(entry.path)
