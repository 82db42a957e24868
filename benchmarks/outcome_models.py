"""The default comparison on 80,000 simulated cycles, and prediction, through the command line."""

import json
import os
import tempfile
from pathlib import Path

import polars as pl
from measuring import measure_command

from ivfkit.synthetic.tables.cohorts import simulate_outcome_cohort

ROW_COUNT = 80_000


def time_command(label, target, *arguments):
    cost = measure_command(*arguments, "--json", capture=True)
    print(f"{label:48}{cost.wall:8.2f}{cost.cpu:8.2f}{target:>10}")
    return json.loads(cost.result)


def main():
    print(f"{f'Simulated cycles, 12 inputs, {os.cpu_count()} cores':48}  wall s   CPU s  target s")
    with tempfile.TemporaryDirectory() as temporary_directory:
        large, small, model = (
            Path(temporary_directory, n) for n in ("large.csv", "small.csv", "m.ivfkit")
        )
        pl.DataFrame(simulate_outcome_cohort(ROW_COUNT, seed=0).table).write_csv(large)
        pl.DataFrame(simulate_outcome_cohort(2000, seed=0).table).write_csv(small)
        train = ("train", "outcome", "--outcome", "live_birth", "-o", model)
        time_command("Nested comparison of 11 families, 2,000 rows", "", *train, small)
        report = time_command(
            f"Nested comparison of 11 families, {ROW_COUNT:,} rows", "60", *train, large
        )
        time_command(
            f"Predict with intervals and reasons, {ROW_COUNT:,} rows", "", "predict", model, large
        )
        time_command("Predict one patient from a cold start", "1", "predict", model, "--age", "34")
    print(f"Kept {report['title']}, held-out AUC {report['auc']['estimate']:.3f}")


if __name__ == "__main__":
    main()
