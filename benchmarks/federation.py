"""Federated against pooled training: python benchmarks/federation.py [DATA] [--only PART]

Each run has a coordinator and three clinic processes on loopback, with TLS and secure aggregation.
"""

import argparse
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

import ivfkit
from ivfkit.federation.tasks.grader_node import GraderTask
from ivfkit.grading.models.ordinal import fit_ordinal_link
from ivfkit.grading.training.dataset import load_grading_samples
from ivfkit.grading.training.folds import FOLD_COUNT
from ivfkit.grading.training.label_reader import read_labels
from ivfkit.grading.training.ridge import fit_ridge_heads
from ivfkit.imaging.network import read_shipped_segmenter_file
from ivfkit.imaging.serialization import load_segmenter
from ivfkit.io.tables.reader import open_table
from ivfkit.prognosis.dataset import CycleTableOptions, read_cycles

DATA = Path(__file__).parents[2] / "shared" / "data"


def run_federation(root, job, tables, *options, kill_at=None):
    """Return the result of `job` on `tables`. The first node is killed in round `kill_at`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    invitation, nodes = ivfkit.federate_init(root / job, address)[0].file, []
    for index, table in enumerate(tables):
        directory = root / f"{job}{index}"
        ivfkit.federate_admit(
            root / job, ivfkit.federate_enrol(directory, invitation, directory.name)[1].file
        )
        table.write_csv(directory / "table.csv")
        join = ["federate", "join", directory, job, directory / "table.csv", *options]
        command = [sys.executable, "-m", "ivfkit", *join]
        nodes.append(subprocess.Popen(command, stdout=subprocess.DEVNULL))
    announcements, started_at = [], time.perf_counter()

    def record_announcement(line):
        announcements.append(line)
        if line.startswith(f"Round {kill_at}:"):
            nodes[0].kill()

    try:
        train = getattr(ivfkit, f"federate_{job}")
        run = train(
            root / job,
            output=root / f"{job}.ivfkit",
            wait=300,
            grace=0,
            announce=record_announcement,
        )
    finally:
        for node in nodes:
            node.kill()
            node.wait()
    assert (len(run.clinics), len(run.dropped_out)) == (3, bool(kill_at)), announcements
    rounds = sum(line.startswith("Round") for line in announcements)
    print(f"  {rounds} rounds, {time.perf_counter() - started_at:.0f} s with start-up")
    return run


def compare_live_birth(data, root):
    register = data / "tables/hfea/register-2017.csv.gz"
    cycles = read_cycles([register], "live birth", CycleTableOptions()).cycles
    cycles = cycles.filter(~pl.col("donor_eggs")).drop("row", "excluded", "patient")
    rng = np.random.default_rng(0)
    is_test, uniform = rng.random(cycles.height) < 0.3, rng.random(cycles.height)
    young = (cycles["age"] < 38).to_numpy()
    clinic_index = np.where(
        young, np.digitize(uniform, [0.8, 0.98]), np.digitize(uniform, [0.15, 0.87])
    )
    parts = [cycles.filter(~is_test & (clinic_index == index)) for index in range(3)]
    sizes = ", ".join(f"{p.height:,} ({(p['age'] >= 38).mean():.0%} aged 38+)" for p in parts)
    print(f"HFEA 2017: {sizes}; tested on {is_test.sum():,} other cycles")
    run_federation(root, "counsel", parts)
    run_federation(root / "lost", "counsel", parts, kill_at=2)
    ivfkit.train_counsel(pl.concat(parts), output=root / "pooled.ivfkit")
    ivfkit.train_counsel(parts[2], output=root / "alone.ivfkit")
    test = cycles.filter(is_test)
    for label, name in (
        ("federated", "counsel"),
        ("largest killed", "lost/counsel"),
        ("pooled", "pooled"),
        ("smallest alone", "alone"),
    ):
        answers = ivfkit.counsel(test.drop("oocytes"), model=root / f"{name}.ivfkit")
        auc = roc_auc_score(test["live_birth"], [answer.live_birth.estimate for answer in answers])
        print(f"  {label:16} AUC {auc:.4f}")


def compare_grader(data, root):
    """Print federated accuracy beside a pooled linear head's, on the same inputs and folds."""
    images, segmenter = data / "blastocysts" / "bovine", read_shipped_segmenter_file()
    sheet = pl.read_csv(images / "labels.csv", infer_schema=False)
    batch = pl.col("batch").cast(int) % 9
    parts = [sheet.filter(batch.is_in(selected)) for selected in ([0, 2, 4, 6], [1, 5, 8], [3, 7])]
    print(f"Bovine: {', '.join(str(part.height) for part in parts)} images, split by batch")
    options = "--images", images, "--target", "grade", "--group", "batch"
    run = run_federation(root, "grader", parts, *options)
    lost = run_federation(root / "lost", "grader", parts, *options, kill_at=3).held_out["grade"]
    tasks = []
    for part in parts:
        labels = read_labels(open_table(part), images, targets=["grade"], group="batch")
        samples = load_grading_samples(labels.rows, load_segmenter(segmenter), lambda *_: None)
        tasks.append(GraderTask(samples, labels.scales, segmenter, by_patient=False))
    rows = [
        (c.embeddings, c.dataset.features, c.dataset.targets, c.folds, c.dataset.labels[0].agreed)
        for c in tasks
    ]
    embeddings, features, targets, folds, grades = map(np.concatenate, zip(*rows, strict=True))
    inputs = np.c_[
        embeddings,
        (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-3) * embeddings.std(),
    ]
    emphasis = np.r_[
        np.ones(embeddings.shape[1]),
        [(embeddings.shape[1] / features.shape[1]) ** 0.5] * features.shape[1],
    ]
    scores, predicted = np.zeros((len(folds), 1)), np.zeros(len(folds))
    for selected in (folds == fold for fold in range(FOLD_COUNT)):
        head = fit_ridge_heads(inputs[~selected], targets[~selected], emphasis)
        scores[selected] = inputs[selected] @ head[:, :-1].T + head[:, -1]
    for selected in (folds == fold for fold in range(FOLD_COUNT)):
        known = ~selected & (grades >= 0)
        link = fit_ordinal_link(scores[known], grades[known], np.eye(3)[grades[known]])
        predicted[selected] = link.chances(scores[selected]).argmax(axis=1)
    test = run.held_out["grade"]
    print(f"  {'federated':16} accuracy {test.accuracy.estimate:.3f} on {test.images} images")
    print(f"  {'largest killed':16} accuracy {lost.accuracy.estimate:.3f} on {lost.images} images")
    print(f"  {'pooled head':16} accuracy {(predicted == grades)[grades >= 0].mean():.3f}")
    print(f"  {'commonest grade':16} accuracy {test.commonest:.3f}")


if __name__ == "__main__":
    parts = {"bovine": compare_grader, "hfea": compare_live_birth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=DATA)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in [options.only] if options.only else parts:
            parts[name](options.data, Path(scratch))
