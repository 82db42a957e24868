"""Export of a trained network's weights, for `segmenter_graph`."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ivfkit.domain.errors import InputError
from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.onnx_graph import calibrate_activation_ranges
from ivfkit.imaging.segmenter_graph import add_segmenter_layers
from ivfkit.imaging.training.augmentation import sample_augmented_crop
from ivfkit.imaging.training.samples import SegmentationSample

_CALIBRATION_VIEW_COUNT = 100


def fold_batch_norm(network: nn.Module) -> dict[str, FloatArray]:
    """Return half-precision weights, with each batch normalization folded into its convolution."""
    network.eval()
    layers: dict[str, nn.Module] = {}
    for (name, layer), (_, successor) in pairwise([*network.named_modules(), ("", network)]):
        if isinstance(layer, nn.Conv2d) and isinstance(successor, nn.BatchNorm2d):
            layers[name] = fuse_conv_bn_eval(layer, successor)
        elif isinstance(layer, nn.Conv2d | nn.Linear):
            layers[name] = layer
    weights = {
        f"{name}.{part}": values.detach().half().contiguous().numpy()
        for name, layer in layers.items()
        for part, values in layer.named_parameters()
    }
    if not all(np.isfinite(values).all() for values in weights.values()):
        raise InputError("Training diverged. Run it again with another seed.")
    return weights


@torch.no_grad()
def restore_batch_norm(
    network: nn.Module, folded: Mapping[str, FloatArray], views: Tensor, weight_rms: float
) -> None:
    """Load the `folded` layers into `network`, so that it can be trained with normalization again.

    Each normalization takes the statistics that it has on `views`, so the output is unchanged.
    Filters are rescaled to `weight_rms`, which sets how far an optimizer step moves them.
    """

    def set_statistics(bias: Tensor, gain: Tensor, norm: Any, inputs: tuple[Tensor]) -> None:
        variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3))
        norm.running_mean, norm.running_var = mean, variance
        norm.weight.copy_((variance + norm.eps).sqrt() / gain)
        norm.bias.copy_(mean / gain + bias)

    with ExitStack() as hooks:
        for (name, layer), (_, successor) in pairwise([*network.named_modules(), ("", network)]):
            if f"{name}.weight" not in folded:
                continue
            weight, bias = (torch.tensor(folded[f"{name}.{p}"]).float() for p in ("weight", "bias"))
            if isinstance(successor, nn.BatchNorm2d):
                gain = weight_rms / (weight.square().mean(dim=(1, 2, 3)).sqrt() + 1e-8)
                layer.load_state_dict({"weight": weight * gain[:, None, None, None]})
                hook = partial(set_statistics, bias, gain)
                hooks.enter_context(successor.register_forward_pre_hook(hook))
            else:
                layer.load_state_dict({"weight": weight, "bias": bias})
        network.eval()(views)


def export_segmenter_weights(
    network: nn.Module, draw_sample: Callable[[Generator], SegmentationSample], rng: Generator
) -> dict[str, FloatArray]:
    """Return the folded weights of `network`, with activation ranges on its training samples."""
    views = (
        sample_augmented_crop(draw_sample(rng), rng).view for _ in range(_CALIBRATION_VIEW_COUNT)
    )
    return calibrate_activation_ranges(add_segmenter_layers, fold_batch_norm(network), views)
