"""Per-study effect sizes and variances on the pooling scale.

Missing inputs are NaN. Studies without an effect are dropped; `Effects.rows` indexes the rest.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, expit, logit

from ivfkit.domain.estimate import Estimate
from ivfkit.evidence.meta.numerics import Indices
from ivfkit.stats.intervals import Z95, Floats

PoolingScale = Literal["logit", "log", "identity"]


def back_transform(values: ArrayLike, scale: PoolingScale) -> Floats:
    """Return `values`, which are on `scale`, as proportions or ratios."""
    values = np.asarray(values, dtype=float)
    if scale == "identity":
        return values
    return np.asarray(expit(values) if scale == "logit" else np.exp(np.minimum(values, 700)))


def build_symmetric_interval(centre: float, margin: float, scale: PoolingScale) -> Estimate:
    """Return `centre` ± `margin` on `scale`, back-transformed."""
    return Estimate(*back_transform([centre, centre - margin, centre + margin], scale).tolist())


@dataclass(frozen=True)
class Effects:
    """Effects of the input studies at `rows`, with the counts where an exact likelihood exists."""

    scale: PoolingScale
    rows: Indices
    values: Floats
    variances: Floats
    events: Floats | None = None
    totals: Floats | None = None
    expected: Floats | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, keep: ArrayLike) -> Effects:
        """Return the studies selected by the mask or indices `keep`."""
        arrays = {name: v for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **{name: v[np.asarray(keep)] for name, v in arrays.items()})

    def get_proportion_counts(self) -> tuple[Floats, Floats] | None:
        if self.events is None or self.totals is None or self.expected is not None:
            return None
        return self.events, self.totals

    def compute_estimates(self) -> list[Estimate]:
        """Return each study's estimate, with Clopper-Pearson limits for a proportion, else Wald."""
        if counts := self.get_proportion_counts():
            return compute_exact_intervals(*counts)
        margins = Z95 * np.sqrt(self.variances)
        return [
            build_symmetric_interval(*pair, self.scale)
            for pair in zip(self.values, margins, strict=True)
        ]


def compute_exact_intervals(events: Floats, totals: Floats) -> list[Estimate]:
    """Return `events / totals` with Clopper-Pearson 95% limits."""
    non_events = totals - events
    low = np.where(events > 0, betaincinv(np.maximum(events, 1e-9), non_events + 1, 0.025), 0)
    high = np.where(non_events > 0, betaincinv(events + 1, np.maximum(non_events, 1e-9), 0.975), 1)
    return [Estimate(*row) for row in np.column_stack([events / totals, low, high]).tolist()]


def build_effects(
    values: ArrayLike, errors: ArrayLike, scale: PoolingScale = "identity"
) -> Effects:
    """Return the effects `values` that have a positive standard error in `errors`, on `scale`."""
    values, errors = _broadcast_floats(values, errors)
    rows = np.flatnonzero(np.isfinite(values) & np.isfinite(errors) & (errors > 0))
    return Effects(scale, rows, values[rows], errors[rows] ** 2)


def compute_logit_proportions(events: ArrayLike, totals: ArrayLike) -> Effects:
    """Return the logits of `events / totals`; 0.5 is added to both cells at 0% and 100%."""
    events, totals = _broadcast_floats(events, totals)
    rows = np.flatnonzero((totals > 0) & (events >= 0))
    cells = apply_continuity_correction(np.stack([events[rows], totals[rows] - events[rows]]))
    values, variances = np.log(cells[0] / cells[1]), (1 / cells).sum(axis=0)
    return Effects("logit", rows, values, variances, events[rows], totals[rows])


def compute_log_odds_ratios(tables: ArrayLike) -> Effects:
    """Return continuity-corrected log diagnostic odds ratios of `tables` (TP, FP, FN, TN)."""
    tables = np.asarray(tables, dtype=float)
    rows = find_two_class_studies(tables)
    # With one predicted class the ratio is 0/0, which the correction must not make finite.
    rows = rows[(tables[rows, :2].sum(axis=1) > 0) & (tables[rows, 2:].sum(axis=1) > 0)]
    tp, fp, fn, tn = cells = apply_continuity_correction(tables[rows].T)
    return Effects("log", rows, np.log(tp * tn / (fp * fn)), (1 / cells).sum(axis=0))


def find_two_class_studies(tables: Floats) -> Indices:
    """Return the indices of `tables` that have subjects both with and without the outcome."""
    tp, fp, fn, tn = tables.T
    return np.flatnonzero((tp + fn > 0) & (fp + tn > 0))


def apply_continuity_correction(cells: Floats) -> Floats:
    """Return `cells` (cell, study) with 0.5 added to all cells of each study that has a zero."""
    return np.asarray(cells + 0.5 * (cells == 0).any(axis=0))


def compute_log_oe_ratios(
    observed: ArrayLike, expected: ArrayLike, totals: ArrayLike = np.nan
) -> Effects:
    """Return log O:E, with variance (1 - O/N)/O, or the Poisson 1/O where `totals` is NaN.

    Where O is 0 or N, 0.5 is added to O and E, and 1 to N.
    """
    observed, expected, totals = _broadcast_floats(observed, expected, totals)
    rows = np.flatnonzero((observed >= 0) & (expected > 0))
    observed, expected, totals = observed[rows], expected[rows], totals[rows]
    correction = 0.5 * ((observed == 0) | (observed == totals))
    values = np.log((observed + correction) / (expected + correction))
    variances = 1 / (observed + correction) - np.nan_to_num(1 / (totals + 2 * correction))
    return Effects("log", rows, values, variances, observed, totals, expected)


def compute_logit_c_statistics(
    c: ArrayLike,
    *,
    errors: ArrayLike = np.nan,
    lows: ArrayLike = np.nan,
    highs: ArrayLike = np.nan,
    events: ArrayLike = np.nan,
    totals: ArrayLike = np.nan,
) -> Effects:
    """Return the logits of the c-statistics `c`.

    The variance comes from `errors`, else from the 95% limits `lows` and `highs`, else from
    `events` and `totals` by Newcombe's fourth method.
    """
    c, errors, lows, highs, events, totals = _broadcast_floats(
        c, errors, lows, highs, events, totals
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        bernoulli_variance = c * (1 - c)
        pairs = 1 + (totals / 2 - 1) * ((1 - c) / (2 - c) + c / (1 + c))
        error = np.sqrt(pairs / (bernoulli_variance * events * (totals - events)))
        for reported_error in (
            (logit(highs) - logit(lows)) / (2 * Z95),
            errors / bernoulli_variance,
        ):
            error = np.where(
                np.isfinite(reported_error) & (reported_error > 0), reported_error, error
            )
        return build_effects(logit(c), error, "logit")


def _broadcast_floats(*columns: ArrayLike) -> list[Floats]:
    return list(np.broadcast_arrays(*(np.asarray(column, dtype=float) for column in columns)))
