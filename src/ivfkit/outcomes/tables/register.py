"""Translation of the HFEA register to standard columns."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from ivfkit.domain.columns import STANDARD, name_key
from ivfkit.domain.columns.outcomes import CycleStep, is_outcome_header
from ivfkit.io import hfea
from ivfkit.io.tables.header import TableBody
from ivfkit.io.tables.reader import SourceTable
from ivfkit.outcomes.dataset import AgeRange, ExcludedColumn
from ivfkit.outcomes.tables.columns import (
    POST_OUTCOME_REASON,
    FeatureOptions,
    resolve_header,
    split_column_names,
)

# Lower edges of the register's bands, used for cut points between two band midpoints.
BAND_STARTS = {"age": (35, 38, 40, 43, 45), "oocytes": tuple(range(1, 52, 5))}
REGISTER_NOTES = (
    "Read as the HFEA register: each band of ages or counts stands as one number.",
    "The register does not link a woman's cycles, so hers may be on both sides of a split.",
)


def translate_register(
    table: SourceTable, outcome: str | None, patient: str | None, options: FeatureOptions
) -> tuple[SourceTable, str, FeatureOptions, dict[str, int], list[ExcludedColumn]]:
    """Return the fresh cycles, translated `outcome` and `options`, and the exclusions."""
    rows = hfea.parse_register(table.cells).rows
    headers = hfea.find_register_headers(table.headers)
    standard_names = {name_key(header): role for role, header in headers.items() if role in rows}
    standard_names |= {name_key(name): name for name in rows.columns}

    def translate_names(names: Sequence[str]) -> list[str]:
        names = split_column_names(names, table.headers)
        return [standard_names.get(name_key(name)) or resolve_header(table, name) for name in names]

    (outcome,) = translate_names([outcome or "live_birth"])
    inputs, allowed = translate_names(options.inputs), translate_names(options.allow_leak)
    extra = {outcome, *inputs, *allowed, *translate_names([patient] if patient else [])}
    extra |= {header for header in [table.find(STANDARD["patient"])] if header}
    rows = rows.with_columns(table.cells.select(sorted(extra - set(rows.columns))))
    # Over all cycles, "no embryo transferred" would dominate the model. Transfer-time columns are
    # therefore used only on request, and only for cycles with a transfer.
    needs_transfer = bool(set(inputs) & set(hfea.AT_TRANSFER))
    default_step = CycleStep.TRANSFER if needs_transfer else CycleStep.RETRIEVAL
    step = default_step if options.known_at is None else options.known_at
    if step == CycleStep.TRANSFER:
        untransferred = pl.when(pl.col("embryos_transferred").fill_null(0) == 0)
        reason = pl.coalesce("excluded", untransferred.then(pl.lit("no embryo transferred")))
        rows = rows.with_columns(excluded=reason)
    is_included = rows["excluded"].is_null()
    cells = rows.filter(is_included).drop("excluded", *set(hfea.OUTCOMES) - extra)
    leaks = [
        ExcludedColumn(header, POST_OUTCOME_REASON, leaks=True)
        for header in table.headers
        # The register's "Total number of ..." columns are the patient's history.
        if not name_key(header).startswith("totalnumberof")
        and is_outcome_header(header)
        and standard_names.get(name_key(header), header) not in extra
    ]
    ignore = [name for name in translate_names(options.ignore) if name in cells]
    body = TableBody(cells, table.rows.filter(is_included), tuple(cells.columns))
    options = replace(options, inputs=inputs, ignore=ignore, allow_leak=allowed, known_at=step)
    return SourceTable(table.name, body, {}), outcome, options, hfea.count_exclusions(rows), leaks


def expand_register_age_range(fitted: AgeRange) -> AgeRange:
    """Return the range of band midpoints `fitted`, extended to the outer bands' edges."""
    youngest, oldest = fitted
    return (
        hfea.YOUNGEST_BAND[0] if youngest == hfea.YOUNGEST_BAND_AGE else youngest,
        hfea.OLDEST_AGE if oldest == int(hfea.AGE_BAND_MIDDLES[-1]) else oldest,
    )
