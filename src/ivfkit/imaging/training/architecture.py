"""The segmenter in PyTorch: three stages of a ResNet-18, a decoder, and a classification head."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivfkit.domain.embryo import MAX_CELLS, MAX_PRONUCLEI
from ivfkit.imaging.segmenter_graph import CLASS_COUNTS, COUNT_PENALTY_WEIGHTS, MAP_CHANNELS


def _create_conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


def create_conv_unit(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        _create_conv(inputs, outputs, size, stride), nn.BatchNorm2d(outputs), nn.ReLU(True)
    )


class ResidualBlock(nn.Module):
    """A residual block, with the parameter names that published ResNet weights use."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = _create_conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = _create_conv(outputs, outputs, 3), nn.BatchNorm2d(outputs)
        shortcut = [_create_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut if stride > 1 else [])

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(torch.relu_(self.bn1(self.conv1(x)))))
        return torch.relu_(y + self.downsample(x))


class SegmenterNet(nn.Module):
    """Maps views to maps at half their size, and to logits.

    `MAP_CHANNELS` splits the maps: a logit for each `Region`; the log densities of trophectoderm
    cells, blastomeres and pronuclei; the blastomeres' log radius. `CLASS_COUNTS` splits the logits:
    the stage, with "no embryo" last; the cell count from 1; the pronucleus count from 0.
    """

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = _create_conv(1, 64, 7, 2), nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(ResidualBlock(64, 64), ResidualBlock(64, 64))
        self.layer2 = nn.Sequential(ResidualBlock(64, 128), ResidualBlock(128, 128))
        self.layer3 = nn.Sequential(ResidualBlock(128, 256), ResidualBlock(256, 256))
        self.top, self.context = create_conv_unit(256, 128, 3), nn.Conv2d(256, 128, 1)
        self.side2, self.up2 = create_conv_unit(128, 128, 1), create_conv_unit(128, 64, 3)
        self.side1, self.up1 = create_conv_unit(64, 64, 1), create_conv_unit(64, 48, 3)
        self.maps = nn.Conv2d(48, 4 * sum(MAP_CHANNELS), 1)
        self.classes = nn.Sequential(
            nn.Linear(384 + 48, 192), nn.ReLU(), nn.Linear(192, sum(CLASS_COUNTS))
        )
        with torch.no_grad():
            assert self.maps.bias is not None
            self.maps.bias[-16:-4] = -7  # cells are sparse

    def compute_features(self, views: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the outputs of the encoder and the decoder, and their pooled summary."""
        x = functional.max_pool2d(torch.relu_(self.bn1(self.conv1(views))), 3, 2, 1)
        fine = self.layer1(x)
        middle = self.layer2(fine)
        coarse = self.layer3(middle)
        mean = functional.adaptive_avg_pool2d(coarse, 1)
        top = self.top(coarse)
        x = self.up2(upsample_twofold(top + self.context(mean)) + self.side2(middle))
        x = self.up1(upsample_twofold(x) + self.side1(fine))
        summary = torch.cat([mean.flatten(1), top.amax(dim=(2, 3)), x.mean(dim=(2, 3))], dim=1)
        return coarse, x, summary

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor]:
        _, decoded, summary = self.compute_features(views)
        maps = functional.pixel_shuffle(self.maps(decoded), 2)
        return maps, self.classes(summary) - _compute_count_penalties(maps)

    def load_resnet_encoder(self, weights: Mapping[str, Tensor]) -> None:
        """Initialize the encoder from the `weights` of a colour or grey ResNet-18."""
        state = self.state_dict()
        shared = {name: value for name, value in weights.items() if name in state}
        shared["conv1.weight"] = shared["conv1.weight"].sum(dim=1, keepdim=True)
        self.load_state_dict(shared, strict=False)


def _compute_count_penalties(maps: Tensor) -> Tensor:
    """Return each count's penalty for its distance from its map's sum, which pooling would lose."""
    cells, pronuclei = maps[:, -3:-1].float().clamp(max=2).exp().sum(dim=(2, 3)).T[..., None]
    cell_errors = cells.clamp(max=MAX_CELLS + 1).log() - torch.arange(1, MAX_CELLS + 1).log()
    pronucleus_errors = pronuclei.clamp(max=MAX_PRONUCLEI) - torch.arange(MAX_PRONUCLEI + 1)
    costs = torch.cat(
        [
            COUNT_PENALTY_WEIGHTS[0] * cell_errors**2,
            COUNT_PENALTY_WEIGHTS[1] * pronucleus_errors**2,
        ],
        dim=1,
    )
    return functional.pad(costs, (CLASS_COUNTS[0], 0))


def upsample_twofold(x: Tensor) -> Tensor:
    result: Tensor = functional.interpolate(x, scale_factor=2.0, mode="bilinear")
    return result
