"""Rebuild the shipped grader: python training/grader/build.py [--data DIRECTORY]

Needs the `train` extra and `onnxscript`, and no download. It takes about an hour on two cores.
"""

import argparse
import hashlib
import json
import multiprocessing
import sys
import tempfile
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "segmenter"))

import calibrate
import cv2
import numpy as np
import torch
from export import export_graph
from fit import BATCH_SIZE, train_network
from kromp import create_sample, encode_grade, read_labels

from ivfkit.grading.models.calibration import GardnerCalibration
from ivfkit.grading.models.network import GRADER_PREPROCESSING, GRAPH_PATH
from ivfkit.grading.models.shipped import SHIPPED_GRADER, TASK, GardnerGrader
from ivfkit.grading.training.network import GraderNet
from ivfkit.imaging.training.export import fold_batch_norm
from ivfkit.imaging.weights import NETWORK_PREFIX, add_prefix, compute_weights_digest
from ivfkit.io.model_file import ModelCard, ModelFile, write_model

DESCRIPTION = (
    "Finds, outlines and stages an embryo, and gives a blastocyst's Gardner grade. Trained on the "
    "images and the expert's grades of Kromp and others (2023, Scientific Data 10:271; CC BY 4.0), "
    "on synthetic embryos and on model-labelled outlines. Calibrated to the consensus of Kromp's "
    "embryologists on other patients."
)


def fit_weights(options: argparse.Namespace, rows: list[dict]) -> None:
    """Train on `rows`, and write the network's state to `options.checkpoint` every 50 steps."""
    with multiprocessing.get_context("fork").Pool() as pool:
        graded = pool.map(partial(create_sample, options.data), rows)
    torch.manual_seed(options.seed)
    losses = []
    steps = train_network(options.data, graded, options.steps, options.seed)
    for step, (network, terms) in enumerate(steps, start=1):
        losses.append(terms)
        if step % 50 == 0 or step == options.steps:
            print(f"step {step}: losses {np.mean(losses[-50:], axis=0).round(3)}", file=sys.stderr)
            torch.save(network.state_dict(), options.checkpoint)


def create_model(weights: dict, calibration: GardnerCalibration, **card_fields) -> ModelFile:
    name = f"gardner-{compute_weights_digest(weights)}"
    card = ModelCard(
        task=TASK,
        description=DESCRIPTION,
        preprocessing=GRADER_PREPROCESSING,
        parameters={"name": name, "calibration": asdict(calibration)},
        **card_fields,
    )
    return ModelFile(card, add_prefix(NETWORK_PREFIX, weights))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--checkpoint", type=Path, default=Path(tempfile.gettempdir(), "grader.pt"))
    parser.add_argument(
        "--steps", type=int, default=1300, help=f"of {BATCH_SIZE} crops; 0 exports the checkpoint"
    )
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cv2.setNumThreads(0)
    training, validation = (read_labels(options.data, split) for split in ("train", "validation"))
    if options.steps:
        fit_weights(options, training)
    network = GraderNet()
    network.load_state_dict(torch.load(options.checkpoint, weights_only=True))
    weights = fold_batch_norm(network)
    GRAPH_PATH.write_bytes(export_graph(weights))

    grader = GardnerGrader(create_model(weights, calibrate.TRAINING_CALIBRATION))
    noise = calibrate.measure_noise(grader, options.data, training[::14])
    grader.calibration = replace(grader.calibration, noise=noise)
    latents = calibrate.predict_latents(grader, options.data, validation)
    consensus = np.array([encode_grade(row, "consensus_") for row in validation])
    held_out = calibrate.evaluate_grader(options.data, validation, latents, noise)
    model = create_model(
        weights,
        calibrate.fit_calibration(latents, consensus, noise),
        data_hash=hashlib.sha256(json.dumps(training).encode()).hexdigest(),
        counts={"images": len(training), "patients": len({row["patient"] for row in training})},
        held_out=held_out,
        seed=options.seed,
    )
    write_model(model, SHIPPED_GRADER)
    print(*(f"{name}: {figure}" for name, figure in held_out.items()), sep="\n")


if __name__ == "__main__":
    main()
