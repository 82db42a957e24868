"""Speed of meta-analysis against R, and coverage of the SROC area's interval.

metafor is run on the same studies (Debian: r-cran-metafor and r-cran-lme4). Debian has neither mada
nor metamisc, so their times are the fastest recorded on another two-core CPU.
"""

import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import measuring
import numpy as np
import polars as pl
from scipy.special import expit, logit

from ivfkit.evidence.meta import effects
from ivfkit.evidence.meta.bayes import pool_bayesian
from ivfkit.evidence.meta.pooling import pool_effects
from ivfkit.evidence.meta.sroc import fit_bivariate

REFERENCE = Path(__file__).parents[2] / "shared" / "data" / "reference"
SMALL, MEDIUM, LARGE = "review_livebirth_tables", "dta_auditc", "dta_smoking"
METAFOR = """
suppressMessages(library(metafor))
d <- read.csv(commandArgs(TRUE)[1])
cpu <- function(fit, times) {
  fit()
  cat(min(replicate(3, sum(system.time(for (i in 1:times) fit())[1:2]))) / times, "")
}
for (m in c("DL", "REML"))
  cpu(function() rma(measure = "OR", ai = TP, bi = FN, ci = FP, di = TN, data = d, method = m), 20)
cpu(function() rma.glmm(measure = "PLO", xi = TP, ni = TP + FN, data = d), 3)
"""


def measure_cpu_seconds(function, repeats=5):
    """Return the mean CPU seconds per call of `function`, in the fastest of three rounds."""
    function()
    rounds = []
    for _ in range(3):
        start = time.process_time()
        for _ in range(repeats):
            function()
        rounds.append((time.process_time() - start) / repeats)
    return min(rounds)


def read_counts(case):
    return pl.read_csv(REFERENCE / f"{case}.csv").select("TP", "FP", "FN", "TN").to_numpy()


def print_result(label, studies, ivfkit_seconds, peer, peer_seconds, target):
    verdict = "met" if peer_seconds / ivfkit_seconds >= target else "MISSED"
    print(
        f"{label:26}{studies:8}{1000 * ivfkit_seconds:10.2f}{1000 * peer_seconds:10.1f}  {peer:20}"
        f"{peer_seconds / ivfkit_seconds:6.0f}x{target:7}x  {verdict}"
    )


def pool_univariate(tables, method):
    if method == "glmm":
        return pool_effects(
            effects.compute_logit_proportions(tables[:, 0], tables[:, 0] + tables[:, 2]), method
        )
    return pool_effects(effects.compute_log_odds_ratios(tables), method)


def benchmark_speed():
    print(
        f"{'':26}{'studies':>8}{'ours, ms':>10}{'R, ms':>10}  {'peer':20}{'ratio':>7}{'target':>8}"
    )
    for case in (SMALL, LARGE):
        tables = read_counts(case)
        command = ["Rscript", "-e", METAFOR, str(REFERENCE / f"{case}.csv")]
        times = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
        for method, peer_seconds in zip(("dl", "reml", "glmm"), times, strict=True):
            ivfkit_seconds = measure_cpu_seconds(partial(pool_univariate, tables, method), 20)
            print_result(
                method.upper(),
                len(tables),
                ivfkit_seconds,
                "metafor, run here",
                float(peer_seconds),
                2,
            )
    for tables in map(read_counts, (SMALL, MEDIUM, LARGE)):
        ivfkit_seconds = measure_cpu_seconds(partial(fit_bivariate, tables, resamples=0))
        print_result("Reitsma with AUC", len(tables), ivfkit_seconds, "mada, recorded", 0.026, 5)
        ivfkit_seconds = measure_cpu_seconds(partial(fit_bivariate, tables, resamples=1000), 1)
        print_result(
            "1,000 bootstraps of it", len(tables), ivfkit_seconds, "mada, recorded", 25, 20
        )
    for case in ("val_review_livebirth", "val_euroscore"):
        frame = pl.read_csv(REFERENCE / f"{case}.csv")
        ivfkit_seconds = measure_cpu_seconds(
            partial(
                pool_bayesian, effects.compute_log_oe_ratios(frame["O"], frame["E"], frame["N"])
            )
        )
        print_result("Bayesian O:E", len(frame), ivfkit_seconds, "metamisc, recorded", 1.0, 10)
    cost = measuring.measure_command("meta", REFERENCE / f"{SMALL}.csv", "--json")
    print(f"The whole command on the five studies: {cost.wall:.2f} s of wall time")


def benchmark_coverage(reviews=400):
    """Print coverage in `reviews` synthetic reviews with 40 to 299 subjects per class and study."""
    rng, sizes = np.random.default_rng(1), (3, 5, 10, 20)
    print(f"\nCoverage of the AUC's 95% interval in {reviews} synthetic reviews of {sizes} studies")
    for sd, rho in (((0.3, 0.3), 0), ((0.8, 0.6), 0.5), ((1.6, 1.0), 0)):
        line = 1 + sd[0] / sd[1] * (logit(np.linspace(0.01, 0.99, 99)) + 1.5)
        truth, coverages = np.trapezoid(expit(line)) / 99, []
        between = np.outer(sd, sd) * [[1, rho], [rho, 1]]
        for studies in sizes:
            covered = []
            for seed in range(reviews):
                totals = rng.integers(40, 300, (studies, 2))
                rates = expit(rng.multivariate_normal([1, -1.5], between, studies))
                positives = rng.binomial(totals, rates)
                fit = fit_bivariate(
                    np.hstack([positives, totals - positives]), resamples=200, seed=seed
                )
                if fit.curve:
                    covered.append(fit.curve.auc.low <= truth <= fit.curve.auc.high)
            coverages.append(f"{np.mean(covered):.2f}")
        print(f"  SDs of the logits {sd}, correlation {rho}: {', '.join(coverages)}")


if __name__ == "__main__":
    if not (shutil.which("Rscript") and REFERENCE.is_dir()):
        sys.exit("This needs R with metafor and lme4, and ../shared/data/reference.")
    benchmark_speed()
    benchmark_coverage()
