"""Ridge regression heads."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.linear_model import RidgeCV

from ivfkit.domain.typing import FloatArray

# For inputs of unit total variance. Less would let leave-one-out reward what a group has in common.
_PENALTIES = (0.3, 1.0, 3.0, 10.0, 100.0)


def fit_ridge_heads(inputs: FloatArray, targets: FloatArray, emphasis: ArrayLike = 1) -> FloatArray:
    """Return `[target, input]` weights with a bias last. The penalty is chosen on these rows."""
    deviations = inputs.std(axis=0)
    factor = np.asarray(emphasis) / (deviations + 0.1 * deviations.mean() + 1e-6)
    factor = factor / (np.linalg.norm(deviations * factor) + 1e-6)
    heads = np.zeros((targets.shape[1], inputs.shape[1] + 1))
    for head, target in zip(heads, targets.T, strict=True):
        if (known := ~np.isnan(target)).sum() > 2:
            fit = RidgeCV(_PENALTIES).fit(inputs[known] * factor, target[known])
            head[:] = [*fit.coef_ * factor, fit.intercept_]
    return heads
