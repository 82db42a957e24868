"""Integer codes for the patients or cohorts whose rows are correlated."""

import numpy as np
import polars as pl

from ivfkit.io.tables.cells import cast_to_text
from ivfkit.stats.intervals import Codes


def encode_clusters(labels: pl.Series, within: Codes | None = None) -> Codes:
    """Return a code from 0 for each of `labels`, in order of appearance; each null gets its own.

    Equal labels with different `within` codes differ, e.g. cycle 1 of two patients.
    """
    frame = cast_to_text(labels).to_frame("label").with_row_index("row")
    frame = frame.with_columns(within=0 if within is None else pl.Series(within))
    first = pl.col("row").first().over("label", "within")
    first_row_column = frame.select(pl.when(pl.col("label").is_null()).then("row").otherwise(first))
    first_rows = first_row_column.to_series().to_numpy()
    return np.asarray(np.cumsum(first_rows == np.arange(len(first_rows)))[first_rows] - 1)
