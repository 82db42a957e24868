"""Model families on the encoded feature space: k-NN, the SVM and the multilayer perceptron."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import pairwise_distances_argmin
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC

from ivfkit.outcomes.encoding import EncodedSample
from ivfkit.outcomes.estimators.predictors import KernelSvmModel, MlpModel, NearestNeighboursModel
from ivfkit.stats.arrays import find_unique_rows

MAX_POINTS = 512
LANDMARK_COUNT = 100
HIDDEN_UNITS = 16


def fit_neighbours(sample: EncodedSample) -> NearestNeighboursModel:
    """Return k-NN, exact up to `MAX_POINTS` rows; more are aggregated onto sampled prototypes."""
    points, _ = find_unique_rows(sample.subsample(MAX_POINTS).matrix)
    nearest = pairwise_distances_argmin(sample.matrix, points)
    cases = np.bincount(nearest, minlength=len(points)).astype(float)
    successes = np.bincount(nearest, sample.outcome, len(points)).astype(float)
    target_case_count = 2 * np.sqrt(len(sample))
    k = int(np.clip(target_case_count / cases.mean(), min(8, (len(points) + 3) // 4), len(points)))
    return NearestNeighboursModel(
        points, cases, successes, np.array([k]), np.array([sample.base_rate])
    )


def fit_svm(sample: EncodedSample) -> KernelSvmModel:
    """Return an RBF-kernel SVM on a Nyström approximation, whose cost is linear in the rows."""
    gamma = 0.25 / max(float(sample.matrix.var(0).sum()), 1.0)
    kernel = Nystroem(
        gamma=gamma, n_components=min(LANDMARK_COUNT, len(sample)), random_state=sample.seed
    )
    mapped = kernel.fit_transform(sample.matrix)
    classifier = LinearSVC(C=0.3, dual=False, tol=1e-3).fit(mapped, sample.outcome)
    weights = kernel.normalization_.T @ classifier.coef_[0]
    return KernelSvmModel(classifier.intercept_, kernel.components_, weights, np.array([gamma]))


def fit_mlp(sample: EncodedSample) -> MlpModel:
    network = MLPClassifier(
        (HIDDEN_UNITS,),
        activation="tanh",
        solver="lbfgs",
        alpha=5.0,
        max_iter=50,
        random_state=sample.seed,
    )
    with warnings.catch_warnings():
        # The low `max_iter` is deliberate: early stopping regularizes the network.
        warnings.simplefilter("ignore", ConvergenceWarning)
        network.fit(sample.matrix.astype(np.float32), sample.outcome)
    hidden, output = (layer.astype(np.float64) for layer in network.coefs_)
    hidden_bias, intercept = (bias.astype(np.float64) for bias in network.intercepts_)
    return MlpModel(hidden, hidden_bias, output[:, 0], intercept)
