"""Readers for three layouts of ratings: wide, long, and one table per rater."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from ivfkit.domain.columns import Column, name_key
from ivfkit.domain.columns.evaluation import RATER, RATING
from ivfkit.domain.errors import InputError
from ivfkit.io.tables.cells import cast_to_text
from ivfkit.io.tables.header import is_number
from ivfkit.io.tables.reader import BadCell, BadCellsError, SourceTable, TableData
from ivfkit.io.unread_columns import check_unread_columns, describe_unread_columns

MAX_READINGS = 20

_ID_HEADER = re.compile("(patient|embryo|subject|image|file|cycle)(id|name|no)?|id")
_NON_RATER_HEADER = re.compile(
    "(grade|label|batch|mode|final|gold|date|day|age|clinic|site|outcome|notes?|comments?|remarks?"
    f"|{_ID_HEADER.pattern}|(final|modal|mean|median|average)(grade|label|score|rating)?"
    "|.*(consensus|majority|goldstandard|truth).*)"
)
_GRADE_COMPONENT = re.compile(r"(?i)(?<![a-z])(icm|te|troph|exp)(?:ansion|ectoderm)?(?![a-z])")


@dataclass
class RatingTable:
    """Each rater's readings in order, aligned by subject."""

    readings: dict[str, list[pl.Series]]
    notes: list[str] = field(default_factory=list)
    skipped: int = 0
    bad_cells: tuple[BadCell, ...] = ()


@dataclass(frozen=True)
class RatingReader:
    """Options for all layouts. `refusal` returns a rating's error message, or `None` if valid."""

    subject: str | None
    missing: tuple[str, ...]
    skip_bad_rows: bool
    refusal: Callable[[str], str | None]

    def read(
        self, table: SourceTable, ratings: Mapping[str, str], *extra_columns: Column
    ) -> TableData:
        """Return the columns `ratings` (name to header) and `extra_columns` of `table`."""
        unknown = tuple(word.strip().lower() for word in self.missing)
        columns = [
            Column(name, "text", header=header, unknown=unknown, refusal=self.refusal)
            for name, header in ratings.items()
        ]
        data = table.read([*columns, *extra_columns], skip_bad_rows=self.skip_bad_rows)
        unread = check_unread_columns(table, data.headers.values(), checked_risks=())
        return replace(data, notes=(*data.notes, *describe_unread_columns(table.name, unread)))

    def find_subject_column(self, table: SourceTable) -> Column:
        """Return the id column: the first one, or a later id column if only that is unique."""
        first, *other_headers = table.headers
        ids = [
            first,
            *(header for header in other_headers if _ID_HEADER.fullmatch(name_key(header))),
        ]
        unique = (h for h in ids if not table.cells[h].drop_nulls().is_duplicated().any())
        return Column("subject", "label", header=self.subject or next(unique, first)).filled()


def resolve_header(table: SourceTable, name: str) -> str:
    """Return the header that matches `name`, which may be a 1-based column number."""
    if name.isdigit() and name not in table.headers and 0 < int(name) <= len(table.headers):
        return table.headers[int(name) - 1]
    return table.header(name)


def is_long_format(table: SourceTable) -> bool:
    """Return whether `table` has a rater column and repeats values in its first column."""
    return bool(table.find(RATER)) and table.cells[:, 0].is_duplicated().any()


def read_wide_table(
    table: SourceTable, reader: RatingReader, raters: Sequence[str], extra_headers: Sequence[str]
) -> RatingTable:
    """Return ratings from one column per rater. `extra_headers` are models and repeat readings."""
    _require_header(table)
    subject = reader.find_subject_column(table)
    id_header = table.require([subject])["subject"]
    if not raters:
        other_headers = [
            header
            for header in table.headers
            if header != id_header and header not in extra_headers
        ]
        raters = [
            h
            for h in other_headers
            if not _NON_RATER_HEADER.fullmatch(name_key(h)) and table.cells[h].count()
        ]
        raters = (
            other_headers if len(raters) < 2 == len(other_headers) and not extra_headers else raters
        )
        _require_one_component(table, raters)
        _require_shared_scale(table, raters)
    names = list(dict.fromkeys([*raters, *extra_headers]))
    has_id = id_header not in names
    data = reader.read(table, {f"rater {n}": n for n in names}, *([subject] if has_id else []))
    if has_id:
        _require_unique_subjects(table, data)
    readings = {name: [data.frame[f"rater {name}"]] for name in names}
    return RatingTable(readings, list(data.notes), data.skipped, data.bad_cells)


def read_long_table(
    table: SourceTable, reader: RatingReader, rater: str | None, rating: str | None
) -> RatingTable:
    """Return ratings from one row per rating. Later rows for a subject are repeat readings."""
    rater_column = RATER.at(rater).filled()
    read_headers = table.require([rater_column, RATING.at(rating)])
    other_headers = [header for header in table.headers if header not in read_headers.values()]
    ids = [h for h in other_headers if _ID_HEADER.fullmatch(name_key(h))] or other_headers[:1]
    if reader.subject is None and len(ids) != 1:
        raise InputError(
            f"{table.name}: name the subject's id column in {{parameter}}.", parameter="subject"
        )
    subject = replace(reader, subject=reader.subject or ids[0]).find_subject_column(table)
    data = reader.read(table, {"rating": read_headers["rating"]}, rater_column, subject)
    return RatingTable(_pivot_readings(data.frame), list(data.notes), data.skipped, data.bad_cells)


def read_rater_tables(
    tables: Sequence[SourceTable], reader: RatingReader, rating: str | None
) -> RatingTable:
    """Return ratings from one table per rater, named by its file stem and joined on the subject."""
    result, frames, names = RatingTable({}), [], set()
    for number, table in enumerate(tables, start=1):
        _require_header(table)
        if rating is None and len(table.headers) != 2:
            raise InputError(
                f"{table.name} has the columns {', '.join(table.headers)}. With a table for each "
                "rater, name the rating column in {parameter}.",
                parameter="rating",
            )
        header = resolve_header(table, rating) if rating else table.headers[1]
        data = reader.read(table, {"rating": header}, reader.find_subject_column(table))
        _require_unique_subjects(table, data)
        name = Path(table.name).stem
        name = f"{name} #{number}" if name in names else name
        names.add(name)
        frames.append(data.frame.with_columns(rater=pl.lit(name)))
        result.notes += [n if table.name in n else f"{table.name}: {n}" for n in data.notes]
        result.skipped += data.skipped
        result.bad_cells += data.bad_cells
    result.readings = _pivot_readings(pl.concat(frames))
    return result


def _pivot_readings(frame: pl.DataFrame) -> dict[str, list[pl.Series]]:
    frame = frame.with_columns(pl.col("subject").str.to_lowercase())
    frame = frame.with_columns(reading=pl.int_range(pl.len()).over("subject", "rater"))
    if (frame["reading"] >= MAX_READINGS).any() or frame["rater"].n_unique() > 1000:
        raise InputError(
            "The table has too many raters, or readings of one subject, to be a row for each "
            "rating. Name its subject, rater and rating columns.",
            parameter="rater",
        )
    subjects = frame.select("subject").unique(maintain_order=True)
    readings: dict[str, list[pl.Series]] = {}
    for (name, _), part in frame.group_by("rater", "reading", maintain_order=True):
        joined = subjects.join(part, on="subject", how="left", maintain_order="left")
        readings.setdefault(str(name), []).append(joined["rating"])
    return readings


def _require_header(table: SourceTable) -> None:
    """Raise `InputError` if the header row appears to hold the first subject's ratings."""
    names = [header.split(" #")[0] for header in table.headers[1:]]
    is_sequence = names == [str(number) for number in range(1, len(names) + 1)]
    has_id_header = not re.search(r"\d|\.", table.headers[0])
    cell_values = set(pl.concat(cast_to_text(c).alias("") for c in table.cells.head(500)).unique())
    if (
        names
        and all(n in cell_values or is_number(n) for n in names)
        and not (has_id_header and (is_sequence or len(set(names)) == len(names)))
    ):
        raise InputError(
            f"{table.name}: the first row ({', '.join([table.headers[0], *names][:8])}) looks like "
            "ratings, not names. Add a header, or set {parameter}.",
            parameter="no_header",
        )


def _require_unique_subjects(table: SourceTable, data: TableData) -> None:
    subjects = data.frame["subject"]
    is_duplicate = ~subjects.is_first_distinct()
    if is_duplicate.any():
        problem = "is a subject that came before. Give each subject one row."
        header, rows = data.headers["subject"], data.rows.filter(is_duplicate)
        if 2 * is_duplicate.sum() > len(is_duplicate):
            raise InputError(
                f"{table.name}: the values in {header} repeat, so it is not the subjects' id. Put "
                "an id first or name it with {parameter}; if there is none, name the raters. "
                "For a row for each rating, name the rater and rating columns.",
                parameter="subject",
            )
        cells = zip(rows, subjects.filter(is_duplicate), strict=True)
        raise BadCellsError(
            table.name, [BadCell(r, header, s, problem) for r, s in cells], can_skip=False
        )


def _require_one_component(table: SourceTable, raters: Sequence[str]) -> None:
    """Raise `InputError` if `raters` mix components; ICM and TE values are indistinguishable."""
    parts = [match[1].lower() for name in raters if (match := _GRADE_COMPONENT.search(name))]
    components = {part.replace("troph", "te") for part in parts}
    if len(components) > 1 and 2 * len(parts) > len(raters):
        raise InputError(
            f"{table.name}: its columns grade different things ({', '.join(sorted(components))}). "
            "Name the columns of one of them with {parameter}, and run again for the next.",
            parameter="raters",
        )


def _require_shared_scale(table: SourceTable, raters: Sequence[str]) -> None:
    """Raise `InputError` if a column, such as a second id, shares few values with the others."""
    texts = {
        name: cast_to_text(table.cells[name].head(2000))
        .drop_nulls()
        .str.to_lowercase()
        .str.replace(r"[.,]0+$", "")
        .alias("")
        for name in raters
    }
    if len(texts) < 2:
        return
    distinct_values = pl.concat(text.unique() for text in texts.values())
    shared = distinct_values.filter(distinct_values.is_duplicated()).unique().to_list()
    disjoint_columns = [
        name for name, text in texts.items() if 4 * text.is_in(shared).sum() < len(text)
    ]
    if disjoint_columns and (len(texts) > 2 or len(table.rows) >= 10):
        raise InputError(
            f"{table.name}: the values in {', '.join(disjoint_columns)} are not those of the "
            "other columns. Name the raters with {parameter}, or write their ratings the same way.",
            parameter="raters",
        )
