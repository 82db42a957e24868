"""The default method: a network fine-tuned for each fold, blended with linear heads.

The folds' members are the model, so every network that is tested is also used. Needs PyTorch.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import cv2
import numpy as np
import torch

from ivfkit.domain.typing import FloatArray
from ivfkit.grading.models.features import LATENT_FEATURES, compute_named_features
from ivfkit.grading.models.preprocessing import NORMALIZED_CROP_PX, RADIUS_PX, create_blank_crop
from ivfkit.grading.models.scorers import (
    PROBE_EMBEDDING_SIZE,
    TUNED_PX,
    TunedNetwork,
    compute_probe_features,
)
from ivfkit.grading.training.encoder import (
    BATCH_SIZE,
    EncoderRegressor,
    fine_tune_encoder,
    unfold_batch_norm,
)
from ivfkit.grading.training.folds import SEED_COUNT, FittedEnsemble, GradingDataset, HeldOutScores
from ivfkit.grading.training.ridge import fit_ridge_heads
from ivfkit.imaging.onnx_graph import calibrate_activation_ranges
from ivfkit.imaging.parallel import get_thread_count, map_in_threads
from ivfkit.imaging.segmenter_graph import add_feature_stages
from ivfkit.imaging.serialization import load_encoder
from ivfkit.imaging.training.export import fold_batch_norm
from ivfkit.imaging.transforms import CropFrame, standardize_contrast
from ivfkit.imaging.weights import NETWORK_PREFIX, add_prefix, select_prefix
from ivfkit.io.model_file import ModelFile

EPOCHS = 10
_CALIBRATION_VIEW_COUNT = 48
_REFERENCE_IMAGE_COUNT = 300  # images; more of them need fewer passes


def fit_deep(
    dataset: GradingDataset,
    backbone: ModelFile | Mapping[str, torch.Tensor],
    *,
    epochs: int | None,
    seed: int,
    progress: Callable[[int, int], None],
) -> FittedEnsemble:
    """Return the fitted ensemble. `backbone` is the initial network, or a ResNet-18's weights."""
    folds, targets = dataset.folds(seed), dataset.targets
    pretrained = (
        _unfold_encoder(backbone, dataset.views) if isinstance(backbone, ModelFile) else backbone
    )
    count, scales = folds.max() + 1, targets.shape[1]
    frozen = _export_weights(EncoderRegressor(pretrained, 1), dataset.views, NORMALIZED_CROP_PX)
    del frozen["head.weight"], frozen["head.bias"]
    encoder = load_encoder(frozen)
    probed = np.array(
        list(map_in_threads(lambda view: compute_probe_features(encoder, view), dataset.views))
    )

    test_folds = [*range(count), *[0] * (SEED_COUNT - 1)]
    tuned = _fine_tune_members(
        dataset, pretrained, [folds != fold for fold in test_folds], epochs, seed, progress
    )
    arrays = add_prefix("frozen/", frozen)
    for fold in range(count):
        arrays |= add_prefix(f"tuned{fold}/", tuned[fold])
    # The whole-view means are few, so they are weighted up against the grid.
    emphasis = np.where(np.arange(probed.shape[1]) < PROBE_EMBEDDING_SIZE, 2.8, 1)
    linear = {"probe": (probed, emphasis), "named": (dataset.features, np.ones(1))}
    if dataset.features.shape[1] > len(compute_named_features(create_blank_crop())):
        linear["latents"] = dataset.features[:, -len(LATENT_FEATURES) :], np.ones(1)
    for name, (inputs, weight) in linear.items():
        heads = [
            fit_ridge_heads(inputs[folds != f], targets[folds != f], weight) for f in range(count)
        ]
        arrays[name] = np.array(heads, np.float32)

    def score_fold(fold: int, weights: dict[str, FloatArray]) -> FloatArray:
        network, is_test = TunedNetwork(weights, scales), folds == fold
        heads = [np.array(list(map_in_threads(network, dataset.views[is_test])))]
        for name, (inputs, _) in linear.items():
            heads.append(inputs[is_test] @ arrays[name][fold, :, :-1].T + arrays[name][fold, :, -1])
        return np.stack(heads, axis=-1)

    member_scores = list(map(score_fold, test_folds, tuned, strict=True))
    scores = np.empty((len(folds), *member_scores[0].shape[1:]))
    for fold in range(count):
        scores[folds == fold] = member_scores[fold]
    trials = [
        HeldOutScores(np.flatnonzero(folds == fold), is_test, dataset.links(scores, folds != fold))
        for fold, is_test in zip(test_folds, member_scores, strict=True)
    ]
    return FittedEnsemble(
        arrays=arrays,
        links=dataset.links(scores, folds >= 0),
        scores=scores,
        embeddings=probed[:, :PROBE_EMBEDDING_SIZE],
        trials=tuple(trials[:count]),
        reruns=tuple(trials[count:]),
        evaluation=(
            f"The groups were split into {count} folds. Each image was graded by the one member "
            "that never saw its fold, with blend, calibration and thresholds from the other "
            f"folds. The saved model averages all {count} members."
        ),
    )


def _export_weights(
    network: EncoderRegressor, crops: FloatArray, size: int
) -> dict[str, FloatArray]:
    """Return the folded weights of `network`, with activation ranges from a subset of `crops`."""
    subset = crops[:: 1 + len(crops) // _CALIBRATION_VIEW_COUNT]
    return calibrate_activation_ranges(
        add_feature_stages, fold_batch_norm(network), (cv2.resize(p, (size, size)) for p in subset)
    )


def _unfold_encoder(base: ModelFile, crops: FloatArray) -> dict[str, torch.Tensor]:
    """Return the encoder state of `base`, calibrated on `crops` in its own preprocessing."""
    frame = CropFrame.from_disc((NORMALIZED_CROP_PX - 1) / 2 * (1 + 1j), RADIUS_PX)
    greys = (frame.sample_image(128 + 18 * view) for view in crops[:_CALIBRATION_VIEW_COUNT])
    views = np.array([standardize_contrast(grey, np.ones_like(grey)) for grey in greys], np.float32)
    with _use_one_thread():
        return unfold_batch_norm(select_prefix(NETWORK_PREFIX, base.arrays), views)


@contextmanager
def _use_one_thread() -> Iterator[None]:
    """Limit PyTorch to one thread, so that the weights do not depend on the number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _fine_tune_members(
    dataset: GradingDataset,
    pretrained: Mapping[str, torch.Tensor],
    subsets: list[FloatArray],
    epochs: int | None,
    seed: int,
    progress: Callable[[int, int], None],
) -> list[dict[str, FloatArray]]:
    """Return the weights of a network for each of `subsets`, each trained on one core."""
    size = max(subset.sum() for subset in subsets)
    epoch_count = epochs or EPOCHS * min(1, np.sqrt(_REFERENCE_IMAGE_COUNT / size))
    steps = max(8, round(epoch_count * size / BATCH_SIZE))
    done, stop, targets = [0] * len(subsets), threading.Event(), dataset.targets

    def train_member(index: int) -> dict[str, FloatArray]:
        torch.set_num_threads(1)
        network, rows = EncoderRegressor(pretrained, targets.shape[1]), subsets[index]
        member_seed = int(np.random.default_rng([seed, index]).integers(2**62))
        views = dataset.views[rows]
        for _ in fine_tune_encoder(
            network, views, targets[rows], size=TUNED_PX, steps=steps, seed=member_seed
        ):
            done[index] += 1
            if stop.is_set():
                break
        return _export_weights(network, views, TUNED_PX)

    with _use_one_thread():
        pool = ThreadPoolExecutor(get_thread_count())
        try:
            futures = [pool.submit(train_member, index) for index in range(len(subsets))]
            while wait(futures, timeout=0.5).not_done:
                progress(sum(done), steps * len(subsets))
            return [future.result() for future in futures]
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
