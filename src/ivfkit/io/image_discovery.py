"""Discovery of image files, and grouping of the focal planes of one embryo."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ivfkit.domain.errors import InputError
from ivfkit.io.files import escape_surrogates, make_absolute

OVERLAY_SUFFIX = ".overlay.png"
MAX_FILES = 1_000_000
MAX_DEPTH = 50

CAMERA_RAW_SUFFIXES = frozenset(
    {".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".raw"}
)
# Unsupported formats are included, so that their embryos are listed as unreadable.
IMAGE_SUFFIX = re.compile(
    r"\.(jpe?g|jpe|jfif|png|bmp|tiff?|gif|webp|hei[cf]|avif|jp2|j2k|jxl|psd|p[bgp]m|tga|dcm|dicom"
    r"|czi|nd2|lif|lof|lsm|oib|oif|oir|vsi|zvi|ims|svs|ndpi)|"
    + "|".join(map(re.escape, CAMERA_RAW_SUFFIXES))
)
_IMAGE_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|II[*+]\0|MM\0[*+]|BM.{4}\0{4}|GIF8[79]a|RIFF.{4}WEBP"
    rb"|.{4}ftyp(hei[cx]|mif1|avif)",
    re.DOTALL,
)
VIDEO_SUFFIXES = frozenset({".avi", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".wmv"})
_PLANE = re.compile(
    r"(?:^|(?<=[_ .(])|(?<=-)(?=[a-z])|(?<=\d)(?=f))"
    r"(?P<mark>(?:focal[ _]?)?plane[ _]?|focus[ _]?|fp|[fz])?(?P<depth>[-+]?\d{1,3})(?=$|[_ .)-])",
    re.IGNORECASE,
)
_EMBRYO_DIRECTORY = re.compile(r"(well|embryo|emb|e)[ _-]?\d+", re.IGNORECASE)


@dataclass(frozen=True)
class EmbryoFiles:
    """One embryo's focal planes in order of depth. Embryos in one `folder` are one patient's."""

    name: str
    folder: Path
    planes: tuple[Path, ...]


@dataclass(frozen=True)
class _PlaneGroupKey:
    """What a path would share with the other planes of its embryo, if it is a focal plane."""

    directory: Path
    name: str
    mark: str
    offset: int


def find_embryos(paths: Iterable[Path]) -> list[EmbryoFiles]:
    """Return the embryos in `paths`, in the order given and by name within a directory."""
    files: dict[Path, Path] = {}
    for path in paths:
        if not os.path.lexists(path):  # a broken link is an unreadable image
            raise InputError(f"{path} does not exist.")
        for file in _walk_images(path) if path.is_dir() else [path]:
            files.setdefault(make_absolute(file), file)
            if len(files) > MAX_FILES:
                raise InputError(f"{path} holds over {MAX_FILES:,} images. Give a part of it.")
    return _disambiguate_names(_group_planes(list(files.values())))


def make_natural_sort_key(text: str) -> tuple[list[str], str]:
    """Return a sort key for `text` that orders E2 before E10."""
    return [p.zfill(20) if p.isdigit() else p for p in re.split(r"(\d+)", text.casefold())], text


def is_image(path: Path) -> bool:
    """Return whether `path` is an image, by its extension or else by its first bytes.

    Hidden files and overlays are excluded.
    """
    if path.name.startswith(".") or path.name.endswith(OVERLAY_SUFFIX):
        return False
    if IMAGE_SUFFIX.fullmatch(path.suffix.lower()):
        return True
    with suppress(OSError):
        if path.is_file():  # opening a named pipe would block
            with path.open("rb") as file:
                return _IMAGE_SIGNATURE.match(file.read(16)) is not None
    return False


def find_unread_files(paths: Iterable[Path]) -> list[Path]:
    """Return the files below the directories in `paths` that are neither images nor recordings.

    Hidden files, overlays and the operating system's thumbnail caches are excluded.
    """
    return [
        file
        for path in paths
        if path.is_dir()
        for file in _walk_files(path)
        if not (
            file.name.endswith(OVERLAY_SUFFIX)
            or file.name.casefold() in ("thumbs.db", "desktop.ini")
            or file.suffix.lower() in (*VIDEO_SUFFIXES, ".pdb")
            or is_image(file)
        )
    ]


def _get_stem(file: Path) -> str:
    """Return the name without an image extension, so that `Embryo 4.1` stays whole."""
    return file.stem if IMAGE_SUFFIX.fullmatch(file.suffix.lower()) else file.name


def strip_plane_numbers(stem: str) -> str:
    """Return `stem` without the numbers that could be focal depths."""
    return _PLANE.sub("", stem)


def filter_plane_directories(siblings: Iterable[Path]) -> list[Path]:
    """Return the `siblings` that could hold focal planes of the same embryos."""
    matches = {
        directory: plane for directory in siblings if (plane := _PLANE.fullmatch(directory.name))
    }
    signed = any(int(plane["depth"]) < 0 for plane in matches.values())
    return [directory for directory, plane in matches.items() if signed or plane["mark"]]


def create_traversal_filter(*roots: Path) -> Callable[[Path], bool]:
    """Return a predicate for whether one traversal from `roots` should enter a directory."""
    visited = {root.resolve() for root in roots}
    ancestor = {parent for root in visited for parent in root.parents}

    def is_unvisited(directory: Path) -> bool:
        """Return whether `directory` is not a link to images that are already included."""
        if not directory.is_symlink():
            return True
        target = directory.resolve()
        if target in ancestor or not visited.isdisjoint((target, *target.parents)):
            return False
        visited.add(target)
        ancestor.update(target.parents)
        return True

    return is_unvisited


def _walk_files(root: Path) -> Iterator[Path]:
    def raise_input_error(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be opened: {error.strerror}.") from error

    is_unvisited = create_traversal_filter(root)
    for directory, subdirectories, names in os.walk(
        root, onerror=raise_input_error, followlinks=True
    ):
        check_depth(Path(directory), root)
        visible_names = sorted(
            (f for f in subdirectories if not f.startswith(".")), key=make_natural_sort_key
        )
        subdirectories[:] = [name for name in visible_names if is_unvisited(Path(directory, name))]
        visible = (name for name in names if not name.startswith("."))
        yield from (Path(directory, name) for name in sorted(visible, key=make_natural_sort_key))


def _walk_images(root: Path) -> Iterator[Path]:
    for file in _walk_files(root):
        if not is_alias(file) if is_image(file) else is_dangling_directory_link(file):
            yield file


def check_depth(directory: Path, root: Path) -> None:
    """Raise `InputError` if `directory` is more than `MAX_DEPTH` levels below `root`."""
    if len(directory.parts) - len(root.parts) > MAX_DEPTH:
        raise InputError(f"{root} has directories over {MAX_DEPTH} deep. Give a subdirectory.")


def is_dangling_directory_link(path: Path) -> bool:
    """Return whether `path` is a broken link that may be a directory, as to an absent share."""
    return not path.suffix[1:].isalpha() and path.is_symlink() and not os.path.exists(path)  # noqa: PTH110


def is_alias(file: Path) -> bool:
    """Return whether `file` is a symbolic link to an image in the same directory."""
    if not file.is_symlink():
        return False
    target = Path(os.path.realpath(file))
    return target.parent == file.parent.resolve() and is_image(target) and target.is_file()


def _parse_plane_candidates(file: Path) -> Iterator[tuple[_PlaneGroupKey, int]]:
    directory, stem = make_absolute(file).parent, _get_stem(file)
    if plane := _PLANE.fullmatch(directory.name):
        ancestor, name = directory.parent, stem
        if _EMBRYO_DIRECTORY.fullmatch(ancestor.name):
            ancestor, name = ancestor.parent, f"{ancestor.name}_{name}"
        yield _PlaneGroupKey(ancestor, name, (plane["mark"] or "").lower(), -1), int(plane["depth"])
    for plane in _PLANE.finditer(stem):
        before, after = stem[: plane.start()], stem[plane.end() :]
        name = (before.rstrip("_ .(-") + after.removeprefix(")")).strip("_ .-")
        ancestor = directory
        if name.casefold() in ("", directory.name.casefold()):
            ancestor, name = directory.parent, directory.name
        yield (
            _PlaneGroupKey(ancestor, name, (plane["mark"] or "").lower(), plane.start()),
            int(plane["depth"]),
        )


def _are_plane_depths(mark: str, depths: list[int]) -> bool:
    """Return whether `depths` number planes (`E_-15, E_0`; `F0, F15`), not embryos (`F5, F10`)."""
    if len(depths) < 2 or len(set(depths)) < len(depths):
        return False
    if mark == "f":
        step = 5 if 0 in depths else 15
        return min(depths) < 0 or all(depth % step == 0 for depth in depths)
    return bool(mark) or min(depths) < 0 <= max(depths)


def _group_planes(files: list[Path]) -> list[EmbryoFiles]:
    groups: defaultdict[_PlaneGroupKey, list[tuple[int, Path]]] = defaultdict(list)
    for file in files:
        for key, depth in _parse_plane_candidates(file):
            groups[key].append((depth, file))
    embryo_by_file: dict[Path, EmbryoFiles] = {}
    for key, members in groups.items():
        planes = tuple(file for _, file in sorted(members))
        if _are_plane_depths(
            key.mark, [d for d, _ in members]
        ) and embryo_by_file.keys().isdisjoint(planes):
            embryo_by_file |= dict.fromkeys(planes, EmbryoFiles(key.name, key.directory, planes))
    embryos = (
        embryo_by_file.get(f) or EmbryoFiles(_get_stem(f), make_absolute(f).parent, (f,))
        for f in files
    )
    return list(dict.fromkeys(embryos))


def _disambiguate_names(embryos: list[EmbryoFiles]) -> list[EmbryoFiles]:
    """Return `embryos` with extensions kept where stems collide, as in `E1.jpg` and `E1.png`."""
    name_counts = Counter((embryo.folder, embryo.name) for embryo in embryos)
    return [
        replace(
            e,
            name=escape_surrogates(
                e.name if name_counts[e.folder, e.name] == 1 else e.planes[0].name
            ),
        )
        for e in embryos
    ]
