"""Rebuild the shipped live-birth and transfer models, and print the figures in their cards.

python training/hfea.py [DATA_DIRECTORY]
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier

import ivfkit
from ivfkit.cli.output import print_document
from ivfkit.io.hfea import parse_register
from ivfkit.io.tables.reader import open_table
from ivfkit.prognosis.dataset import CycleTableOptions, read_cycles
from ivfkit.prognosis.evaluation import compute_performance, predict_births, predict_transfers
from ivfkit.prognosis.inputs import DIAGNOSES, HISTORY, IS_DONOR
from ivfkit.prognosis.live_birth import model
from ivfkit.prognosis.model import fit_submodel
from ivfkit.prognosis.serialization import SHIPPED_MODELS
from ivfkit.prognosis.training_report import build_training_document
from ivfkit.prognosis.transfer import model as transfer_model
from ivfkit.prognosis.transfer.prediction import compute_strategy_outcomes
from ivfkit.stats.discrimination import compare_auc

TEST_YEAR = 2017


def split_by_year(tables, task):
    cycles = read_cycles(tables, task, CycleTableOptions()).cycles
    own = cycles.filter(~IS_DONOR)
    return own.filter(pl.col("year") < TEST_YEAR), own.filter(year=TEST_YEAR)


def mask_columns(cycles, columns):
    return cycles.with_columns(pl.lit(None, cycles[name].dtype).alias(name) for name in columns)


def compare_with_boosting(tables):
    """Print the AUC against the better of two boosted models, then with inputs masked."""
    earlier, later = split_by_year(tables, model.TASK)
    for name in (model.BEFORE_TREATMENT, model.AFTER_RETRIEVAL):
        submodel = model.fit_live_birth(name, "", earlier)
        ours = predict_births(name, submodel, later)["predicted"]
        known, unseen = (rows[submodel.inputs].cast(float).to_numpy() for rows in (earlier, later))
        comparisons = []
        for settings in ({}, {"max_depth": 4, "learning_rate": 0.06, "max_iter": 150}):
            boosted = HistGradientBoostingClassifier(random_state=0, **settings)
            theirs = boosted.fit(known, earlier["live_birth"]).predict_proba(unseen)[:, 1]
            comparisons.append(compare_auc(later["live_birth"], ours, theirs))
        best = max(comparisons, key=lambda each: each.second.estimate)
        print(
            f"{name}: boosting AUC {best.second.estimate:.3f}, ours minus it {best.difference:.4f}"
        )
        bare = compute_performance(
            name, "", predict_births(name, submodel, mask_columns(later, (*HISTORY, *DIAGNOSES)))
        )
        print(
            f"  without history and diagnoses: AUC {bare.auc.estimate:.3f}, O:E "
            f"{bare.observed_expected.estimate:.3f}, slope {bare.calibration_slope.estimate:.3f}"
        )


def ablate_adjustments(tables):
    """Print the effect of removing each confounding adjustment, and of masking inputs."""
    earlier, later = split_by_year(tables, transfer_model.TASK)
    full = transfer_model.fit_transfer(transfer_model.OWN, "", earlier)
    fitted_on = earlier.with_columns(
        outcome=transfer_model.OUTCOME_INDEX, paired=transfer_model.IS_DOUBLE
    )
    young = later.filter(age=31, stage="blastocyst", embryos_available=4)

    def fit_without(*columns):
        formula = full.fitted.formula.drop_columns(columns)
        return fit_submodel(formula, transfer_model.compute_transfer_outcomes, fitted_on, "")

    cases = {
        "as shipped": (full, later),
        "without paired": (fit_without("paired"), later),
        "without paired and rank": (fit_without("paired", "first_rank", "second_rank"), later),
        "as shipped, given age and stage only": (
            full,
            mask_columns(later, (*HISTORY, "icsi", "embryos_available")),
        ),
    }
    for label, (submodel, rows) in cases.items():
        checks = compute_performance("", "", predict_transfers("", submodel, rows)).transfer
        groups = [group for group in checks.multiples if group.births >= 200]
        worst = max(abs(group.observed.estimate - group.predicted) for group in groups)
        one, two = 1 - submodel.predict_outputs(young, compute_strategy_outcomes, intervals=False)[
            0, [0, 4]
        ].mean(axis=1)
        print(
            f"{label}: O:E one {checks.one.estimate:.3f}, "
            f"two {checks.two_as_advised.estimate:.3f}; "
            f"worst multiples gap {100 * worst:.1f} points in {len(groups)} groups; "
            f"under 35 with four blastocysts, one {one:.3f} and two {two:.3f}"
        )


def compare_frozen_transfers(register):
    """Print the second transfer of "two in turn" against observed frozen single transfers."""
    rows = parse_register(open_table(register).cells).rows
    frozen = rows.filter(excluded="frozen embryo cycle", embryos_transferred=1, donor_eggs=False)
    for age in (31, 36, 38.5, 41):
        advice = ivfkit.transfer(
            age=age, stage="blastocyst", embryos_available=3, thaw_survival=1, previous_cycles=0
        )[0]
        second = 1 - advice.two_in_turn.none.estimate / advice.one.none.estimate
        observed = np.mean(frozen.filter(age=age)["live_birth"].to_numpy())
        print(f"age {age}: second transfer {second:.3f}, frozen single transfers {observed:.3f}")


def main():
    directory = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2] / "shared" / "data"
    tables = [
        directory / "tables/hfea" / n for n in ("fresh-2015-2016.zip", "register-2017.csv.gz")
    ]
    opened = [open_table(table) for table in tables]
    for train, task in (
        (ivfkit.train_counsel, model.TASK),
        (ivfkit.train_transfer, transfer_model.TASK),
    ):
        print_document(build_training_document(train(*opened, output=SHIPPED_MODELS[task])))
    compare_with_boosting(opened)
    ablate_adjustments(opened)
    compare_frozen_transfers(opened[1])


if __name__ == "__main__":
    main()
