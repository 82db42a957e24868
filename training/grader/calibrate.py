"""Calibration of a trained network to the embryologists' consensus, and its held-out figures.

The validation patients' images train no weight. Their consensus sets only the slopes and
thresholds, so each patient is scored with a calibration that was fitted on the other folds.
"""

import csv
from collections.abc import Callable
from itertools import permutations
from pathlib import Path

import numpy as np
from fit import THRESHOLDS
from kromp import DIRECTORY, FOLD_COUNT, encode_grade
from scipy.optimize import minimize
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from ivfkit.grading.examination import average_latents
from ivfkit.grading.models.calibration import GardnerCalibration, compute_score
from ivfkit.grading.models.network import mask_padding
from ivfkit.grading.models.shipped import GardnerGrader
from ivfkit.imaging.parallel import map_in_threads
from ivfkit.imaging.transforms import CropFrame
from ivfkit.io.images import read_image

PARTS = ("expansion", "icm", "te")
TRAINING_CALIBRATION = GardnerCalibration(
    (1, 1, 1, 1), (THRESHOLDS[0], (0.0,), *THRESHOLDS[1:]), (0.3, 0.3, 0.3, 0.3), THRESHOLDS[1:]
)
_THRESHOLD_PRIOR_SD, _LOG_SLOPE_PRIOR_SD = 2.0, 0.5
_RESAMPLES = 1000


def predict_latents(grader: GardnerGrader, data: Path, rows: list[dict]) -> np.ndarray:
    """Return `[row, latent]` as `grade` computes it, with NaN where it abstains."""

    def predict_row(row: dict) -> np.ndarray:
        examination = grader.examine_planes([read_image(data / DIRECTORY / row["image"])])
        return np.full(4, np.nan) if examination.issue else average_latents(examination.views)

    return np.array(list(map_in_threads(predict_row, rows)))


def measure_noise(grader: GardnerGrader, data: Path, rows: list[dict]) -> tuple[float, ...]:
    """Return each latent's pooled standard deviation between three rotated crops of an image."""

    def compute_variance(row: dict) -> np.ndarray:
        photo = read_image(data / DIRECTORY / row["image"])
        if not (views := grader.examine_planes([photo]).views):
            return np.full(4, np.nan)
        disc, network = (views[0].fitted_frame.centre, views[0].radius), grader.network
        frames = (CropFrame.from_disc(*disc, np.exp(2j * i), (-1) ** i) for i in range(3))
        crops = (network.extract_view(mask_padding(photo.grey), frame) for frame in frames)
        return np.var([network.predict(crop).latents for crop in crops], axis=0, ddof=1)

    return tuple(np.sqrt(np.nanmean(list(map_in_threads(compute_variance, rows)), axis=0)).tolist())


def fit_calibration(latents: np.ndarray, grades: np.ndarray, noise: tuple) -> GardnerCalibration:
    """Return the maximum a posteriori calibration, with its prior at `TRAINING_CALIBRATION`."""
    usable = np.isfinite(latents[:, 0]) & (grades[:, 0] >= 0)
    latents, (expansion, icm, te) = latents[usable], grades[usable].T
    hatching = np.where(expansion >= 3, expansion - 3, -1)
    fits = [
        _fit_cumulative_logit(latent[level >= 0], level[level >= 0], np.array(prior))
        for latent, level, prior in zip(
            latents.T,
            (np.minimum(expansion, 3), hatching, icm, te),
            TRAINING_CALIBRATION.thresholds,
            strict=True,
        )
    ]
    slopes, thresholds = zip(*fits, strict=True)
    letter_cuts = tuple(
        tuple(
            np.quantile(
                latent[level >= 0], [np.mean(level[level >= 0] <= k) for k in (0, 1)]
            ).tolist()
        )
        for latent, level in zip(latents.T[2:], (icm, te), strict=True)
    )
    return GardnerCalibration(slopes, thresholds, noise, letter_cuts)


def _fit_cumulative_logit(
    latent: np.ndarray, level: np.ndarray, prior: np.ndarray
) -> tuple[float, tuple[float, ...]]:
    def compute_loss(x: np.ndarray) -> float:
        above = 0.5 + 0.5 * np.tanh(np.exp(x[0]) * (latent[:, None] - np.sort(x[1:])) / 2)
        probability = -np.diff(above, prepend=1, append=0)[np.arange(len(level)), level]
        penalty = (x[0] / _LOG_SLOPE_PRIOR_SD) ** 2 + (
            ((x[1:] - prior) / _THRESHOLD_PRIOR_SD) ** 2
        ).sum()
        return -np.log(probability + 1e-9).sum() + penalty / 2

    x = minimize(compute_loss, np.r_[0, prior]).x
    return float(np.exp(x[0])), tuple((np.exp(x[0]) * np.sort(x[1:])).tolist())


def evaluate_grader(data: Path, rows: list[dict], latents: np.ndarray, noise: tuple) -> dict:
    """Return the cross-fitted figures, with 95% intervals from a bootstrap over patients.

    An abstention is a wrong grade, and is wrong in every pair that it belongs to.
    """
    consensus = np.array([encode_grade(row, "consensus_") for row in rows])
    expert = np.array([encode_grade(row) for row in rows])
    folds, patients = (np.array([row[key] for row in rows]) for key in ("fold", "patient"))
    calibrations = [
        fit_calibration(latents[folds != fold], consensus[folds != fold], noise)
        for fold in range(FOLD_COUNT)
    ]
    grades, scores = np.full(consensus.shape, -1), np.full(len(rows), np.nan)
    confidence = np.full(consensus.shape, np.nan)
    for index in np.flatnonzero(np.isfinite(latents[:, 0])):
        probabilities = calibrations[folds[index]].compute_probabilities(latents[index])
        grade = calibrations[folds[index]].select_grade(latents[index])
        grades[index, : len(grade)], scores[index] = grade, compute_score(probabilities)
        confidence[index, : len(grade)] = [p[i] for p, i in zip(probabilities, grade, strict=False)]

    figures = {"graded": _bootstrap(np.mean, patients, np.isfinite(scores))}
    for part, truth, said, expert_said, stated in zip(
        PARTS, consensus.T, grades.T, expert.T, confidence.T, strict=True
    ):
        known = truth >= 0
        for name, values in ((f"{part}_kappa", said), (f"{part}_kappa_of_expert", expert_said)):
            figures[name] = _bootstrap(
                cohen_kappa_score, patients[known], truth[known], values[known]
            )
        known &= said >= 0
        excess = stated[known] - (truth == said)[known]
        figures[f"{part}_overconfidence"] = _bootstrap(np.mean, patients[known], excess)

    pairs = np.array(
        [
            (a, b)
            for patient in np.unique(patients)
            for a, b in permutations(np.flatnonzero(patients == patient), 2)
            if (expert[a] >= expert[b]).all() and (expert[a] > expert[b]).any()
        ]
    )
    margins = np.array(
        [calibrations[f].compute_score_margin(z) for f, z in zip(folds, latents, strict=True)]
    )
    difference = scores[pairs[:, 0]] - scores[pairs[:, 1]]
    is_tied = np.abs(difference) <= margins[pairs].max(axis=1)
    figures["sibling_order"] = _bootstrap(
        np.mean, patients[pairs[:, 0]], np.where(is_tied, 0.5, difference > 0)
    )
    figures["sibling_ties"] = _bootstrap(np.mean, patients[pairs[:, 0]], is_tied)
    return figures | evaluate_live_birth(data, rows, scores)


def evaluate_live_birth(data: Path, rows: list[dict], scores: np.ndarray) -> dict:
    """Return the AUCs for live birth of `scores` and of younger age, on the transferred `rows`."""
    path = data / "tables" / "kromp" / "Clincial_annotations.csv"
    with path.open(encoding="latin-1", newline="") as file:
        transfers = {Path(r["Image"]).stem: r for r in csv.DictReader(file, delimiter=";")}
    records = [
        (row["patient"], int(transfer["LB"]), score, -float(transfer["Age"]))
        for row, score in zip(rows, np.nan_to_num(scores), strict=True)
        if (transfer := transfers.get(Path(row["image"]).stem)) and transfer["Age"].isdigit()
    ]
    patients, births, *predictors = map(np.array, zip(*records, strict=True))
    return {
        name: _bootstrap(roc_auc_score, patients, births, values)
        for name, values in zip(
            ("live_birth_auc", "live_birth_auc_of_age"), predictors, strict=True
        )
    }


def _bootstrap(statistic: Callable, patients: np.ndarray, *columns: np.ndarray) -> dict:
    groups = [np.flatnonzero(patients == patient) for patient in np.unique(patients)]
    draws = np.random.default_rng(0).integers(len(groups), size=(_RESAMPLES, len(groups)))
    samples = (np.concatenate([groups[index] for index in draw]) for draw in draws)
    values = [statistic(*(column[sample] for column in columns)) for sample in samples]
    figures = statistic(*columns), *np.quantile(values, [0.025, 0.975])
    rounded = (round(float(figure), 3) for figure in figures)
    return dict(zip(("estimate", "low", "high"), rounded, strict=True)) | {"count": len(patients)}
