"""Fitting of ridge-penalised corrections to the starter stager's emissions."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from ivfkit.domain.durations import estimate_durations
from ivfkit.domain.events import PHASES, Event
from ivfkit.domain.typing import FloatArray
from ivfkit.timelapse.emissions import StarterStager
from ivfkit.timelapse.trained_stager import (
    ONSET_TERM_COUNT,
    TrainedStager,
    build_appearance_terms,
    build_onset_terms,
)
from ivfkit.timelapse.training.dataset import LabelledRecording
from ivfkit.timelapse.training.metrics import UNLABELLED

_RIDGE_PENALTY = 2.0
_MAX_ROWS = 100_000
_INDEPENDENT_HOURS = 3.0  # frames closer than this are strongly correlated
_ONSET_WINDOW_HOURS = 6.0


def fit_stager(samples: Sequence[LabelledRecording]) -> TrainedStager:
    """Return a stager fitted to `samples`, with the starter's durations as the prior."""
    starter = StarterStager()
    base = [starter.compute_emissions(sample.series)[0] for sample in samples]
    allowed = np.vstack([_build_allowed_phases(sample) for sample in samples])
    rows = np.flatnonzero(allowed.any(axis=1))
    stride = 2 + len(rows) // _MAX_ROWS
    rows = rows[::stride]
    weights = np.concatenate([np.minimum(e.steps, 1) for e in base])[rows] * stride
    appearance_weights = _fit_appearance_weights(
        np.vstack([build_appearance_terms(sample.series).astype(np.float32) for sample in samples])[
            rows
        ],
        np.vstack([emissions.appearance for emissions in base])[rows],
        allowed[rows],
        weights / _INDEPENDENT_HOURS,
    )
    terms = [build_onset_terms(sample.series) for sample in samples]
    onset_weights = [
        _fit_onset_weights(event, samples, terms, [e.onset for e in base]) for event in PHASES
    ]
    durations = estimate_durations([sample.labels.events for sample in samples], starter.durations)
    return TrainedStager("trained", durations, appearance_weights, np.column_stack(onset_weights))


def _build_allowed_phases(sample: LabelledRecording) -> FloatArray:
    """Return a `[frame, phase]` mask of the phases consistent with the labels.

    With labels for t2 and t4 only, the frames between them may be in t2 or t3.
    """
    labelled = [event.order for event in sample.labels.events]
    following = np.array(
        [min((o for o in labelled if o > p), default=p + 1) for p in range(len(PHASES))]
    )
    phases, order = sample.labels.phases[:, None], np.arange(len(PHASES))
    allowed: FloatArray = (order >= phases) & (order < following[phases]) & (phases != UNLABELLED)
    return allowed


def _fit_appearance_weights(
    terms: FloatArray, base: FloatArray, allowed: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return the `[term, phase]` weights. Prevalence is an offset, so they model a likelihood."""
    prevalence = weights @ (allowed / allowed.sum(axis=1, keepdims=True))
    offset = base + np.log(prevalence + 1e-3)

    def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        logits = offset + terms @ parameters.reshape(-1, len(PHASES))
        probabilities = np.exp(log_softmax(logits, axis=1))
        allowed_probability = (probabilities * allowed).sum(axis=1, keepdims=True) + 1e-12
        residuals = probabilities - probabilities * allowed / allowed_probability
        gradient = terms.T @ (residuals * weights[:, None])
        penalty = _RIDGE_PENALTY * parameters @ parameters / 2
        loss = penalty - weights @ np.log(allowed_probability[:, 0])
        return loss, gradient.ravel() + _RIDGE_PENALTY * parameters

    start = np.zeros(terms.shape[1] * len(PHASES))
    result = minimize(compute_loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 120})
    coefficients: FloatArray = result.x.reshape(-1, len(PHASES))
    return coefficients


def _fit_onset_weights(
    event: Event,
    samples: Sequence[LabelledRecording],
    terms: Sequence[FloatArray],
    base: Sequence[FloatArray],
) -> FloatArray:
    """Return logistic weights that separate the frame of `event` from the others in its window."""
    parts = []
    for sample, sample_terms, onset in zip(samples, terms, base, strict=True):
        if event in sample.labels.scored_events:
            lag = sample.series.hours - sample.labels.events[event]
            is_in_window = np.abs(lag) <= max(_ONSET_WINDOW_HOURS, np.abs(lag).min())
            is_onset = np.arange(len(lag)) == np.abs(lag).argmin()
            parts.append(
                (
                    sample_terms[is_in_window],
                    onset[is_in_window, event.order] - np.log(is_in_window.sum()),
                    is_onset[is_in_window],
                )
            )
    if not parts:
        return np.zeros(ONSET_TERM_COUNT)
    design, offset, is_onset = map(np.concatenate, zip(*parts, strict=True))

    def compute_loss(weights: FloatArray) -> tuple[float, FloatArray]:
        score = offset + design @ weights
        loss = np.logaddexp(0, score).sum() - score @ is_onset
        loss += 2 * _RIDGE_PENALTY * weights @ weights
        return loss, design.T @ (expit(score) - is_onset) + 4 * _RIDGE_PENALTY * weights

    start = np.zeros(ONSET_TERM_COUNT)
    fitted: FloatArray = minimize(compute_loss, start, jac=True, method="L-BFGS-B").x
    return fitted
