"""Array types, and array operations that prediction needs without importing SciPy."""

import numpy as np
from numpy.typing import NDArray

from ivfkit.stats.intervals import Flags as Flags
from ivfkit.stats.intervals import Floats as Floats
from ivfkit.stats.logistic import expit

Integers = NDArray[np.int64]


def to_probability(log_odds: Floats) -> Floats:
    """Return the probabilities of `log_odds`, clipped so that none is exactly 0 or 1."""
    return expit(np.clip(log_odds, -20, 20))


def to_log_odds(probability: Floats, floor: float = 0.001) -> Floats:
    """Return the log-odds of `probability`, clipped to [`floor`, 1 - `floor`]."""
    clipped = np.clip(probability, floor, 1 - floor)
    return np.log(clipped / (1 - clipped))


def find_unique_rows(matrix: Floats) -> tuple[Floats, Integers]:
    """Return the distinct rows of `matrix`, and each row's index among them. NaN equals NaN."""
    row_dtype = np.dtype((np.void, matrix.itemsize * matrix.shape[1]))
    keys = np.ascontiguousarray(matrix).view(row_dtype).ravel()
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return matrix[first_indices], inverse
