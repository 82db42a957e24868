"""Loading of tables, images and recordings into one frame with a row per embryo."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import polars as pl

from ivfkit.domain.columns import Column
from ivfkit.domain.columns.embryo import EMBRYO_COLUMNS
from ivfkit.domain.columns.risks import Risk
from ivfkit.domain.errors import InputError
from ivfkit.domain.options import AnyPath
from ivfkit.io.files import escape_surrogates
from ivfkit.io.image_discovery import find_unread_files
from ivfkit.io.model_file import read_model
from ivfkit.io.tables.reader import ColumnMap, SourceTable
from ivfkit.ranking.inputs.embryo_table import EmbryoTable, list_skipped_embryos, read_embryos
from ivfkit.ranking.inputs.joins import join_tables
from ivfkit.ranking.inputs.media_matching import (
    check_results_matched,
    describe_directory_mismatches,
    match_media,
)
from ivfkit.ranking.inputs.media_values import EmbryoMedia, add_proposals
from ivfkit.ranking.inputs.proposals import read_grades_json
from ivfkit.ranking.inputs.sources import (
    AnalysisOptions,
    Sources,
    analyze_media,
    create_empty_table,
    describe_merged_frames,
    fill_patient,
    find_referenced_files,
    open_embryo_table,
)
from ivfkit.ranking.inputs.table_checks import check_table
from ivfkit.ranking.outcomes.serialization import TASK, resolve_model_path
from ivfkit.ranking.policy import Policy

if TYPE_CHECKING:
    from ivfkit.ranking.outcomes.model import EmbryoModel

UNNAMED_PATIENT = "patient"
_MAX_FILES_PER_ROW = 100
_ROLE_BY_TASK = {TASK: "outcome", "grader": "grader", "segmentation": "grader", "stager": "stager"}


@dataclass(frozen=True)
class _StoredScale:
    name: str
    labels: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """Options of the table reader, and `best`, the better end of a grader's own scale."""

    sheet: str | int | None = None
    columns: ColumnMap | None = None
    skip_bad_rows: bool = False
    best: str | None = None


def load_embryos(
    sources: Sources,
    policy: Policy,
    model: EmbryoModel | None,
    analysis: AnalysisOptions,
    options: InputOptions,
) -> tuple[pl.DataFrame, list[EmbryoMedia], EmbryoTable]:
    """Return the frame of all embryos in `sources`, their media, and the joined tables."""
    if not (sources.tables or sources.paths or sources.results):
        raise InputError("Give a table of embryos, or a folder of images or recordings.")
    if options.skip_bad_rows and len(sources.tables) > 1:
        raise InputError("With several tables, a skipped row could hide a result. Correct it.")
    extra_columns = [*(model.get_table_columns() if model else ()), *policy.get_table_columns()]
    own_grades = (*policy.own_grades, *_get_scale_labels(sources, analysis))
    # The source of the eggs matters only to a model, whose chances depend on her age.
    risks = [risk for risk in Risk if model or risk is not Risk.EGG_SOURCE]
    tables = _read_tables(sources.tables, extra_columns, own_grades, risks, options)
    table = join_tables(tables) if tables else create_empty_table(extra_columns)
    paths = sources.paths
    if not paths and not sources.results:
        pairs = zip(tables, sources.tables, strict=True)
        paths = [file for pair in pairs for file in find_referenced_files(*pair)]
    media = analyze_media(paths, sources.results, analysis)
    patients = {item.patient for item in media}
    default_patient = patients.pop() if len(patients) == 1 else UNNAMED_PATIENT
    matched = match_media(table, media)
    check_results_matched(table, matched)
    notes = (*table.notes, *describe_directory_mismatches(table, matched))
    notes += tuple(describe_merged_frames(matched))
    if files := _list_unread_files(sources, analysis):
        notes += (f"Files that were not read: {', '.join(files)}.",)
    if len(files) > _MAX_FILES_PER_ROW:
        files[_MAX_FILES_PER_ROW:] = [f"and {len(files) - _MAX_FILES_PER_ROW:,} more"]
    table = replace(table, notes=notes, unread_files=tuple(files))
    frame = fill_patient(add_proposals(table.frame, matched, options.best), default_patient)
    if model:
        from ivfkit.ranking.outcomes.embedding_columns import add_model_embeddings

        frame = add_model_embeddings(model, frame, matched)
    return frame, matched, table


def group_models_by_role(models: AnyPath | Sequence[AnyPath] | None) -> dict[str, Path]:
    """Return the path of each of `models` under its role: `grader`, `stager` or `outcome`."""
    paths: dict[str, Path] = {}
    for name in [models] if isinstance(models, str | PathLike) else models or ():
        path = resolve_model_path(name)
        role = _ROLE_BY_TASK.get(read_model(path, *_ROLE_BY_TASK, "outcome").card.task)
        if role is None:
            raise InputError(
                f"{path} is a model of cycles. To rank with it, train it again on a table with an "
                "embryo column, or with --target."
            )
        if paths.setdefault(role, path) != path:
            raise InputError(f"{paths[role]} and {path} do the same job. Give one of them.")
    return paths


def _read_tables(
    sources: Sequence[Any],
    extra_columns: Sequence[Column],
    own_grades: Sequence[str],
    risks: Sequence[Risk],
    options: InputOptions,
) -> list[EmbryoTable]:
    """Return the checked tables, with each skipped row's embryo appended to its table."""
    tables = [
        open_embryo_table(
            read_grades_json(source) if _is_json_file(source) else source,
            extra_columns,
            sheet=options.sheet,
            columns=options.columns,
        )
        for source in sources
    ]
    results = []
    for table in tables:
        columns = _get_required_columns(table, extra_columns, tables)
        embryos = read_embryos(
            table, columns, own_grades=own_grades, skip_bad_rows=options.skip_bad_rows
        )
        embryos = check_table(table, embryos, risks)
        if embryos.bad_cells:
            frames = (embryos.frame, list_skipped_embryos(table, embryos))
            embryos = replace(embryos, frame=pl.concat(frames, how="diagonal"))
        results.append(embryos)
    return results


def _list_unread_files(sources: Sources, analysis: AnalysisOptions) -> list[str]:
    """Return the files in the directories of `sources` that were not read, by relative path."""
    inputs = (*sources.tables, analysis.clock.get("times"), analysis.grader, analysis.stager)
    read_files = {Path(path).resolve() for path in inputs if isinstance(path, str | PathLike)}
    return [
        escape_surrogates(file.relative_to(directory).as_posix())
        for directory in sources.paths
        for file in find_unread_files([directory])
        if file.resolve() not in read_files and not file.name.endswith("_timeElapsed.csv")
    ]


def _is_json_file(source: object) -> bool:
    return isinstance(source, Path) and source.suffix.lower() == ".json"


def _get_required_columns(
    table: SourceTable, extra_columns: Sequence[Column], tables: Sequence[SourceTable]
) -> list[Column]:
    """Return the id column, and `extra_columns`, each optional if another of `tables` has it."""
    embryo, image = EMBRYO_COLUMNS["embryo"], EMBRYO_COLUMNS["image"]
    columns = [(image if table.find(image) and not table.find(embryo) else embryo).filled()]
    for column in extra_columns:
        is_elsewhere = not table.find(column) and any(other.find(column) for other in tables)
        columns.append(replace(column, header=None).optional() if is_elsewhere else column)
    return columns


def _get_scale_labels(sources: Sources, analysis: AnalysisOptions) -> list[str]:
    """Return the labels of a grader's own scale, which are then valid as entered grades."""
    gradings = (getattr(result, "graded", result) for result in sources.results)
    labels = {label for item in gradings if item and item.scale for label in item.scale.labels}
    if analysis.grader and sources.tables:
        card = read_model(Path(analysis.grader), *_ROLE_BY_TASK).card
        try:
            scales = msgspec.convert(card.parameters.get("scales", []), list[_StoredScale])
        except msgspec.ValidationError as error:
            raise InputError(f"{analysis.grader} is a damaged grader: {error}") from error
        labels |= {label for scale in scales if scale.name == "grade" for label in scale.labels}
    return sorted(labels)
