"""Accuracy and training time of `train grader`.

    python benchmarks/grader_accuracy.py deep|ann-ga bovine|kromp [DATA_DIRECTORY]

Cattle results are the report's own, with groups by batch. Kromp's are on the validation patients,
against the consensus. An abstention counts as wrong.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import ivfkit
from ivfkit.grading.models.attribution import SIMILAR_COUNT, compute_similarities
from ivfkit.io.model_file import read_model

METHOD, DATASET = sys.argv[1:3]
DATA = Path(sys.argv[3] if len(sys.argv) > 3 else "../shared/data") / "blastocysts"
PARTS = ("expansion", "icm", "te")


def train_on_kromp(output: Path):
    labels = pl.read_csv(DATA / "kromp-graded/labels.csv", infer_schema=False)
    consensus = {part: f"consensus_{part}" for part in PARTS}
    return ivfkit.train_grader(
        labels.filter(split="train").select("image", "patient", *PARTS),
        test=labels.drop_nulls("consensus_expansion").select("image", "patient", **consensus),
        images=DATA / "kromp-graded",
        output=output,
        method=METHOD,
    )


def train_on_cattle(output: Path):
    options = {"target": "grade", "group": "batch", "method": METHOD, "examples": True}
    return ivfkit.train_grader(
        DATA / "bovine/labels.csv", images=DATA / "bovine", output=output, **options
    )


def report_explanations(model_path: Path) -> None:
    """Print how each kind of explanation compares with its random control, on cattle."""
    results = ivfkit.grade(sorted(DATA.glob("bovine/*.jpg"))[::36], model=model_path, explain=True)
    parts = [result.explanation.parts[0] for result in results if result.explanation]
    print(
        f"contributions kept for {sum(bool(part.contributions) for part in parts)} of {len(parts)}"
    )

    model = read_model(model_path, "grader")
    labels = pl.read_csv(DATA / "bovine/labels.csv")
    batches = dict(zip(labels["image"].str.strip_suffix(".jpg"), labels["batch"], strict=True))
    names, grades = np.array(model.card.parameters["examples"]).T
    groups, embeddings = np.array([batches[n] for n in names]), model.arrays["examples/embeddings"]
    similar, control = [], []
    for embedding, grade, group in zip(embeddings, grades, groups, strict=True):
        others = groups != group
        order = np.argsort(-compute_similarities(embeddings[others].astype(float), embedding))
        similar.append(np.mean(grades[others][order[:SIMILAR_COUNT]] == grade))
        control.append(np.mean(grades[others] == grade))
    print(f"same grade: {np.mean(similar):.2f} of similar embryos, {np.mean(control):.2f} of all")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        start, output = time.perf_counter(), Path(directory, "model.ivfkit")
        report = {"kromp": train_on_kromp, "bovine": train_on_cattle}[DATASET](output)
        print(f"trained in {time.perf_counter() - start:.0f} s", flush=True)
        for name, result in (report.test or report.held_out).items():
            print(
                f"{name}: accuracy {result.accuracy}, kappa {result.kappa}, "
                f"{result.abstained} abstained"
            )
        if DATASET == "bovine":
            report_explanations(output)
