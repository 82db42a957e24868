"""Marginal histograms, from which the coordinator builds a formula.

Columns are counted separately, so no patient's values stay linked.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from ivfkit.domain.typing import FloatArray
from ivfkit.prognosis.inputs import DIAGNOSES

_FLAGS = (*DIAGNOSES, "live_birth")
# The lower edge of each bin. The last edge is the largest knot that any formula can have.
BIN_EDGES: dict[str, FloatArray] = {
    "age": np.arange(10, 70.5, 0.5),
    "donor_age": np.arange(10, 71.0),
    "year": np.arange(1978, 2201.0),
    "oocytes": np.arange(41.0),
    "previous_cycles": np.arange(7.0),
    **dict.fromkeys(("previous_pregnancies", "previous_births", *_FLAGS), np.arange(2.0)),
}


def compute_histogram(values: FloatArray, edges: FloatArray) -> FloatArray:
    """Return the count of `values` in each bin of `edges`, followed by the count of NaN."""
    indices = np.maximum(np.searchsorted(edges, values, side="right") - 1, 0)
    indices[np.isnan(values)] = len(edges)
    return np.bincount(indices, minlength=len(edges) + 1).astype(float)


def expand_histogram(counts: FloatArray, edges: FloatArray) -> FloatArray:
    """Return each of `edges`, then NaN, repeated as often as `counts` says."""
    return np.repeat(np.r_[edges, np.nan], counts.astype(int))


def compute_column_histograms(cycles: pl.DataFrame) -> dict[str, FloatArray]:
    return {
        name: compute_histogram(cycles[name].cast(pl.Float64).to_numpy(), edges)
        for name, edges in BIN_EDGES.items()
    }


def expand_column_histograms(counts: Iterator[FloatArray]) -> pl.DataFrame:
    """Return synthetic rows with the next histograms in `counts`, one for each column."""
    columns = {name: expand_histogram(next(counts), edges) for name, edges in BIN_EDGES.items()}
    return pl.DataFrame(columns, nan_to_null=True).with_columns(pl.col(_FLAGS).cast(pl.Boolean))
