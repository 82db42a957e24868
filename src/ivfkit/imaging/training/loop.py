"""The training loop."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from ivfkit.domain.embryo import Region
from ivfkit.imaging.segmenter_graph import CLASS_COUNTS, MAP_CHANNELS
from ivfkit.imaging.training.architecture import SegmenterNet
from ivfkit.imaging.training.augmentation import IGNORE, AugmentedCrop, sample_augmented_crop
from ivfkit.imaging.training.samples import SegmentationSample, encode_regions

BATCH_SIZE = 16
# Rare regions are up-weighted slightly; higher weights dilate their predicted outlines.
_REGION_WEIGHTS = {Region.ICM: 1.5, Region.HERNIA: 1.5, Region.NUCLEUS: 1.5}
_DENSITY_WEIGHTS = (1.0, 1.5, 5.0)  # higher for structures with lower counts


def iter_training_steps(
    network: SegmenterNet,
    draw_sample: Callable[[Generator], SegmentationSample],
    *,
    steps: int,
    learning_rate: float,
    rng: Generator,
) -> Iterator[tuple[float, torch.nn.Module]]:
    """Train `network` for `steps` batches, yielding each loss and the moving-average network."""
    network.to(memory_format=torch.channels_last).train()
    update_average = get_ema_multi_avg_fn(1 - min(0.5, 180 / steps))  # type: ignore[no-untyped-call]
    average = AveragedModel(network, multi_avg_fn=update_average, use_buffers=True)
    optimiser = torch.optim.AdamW(
        network.parameters(), learning_rate, weight_decay=0.05, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser,
        learning_rate,
        steps,
        pct_start=max(0.05, 1.5 / steps),
        anneal_strategy="linear",
        cycle_momentum=False,
    )
    # Without hardware support, bfloat16 is many times slower than float32.
    use_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    for step in range(steps):
        batch = [sample_augmented_crop(draw_sample(rng), rng) for _ in range(BATCH_SIZE)]
        images = _stack_arrays([crop.view[None] for crop in batch])
        images = images.contiguous(memory_format=torch.channels_last)
        with torch.autocast("cpu", torch.bfloat16, enabled=use_bfloat16):
            maps, classes = network(images)
        loss = _compute_loss(maps.float().contiguous(), classes.float(), batch)
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(network.parameters(), 3.0)
        optimiser.step()
        schedule.step()
        if step % 4 == 0:
            average.update_parameters(network)
        yield loss.item(), average.module


def _stack_arrays(arrays: Sequence[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(arrays))


def _compute_loss(maps: Tensor, classes: Tensor, batch: Sequence[AugmentedCrop]) -> Tensor:
    labels = _stack_arrays([crop.allowed.astype(np.int16) for crop in batch])
    bits = torch.tensor([encode_regions(region) for region in Region], dtype=torch.int16)
    allowed = (labels[:, None] & bits[:, None, None]) > 0
    weight = torch.ones(labels.shape)
    for region, value in _REGION_WEIGHTS.items():
        weight[labels == encode_regions(region)] = value
    logits, log_densities, log_radius = maps.split(list(MAP_CHANNELS), dim=1)  # type: ignore[no-untyped-call]
    allowed_probability = (logits.softmax(dim=1) * allowed).sum(dim=1)
    region_loss = -(weight * torch.log(allowed_probability + 1e-6)).mean()

    known = torch.tensor([crop.known for crop in batch])
    densities = _stack_arrays([crop.densities for crop in batch])
    predicted, target = log_densities[known].clamp(max=2), densities[known]
    log_ratio = predicted - torch.log(target + 1e-9)
    deviances = (predicted.exp() - target - target * log_ratio).sum(dim=(1, 2))
    deviance = deviances @ torch.tensor(_DENSITY_WEIGHTS).expand(known.shape)[known]
    count_error = (predicted.exp() - target).sum(dim=(1, 2)).abs().sum()
    radius_error = (log_radius[:, 0] - _stack_arrays([crop.log_radius for crop in batch])).abs()
    radius_loss = (radius_error * densities[:, 1])[known[:, 1]].sum()

    truth = torch.tensor([crop.classes for crop in batch])
    heads = classes.split(list(CLASS_COUNTS), dim=1)  # type: ignore[no-untyped-call]
    head_losses = [
        functional.cross_entropy(
            head, truth[:, index], ignore_index=IGNORE, reduction="sum", label_smoothing=smoothing
        )
        for index, (head, smoothing) in enumerate(zip(heads, (0.02, 0, 0), strict=True))
    ]
    class_loss = torch.stack(head_losses).sum()
    cell_loss = 0.015 * deviance + 0.01 * count_error + 0.05 * radius_loss
    total: Tensor = region_loss + (cell_loss + 0.2 * class_loss) / len(batch)
    return total
