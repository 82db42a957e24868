"""A million simulated patients through `counsel`, and one from a cold start.

Each case is a process of its own, timed from its start to its end with the reading of the table.
The peer is what an analyst would write: Polars and a boosted model of scikit-learn, already
fitted, which gives one probability per row with no interval, later cycles or check of the table.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import measure_command, measure_process
from synthetic_tables import build_patients

ROWS = 1_000_000
PREDICT_SCRIPT = "import sys, ivfkit; answers = ivfkit.counsel(sys.argv[1]); answers[-1]"
ITERATE_SCRIPT = (
    "import sys, ivfkit; sum(a.live_birth.estimate for a in ivfkit.counsel(sys.argv[1]))"
)
REFERENCE_SCRIPT = """
import sys, time, numpy as np, polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier
table = pl.read_csv(sys.argv[1])
start, values = time.perf_counter(), table.cast(pl.Float64).to_numpy()
born = np.random.default_rng(0).random(20_000) < 0.9 - values[:20_000, 0] / 55
model = HistGradientBoostingClassifier(early_stopping=False).fit(values[:20_000], born)
print(time.perf_counter() - start)
table.select(chance=model.predict_proba(values)[:, 1]).write_csv(sys.argv[2])
"""


def print_cost(label, target, cost):
    """Print `cost` minus the fitting time that the reference script reports."""
    fit_seconds = float(cost.result or 0)
    wall, cpu = cost.wall - fit_seconds, cost.cpu - fit_seconds
    print(f"{label:<50}{wall:>7.2f}{cpu:>7.2f}{cost.megabytes:>7.0f}  {target}")


def main():
    print(f"{'':<50}{'wall s':>7}{'CPU s':>7}{'MB':>7}  target")
    print_cost(
        "one patient, counsel", "1 s", measure_command("counsel", "--age", 36, "--oocytes", 9)
    )
    print_cost("one patient, transfer", "1 s", measure_command("transfer", "--age", 36))
    target = "5 s, 1 GB"
    with tempfile.TemporaryDirectory() as directory:
        table, output = Path(directory, "patients.csv"), Path(directory, "answers.csv")

        def run_python(script):
            return measure_process(sys.executable, "-c", script, table, output, capture=True)

        for kind in ("usual", "varied"):
            build_patients(ROWS, np.random.default_rng(0), kind == "varied").write_csv(table)
            label = f"{ROWS:,} {kind} rows"
            print_cost(f"{label}, Python", target, run_python(PREDICT_SCRIPT))
            print_cost(f"{label}, Python, every object", "", run_python(ITERATE_SCRIPT))
            print_cost(f"{label}, --json", target, measure_command("counsel", table, "--json"))
            print_cost(f"{label}, -o CSV", target, measure_command("counsel", table, "-o", output))
            print_cost(f"{label}, peer", "", run_python(REFERENCE_SCRIPT))


if __name__ == "__main__":
    main()
