"""A scorecard with its ten folds on 60,648 simulated rows, against optbinning and scikit-learn.

optbinning holds back protobuf, so it runs in an environment of its own: the Python named by
OPTBINNING_PYTHON, or one that is made in the temporary folder on first use.

The first peer runs the same pipeline. The other two are given an easier job: they take the
forest's built-in importances, with no out-of-bag shuffling. None checks the table or works out
intervals.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import measure_call, measure_command

ROWS = 60_648
TARGET = 2


def run_reference(path):
    from optbinning import MDLP, OptimalBinning
    from scipy.stats import f_oneway
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import StratifiedKFold

    data = np.load(path)
    values, outcome = data["values"], data["outcome"].astype(int)

    def find_optimal_cuts(x, y, bins):
        return OptimalBinning(max_n_bins=bins, monotonic_trend=None).fit(x, y).splits

    def find_mdlp_cuts(x, y, bins):
        return MDLP().fit(x, y).splits

    def get_impurity_importance(forest, points, y):
        return forest.feature_importances_

    def compute_oob_importance(forest, points, y):
        rng, increase = np.random.default_rng(0), np.zeros(points.shape[1])
        for tree, sample in zip(forest, forest.estimators_samples_, strict=True):
            out = np.bincount(sample, minlength=len(y)) == 0
            rows, truth = points[out].astype(np.float32), y[out]
            before = np.mean((tree.predict_proba(rows, check_input=False)[:, 1] - truth) ** 2)
            for j in range(len(increase)):
                shuffled = rows.copy()
                rng.shuffle(shuffled[:, j])
                predicted = tree.predict_proba(shuffled, check_input=False)[:, 1]
                increase[j] += np.mean((predicted - truth) ** 2) - before
        return increase.clip(0) / increase.clip(0).sum()

    def fit(x, y, find_cuts, compute_weights):
        kept = [
            j for j in range(x.shape[1]) if j == 1 or f_oneway(x[y == 1, j], x[y == 0, j])[1] < 0.01
        ]
        cuts, points = {j: find_cuts(x[:, j], y, 7) for j in kept}, {}
        for j in kept:
            band = np.digitize(x[:, j], cuts[j])
            rate = np.bincount(band, y) / np.maximum(np.bincount(band), 1)
            points[j] = 1 + np.round(3 * rate.argsort().argsort() / max(len(rate) - 1, 1))

        def compute_points(rows):
            return np.column_stack([points[j][np.digitize(rows[:, j], cuts[j])] for j in kept])

        forest = RandomForestClassifier(100, min_samples_leaf=20, max_leaf_nodes=128, n_jobs=-1)
        weights = compute_weights(forest.fit(compute_points(x), y), compute_points(x), y)
        find_cuts(compute_points(x) @ weights, y, 5)
        return lambda rows: compute_points(rows) @ weights

    def run_pipeline(find_cuts, compute_weights):
        fit(values, outcome, find_cuts, compute_weights)
        held_out = np.empty(len(outcome))
        for rest, held in StratifiedKFold(10).split(values, outcome):
            held_out[held] = fit(values[rest], outcome[rest], find_cuts, compute_weights)(
                values[held]
            )
        return roc_auc_score(outcome, held_out)

    for steps in (
        (find_mdlp_cuts, compute_oob_importance),
        (find_mdlp_cuts, get_impurity_importance),
        (find_optimal_cuts, get_impurity_importance),
    ):
        cost = measure_call(lambda steps=steps: run_pipeline(*steps))
        print(cost.wall, cost.cpu, cost.result)


def get_reference_python():
    if configured := os.environ.get("OPTBINNING_PYTHON"):
        return configured
    directory = Path(tempfile.gettempdir()) / f"ivfkit-optbinning-{os.getuid()}"
    python = directory / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "optbinning"], check=True)
    return python


def main():
    import polars as pl

    from ivfkit import train_scorecard
    from ivfkit.synthetic.tables.cohorts import simulate_scorecard_cohort

    cohort = simulate_scorecard_cohort(ROWS, seed=0)
    with tempfile.TemporaryDirectory() as scratch:
        table, arrays, card = (Path(scratch, name) for name in ("t.csv", "t.npz", "card.ivfkit"))
        pl.DataFrame(cohort.table).write_csv(table)
        np.savez(arrays, values=np.column_stack([*cohort.columns.values()]), outcome=cohort.outcome)
        wall, cpu, _, report = measure_call(
            lambda: train_scorecard(table, "live_birth", output=card)
        )
        lines = subprocess.check_output(
            [get_reference_python(), __file__, arrays], text=True
        ).splitlines()
        cold = min(measure_command("scorecard", "--age", 34, "--json").wall for _ in range(3))
    references = [tuple(map(float, line.split())) for line in lines[-3:]]
    names = ("ivfkit", "MDLP, out-of-bag", "MDLP, built-in", "OptimalBinning, built-in")
    print(f"Scorecard and ten folds, {ROWS:,} simulated rows, {os.cpu_count()} cores")
    print(f"{'':26}{'wall s':>8}{'CPU s':>8}{'held-out AUC':>14}")
    for name, row in zip(names, [(wall, cpu, report.auc.estimate), *references], strict=True):
        print(f"{name:26}{row[0]:8.1f}{row[1]:8.1f}{row[2]:14.3f}")
    for label, (ref_wall, ref_cpu, _) in (
        ("the same pipeline", references[0]),
        ("the fastest", min(references)),
    ):
        print(
            f"Against {label}: {ref_wall / wall:.1f}x wall, {ref_cpu / cpu:.1f}x CPU "
            f"(target {TARGET})"
        )
    print(f"One patient from a cold start: {cold:.2f} s (target 1 s)")


if __name__ == "__main__":
    run_reference(sys.argv[1]) if len(sys.argv) > 1 else main()
