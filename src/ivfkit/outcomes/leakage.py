"""Detection of target leakage from a feature's values."""

import numpy as np

from ivfkit.outcomes.dataset import Feature
from ivfkit.outcomes.estimators.binned import count_bins
from ivfkit.stats.arrays import Flags, Floats, Integers
from ivfkit.stats.discrimination import compute_auc

# Well above the AUC of any valid single predictor of an IVF outcome.
MAX_AUC = 0.9
# Ties cap a binary feature's AUC, so it leaks as much at a lower value.
MAX_BINARY_AUC = 0.85
# These are measured before transfer, so only a data error can make them leak.
PRE_TRANSFER_FEATURES = frozenset({"age", "bmi", "fsh", "afc", "amh", "oocytes", "endometrium"})
MAX_PRE_TRANSFER_AUC = 0.97
CERTAIN_RATE = 0.98
MIN_CERTAIN_CASES = 20
MAX_BINS = 16


def find_value_leak(feature: Feature, values: Floats, outcome: Flags) -> str | None:
    """Return the reason why `values` leak `outcome`, or `None`. Missing values form one bin.

    A value that always implies failure is not a leak: a cycle without eggs cannot succeed.
    """
    max_bins = None if feature.levels else int(np.clip(len(values) / 20, 4, MAX_BINS))
    upper_edges = count_bins(values, outcome, max_bins).upper_edges
    bin_indices = np.where(
        np.isnan(values), len(upper_edges), np.searchsorted(upper_edges[:-1], values)
    )
    is_pre_transfer = feature.name in PRE_TRANSFER_FEATURES
    limit = (
        MAX_PRE_TRANSFER_AUC
        if is_pre_transfer
        else MAX_BINARY_AUC
        if len(upper_edges) <= 2
        else MAX_AUC
    )
    if (auc := _compute_held_out_auc(bin_indices, outcome)) >= limit:
        return f"alone it predicts the outcome with AUC {auc:.2f}"
    cases, successes = np.bincount(bin_indices), np.bincount(bin_indices, outcome)
    is_certain = (successes >= CERTAIN_RATE * cases) & (cases >= MIN_CERTAIN_CASES)
    # With a high base rate, a valid subgroup can have a success rate near 1.
    if is_certain.any() and outcome.mean() < 0.6 and not is_pre_transfer:
        return (
            "some of its values all but guarantee the outcome "
            f"({successes[is_certain].sum():,.0f} of {cases[is_certain].sum():,} rows)"
        )
    return None


def _compute_held_out_auc(bin_indices: Integers, outcome: Flags) -> float:
    """Return the two-fold cross-validated AUC of the bin success rates."""
    half = np.random.default_rng(0).integers(2, size=len(outcome))
    size = 2 * (bin_indices.max() + 1)
    cases, successes = (np.bincount(2 * bin_indices + half, w, size) for w in (None, outcome))
    rates = (successes + outcome.mean()) / (cases + 1)
    return compute_auc(outcome, rates[2 * bin_indices + 1 - half]).estimate
