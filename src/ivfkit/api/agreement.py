"""`ivfkit agreement`: how well graders agree."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ivfkit.domain.options import normalize_names
from ivfkit.evidence.agreement.analysis import Agreement, rater_agreement
from ivfkit.evidence.agreement.reader import RatingColumns, read_ratings
from ivfkit.io.tables.options import ColumnMap, TableSource
from ivfkit.io.tables.reader import open_table


def agreement(
    table: TableSource,
    *more: TableSource,
    raters: Sequence[str] = (),
    model: Sequence[str] = (),
    repeat: Mapping[str, Sequence[str]] | None = None,
    subject: str | None = None,
    rater: str | None = None,
    rating: str | None = None,
    levels: Sequence[str] | None = None,
    missing: Sequence[str] = (),
    header: bool = True,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    skip_bad_rows: bool = False,
) -> Agreement:
    """Return the agreement in `table`: one row per subject, an id first, one column per rater.

    One row per rating (`subject`, `rater`, `rating`) and one table per rater (`more`) are also
    read. A `model` is compared with the raters' mode and excluded from it. `repeat` maps a rater
    to the columns of that rater's readings, in order. `missing` lists codes for "not rated".
    """
    tables = [open_table(t, sheet=sheet, columns=columns, header=header) for t in (table, *more)]
    names = RatingColumns(
        raters=normalize_names(raters),
        models=normalize_names(model),
        repeats=repeat or {},
        subject=subject,
        rater=rater,
        rating=rating,
        levels=levels or (),
        missing=normalize_names(missing),
    )
    ratings, models = read_ratings(tables, names, skip_bad_rows)
    readings = {name: series for name, series in ratings.readings.items() if name not in models}
    result = rater_agreement(
        {name: series[0] for name, series in readings.items()},
        models={name: ratings.readings[name][0] for name in models},
        repeats={name: series[1:] for name, series in readings.items() if len(series) > 1},
        levels=levels,
    )
    notes = (*result.notes, *ratings.notes)
    return replace(result, notes=notes, skipped=ratings.skipped, bad_cells=ratings.bad_cells)
