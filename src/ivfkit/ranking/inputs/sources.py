"""Classification of `rank`'s sources, and analysis of its images and recordings."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from ivfkit.domain.columns import Column
from ivfkit.domain.columns.embryo import EMBRYO_COLUMNS
from ivfkit.domain.errors import InputError
from ivfkit.domain.options import AnyPath
from ivfkit.io.files import escape_surrogates, make_absolute
from ivfkit.io.image_discovery import IMAGE_SUFFIX, VIDEO_SUFFIXES, find_embryos, is_image
from ivfkit.io.tables.reader import SourceTable, open_table
from ivfkit.ranking.inputs.embryo_table import EmbryoTable, read_embryos
from ivfkit.ranking.inputs.media_matching import merge_media
from ivfkit.ranking.inputs.media_values import EmbryoMedia

_MAX_STILLS = 40  # of one patient; more are taken for frames


@dataclass(frozen=True, kw_only=True)
class AnalysisOptions:
    """How images are graded and recordings annotated, as in `ivfkit.grade` and `annotate`."""

    grader: AnyPath | None = None
    stager: AnyPath | None = None
    pixel_size_um: float | None = None
    pictures: bool = False
    clock: Mapping[str, Any] = field(default_factory=dict)
    progress: Callable[[int, int], None] | None = None


@dataclass(frozen=True)
class Sources:
    tables: list[Any]
    paths: list[Path]
    results: list[Any]
    """What `grade` or `annotate` has already made."""


def classify_sources(sources: Iterable[Any]) -> Sources:
    """Return `sources` split into tables, paths of images or recordings, and earlier results."""
    discovered = Sources([], [], [])
    for source in sources:
        if isinstance(source, list | tuple) and source and not isinstance(source[0], Mapping):
            for name, items in vars(classify_sources(source)).items():
                getattr(discovered, name).extend(items)
        elif isinstance(source, str | os.PathLike):
            path = Path(source)
            if not path.exists():
                raise InputError(f"{path} does not exist.")
            (discovered.paths if _is_media(path) else discovered.tables).append(path)
        else:
            is_result = hasattr(source, "__dataclass_fields__") and hasattr(source, "folder")
            (discovered.results if is_result else discovered.tables).append(source)
    return discovered


def create_empty_table(extra_columns: Sequence[Column]) -> EmbryoTable:
    """Return a table with `extra_columns` and no rows, for images given without a table."""
    if missing := [
        column.name for column in extra_columns if column.must_exist and column.name != "embryo"
    ]:
        raise InputError(f"This needs a table of the embryos with {', '.join(missing)}.")
    read = read_embryos(open_table({"embryo": ["1"]}), extra_columns)
    return replace(read, frame=read.frame.clear())


def find_referenced_files(table: EmbryoTable, source: object) -> list[Path]:
    """Return the existing files that the image column of `table` names, relative to `source`."""
    if not isinstance(source, str | os.PathLike):
        return []
    directory = Path(source).parent
    names = table.frame["image"].drop_nulls().unique().sort()
    files = (directory / name.replace("\\", "/") for name in names)
    return [file for file in files if os.path.exists(file) and _is_media(file)]  # noqa: PTH110  it takes any text


def open_embryo_table(source: Any, extra_columns: Sequence[Column], **options: Any) -> SourceTable:
    embryo_column = EMBRYO_COLUMNS["embryo"]
    return open_table(
        source,
        expect=[embryo_column, *extra_columns, *(c.optional() for c in EMBRYO_COLUMNS.values())],
        **options,
    )


def analyze_media(
    paths: Sequence[Path], results: Sequence[Any], options: AnalysisOptions
) -> list[EmbryoMedia]:
    """Return the embryos in `paths` and in earlier `results`; each directory is one patient."""
    if not paths and not results:
        return []
    from ivfkit.ranking.inputs.still_grouping import group_stills  # a table needs no OpenCV

    results = [*results, *(_analyze_paths(paths, options) if paths else ())]
    annotations = [result for result in results if hasattr(result, "events")]
    stills = group_stills([result for result in results if not hasattr(result, "events")])
    directories = {*(a.folder for a in annotations), *(s.patient_directory for s in stills)}
    patients = _get_patient_names(directories, paths)
    media = [
        EmbryoMedia(patients[a.folder], a.embryo.removeprefix(f"{a.folder.name}/"), recording=a)
        for a in annotations
    ]
    media += (
        EmbryoMedia(
            patients[still.patient_directory],
            still.result.embryo,
            still=still.result,
            day=still.day,
            earlier_stills=still.earlier_stills,
            notes=still.notes,
        )
        for still in stills
    )
    return merge_media(media)


def describe_merged_frames(media: Sequence[EmbryoMedia]) -> list[str]:
    """Return the notes on copies, frames and culture days that were grouped in `media`."""
    return [note for embryo in media for note in embryo.notes]


def _analyze_paths(paths: Sequence[Path], options: AnalysisOptions) -> Iterator[Any]:
    has_times = any(options.clock.get(name) is not None for name in ("times", "interval"))
    recordings = _find_recordings(paths, has_times)
    files = [file for embryo in find_embryos(paths) for file in embryo.planes]
    stills = _exclude_frames(files, recordings)
    if not stills and not recordings:
        raise InputError(
            f"There is no JPEG, PNG, BMP or TIFF image and no recording in {paths[0]}."
        )
    if recordings:
        yield from _annotate_recordings(recordings, options)
    if stills:
        yield from _grade_stills(stills, options)


def fill_patient(frame: pl.DataFrame, name: str) -> pl.DataFrame:
    return frame.with_columns(pl.col("patient").replace("", None).fill_null(name))


def _find_recordings(paths: Sequence[Path], has_times: bool) -> list[Any]:
    """Return the recordings in `paths`.

    Without `has_times`, numbered images are frames only if their names say so and they show one
    embryo. With it they are frames, unless recordings are in their directory or only in another of
    `paths`.
    """
    from ivfkit.io.recordings.discovery import find_recordings
    from ivfkit.ranking.inputs.still_grouping import shows_different_embryos

    identified = find_recordings(paths)
    if not has_times:
        return [recording for recording in identified if not shows_different_embryos(recording)]
    discovered = find_recordings(paths, any_series=True)
    identified_keys = {(recording.source, recording.series) for recording in identified}
    recording_paths = [
        path
        for path in paths
        if any(recording.source.is_relative_to(path) for recording in identified)
    ]

    def is_still(recording: Any) -> bool:
        directory = make_absolute(recording.source)
        is_elsewhere = recording_paths and not any(
            map(recording.source.is_relative_to, recording_paths)
        )
        if is_elsewhere and recording.series is not None and len(recording.open()) < _MAX_STILLS:
            return True
        return any(other.folder == directory != make_absolute(other.source) for other in discovered)

    return [
        recording
        for recording in discovered
        if (recording.source, recording.series) in identified_keys or not is_still(recording)
    ]


def _annotate_recordings(recordings: Sequence[Any], options: AnalysisOptions) -> list[Any]:
    from ivfkit.timelapse.annotator import (
        annotate_recordings,
        create_annotator,  # a table needs no network
    )

    annotator = create_annotator(
        model=options.stager, grader=options.grader, pictures=options.pictures, **options.clock
    )
    return annotate_recordings(annotator, recordings, progress=options.progress)


def _grade_stills(stills: list[Path], options: AnalysisOptions) -> Iterator[Any]:
    from ivfkit.grading.pipeline import grade_files

    embryos, model = find_embryos(stills), Path(options.grader) if options.grader else None
    discovered = grade_files(
        embryos, model=model, pixel_size_um=options.pixel_size_um, pictures=options.pictures
    )
    for completed_count, result in enumerate(discovered, start=1):
        yield result
        if options.progress:
            options.progress(completed_count, len(embryos))


def _exclude_frames(files: list[Path], recordings: Sequence[Any]) -> list[Path]:
    by_directory: dict[Path, list[Any]] = {}
    for recording in recordings:
        for folder in recording.frame_folders or {make_absolute(recording.source).parent}:
            by_directory.setdefault(folder, []).append(recording)
    return [
        f
        for f in files
        if not any(r.contains_file(f) for r in by_directory.get(make_absolute(f).parent, ()))
    ]


def _is_media(path: Path) -> bool:
    return (
        path.is_dir()
        or path.suffix.lower() in (*VIDEO_SUFFIXES, ".pdb")
        or bool(IMAGE_SUFFIX.fullmatch(path.suffix.lower()))
        or is_image(path)
    )


def _get_patient_names(directories: set[Path], paths: Sequence[Path]) -> dict[Path, str]:
    """Return each directory's path relative to `paths`, or in full where two names collide."""
    roots = [make_absolute(path) for path in paths if path.is_dir()]
    names = {
        folder: next(
            (folder.relative_to(t).as_posix() for t in roots if t in folder.parents), folder.name
        )
        for folder in directories
    }
    counts = Counter(names.values())
    return {
        f: escape_surrogates(name if counts[name] == 1 else f.as_posix())
        for f, name in names.items()
    }
