"""Accuracy of scorecards and outcome models on simulated cohorts and the HFEA register.

python benchmarks/learning_accuracy.py [DATA_DIRECTORY]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import ivfkit
from ivfkit.io.hfea import parse_register
from ivfkit.io.tables.reader import open_table
from ivfkit.outcomes.estimators.registry import FAMILIES
from ivfkit.stats.calibration import compute_calibration
from ivfkit.stats.discrimination import compute_auc
from ivfkit.synthetic.tables.cohorts import (
    PLANTED_CARD,
    simulate_outcome_cohort,
    simulate_scorecard_cohort,
)

REPEATS = 5


def measure_scorecard_recovery():
    cohort = simulate_scorecard_cohort(60_648, seed=11)
    default, paper = (
        ivfkit.train_scorecard(cohort.table, "live_birth", paper_weights=flag)
        for flag in (False, True)
    )
    print("Simulated scorecard: planted and fitted cuts; planted, fitted and paper's weight")
    for fitted, paper_indicator in zip(default.card.indicators, paper.card.indicators, strict=True):
        planted, cuts = PLANTED_CARD[fitted.name], [cut.value for cut in fitted.bands.cuts]
        print(
            f"  {fitted.name:12}",
            planted.cuts,
            cuts,
            planted.weight,
            fitted.weight,
            paper_indicator.weight,
        )
    print(f"  AUC {default.auc}, with the paper's weights {paper.auc}")
    print(f"  AUC of the true chance {compute_auc(cohort.outcome, cohort.probability)}")
    print(f"  stability {default.stability}")


def measure_interval_coverage(model):
    print(f"Simulated, 3,000 cycles, {REPEATS} cohorts: intervals that hold the true chance; width")
    test = simulate_outcome_cohort(1000, seed=99)
    for family in FAMILIES:
        covered, widths = [], []
        for seed in range(REPEATS):
            table = simulate_outcome_cohort(3000, seed).table
            ivfkit.train_outcome(table, "live_birth", method=family.name, output=model)
            for result, truth in zip(
                ivfkit.predict(model, test.table), test.probability, strict=True
            ):
                if probability := result.probability:
                    covered.append(probability.low <= truth <= probability.high)
                    widths.append(probability.high - probability.low)
        print(f"  {family.name:14}{np.mean(covered):.0%}  {np.mean(widths):.2f}")


def measure_register_accuracy(directory, model):
    earlier, later = directory / "fresh-2015-2016.zip", directory / "register-2017.csv.gz"
    births = parse_register(open_table(later).cells).rows["live_birth"].to_numpy()
    print("HFEA, fitted on 2015-16 and tested on 2017's fresh cycles with own eggs")
    for step in ("consultation", "retrieval"):
        report = ivfkit.train_outcome(earlier, known_at=step, output=model)
        result = [item.probability for item in ivfkit.predict(model, later)]
        outcome = births[[probability is not None for probability in result]]
        probabilities = [probability.estimate for probability in result if probability]
        fit = compute_calibration(outcome, probabilities)
        print(f"  {step}: {report.title}; nested AUC {report.auc}, age {report.age_alone_auc}")
        print("   ", ", ".join(f"{item.method} {item.auc.estimate:.3f}" for item in report.methods))
        print(f"    2017, {len(probabilities):,} cycles: AUC {compute_auc(outcome, probabilities)}")
        print(f"    slope {fit.slope:.2f}, O:E {fit.observed_expected:.2f}")
    card = ivfkit.train_scorecard(earlier)
    print(f"  scorecard on 2015-16: AUC {card.auc}, stability {card.stability}")
    print("   ", ", ".join(f"{g.grade} {g.held_out_rate.estimate:.1%}" for g in card.grades))


if __name__ == "__main__":
    data = Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/data")
    with tempfile.TemporaryDirectory() as temporary_directory:
        measure_scorecard_recovery()
        measure_interval_coverage(Path(temporary_directory, "model.ivfkit"))
        measure_register_accuracy(
            data / "tables" / "hfea", Path(temporary_directory, "model.ivfkit")
        )
