"""Logistic regression with the embryo-uterus likelihood, and the patient random effect.

A transfer succeeds only in a receptive uterus, in which each embryo implants independently. A
double transfer with one sac thus contributes to both embryos. A per-embryo outcome is the special
case of single transfers with receptivity 1.
"""

from dataclasses import dataclass, replace

import numpy as np

from ivfkit.domain.estimate import Estimate
from ivfkit.prognosis.transfer.embryo_uterus import compute_log_likelihood
from ivfkit.stats.arrays import Flags, Floats, Integers, to_log_odds, to_probability
from ivfkit.stats.logistic import expit, logit

MAX_PATIENT_SD = 2.0
_QUADRATURE_NODES, _QUADRATURE_WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
_QUADRATURE_WEIGHTS /= _QUADRATURE_WEIGHTS.sum()


def estimate_patient_sd(probability: Floats, success: Flags, patients: Integers) -> Estimate:
    """Return the posterior of the patient effect's SD, in log-odds, under a uniform prior.

    `probability` must be held-out. With one transfer per patient the result is the prior.
    """
    grid = np.linspace(0, MAX_PATIENT_SD, 21)
    log_likelihoods = np.zeros(len(grid))
    for index, patient_sd in enumerate(grid):
        conditional = _compute_conditional_probabilities(probability, patient_sd)
        row_log_likelihoods = np.log(np.where(success, conditional, 1 - conditional))
        sums = np.array([np.bincount(patients, row) for row in row_log_likelihoods])
        log_likelihoods[index] = np.logaddexp.reduce(
            sums + np.log(_QUADRATURE_WEIGHTS)[:, None]
        ).sum()
    posterior = np.exp(log_likelihoods - log_likelihoods.max())
    quantiles = grid[np.searchsorted(np.cumsum(posterior) / posterior.sum(), (0.5, 0.025, 0.975))]
    return Estimate(*quantiles.round(1).tolist())


def compute_cumulative_probability(
    probability: Floats, cohort: Integers, patient_sd: float, survival: float
) -> Floats:
    """Return the probability of a success up to and including each embryo of its `cohort`.

    A patient's transfers share a normal random effect with `patient_sd` in log-odds, so the total
    is below that of independent transfers. All but the first are scaled by the thaw `survival`.
    """
    first = np.r_[True, np.diff(cohort) != 0]
    failures = np.log1p(
        -_compute_conditional_probabilities(probability, patient_sd) * np.where(first, 1, survival)
    )
    totals = np.cumsum(failures, axis=1)
    before = (totals - failures)[:, first][:, np.cumsum(first) - 1]
    return np.asarray(1 - _QUADRATURE_WEIGHTS @ np.exp(totals - before))


def _compute_conditional_probabilities(probability: Floats, patient_sd: float) -> Floats:
    """Return probabilities `[quadrature node, row]` whose weighted mean is `probability`."""
    shifts, marginal = patient_sd * _QUADRATURE_NODES[:, None], to_log_odds(probability, 1e-6)
    attenuation = np.sqrt(1 + 0.346 * patient_sd**2)
    centre = marginal * attenuation
    for _ in range(4):
        centre += attenuation * (
            marginal - to_log_odds(_QUADRATURE_WEIGHTS @ expit(centre + shifts), 1e-6)
        )
    return to_probability(centre + shifts)


MIN_MULTIPLE_TRANSFERS = 30
CERTAIN_LOG_ODDS = 20.0
_UTERUS_PRIOR = (1.0, 1.5)  # mean and standard deviation, in log-odds
_GROUP_PRIOR_SD = 0.5
_EVIDENCE_ITERATIONS = 3


@dataclass(frozen=True)
class TransferLabels:
    """`embryos` holds each transfer's embryo indices, padded with -1.

    From `min_count` to `max_count` of them succeeded; these differ if the record is only "yes".
    """

    embryos: Integers
    min_count: Integers
    max_count: Integers
    patients: Integers

    @property
    def sizes(self) -> Integers:
        return np.asarray((self.embryos >= 0).sum(1))

    @property
    def identifies_receptivity(self) -> bool:
        """Whether enough multiple transfers have exact counts to estimate receptivity."""
        has_counts = (self.sizes > 1) & (self.min_count == self.max_count)
        return bool(
            has_counts.sum() >= MIN_MULTIPLE_TRANSFERS and (self.min_count[has_counts] > 0).any()
        )

    def select_rows(self, indices: Flags) -> TransferLabels:
        return TransferLabels(*(part[indices] for part in vars(self).values()))

    def broadcast_to_embryos(self, values: Floats | Integers | Flags, embryo_count: int) -> Floats:
        """Return the per-transfer `values` indexed by embryo; NaN for an embryo in no transfer."""
        result = np.full(embryo_count + 1, np.nan)
        result[self.embryos] = values[:, None]
        return result[:-1]

    def compute_success_probability(self, viability: Floats, receptivity: Floats | float) -> Floats:
        failure_probability = np.append(1 - viability, 1)[self.embryos].prod(1)
        return np.asarray(receptivity * (1 - failure_probability))


@dataclass(frozen=True)
class EmbryoUterusFit:
    """The last of `weights` is the receptivity log-odds. Their covariance is `root @ root.T`."""

    weights: Floats
    root: Floats


def fit_embryo_uterus(
    terms: Floats, groups: Integers, signs: Integers, transfers: TransferLabels
) -> EmbryoUterusFit:
    """Return the posterior mode, with an empirical-Bayes prior variance for each of `groups`.

    The first column of `terms` is the intercept. A non-zero entry of `signs` constrains its
    weight's sign. The covariance is cluster-robust by patient.
    """
    from scipy.optimize import minimize

    paired = transfers.identifies_receptivity
    prior_mean = np.zeros(terms.shape[1] + 1)
    prior_mean[-1] = _UTERUS_PRIOR[0] if paired else CERTAIN_LOG_ODDS
    prior_sd = _GROUP_PRIOR_SD / np.sqrt(np.bincount(groups))
    precision = np.r_[1e-2, prior_sd[groups] ** -2, _UTERUS_PRIOR[1] ** -2 if paired else 1e6]
    bounds = [(0 if sign > 0 else None, 0 if sign < 0 else None) for sign in (0, *signs, 0)]
    weights = prior_mean.copy()
    weights[0] = logit(np.clip(transfers.min_count.sum() / transfers.sizes.sum(), 0.01, 0.99))
    design = terms[transfers.embryos]
    curvature = np.r_[0.2 * (design**2).sum((0, 1)), 0.05 * len(design)]

    def compute_loss(scaled: Floats, scale: Floats) -> tuple[float, Floats]:
        trial = scaled / scale
        log_likelihoods, d_embryo, d_uterus = _compute_likelihood_terms(design, trial, transfers)
        gradient = np.append(np.tensordot(d_embryo, design, 2), d_uterus.sum())
        d_penalty = precision * (trial - prior_mean)
        loss = d_penalty @ (trial - prior_mean) / 2 - log_likelihoods.sum()
        return float(loss), (d_penalty - gradient) / scale

    for iteration in range(_EVIDENCE_ITERATIONS):
        scale = np.sqrt(curvature + precision)
        result = minimize(compute_loss, weights * scale, (scale,), "L-BFGS-B", True, bounds=bounds)
        weights = result.x / scale
        information = _compute_information(design, weights, transfers)
        if iteration < _EVIDENCE_ITERATIONS - 1:
            offsets = weights - prior_mean
            precision = _update_precision(information, offsets, precision, groups, prior_sd)
    sums = np.zeros((transfers.patients.max() + 1, len(weights)))
    np.add.at(sums, transfers.patients, _compute_score_vectors(design, weights, transfers)[1])
    score_root = np.linalg.cholesky(sums.T @ sums + np.diag(precision))
    return EmbryoUterusFit(weights, np.linalg.solve(information + np.diag(precision), score_root))


def _compute_score_vectors(
    design: Floats, weights: Floats, transfers: TransferLabels
) -> tuple[Floats, Floats]:
    """Return each transfer's likelihood and its log-likelihood gradient in `weights`."""
    log_likelihoods, d_embryo, d_uterus = _compute_likelihood_terms(design, weights, transfers)
    gradients = np.column_stack([np.einsum("te,tec->tc", d_embryo, design), d_uterus])
    return np.exp(log_likelihoods), gradients


def _compute_information(design: Floats, weights: Floats, transfers: TransferLabels) -> Floats:
    """Return the expected Fisher information, summed over each transfer's possible records."""
    has_counts = bool((transfers.min_count == transfers.max_count).all())
    total = np.zeros((len(weights),) * 2)
    for count in range(design.shape[1] + 1 if has_counts else 2):
        is_possible = transfers.sizes >= count
        subset = transfers.select_rows(is_possible)
        min_count = np.full(len(subset.min_count), count)
        max_count = min_count if has_counts else min_count * subset.sizes
        hypothetical = replace(subset, min_count=min_count, max_count=max_count)
        probability, scores = _compute_score_vectors(design[is_possible], weights, hypothetical)
        total += (scores.T * probability) @ scores
    return total


def _compute_likelihood_terms(
    design: Floats, weights: Floats, transfers: TransferLabels
) -> tuple[Floats, Floats, Floats]:
    """Return each transfer's log-likelihood and its gradients in the embryo and uterus log-odds."""
    viability = to_probability(design @ weights[:-1]) * (transfers.embryos >= 0)
    return compute_log_likelihood(
        to_probability(weights[-1]), viability, transfers.min_count, transfers.max_count
    )


def _update_precision(
    information: Floats, offsets: Floats, precision: Floats, groups: Integers, prior_sd: Floats
) -> Floats:
    """Return `precision` after MacKay's evidence updates, regularized towards `prior_sd`."""
    weighted_mode = information @ offsets + precision * offsets
    precision = precision.copy()
    for _ in range(8):
        covariance = np.linalg.inv(information + np.diag(precision))
        squared_norms = np.bincount(groups, (covariance @ weighted_mode)[1:-1] ** 2)
        effective_counts = np.bincount(groups, (1 - precision * covariance.diagonal())[1:-1])
        precision[1:-1] = ((effective_counts + 0.25) / (squared_norms + 0.25 * prior_sd**2))[groups]
    return precision
