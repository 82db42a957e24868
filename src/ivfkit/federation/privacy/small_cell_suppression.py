"""Changes to a clinic's cycles, so that no sum covers fewer than `MIN_CELL_SIZE` patients."""

import polars as pl

from ivfkit.prognosis.inputs import DIAGNOSES
from ivfkit.prognosis.live_birth import model

MIN_CELL_SIZE = 10
_FLAGS = (*DIAGNOSES, "previous_pregnancies", "previous_births")
_NULLABLE = (*_FLAGS, "previous_cycles", "donor_age", "year")


def suppress_small_cells(cycles: pl.DataFrame, withheld: list[str]) -> dict[str, pl.DataFrame]:
    """Return the suppressed `cycles` of each submodel, empty for those named in `withheld`."""
    parts = {
        name: _suppress_rare_values(cycles.filter(model.ROW_FILTERS[name]))
        for name in (model.BEFORE_TREATMENT, model.DONOR)
    }
    parts[model.AFTER_RETRIEVAL] = _select_after_retrieval(parts[model.BEFORE_TREATMENT])
    return {n: parts[n].clear() if n in withheld else parts[n] for n in model.ROW_FILTERS}


def _suppress_rare_values(cycles: pl.DataFrame) -> pl.DataFrame:
    """Return `cycles` with mostly null columns cleared and rare flags set to the majority."""
    cycles = cycles.with_columns(
        pl.when(4 * pl.col(name).count() >= pl.len()).then(name) for name in _NULLABLE
    )
    for name in _FLAGS:
        is_set = pl.col(name).cast(pl.Float64) > 0
        counts = [cycles.filter(rows)["patient"].n_unique() for rows in (is_set, ~is_set)]
        if min(counts) < MIN_CELL_SIZE:
            majority = pl.when(is_set.is_not_null()).then(counts[0] > counts[1])
            cycles = cycles.with_columns(majority.cast(cycles.schema[name]).alias(name))
    return cycles


def _select_after_retrieval(own_eggs: pl.DataFrame) -> pl.DataFrame:
    """Return the cycles after retrieval, less a sample if few patients have no oocytes.

    Otherwise the difference between two submodels' sums would describe those few patients.
    """
    has_eggs = pl.col("oocytes").fill_null(0) > 0
    rows = own_eggs.filter(model.ROW_FILTERS[model.AFTER_RETRIEVAL])
    if 0 < own_eggs.filter(~has_eggs)["patient"].n_unique() < MIN_CELL_SIZE:
        others = own_eggs.filter(has_eggs)["patient"].unique().sort()
        masking_patients = others.sample(min(MIN_CELL_SIZE, len(others) // 2), seed=0)
        rows = rows.filter(~pl.col("patient").is_in(masking_patients.implode()))
    return rows
