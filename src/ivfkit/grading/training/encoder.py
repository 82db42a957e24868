"""Fine-tuning of a ResNet-18 encoder to regress positions on ordered scales."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivfkit.domain.errors import InputError
from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.segmenter_graph import ENCODER_CHANNELS
from ivfkit.imaging.training.architecture import SegmenterNet
from ivfkit.imaging.training.export import restore_batch_norm

BATCH_SIZE = 16
LEARNING_RATES = [1e-3, 3e-3]  # of the encoder and of the head
# Crops are already aligned, and full rotations would discard that information.
MAX_ROTATION = 0.4
_WEIGHT_RMS = 0.18  # as in the network before folding; it sets how far a step moves a filter


class EncoderRegressor(nn.Module):
    """An encoder with global average pooling and a linear head.

    The stem and the first stage are frozen, which saves a third of the training time.
    """

    def __init__(self, pretrained: Mapping[str, Tensor], outputs: int) -> None:
        super().__init__()
        segmenter = SegmenterNet()
        self.conv1, self.bn1 = segmenter.conv1, segmenter.bn1
        self.layer1, self.layer2, self.layer3 = segmenter.layer1, segmenter.layer2, segmenter.layer3
        required_names = {name for name in self.state_dict() if "num_batches" not in name}
        try:
            segmenter.load_resnet_encoder({name: pretrained[name] for name in required_names})
        except (KeyError, RuntimeError, IndexError) as error:
            raise InputError("The backbone is not a ResNet-18 with the usual names.") from error
        self.head = nn.Linear(ENCODER_CHANNELS[-1], outputs)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        for layer in (self.conv1, self.bn1, self.layer1):
            layer.requires_grad_(False)

    def forward(self, views: Tensor) -> Tensor:
        x = functional.max_pool2d(torch.relu_(self.bn1(self.conv1(views))), 3, 2, 1)
        scores: Tensor = self.head(self.layer3(self.layer2(self.layer1(x))).mean(dim=(2, 3)))
        return scores


def unfold_batch_norm(folded: Mapping[str, FloatArray], views: FloatArray) -> dict[str, Tensor]:
    """Return the encoder state of `folded` weights, with normalization calibrated on `views`."""
    network = EncoderRegressor(SegmenterNet().state_dict(), 1)
    encoder = {name: values for name, values in folded.items() if not name.startswith("head")}
    restore_batch_norm(network, encoder, torch.from_numpy(views)[:, None], _WEIGHT_RMS)
    return dict(network.state_dict())


def fine_tune_encoder(
    network: EncoderRegressor,
    views: FloatArray,
    targets: FloatArray,
    *,
    size: int,
    steps: int,
    seed: int,
) -> Iterator[None]:
    """Train on `[image, row, column]`, yielding after each step. A NaN target is not learnt."""
    generator = torch.Generator().manual_seed(seed)
    images, expected = torch.from_numpy(views)[:, None], torch.from_numpy(targets).float()
    network.to(memory_format=torch.channels_last).train()
    encoder_parameters = [
        p for name, p in network.named_parameters() if not name.startswith("head")
    ]
    parts = [{"params": encoder_parameters}, {"params": list(network.head.parameters())}]
    optimizer = torch.optim.AdamW(parts, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATES, steps + 1, pct_start=0.15, cycle_momentum=False
    )
    epoch_count = steps * BATCH_SIZE // len(images) + 1
    order = torch.cat(
        [torch.randperm(len(images), generator=generator) for _ in range(epoch_count)]
    )
    use_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    for batch in torch.split(order, BATCH_SIZE)[:steps]:
        augmented = _augment_views(images[batch], size, generator)
        with torch.autocast("cpu", torch.bfloat16, enabled=use_bfloat16):
            scores = network(augmented)
        known = ~expected[batch].isnan()
        loss = functional.smooth_l1_loss(
            scores.float()[known], expected[batch][known], reduction="sum"
        )
        optimizer.zero_grad()
        (loss / BATCH_SIZE).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        schedule.step()
        yield


def _augment_views(views: Tensor, size: int, generator: torch.Generator) -> Tensor:
    """Return `views` at `size`, randomly rotated, scaled, shifted, mirrored and amplified."""
    count = len(views)
    zoom, x, y, gain = torch.randn(4, count, generator=generator)
    rotation, mirror = 2 * torch.rand(2, count, generator=generator) - 1
    cos, sin = (f(MAX_ROTATION * rotation) * (0.05 * zoom).exp() for f in (torch.cos, torch.sin))
    rows = [cos, -sin * mirror.sign(), 0.03 * x, sin, cos * mirror.sign(), 0.03 * y]
    matrix = torch.stack(rows, dim=1).reshape(count, 2, 3)
    grid = functional.affine_grid(matrix, [count, 1, size, size], align_corners=False)
    warped = functional.grid_sample(views, grid, align_corners=False)
    augmented: Tensor = warped * (0.15 * gain).exp()[:, None, None, None]
    return augmented.contiguous(memory_format=torch.channels_last)
