"""Recovery of planted effects by the embryo models, on simulated cohorts only.

python benchmarks/embryo_outcomes.py
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import polars as pl

import ivfkit
from ivfkit.domain.embryo import Stage
from ivfkit.synthetic.embryos.parameters import EmbryoParameters
from ivfkit.synthetic.embryos.rendering import render_embryo
from ivfkit.synthetic.recordings.development import sample_development
from ivfkit.synthetic.recordings.rendering import render_recording, save_frames
from ivfkit.synthetic.tables.embryos import EFFECTS, simulate_embryos

REFIT_COUNT, NULL_COHORT_COUNT, IMAGE_COUNT = 20, 20, 64


def simulate_cohort(
    patients: int, seed: int, planted: tuple[str, ...], **options: float
) -> pl.DataFrame:
    return simulate_embryos(patients, seed, planted, **options).drop("true_chance", "blastocyst")


def measure_ablations() -> None:
    print("Simulated: AUC of each kind alone, planted and not (500 patients, 40% in pairs)")
    unplanted = ivfkit.train_outcome(simulate_cohort(500, 0, (), doubles=0.4), "sacs").alone
    for seed, kind in enumerate(EFFECTS, 1):
        planted = ivfkit.train_outcome(
            simulate_cohort(500, seed, (kind,), doubles=0.4), "sacs"
        ).alone
        aucs = (
            next(item.auc for item in run if item.inputs == kind) for run in (planted, unplanted)
        )
        print(f"  {kind:14}", *(f"{auc:.2f}" for auc in aucs), sep="  ")


def measure_false_positives() -> None:
    reports = (
        ivfkit.train_outcome(simulate_cohort(150, 100 + n, ()), "sacs")
        for n in range(NULL_COHORT_COUNT)
    )
    count = sum(report.orders_embryos for report in reports)
    print(f"Simulated, nothing planted: {count} of {NULL_COHORT_COUNT} models would order embryos")


def find_top_embryos(
    table: pl.DataFrame, test_table: pl.DataFrame, seed: int, model: Path
) -> dict[str, set[str]]:
    ivfkit.train_outcome(
        table, "sacs", output=model, seed=seed, inputs="timings,morphology,movement"
    )
    top_ranked: dict[str, set[str]] = {}
    for row in ivfkit.rank(test_table, model=model):
        if row.rank == 1:
            top_ranked.setdefault(row.patient, set()).add(row.embryo)
    return top_ranked


def measure_stability(model: Path) -> None:
    planted = ("timings", "morphology", "movement")
    table, test_table = (
        simulate_cohort(300, 50, planted),
        simulate_cohort(200, 51, planted, embryos_per_patient=6).drop("transfer", "sacs"),
    )
    untied = {
        p: names
        for p, names in find_top_embryos(table, test_table, 0, model).items()
        if len(names) == 1
    }
    print(f"Simulated: {len(untied)} of 200 cohorts have a sole first choice; the rest show a tie")
    patients = table.partition_by("patient")

    def resample_patients(seed: int) -> pl.DataFrame:
        indices = np.random.default_rng(seed).integers(len(patients), size=len(patients))
        return pl.concat(patients[index].with_columns(patient=n) for n, index in enumerate(indices))

    for title, tables in (
        ("another seed", lambda _: table),
        ("resampled patients", resample_patients),
    ):
        refits = [
            find_top_embryos(tables(seed), test_table, seed, model)
            for seed in range(1, REFIT_COUNT + 1)
        ]
        is_retained = np.mean(
            [[names <= refit[p] for p, names in untied.items()] for refit in refits], 0
        )
        print(
            f"  {title}: still first, alone or tied, in {is_retained.mean():.1%} of "
            f"{REFIT_COUNT} refits, and {is_retained.min():.0%} at worst"
        )


def draw_still(name: str, is_success: bool, rng: np.random.Generator, directory: Path) -> None:
    """Write a synthetic still; `is_success` gives more expansion, more cells and a tighter ICM."""
    quality = rng.normal(is_success, 0.3, 4).clip(-0.3, 1.3)
    plan = EmbryoParameters(
        stage=Stage.BLASTOCYST,
        zona=0.15 - 0.07 * quality[0],
        cells=round(10 + 8 * quality[1]),
        icm=0.22 + 0.1 * quality[2],
        icm_scatter=0.55 - 0.4 * quality[3],
    )
    cv2.imwrite(str(directory / f"{name}.png"), render_embryo(plan, rng, radius=150).image)


def draw_video(name: str, is_success: bool, rng: np.random.Generator, directory: Path) -> None:
    """Write a synthetic recording; `is_success` gives fewer fragments."""
    life = replace(sample_development(rng), fragments=int(rng.poisson(2 if is_success else 20)))
    save_frames(
        render_recording(life, np.arange(22, 45, 2), int(rng.integers(1e6)), size=256),
        directory / name,
    )


def measure_embeddings(kind: str, directory: Path) -> None:
    """Print the AUC of `kind` embeddings with the outcome planted in the images, and shuffled."""
    draw, options = {
        "still": (draw_still, {}),
        "video": (draw_video, {"interval": 120, "start": 22, "as_of": 44}),
    }[kind]
    outcome, names = np.arange(IMAGE_COUNT) % 2 == 0, [f"synthetic{n}" for n in range(IMAGE_COUNT)]
    directory.mkdir()
    for n, (name, is_success) in enumerate(zip(names, outcome, strict=True)):
        draw(name, is_success, np.random.default_rng(n), directory)
    shuffled = np.random.default_rng(0).permutation(outcome)
    tables = ({"patient": names, "embryo": names, "sacs": sacs} for sacs in (outcome, shuffled))
    fits = (
        ivfkit.train_outcome(t, "sacs", images=directory, inputs="embedding", **options)
        for t in tables
    )
    print(f"Synthetic {kind} embeddings, planted and not:", *(f"{fit.auc:.2f}" for fit in fits))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        measure_ablations()
        measure_false_positives()
        measure_stability(Path(name, "model.ivfkit"))
        for kind in ("still", "video"):
            measure_embeddings(kind, Path(name, kind))
