"""Reading the scores, outcomes and covariates of a validation from a table."""

import re
from dataclasses import dataclass, replace

import polars as pl

from ivfkit.domain.columns import OUTCOME, STANDARD, Column
from ivfkit.domain.columns.evaluation import WAS_TRANSFERRED
from ivfkit.domain.errors import InputError
from ivfkit.evidence.validation.results import RowExclusion
from ivfkit.evidence.validation.score_columns import ScoreScale, find_outliers, get_score_column
from ivfkit.evidence.validation.score_join import is_ivfkit_rank, join_scores
from ivfkit.io.tables.cells import cast_to_text
from ivfkit.io.tables.options import TableOptions, TableSource
from ivfkit.io.tables.reader import BadCell, BadCellsError, SourceTable, TableData, open_table
from ivfkit.io.unread_columns import check_unread_columns, describe_unread_columns

_AGE_BAND = re.compile(r"(\d\d) ?[-–] ?(\d\d)|([<>≤≥]=?) ?(\d\d)|(\d\d) ?(\+?)")


@dataclass(frozen=True, kw_only=True)
class ValidationColumns:
    """The arguments of `ivfkit.validate` that select columns and state their scale."""

    score: str
    outcome: str
    patient: str | None
    compare: tuple[str, ...]
    subgroups: tuple[str, ...]
    age: str | None
    cohort: str | None
    transferred: str | None
    lower_is_better: tuple[str, ...]
    scale: ScoreScale
    no_age: bool
    independent_rows: bool


@dataclass(frozen=True)
class ValidationTable:
    """The rows to analyse. `scores` has already been divided by `divisor`, 100 for percentages."""

    score_name: str
    outcome_name: str
    scores: pl.Series
    outcomes: pl.Series
    patients: pl.Series | None
    cohorts: pl.Series | None
    ages: pl.Series | None
    comparators: dict[str, pl.Series]
    subgroups: dict[str, pl.Series]
    lower_is_better: list[str]
    divisor: int
    is_scale_inferred: bool
    exclusions: list[RowExclusion]
    notes: list[str]
    bad_cells: tuple[BadCell, ...]


def read_validation_table(
    table: TableSource, scores: TableSource | None, names: ValidationColumns, options: TableOptions
) -> ValidationTable:
    """Return the columns `names` of `table`, with the scores joined from `scores` if given."""
    required = [
        OUTCOME.at(names.outcome),
        *[Column("score", header=names.score)] * (scores is None),
    ]
    source = options.open_table(table, required)
    outcome_header = source.require(required)["outcome"]
    score_table = source if scores is None else open_table(scores)
    score_header = score_table.header(names.score)
    if score_table is source and score_header == outcome_header:
        raise InputError(f"{score_header} cannot be both the score and the outcome.")

    def find_table(name: str) -> SourceTable:
        return score_table if score_table.find(Column(name, header=name)) else source

    comparators = {find_table(name).header(name): find_table(name) for name in names.compare}
    tables = {score_header: score_table, **comparators}
    ranks = [header for header, owner in tables.items() if is_ivfkit_rank(owner, header)]
    reversed_headers = {*ranks, *(find_table(name).header(name) for name in names.lower_is_better)}
    if unknown := reversed_headers - tables.keys():
        raise InputError(
            f"{{parameter}} names {min(unknown)}, which is not one of the scores.",
            parameter="lower_is_better",
        )
    score_column, divisor = get_score_column(score_table, "score", score_header, names.scale)
    score_columns = [(score_table, score_column)] + [
        (owner, _get_comparator_column(owner, header, names.scale))
        for header, owner in comparators.items()
    ]
    subgroups = list(dict.fromkeys(map(source.header, names.subgroups)))
    columns = [column for owner, column in score_columns if owner is source]
    columns += _get_outcome_columns(source, names, outcome_header, subgroups)
    data = source.read(columns, skip_bad_rows=options.skip_bad_rows)
    if score_table is not source:
        joined = [column for owner, column in score_columns if owner is score_table]
        data = join_scores(source, data, score_table, joined, names.patient, options.skip_bad_rows)
    if not names.age and not names.no_age:
        data = _add_detected_age(source, data)
    frame, exclusions, notes = _filter_known_outcomes(source, data)
    if score_header in ranks and frame.drop_nulls("outcome")["score"].is_null().all():
        raise InputError(
            "No embryo with an outcome has a rank. One that is marked as transferred is "
            "ineligible, so rank a copy of the table without its fate or transferred column."
        )
    if "patient" not in data.headers and not names.independent_rows:
        notes.insert(
            0,
            "No patient column was found, so each row counts as a different patient. If a patient "
            "has several rows, the intervals are too narrow: name the patient column.",
        )
    unread = check_unread_columns(source, data.headers.values(), checked_risks=())
    notes += [*describe_unread_columns(source.name, unread), *data.notes]
    ages = frame["age"] if "age" in data.headers else None
    if ages is not None and ages.dtype == pl.String:
        ages = _parse_band_midpoints(ages)
        notes.append(
            f"{data.headers['age']} is in bands, each taken at its middle; "
            f"{ages.null_count():,} rows have no usable band."
        )
    score_name = f"predicted {names.score}" if score_header == outcome_header else score_header
    has_percent_signs = cast_to_text(score_table.cells[score_header].head(1000)).str.ends_with("%")
    return ValidationTable(
        score_name=score_name,
        outcome_name=outcome_header,
        scores=frame["score"].cast(pl.Float64) / divisor,
        outcomes=frame["outcome"].cast(pl.Float64),
        patients=frame["patient"] if "patient" in data.headers else None,
        cohorts=frame["cohort"] if names.cohort else None,
        ages=ages,
        comparators={header: frame[f"other {header}"] for header in comparators},
        subgroups={header: frame[f"group {header}"] for header in subgroups},
        lower_is_better=[score_name if h == score_header else h for h in reversed_headers],
        divisor=divisor,
        is_scale_inferred=names.scale == "auto" and divisor == 1 and not has_percent_signs.any(),
        exclusions=[RowExclusion("a cell is unusable", data.skipped), *exclusions],
        notes=notes,
        bad_cells=data.bad_cells,
    )


def _get_outcome_columns(
    source: SourceTable, names: ValidationColumns, outcome_header: str, subgroups: list[str]
) -> list[Column]:
    """Return the outcome and covariate columns to read from `source`."""
    transfer = _find_transfer_column(source, names.transferred)
    is_count = transfer is not None and transfer.kind == "count"
    columns = [
        (replace(OUTCOME, kind="count", low=0) if is_count else OUTCOME).at(outcome_header),
        *(Column(f"group {header}", "label", header=header) for header in subgroups),
        transfer,
        Column("cohort", "label", header=names.cohort) if names.cohort else None,
        None if names.independent_rows else STANDARD["patient"].optional().at(names.patient),
        _get_age_column(source, names.age) if names.age else None,
    ]
    return [column for column in columns if column]


def _get_comparator_column(source: SourceTable, header: str, scale: ScoreScale) -> Column:
    """Return the column of a comparator score, of which only the order is used."""
    column, _ = get_score_column(source, f"other {header}", header, "score")
    return column if scale == "score" else replace(column, strays=find_outliers)


def _get_age_column(source: SourceTable, header: str | None) -> Column:
    """Return the age column, as text if most of its cells are bands such as `35-37`."""
    column = STANDARD["age"].optional().at(header)
    if header := source.find(column):
        cells = cast_to_text(source.cells[header])
        if 2 * cells.str.contains(r"^\d\d ?[-–] ?\d\d$").sum() > cells.count():
            return Column("age", "text", header=header)
    return column


def _add_detected_age(source: SourceTable, data: TableData) -> TableData:
    """Return `data` with the age column, if any. An invalid age is null, and its row is kept."""
    try:
        age_data = source.read([_get_age_column(source, None)], skip_bad_rows=True)
    except InputError as error:
        reason = "none of its cells is usable." if isinstance(error, BadCellsError) else error
        return replace(data, notes=(*data.notes, f"Age is not used: {reason}"))
    ages = age_data.frame.with_columns(row=age_data.rows)
    ages = data.rows.to_frame("row").join(ages, on="row", how="left", maintain_order="left")
    notes = list(data.notes)
    if bad_cells := [cell for cell in age_data.bad_cells if cell.column]:
        notes.append(
            f"{len(bad_cells):,} rows with an unusable age are left out of the figures on age "
            f"only. Name the age column to list them all. The first is {bad_cells[0]}"
        )
    frame, headers = data.frame.with_columns(ages["age"]), {**data.headers, **age_data.headers}
    return replace(data, frame=frame, headers=headers, notes=tuple(notes))


def _parse_band_midpoints(bands: pl.Series) -> pl.Series:
    """Return an age inside each of `bands`: 26 for `18-34`, 34 for `<35`, null if unparsable."""
    midpoints = {}
    for band in bands.drop_nulls().unique():
        if match := _AGE_BAND.fullmatch(band):
            low, high, sign, bound, single, _ = match.groups()
            offset = {"<": -1, ">": 1}.get(sign, 0)
            midpoints[band] = (int(low) + int(high)) / 2 if low else float(bound or single) + offset
    return bands.replace_strict(midpoints, default=None, return_dtype=pl.Float64)


def _find_transfer_column(source: SourceTable, header: str | None) -> Column | None:
    """Return the flag or count of transfers. Without `header`, only an embryo table's flag."""
    if header is None and not (source.find(WAS_TRANSFERRED) and source.find(STANDARD["embryo"])):
        return None
    column = WAS_TRANSFERRED.at(header)
    cells = cast_to_text(source.cells[source.require([column])[column.name]])
    if not (cells.cast(pl.Float64, strict=False) > 1).any():
        return column
    return None if header is None else replace(column, kind="count", low=0, high=10)


def _filter_known_outcomes(
    source: SourceTable, data: TableData
) -> tuple[pl.DataFrame, list[RowExclusion], list[str]]:
    """Return the rows, exclusions and notes after dropping untransferred and partial outcomes."""
    frame = data.frame
    if "transferred" not in data.headers:
        return frame, [], []
    transferred, implanted = (frame[name].cast(pl.Float64) for name in ("transferred", "outcome"))
    is_contradictory = (implanted > 0) & (transferred == 0)
    if is_contradictory.any():
        message = (
            f"is a success, but {data.headers['transferred']} says that there was no transfer. "
            "Correct it or, if this outcome needs no transfer, rename that column."
        )
        rows, header = data.rows.filter(is_contradictory), data.headers["outcome"]
        raise BadCellsError(
            source.name, [BadCell(row, header, None, message) for row in rows], can_skip=False
        )
    is_untransferred = (transferred == 0).fill_null(False)
    is_partial = (implanted > 0) & (implanted < transferred)
    is_ambiguous = (is_partial | (implanted == 0) & transferred.is_null()).fill_null(False)
    exclusions = [
        RowExclusion("not transferred", int(is_untransferred.sum())),
        RowExclusion("the embryo's own fate is not known", int(is_ambiguous.sum())),
    ]
    notes = []
    if frame["transferred"].dtype != pl.Boolean and is_ambiguous.any():
        notes.append(
            "Transfers in which only some embryos implanted are left out. That changes the event "
            "rate, so judge calibration and predictive values on single transfers."
        )
    frame = frame.with_columns(outcome=implanted > 0).filter(~is_untransferred & ~is_ambiguous)
    return frame, exclusions, notes
