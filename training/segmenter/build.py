"""Rebuild the shipped embryo network: python training/segmenter/build.py [--data FOLDER]

Needs the `train` extra, and downloads the ImageNet weights of timm/resnet18.a1_in1k (Apache-2.0).
It takes about 80 minutes on one core that has bfloat16 instructions.
"""

import argparse
import hashlib
import os
import sys
import tempfile
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import cv2
import numpy as np
import torch
from huggingface_hub import hf_hub_download
from mixture import Mixture
from outlines import read_outlines
from safetensors.torch import load_file

from ivfkit.imaging.network import SHIPPED_GRAPH, SHIPPED_MODEL, TASK
from ivfkit.imaging.serialization import build_segmenter_graph
from ivfkit.imaging.training.architecture import SegmenterNet
from ivfkit.imaging.training.export import export_segmenter_weights
from ivfkit.imaging.training.loop import BATCH_SIZE, iter_training_steps
from ivfkit.imaging.transforms import CROP_SIZE_PX, PREPROCESSING_VERSION
from ivfkit.imaging.weights import NETWORK_PREFIX, add_prefix, compute_weights_digest
from ivfkit.io.model_file import ModelCard, ModelFile, write_model

DESCRIPTION = (
    "Finds an embryo and outlines its zona, cells, cavity and inner cell mass. Trained on "
    "synthetic embryos and on model-labelled outlines of a few real ones. The starter rules "
    "that turn its outlines into a Gardner grade are not validated against embryologists' grades."
)


def build_model_file(weights: dict, outlines: list[dict], seed: int) -> ModelFile:
    def count_embryos(species: str, held_out: bool) -> int:
        return len(
            {r["embryo"] for r in outlines if (r["species"], r["held_out"]) == (species, held_out)}
        )

    card = ModelCard(
        task=TASK,
        description=DESCRIPTION,
        preprocessing={"version": PREPROCESSING_VERSION, "close_up_px": CROP_SIZE_PX},
        parameters={"name": f"starter-{compute_weights_digest(weights)}"},
        data_hash=hashlib.sha256(repr(outlines).encode()).hexdigest(),
        counts={
            "human_embryos": count_embryos("human", False),
            "bovine_embryos": count_embryos("bovine", False),
            "human_embryos_held_out": count_embryos("human", True),
        },
        seed=seed,
    )
    return ModelFile(card, add_prefix(NETWORK_PREFIX, weights))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--output", type=Path, default=SHIPPED_MODEL)
    parser.add_argument("--checkpoint", type=Path, default=Path(tempfile.gettempdir(), "embryo.pt"))
    parser.add_argument("--start", type=Path, help="a checkpoint to resume from")
    parser.add_argument("--steps", type=int, default=12_000, help=f"of {BATCH_SIZE} views each")
    parser.add_argument("--learning-rate", type=float, default=1.5e-3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--leave-out", metavar="EMBRYO", help="hold out this embryo too")
    options = parser.parse_args()
    outlines = read_outlines()
    for record in outlines:
        record["held_out"] |= record["embryo"] == options.leave_out

    cv2.setNumThreads(1)
    torch.manual_seed(options.seed)
    rng, network = np.random.default_rng(options.seed), SegmenterNet()
    if options.start:
        network.load_state_dict(torch.load(options.start, weights_only=True))
    else:
        weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
        network.start_from_resnet(load_file(weights))
    mixture, losses = Mixture(options.data, outlines, rng), []
    steps = iter_training_steps(
        network, mixture, steps=options.steps, learning_rate=options.learning_rate, rng=rng
    )
    for step, (loss, average) in enumerate(steps, start=1):
        losses.append(loss)
        if step % 500 == 0 or step == options.steps:
            print(f"step {step}: loss {np.mean(losses[-500:]):.4f}", file=sys.stderr)
            torch.save(average.state_dict(), options.checkpoint)
    model = build_model_file(
        export_segmenter_weights(average, mixture, rng), outlines, options.seed
    )
    write_model(model, options.output)
    if options.output == SHIPPED_MODEL:
        SHIPPED_GRAPH.write_bytes(build_segmenter_graph(model))


if __name__ == "__main__":
    main()
