"""The node side of training a grader's head."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.linear_model import Ridge

from ivfkit.domain.errors import InputError
from ivfkit.domain.scale import GARDNER_PARTS, GradingScale
from ivfkit.domain.typing import FloatArray
from ivfkit.federation import protocol
from ivfkit.federation.privacy.histograms import compute_histogram
from ivfkit.federation.protocol import Handshake, NamedSums, StepRequest
from ivfkit.federation.tasks.ridge_scaling import PENALTY, RidgeScaling, solve_linear_surrogate
from ivfkit.grading.models.ensemble import standardize_features
from ivfkit.grading.models.linear_head import load_frozen_encoder
from ivfkit.grading.models.ordinal import OrdinalLink
from ivfkit.grading.models.preprocessing import NORMALIZED_CROP_VERSION
from ivfkit.grading.models.scorers import PROBE_EMBEDDING_SIZE, PROBE_SIZE, compute_probe_features
from ivfkit.grading.training.dataset import (
    GradingSample,
    assign_groups,
    collect_labels,
    find_common_issues,
)
from ivfkit.grading.training.folds import FOLD_COUNT, GradingDataset
from ivfkit.grading.training.trainer import is_usable
from ivfkit.imaging.parallel import map_in_threads
from ivfkit.imaging.transforms import PREPROCESSING_VERSION
from ivfkit.imaging.weights import compute_weights_digest
from ivfkit.io.model_file import ModelFile

JOB = "grader"
MIN_IMAGES = 50
MIN_PATIENTS = 20
SCORE_EDGES = np.arange(-2, 2, 0.05)
DISTANCE_EDGES = np.arange(0, 4, 0.02)
_ALL_ROWS = slice(None)


def create_grader_handshake(segmenter: ModelFile, scales: Sequence[GradingScale] = ()) -> Handshake:
    versions = {"view": PREPROCESSING_VERSION, "portrait": NORMALIZED_CROP_VERSION}
    digest = compute_weights_digest(segmenter.arrays)
    order = {True: "best first", False: "neither end named best"}
    columns = {s.name: f"{', '.join(s.labels)} ({order[s.best_first]})" for s in scales}
    return Handshake(JOB, protocol.collect_versions(**versions, segmenter=digest), columns)


class GraderTask:
    """A clinic's sums. `by_patient` says that the groups of `samples` are patients."""

    min_size, unit = MIN_IMAGES, "images"

    def __init__(
        self,
        samples: list[GradingSample],
        scales: Sequence[GradingScale],
        segmenter: ModelFile,
        by_patient: bool,
    ) -> None:
        self._waived = find_common_issues(samples)
        usable = [sample for sample in samples if is_usable(sample, self._waived)]
        if len(usable) < MIN_IMAGES or (
            by_patient and len(set(assign_groups(usable))) < MIN_PATIENTS
        ):
            raise InputError(
                f"These {len(usable)} usable images are too few to hide a patient among, so "
                f"nothing was sent. It takes {MIN_IMAGES} images of {MIN_PATIENTS} patients."
            )
        # A scale read from a table has only the Gardner labels that occur there.
        self._scales = [replace(s, labels=GARDNER_PARTS.get(s.name, s.labels)) for s in scales]
        self.handshake = create_grader_handshake(segmenter, self._scales)
        self.unused = [sample for sample in samples if not is_usable(sample, self._waived)]
        self.dataset = GradingDataset(
            np.array([sample.view for sample in usable]),
            np.array([list(sample.features.values()) for sample in usable]),
            tuple(collect_labels(scale, usable) for scale in self._scales),
            assign_groups(usable),
        )
        self.folds = self.dataset.folds(0)
        encoder = load_frozen_encoder(segmenter.arrays)
        embeddings = map_in_threads(
            lambda view: compute_probe_features(encoder, view), self.dataset.views
        )
        self.embeddings, self.size = np.array(list(embeddings), float), len(usable)
        hashed = np.c_[self.dataset.features, self.dataset.targets, self.folds]
        self.digest = hashlib.sha256(hashed.tobytes()).digest()
        self.steps: Mapping[str, Callable[[StepRequest], NamedSums]] = {
            protocol.INITIAL_STEP: self._sum_initial_step,
            protocol.TEST_STEP: self._sum_test_step,
            "moments": self._sum_moments,
            "gradient": self._sum_gradient,
            "calibration": self._sum_calibration,
            "explanation": self._sum_explanation,
        }

    def answer_query(self, request: StepRequest) -> dict[str, Any]:
        return {"scales": self._scales, "waived": self._waived}

    def _sum_initial_step(self, request: StepRequest) -> NamedSums:
        """Yield the moments and the local heads, one per left-out fold, times the image count."""
        rows = self.folds != 0
        rows &= rows.sum() >= MIN_PATIENTS  # one batch may hold nearly all the images
        sums, count = dict(self._sum_moments(request, rows)), int(rows.sum())
        yield from sums.items()
        scaling = RidgeScaling.from_sums(max(count, 1), *list(sums.values())[1:])
        inputs, targets = self._build_inputs(scaling.features)[rows], self.dataset.targets[rows]
        heads = np.zeros((FOLD_COUNT - 1, len(self._scales), inputs.shape[1]))
        # An average over clinics needs less regularisation than a single head.
        ridge = Ridge(PENALTY / len(request.participants), fit_intercept=False)
        for member, scale in np.ndindex(heads.shape[:2]):
            is_labelled = ~np.isnan(targets[:, scale])
            out_of_fold = is_labelled & (self.folds[rows] != member + 1)
            if (is_training := out_of_fold if out_of_fold.any() else is_labelled).any():
                scaled = (inputs[is_training] - scaling.offset) * scaling.multiplier
                heads[member, scale] = ridge.fit(scaled, targets[is_training, scale]).coef_
        heads, features = scaling.unscale_weights(heads), inputs[:, PROBE_SIZE:]
        cross_products = heads.mean(axis=0) @ inputs.T @ features
        surrogate = solve_linear_surrogate(features.T @ features + 1e-9, cross_products)
        yield "own heads", count * scaling.to_raw_features(heads)
        yield "linear surrogate of own heads", count * scaling.to_raw_features(surrogate)

    def _sum_moments(self, request: StepRequest, rows: np.ndarray | slice = _ALL_ROWS) -> NamedSums:
        inputs = np.c_[self.embeddings, self.dataset.features][rows]
        groups = len(set(self.dataset.groups[rows]))
        yield "images and groups", np.array([len(inputs), groups], float)
        yield "sums of inputs", inputs.sum(axis=0)
        yield "sums of squared inputs", (inputs**2).sum(axis=0)

    def _build_inputs(self, statistics: FloatArray) -> FloatArray:
        features = standardize_features(self.dataset.features, *statistics)
        return np.asarray(np.c_[self.embeddings, features, np.ones(len(features))])

    def _sum_gradient(self, request: StepRequest) -> NamedSums:
        """Yield the squared-error gradient of each fold's head on the other folds' images."""
        scaling = RidgeScaling(request.arrays["mean"], request.arrays["std"])
        scaled = (self._build_inputs(scaling.features) - scaling.offset) * scaling.multiplier
        targets = self.dataset.targets.T
        errors = request.arrays["weights"] @ scaled.T - request.parameters["labels"] * targets
        is_training = self.folds != np.arange(FOLD_COUNT)[:, None, None]
        yield "gradient", np.where(is_training, np.nan_to_num(errors), 0) @ scaled

    def _predict_held_out(self, request: StepRequest) -> FloatArray:
        """Return scores as `[scale, image]`, from each image's own fold's head or the only one."""
        scores = request.arrays["head"] @ self._build_inputs(request.arrays["features"]).T
        return np.asarray(scores[self.folds % len(scores), :, np.arange(len(self.folds))]).T

    def _sum_test_step(self, request: StepRequest) -> NamedSums:
        is_holdout = self.folds == 0
        return self._sum_calibration(
            request, np.where(is_holdout, is_holdout.cumsum() % FOLD_COUNT, -1)
        )

    def _sum_calibration(self, request: StepRequest, folds: np.ndarray | None = None) -> NamedSums:
        folds = self.folds if folds is None else folds
        held_out = self._predict_held_out(request)
        for scores, labels in zip(held_out, self.dataset.labels, strict=True):
            counts = [
                compute_histogram(scores[(folds == fold) & (labels.agreed == label)], SCORE_EDGES)
                for fold, label in np.ndindex(FOLD_COUNT, len(labels.scale.labels))
            ]
            name = f"{labels.scale.name}: counts by fold, grade and held-out score"
            yield name, np.reshape(counts, (FOLD_COUNT, len(labels.scale.labels), -1))
        mean, std = request.arrays["novelty"]
        z_scores = (self.embeddings[folds >= 0, :PROBE_EMBEDDING_SIZE] - mean) / std
        distances = np.sqrt((z_scores**2).mean(axis=1))
        yield "counts by distance from the mean image", compute_histogram(distances, DISTANCE_EDGES)

    def _sum_explanation(self, request: StepRequest) -> NamedSums:
        positions = []
        for scores, scale in zip(self._predict_held_out(request), self._scales, strict=True):
            weights, cuts = (request.arrays[f"{scale.name}/{a}"] for a in ("weights", "cuts"))
            positions.append(OrdinalLink(weights, cuts, 0).compute_position(scores[:, None]))
        features = self._build_inputs(request.arrays["features"])[:, PROBE_SIZE:]
        yield "sums of products of named features", features.T @ features
        yield "sums of named features times the model's grade", np.array(positions) @ features
