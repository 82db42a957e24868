"""Reitsma's bivariate model of logit sensitivity and logit FPR, and its summary ROC curve."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri, expit, logit, stdtrit

from ivfkit.domain.estimate import Estimate
from ivfkit.evidence.meta.effects import (
    apply_continuity_correction,
    build_symmetric_interval,
    find_two_class_studies,
)
from ivfkit.evidence.meta.numerics import Indices, get_quadrature_rule, minimize_batch
from ivfkit.stats.intervals import Z95, Floats


@dataclass(frozen=True)
class ReitsmaFits:
    """One row per data set. Matrices are stored as (variance 1, covariance, variance 2)."""

    mean: Floats
    mean_covariance: Floats
    between: Floats
    deviance: Floats


def _fit_reitsma_batch(logits: Floats, variances: Floats, *, restricted: bool) -> ReitsmaFits:
    """Return a fit for each data set in `logits` (set, 2, study), given `variances` (2, study).

    The between-study covariance is parameterized by its Cholesky factor, so a variance of 0 and a
    correlation of ±1, both common with few studies, are interior points.
    """
    centred = logits - logits.mean(axis=-1, keepdims=True)
    sd = np.sqrt((centred**2).mean(axis=-1) + 1e-4)
    rho = 0.8 * centred.prod(axis=1).mean(axis=-1) / sd.prod(axis=1)
    start = np.stack([sd[:, 0], sd[:, 1] * rho, sd[:, 1] * np.sqrt(1 - rho**2)], axis=-1)
    return _fit_from_start(start, logits, variances, restricted)


def _fit_reitsma_multistart(logits: Floats, variances: Floats, *, restricted: bool) -> ReitsmaFits:
    """Return the best of five fits of `logits` (2, study); the likelihood can be multimodal."""
    first, second = logits.std(axis=-1) + 0.01
    shapes = np.array([[1, 0, 1], [1, 1, 0.2], [1, -1, 0.2], [0.2, 0.2, 0.05], [0.2, -0.2, 0.05]])
    copies = np.broadcast_to(logits, (len(shapes), *logits.shape))
    fits = _fit_from_start(shapes * [first, second, second], copies, variances, restricted)
    best = [fits.deviance.argmin()]
    return ReitsmaFits(
        fits.mean[best], fits.mean_covariance[best], fits.between[best], fits.deviance[best]
    )


def _fit_from_start(
    start: Floats, logits: Floats, variances: Floats, restricted: bool
) -> ReitsmaFits:
    def evaluate_objective(points: Floats, rows: Indices) -> tuple[Floats, Floats]:
        return _compute_profile_deviance(points, logits[rows], variances, restricted)[:2]

    factor, deviance, _ = minimize_batch(evaluate_objective, start)
    *_, mean, covariance = _compute_profile_deviance(factor[:, None], logits, variances, restricted)
    a, b, c = factor.T
    between = np.stack([a * a, a * b, b * b + c * c], axis=-1)
    return ReitsmaFits(np.hstack(mean)[..., 0], np.hstack(covariance)[..., 0], between, deviance)


def _compute_profile_deviance(
    factor: Floats, logits: Floats, variances: Floats, restricted: bool
) -> tuple[Floats, Floats, list[Floats], list[Floats]]:
    """Return the deviance and its gradient at `factor`, and the profiled mean and its covariance.

    The 2 by 2 algebra is written out because NumPy's stacked matrices are ten times slower.
    """

    def sum_studies(terms: Floats) -> Floats:
        return np.asarray(np.add.reduce(terms, axis=-1, keepdims=True))

    a, b, c = factor[..., :1], factor[..., 1:2], factor[..., 2:]
    y1, y2 = logits[:, :1], logits[:, 1:]
    s11, s12, s22 = a * a + variances[0], a * b, b * b + c * c + variances[1]
    determinant = s11 * s22 - s12 * s12
    w11, w12, w22 = s22 / determinant, -s12 / determinant, s11 / determinant

    i11, i12, i22 = sum_studies(w11), sum_studies(w12), sum_studies(w22)
    information = i11 * i22 - i12 * i12
    v11, v12, v22 = i22 / information, -i12 / information, i11 / information
    t1, t2 = sum_studies(w11 * y1 + w12 * y2), sum_studies(w12 * y1 + w22 * y2)
    mu1, mu2 = v11 * t1 + v12 * t2, v12 * t1 + v22 * t2

    r1, r2 = y1 - mu1, y2 - mu2
    u1, u2 = w11 * r1 + w12 * r2, w12 * r1 + w22 * r2
    deviance = sum_studies(np.log(determinant) + r1 * u1 + r2 * u2)
    g11, g12, g22 = (
        i11 - sum_studies(u1 * u1),
        i12 - sum_studies(u1 * u2),
        i22 - sum_studies(u2 * u2),
    )
    if restricted:
        deviance += np.log(information)
        p, q = v11 * w11 + v12 * w12, v12 * w11 + v22 * w12
        g11 -= sum_studies(p * w11 + q * w12)
        g12 -= sum_studies(p * w12 + q * w22)
        g22 -= sum_studies(v11 * w12 * w12 + (2 * v12 * w12 + v22 * w22) * w22)
    gradient = 2 * np.concatenate([a * g11 + b * g12, a * g12 + b * g22, c * g22], axis=-1)
    return deviance[..., 0], gradient, [mu1, mu2], [v11, v12, v22]


Correction = Literal["all", "single"]
SrocMethod = Literal["reml", "ml"]
FloatPair = tuple[float, float]

_MIN_BETWEEN_SD = 1e-4
_CELLS_PER_BATCH = 10_000


@dataclass(frozen=True)
class SrocCurve:
    """logit(sensitivity) = intercept + slope · logit(false-positive rate), and areas under it.

    `auc` and `partial_auc` follow R's mada, so that they compare with published figures: a
    trapezoid sum on 99 points, divided by 99. `auc_exact` and `partial_auc_exact` are integrals.
    A partial area is the mean sensitivity over `fpr_range`, the studies' own range.
    """

    intercept: float
    slope: float
    fpr_range: FloatPair
    auc: Estimate
    partial_auc: Estimate
    auc_exact: Estimate
    partial_auc_exact: Estimate
    resamples: int
    resamples_without_curve: int

    def predict_sensitivity(self, fpr: ArrayLike) -> Floats:
        return np.asarray(expit(self.intercept + self.slope * logit(fpr)))


@dataclass(frozen=True)
class BivariateModel:
    """The Reitsma model. Pairs and matrices are ordered (logit sensitivity, logit FPR).

    A positive `correlation` therefore indicates a threshold effect. `correlation` and `curve` are
    `None` if a between-study variance is 0.
    """

    studies: int
    sensitivity: Estimate
    specificity: Estimate
    mean: FloatPair
    mean_covariance: tuple[FloatPair, FloatPair]
    between_covariance: tuple[FloatPair, FloatPair]
    correlation: float | None
    curve: SrocCurve | None
    method: str

    def compute_region(self, *, prediction: bool = False) -> tuple[Floats, Floats]:
        """Return the (FPR, sensitivity) boundary of the 95% confidence or `prediction` region."""
        covariance = np.add(self.mean_covariance, prediction * np.array(self.between_covariance))
        angles = np.linspace(0, 2 * np.pi, 241)
        circle = np.sqrt(chdtri(2, 0.05)) * np.stack([np.cos(angles), np.sin(angles)])
        outline = expit(np.array(self.mean)[:, None] + np.linalg.cholesky(covariance) @ circle)
        return outline[1], outline[0]


def fit_bivariate(
    tables: ArrayLike,
    *,
    likelihood: SrocMethod = "reml",
    correction: Correction = "all",
    resamples: int = 1000,
    seed: int = 0,
) -> BivariateModel | None:
    """Return the model of `tables` (TP, FP, FN, TN), or `None` if it is not identified.

    It requires two studies with both outcomes, and both predicted classes. A zero cell adds 0.5 to
    every cell of `"all"` studies, or of that `"single"` study. The areas' intervals come from
    `resamples` parametric bootstraps; 0 omits them.
    """
    tables = np.asarray(tables, dtype=float)
    cells = tables[find_two_class_studies(tables)].T
    if cells.shape[1] < 2 or not (cells[:2].any() and cells[2:].any()):
        return None
    has_zero_cell = bool((cells == 0).any())
    tp, fp, fn, tn = (
        apply_continuity_correction(cells)
        if correction == "single"
        else cells + 0.5 * has_zero_cell
    )
    logits, variances = np.log([tp / fn, fp / tn]), np.array([1 / tp + 1 / fn, 1 / fp + 1 / tn])
    fit = _fit_reitsma_multistart(logits, variances, restricted=likelihood == "reml")
    mean, (v11, v12, v22), (b11, b12, b22) = (
        rows[0].tolist() for rows in (fit.mean, fit.mean_covariance, fit.between)
    )
    method = f"Reitsma bivariate model by {likelihood.upper()}"
    if has_zero_cell:
        corrected_studies = (
            "every study" if correction == "all" else "each study that has an empty one"
        )
        method += f", with 0.5 added to the cells of {corrected_studies}"
    curve = correlation = None
    if _has_curve(fit)[0]:
        correlation = float(np.clip(b12 / np.sqrt(b11 * b22), -1, 1))
        rates = np.clip(cells[1] / (cells[1] + cells[3]), 0.01, 0.99)
        refits = _resample_fits(fit, variances, likelihood == "reml", resamples, seed)
        curve = _build_curve(fit, refits, (float(rates.min()), float(rates.max())), len(rates))
        method += "; Rutter-Gatsonis curve"
        if resamples:
            method += (
                f"; intervals of the areas from {resamples} parametric bootstraps (seed {seed}), "
                "percentiles widened by Student's t"
            )
    return BivariateModel(
        studies=cells.shape[1],
        sensitivity=build_symmetric_interval(mean[0], Z95 * v11**0.5, "logit"),
        specificity=build_symmetric_interval(-mean[1], Z95 * v22**0.5, "logit"),
        mean=(mean[0], mean[1]),
        mean_covariance=((v11, v12), (v12, v22)),
        between_covariance=((b11, b12), (b12, b22)),
        correlation=correlation,
        curve=curve,
        method=method,
    )


def _has_curve(fits: ReitsmaFits) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
    """Return a mask of `fits` with both between-study SDs above 0; their ratio is the slope."""
    return np.asarray(fits.between[:, ::2].min(axis=1) > _MIN_BETWEEN_SD**2)


def _resample_fits(
    fit: ReitsmaFits, variances: Floats, restricted: bool, resamples: int, seed: int
) -> list[ReitsmaFits]:
    """Return refits of `resamples` data sets simulated from `fit`, in cache-sized batches."""
    b11, b12, b22 = fit.between[0]
    first = np.sqrt(b11 + variances[0])
    second = np.sqrt(b22 + variances[1] - (b12 / first) ** 2)
    rng, study_count = np.random.default_rng(seed), variances.shape[1]
    batch_size = max(_CELLS_PER_BATCH // study_count, 1)
    refits = []
    for offset in range(0, resamples, batch_size):
        z = rng.standard_normal((min(batch_size, resamples - offset), 2, study_count))
        noise = np.stack([first * z[:, 0], b12 / first * z[:, 0] + second * z[:, 1]], axis=1)
        refits.append(
            _fit_reitsma_batch(fit.mean[..., None] + noise, variances, restricted=restricted)
        )
    return refits


def _build_curve(
    fit: ReitsmaFits, refits: list[ReitsmaFits], fpr_range: FloatPair, study_count: int
) -> SrocCurve:
    mean = np.concatenate([fits.mean for fits in (fit, *refits)])
    between = np.concatenate([fits.between for fits in (fit, *refits)])
    defined = np.concatenate([_has_curve(fits) for fits in (fit, *refits)])
    # A refit with zero variance uses the symmetric curve through its mean. Dropping it would
    # bias the sample towards heterogeneous refits.
    slope = np.ones((len(mean), 1))
    slope[defined, 0] = np.sqrt(between[defined, 0] / between[defined, 2])
    intercept = mean[:, :1] - slope * mean[:, 1:]

    def summarize_areas(areas: Floats) -> Estimate:
        if not refits:
            return Estimate(float(areas[0]), None, None)
        logits = logit(
            np.clip([areas[0], *np.quantile(areas[1:], [0.025, 0.975])], 1e-12, 1 - 1e-12)
        )
        # The bootstrap treats the covariance as known, so its interval is widened by Student's t.
        low, high = expit(
            logits[0] + (logits[1:] - logits[0]) * stdtrit(study_count - 1, 0.975) / Z95
        )
        return Estimate(float(areas[0]), float(min(low, areas[0])), float(max(high, areas[0])))

    return SrocCurve(
        intercept=float(intercept[0, 0]),
        slope=float(slope[0, 0]),
        fpr_range=fpr_range,
        auc=summarize_areas(_compute_mada_area(intercept, slope, 0.01, 0.99)),
        partial_auc=summarize_areas(_compute_mada_area(intercept, slope, *fpr_range)),
        auc_exact=summarize_areas(_compute_mean_sensitivity(intercept, slope, 1e-12, 1 - 1e-12)),
        partial_auc_exact=summarize_areas(_compute_mean_sensitivity(intercept, slope, *fpr_range)),
        resamples=len(mean) - 1,
        resamples_without_curve=int((~defined).sum()),
    )


def _compute_mada_area(intercept: Floats, slope: Floats, low: float, high: float) -> Floats:
    heights = expit(intercept + slope * logit(np.linspace(low, high, 99)))
    return np.asarray(np.trapezoid(heights) / 99)


def _compute_mean_sensitivity(intercept: Floats, slope: Floats, low: float, high: float) -> Floats:
    """Return the mean sensitivity for FPR in [`low`, `high`], by quadrature over logit(FPR)."""
    if high - low < 1e-9:
        return np.asarray(expit(intercept + slope * logit(low))[:, 0])
    knots = np.array([-30.0, -10, -3, 0, 3, 10, 30])
    breaks = np.hstack([(knots - intercept) / slope, np.broadcast_to(knots, (len(slope), 7))])
    x, weights = get_quadrature_rule(np.sort(breaks).clip(logit(low), logit(high)), 10)
    weights = weights / np.cosh(x / 2) ** 2
    return np.asarray(np.average(expit(intercept + slope * x), weights=weights, axis=1))
