"""Speed of validation and agreement on synthetic data, beside scikit-learn."""

import os
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
from measuring import measure_call, measure_command
from sklearn.metrics import cohen_kappa_score, roc_auc_score
from synthetic_tables import build_scores

from ivfkit.evidence.agreement import rater_agreement
from ivfkit.stats.bootstrap import bootstrap_auc

DRAWS = 1000


def bootstrap_with_scikit_learn(outcome, score, patient):
    """Return the AUC's percentile limits, with each resample passed as `sample_weight`."""
    labels, codes = np.unique(patient, return_inverse=True)
    rng, aucs = np.random.default_rng(0), []
    for _ in range(DRAWS):
        multiplicities = np.bincount(
            rng.integers(len(labels), size=len(labels)), minlength=len(labels)
        )
        aucs.append(roc_auc_score(outcome, score, sample_weight=multiplicities[codes]))
    return np.quantile(aucs, [0.025, 0.975])


def benchmark_bootstrap():
    table = build_scores(60_000, np.random.default_rng(0))
    sample = [c.to_numpy() for c in table.select("born", "risk", pl.col("patient").rank("dense"))]
    ivfkit_seconds, *_, actual = measure_call(lambda: bootstrap_auc(*sample, draws=DRAWS))
    peer_seconds, *_, expected = measure_call(lambda: bootstrap_with_scikit_learn(*sample))
    np.testing.assert_allclose([actual.low, actual.high], expected)
    return (
        f"{ivfkit_seconds:.2f} s",
        f"{peer_seconds:.2f} s",
        f"{peer_seconds / ivfkit_seconds:.0f}x",
        "5x",
    )


def benchmark_kappas():
    ratings = dict(
        zip("abcdefghijkl", np.random.default_rng(0).integers(5, size=(12, 10_000)), strict=True)
    )
    ivfkit_seconds, *_ = measure_call(lambda: rater_agreement(ratings))
    peer_seconds, *_ = measure_call(
        lambda: [
            cohen_kappa_score(first, second, weights=weights)
            for first, second in combinations(ratings.values(), 2)
            for weights in (None, "linear", "quadratic")
        ]
    )
    return (
        f"{ivfkit_seconds:.3f} s",
        f"{peer_seconds:.3f} s",
        f"{peer_seconds / ivfkit_seconds:.0f}x",
        "2x",
    )


def benchmark_command(rows, target, *options):
    with tempfile.TemporaryDirectory() as directory:
        build_scores(rows, np.random.default_rng(0)).write_csv(
            path := Path(directory, "embryos.csv")
        )
        cost = measure_command(
            "validate", path, "--score", "risk", "--outcome", "born", "--json", *options
        )
    return f"{cost.wall:.2f} s", "", f"{cost.megabytes:.0f} MB", target


def main():
    extra_options = ("--compare", "vendor", "--subgroups", "clinic")
    table = {
        f"Synthetic data, {os.cpu_count()} cores": ("ivfkit", "scikit-learn", "", "target"),
        "1,000 clustered bootstraps, 60,000 rows": benchmark_bootstrap(),
        "agreement, 12 raters, 10,000 subjects": benchmark_kappas(),
        "validate command, 1,000 rows": benchmark_command(1000, ""),
        "validate command, 1,000,000 rows": benchmark_command(1_000_000, "10 s, 1 GB"),
        "  with a second score and subgroups": benchmark_command(
            1_000_000, "10 s, 1 GB", *extra_options
        ),
    }
    for label, cells in table.items():
        print(f"{label:42}" + "".join(f"{cell:>14}" for cell in cells))


if __name__ == "__main__":
    main()
