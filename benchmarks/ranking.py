"""Ranking from the command line, start to finish, on simulated embryos and synthetic recordings.

python benchmarks/ranking.py
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measuring import measure_command

from ivfkit.synthetic.recordings.development import sample_development
from ivfkit.synthetic.recordings.rendering import render_recording, save_frames

EMBRYOS, COHORTS, WELLS = 100_000, 10_000, 12
START_HOURS, END_HOURS, INTERVAL_MINUTES = 1, 116, 15


def write_table(path: Path) -> None:
    rng = np.random.default_rng(0)
    grades = [f"{e}{icm}{te}" for e in "3456" for icm in "ABC" for te in "ABC"]
    columns = {
        "patient": [f"simulated-{index % COHORTS}" for index in range(EMBRYOS)],
        "embryo": [f"E{index // COHORTS + 1}" for index in range(EMBRYOS)],
        "grade": rng.choice([*grades, "2", "1", "MOR", "4DC"], EMBRYOS),
        "day": rng.choice([5, 6, 7], EMBRYOS, p=[0.6, 0.35, 0.05]),
        "pn": rng.choice([2, 1, 3], EMBRYOS, p=[0.92, 0.05, 0.03]),
        "pgt": rng.choice(["", "", "", "euploid", "mosaic", "aneuploid"], EMBRYOS),
    }
    pl.DataFrame(columns).write_csv(path)


def write_recordings(directory: Path) -> None:
    """Three are drawn, as drawing is slow. Each well is a copy, and is read in full."""
    hours = np.arange(START_HOURS, END_HOURS, INTERVAL_MINUTES / 60)
    for seed in range(3):
        frames = list(
            render_recording(sample_development(np.random.default_rng(seed)), hours, seed, size=500)
        )
        for well in range(seed + 1, WELLS + 1, 3):
            save_frames(frames, directory / f"WELL{well:02}", well)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_table(table := directory / "embryos.csv")
        write_recordings(slide := directory / "synthetic-patient")
        clock = ("--interval", INTERVAL_MINUTES, "--start", START_HOURS)
        many, film_job = f"{EMBRYOS:,} embryos in {COHORTS:,} cohorts", f"{WELLS} recordings"
        jobs = (
            (f"{many}, to JSON", 5, (table, "--json")),
            (f"{many}, to CSV", 5, (table, "-o", directory / "ranked.csv")),
            (
                f"{film_job} of 460 frames at 500 px, to HTML",
                20,
                (slide, *clock, "-o", directory / "c.html"),
            ),
        )
        print(f"{'':52}{'seconds':>8}{'target':>8}")
        for title, target, arguments in jobs:
            print(f"{title:52}{measure_command('rank', *arguments).wall:8.1f}{target:8}")


if __name__ == "__main__":
    main()
