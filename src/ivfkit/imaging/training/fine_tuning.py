"""Going on from the shipped embryo network with a lab's scenes."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import nn

from ivfkit.domain.embryo import Stage
from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.onnx_graph import remove_activation_ranges
from ivfkit.imaging.training.architecture import SegmenterNet
from ivfkit.imaging.training.dataset import RADIUS_PX
from ivfkit.imaging.training.export import export_segmenter_weights
from ivfkit.imaging.training.loop import iter_training_steps
from ivfkit.imaging.training.samples import SegmentationSample, encode_region_map
from ivfkit.io.model_file import ModelArrays
from ivfkit.synthetic.embryos.parameters import sample_embryo_parameters
from ivfkit.synthetic.embryos.rendering import render_embryo

LEARNING_RATE = 1e-4
# Synthetic scenes keep alive what the lab did not outline: other stages, counts and empty wells.
REHEARSAL_SHARE = 0.25
_REHEARSED = (Stage.BLASTOCYST, Stage.CLEAVAGE, None, Stage.ZYGOTE, Stage.BLASTOCYST, Stage.MORULA)
_MAX_REHEARSED = 120
_SIZE_PX = 360


def load_folded_weights[Network: nn.Module](network: Network, weights: ModelArrays) -> Network:
    """Return `network` with `weights`, in which batch normalization is folded, and without it."""
    for module in list(network.modules()):
        for name, child in module.named_children():
            if isinstance(child, nn.BatchNorm2d):
                setattr(module, name, nn.Identity())
            elif isinstance(child, nn.Conv2d):
                child.bias = nn.Parameter(torch.zeros(child.out_channels))
    network.load_state_dict(
        {name: torch.tensor(w) for name, w in remove_activation_ranges(weights).items()}
    )
    return network


def fine_tuned(
    weights: ModelArrays,
    scenes: Sequence[SegmentationSample],
    *,
    steps: int,
    seed: int,
    progress: Callable[[int], None],
) -> dict[str, FloatArray]:
    rng = np.random.default_rng(seed)
    stages = (_REHEARSED[i % len(_REHEARSED)] for i in range(min(steps, _MAX_REHEARSED)))
    rehearsed = [_synthetic(stage, rng) for stage in stages]

    def draw(rng: np.random.Generator) -> SegmentationSample:
        pool = rehearsed if rng.random() < REHEARSAL_SHARE else scenes
        return pool[int(rng.integers(len(pool)))]

    network = load_folded_weights(SegmenterNet(), weights)
    for step, _ in enumerate(
        iter_training_steps(network, draw, steps=steps, learning_rate=LEARNING_RATE, rng=rng)
    ):
        progress(step + 1)
    return export_segmenter_weights(network, draw, rng)


def _synthetic(stage: Stage | None, rng: np.random.Generator) -> SegmentationSample:
    plan = sample_embryo_parameters(rng, stage) if stage else None
    well, relief = (bool(toss) for toss in rng.integers(2, size=2))
    drawn = render_embryo(plan, rng, size=_SIZE_PX, radius=RADIUS_PX, well=well, relief=relief)
    rows, columns = np.nonzero(drawn.regions if stage else np.ones_like(drawn.regions))
    return SegmentationSample(
        drawn.image,
        encode_region_map(drawn.regions),
        complex(columns.mean(), rows.mean()),
        float(np.sqrt(len(rows) / np.pi)) if stage else RADIUS_PX,
        stage,
        drawn.te_cells,
        drawn.blastomeres if stage in (Stage.ZYGOTE, Stage.CLEAVAGE) else None,
        drawn.pronuclei if stage is Stage.ZYGOTE else None,
    )
