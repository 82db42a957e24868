"""The training loop of the grader's network: regions, stage, image defects and grade."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import torch
from kromp import GradedSample
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, IterableDataset

from examples import VIEW_LEVELS, ExampleSource
from ivfkit.domain.embryo import Region
from ivfkit.grading.training.network import HEAD_SIZES, GraderNet
from ivfkit.imaging.network import read_shipped_segmenter_file
from ivfkit.imaging.training.export import restore_batch_norm
from ivfkit.imaging.weights import NETWORK_PREFIX, select_prefix

# Fixed thresholds on the latents of expansion (1 to 4), ICM and TE. Calibration moves them later.
THRESHOLDS = ((-6.0, -3.0, 1.0), (-4.5, 0.0), (-3.8, 0.0))
BATCH_SIZE, DETECTION_BATCH_SIZE = 20, 8
_LEARNING_RATES = (7e-4, 1.5e-3)  # of the segmenter's layers, and of the new ones
_NEW_LAYERS = ("grading", "embedding", "head")
_FROZEN_NORMALIZATION_SHARE = 0.15
_WEIGHT_RMS = 0.05

type Batch = dict[str, Tensor]


class ExampleStream(IterableDataset):
    """An endless stream of a batch of crops and, every other time, a batch of detection views."""

    def __init__(self, data: Path, graded: list[GradedSample], seed: int) -> None:
        self._data, self._graded, self._seed = data, graded, seed

    def __iter__(self):
        source = ExampleSource(self._data, self._graded, np.random.default_rng(self._seed))

        def draw_batch(size: int, detection: bool) -> dict:
            examples = [source.draw_example(detection=detection) for _ in range(size)]
            batch = {key: np.stack([one[key] for one in examples]) for key in examples[0]}
            return batch | {"view": batch["view"][:, None].astype(np.float32) / VIEW_LEVELS}

        for index in count():
            wide = draw_batch(DETECTION_BATCH_SIZE, True) if index % 2 else {}
            yield draw_batch(BATCH_SIZE, False), wide


def create_network(views: Tensor) -> GraderNet:
    """Return a network initialized from the shipped segmenter, normalized on `views`."""
    network = GraderNet()
    weights = select_prefix(NETWORK_PREFIX, read_shipped_segmenter_file().arrays)
    for layer in ("maps", "classes.2"):  # without the segmenter's last outputs, which are counts
        size = len(network.get_parameter(f"{layer}.bias"))
        weights |= {key: weights[key][:size] for key in (f"{layer}.weight", f"{layer}.bias")}
    restore_batch_norm(network, weights, views, _WEIGHT_RMS)
    return network.to(memory_format=torch.channels_last)


def train_network(
    data: Path, graded: list[GradedSample], steps: int, seed: int
) -> Iterator[tuple[GraderNet, list[float]]]:
    """Yield the network and the terms of its loss after each of `steps` steps."""
    stream = ExampleStream(data, graded, seed)
    batches = iter(DataLoader(stream, None, num_workers=1, multiprocessing_context="fork"))
    network = create_network(torch.cat([next(batches)[0]["view"] for _ in range(4)]))
    frozen = [
        layer.requires_grad_(False) for layer in (network.conv1, network.bn1, network.layer1[0])
    ]
    groups = [
        {
            "params": [
                p for n, p in network.named_parameters() if n.startswith(_NEW_LAYERS) == is_new
            ]
        }
        for is_new in (False, True)
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer,
        list(_LEARNING_RATES),
        steps + 1,
        pct_start=0.04,
        anneal_strategy="linear",
        cycle_momentum=False,
    )
    for step, (crops, wide) in zip(range(steps), batches, strict=False):
        network.train(step < (1 - _FROZEN_NORMALIZATION_SHARE) * steps)
        for layer in frozen:
            layer.eval()
        maps, logits = network(crops["view"])
        stages, defects, latents = logits.split(HEAD_SIZES, dim=1)
        terms = [
            compute_region_loss(maps, crops),
            compute_density_loss(maps[:, -1], crops),
            0.8
            * functional.cross_entropy(
                stages, crops["stage"], ignore_index=-1, label_smoothing=0.01
            ),
            2 * functional.binary_cross_entropy_with_logits(defects, crops["defects"].float()),
            compute_grade_loss(latents, crops["grade"]),
        ]
        if wide:  # normalized with the statistics of crops, as at inference
            terms[0] = terms[0] + 0.4 * compute_region_loss(network.eval()(wide["view"])[0], wide)
        optimizer.zero_grad()
        sum(terms).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 5.0)
        optimizer.step()
        schedule.step()
        yield network, [term.item() for term in terms]


def compute_grade_loss(latents: Tensor, grades: Tensor) -> Tensor:
    """Return the mean cumulative-logit loss of `latents[view, 4]` for `grades[view, 3]`."""
    expansion = grades[:, 0]
    hatching = functional.binary_cross_entropy_with_logits(
        latents[:, 1], (expansion == 4).float(), reduction="none"
    )
    total = (hatching * (expansion >= 3)).sum()
    parts = zip(latents[:, [0, 2, 3]].T, grades.T, THRESHOLDS, strict=True)
    for latent, grade, thresholds in parts:
        for index, threshold in enumerate(thresholds):
            target = 0.01 + 0.98 * (grade > index)
            losses = functional.binary_cross_entropy_with_logits(
                latent - threshold, target, reduction="none"
            )
            total = total + (losses * (grade >= 0)).sum()
    return total / len(latents)


def compute_region_loss(maps: Tensor, batch: Batch) -> Tensor:
    bits = 1 << torch.arange(len(Region), dtype=torch.int16)
    allowed = (batch["allowed"][:, None] & bits[:, None, None]) > 0
    probability = (maps[:, :-1].softmax(dim=1) * allowed).sum(dim=1)
    is_rare = (batch["allowed"] == 1 << Region.ICM) | (batch["allowed"] == 1 << Region.HERNIA)
    return -2 * ((1 + 0.5 * is_rare) * torch.log(probability + 1e-6)).mean()


def compute_density_loss(log_density: Tensor, batch: Batch) -> Tensor:
    """Return the Poisson deviance of the trophectoderm map, plus the error of its sum."""
    fitted, expected = log_density.clamp(max=2), batch["te_density"].float()
    residual = fitted.exp() - expected
    deviance = (residual - expected * (fitted - torch.log(expected + 1e-9))).sum(dim=(1, 2))
    errors = 0.03 * deviance + 0.02 * residual.sum(dim=(1, 2)).abs()
    return (errors * batch["has_te_density"]).mean()
