from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivfkit.domain.columns.outcomes import (
    CycleStep,
    infer_cycle_step,
    is_metadata_header,
    is_outcome_header,
)
from ivfkit.model_selection.genetic_search import run_genetic_search
from ivfkit.model_selection.parallel import run_in_processes
from ivfkit.model_selection.splitters import (
    StratifiedGroupFolds,
    TemporalHoldout,
    subsample_stratified,
)
from ivfkit.outcomes.comparison import FOLD_COUNT, ModelSelectionConfig, compare_nested
from ivfkit.outcomes.dataset import Dataset, Feature
from ivfkit.outcomes.estimators.registry import select_families
from ivfkit.outcomes.feature_selection import run_hill_climbing


@given(st.lists(st.tuples(st.integers(0, 30), st.booleans()), min_size=1), st.integers(0, 9))
def test_each_patient_is_in_one_fold(rows, seed):
    patients, outcome = map(np.array, zip(*rows, strict=True))
    fold = StratifiedGroupFolds(5, seed).assign_folds(outcome, patients)
    assert len(set(zip(patients, fold, strict=True))) == len(set(patients))


def test_temporal_holdout_selects_later_cycles_of_new_patients():
    dates, patients = np.array([1, 1, 2, 2, 3, 3, 4, 4.0]), np.array([0, 1, 2, 3, 4, 5, 0, 6])
    earlier, later = TemporalHoldout(dates).compute_masks(patients)
    assert (np.flatnonzero(earlier).tolist(), np.flatnonzero(later).tolist()) == ([*range(6)], [7])


def test_stratified_subsample_keeps_rare_class():
    outcome = np.arange(100_000) == 5
    assert outcome[subsample_stratified(outcome, 100, 0)].sum() == 1


def test_fold_predictions_are_independent_of_fold_labels(monkeypatch):
    rng = np.random.default_rng(0)
    values, fold = rng.normal(size=(500, 3)), np.arange(500) % FOLD_COUNT
    outcome = values[:, 0] + rng.logistic(size=500) > 0
    splitter = SimpleNamespace(assign_folds=lambda *_: fold)
    monkeypatch.setattr("ivfkit.outcomes.comparison.StratifiedGroupFolds", lambda *_: splitter)
    config = ModelSelectionConfig(
        select_families(["logistic", "tree", "knn"]), select_features=True
    )
    first, second = (
        compare_nested(Dataset(tuple(map(Feature, "abc")), values, y, np.arange(500)), config)
        for y in (outcome, outcome ^ (fold == 2))
    )
    np.testing.assert_array_equal(first.by_choice[fold == 2], second.by_choice[fold == 2])
    assert (first.by_choice[fold != 2] != second.by_choice[fold != 2]).all()


def test_genetic_search_finds_optimum_without_duplicate_evaluations():
    target, evaluated = (3, 0, 2, 1, 1, 3, 0, 2, 2, 1), []

    def compute_fitness(genomes):
        evaluated.extend(genomes)
        return [np.nan if g[0] == 0 else np.equal(g, target).sum() for g in genomes]

    result = run_genetic_search([4] * 10, compute_fitness, population=30, generations=30, seed=0)
    assert (result.genome, result.evaluated) == (target, len(evaluated))
    assert len(set(evaluated)) == len(evaluated)
    assert result == run_genetic_search(
        [4] * 10, compute_fitness, population=30, generations=30, seed=0
    )


def test_hill_climbing_removes_redundant_item():
    def compute_coverage(items):
        covered = set().union(*([{1, 2, 3, 4}, {1, 2, 5}, {3, 4, 6}, set()][i] for i in items))
        return len(covered)

    assert run_hill_climbing(4, compute_coverage, 0.5) == [1, 2]


def test_processes_return_results_in_order():
    assert run_in_processes([int, float, str], is_large=True) == [0, 0.0, ""]


@pytest.mark.parametrize(
    "name",
    [
        "Early outcome",
        "ClinicalPregnancy",
        "beta_hCG",
        "Heart one sex",
        "foetal sacs",
        "FHB",
        "twins",
    ],
)
def test_post_outcome_headers_are_detected(name):
    assert is_outcome_header(name)


@pytest.mark.parametrize(
    "name",
    [
        "previous miscarriages",
        "prior_live_births",
        "hCG trigger dose",
        "Year of birth",
        "sperm count",
    ],
)
def test_history_headers_are_not_outcome_headers(name):
    assert not is_outcome_header(name)


def test_headers_are_classified_as_metadata_and_by_cycle_step():
    assert all(map(is_metadata_header, ["cycleID", "cycle_id", "Record no", "Unnamed: 0", "Year"]))
    assert not any(
        map(is_metadata_header, ["years_infertile", "cycle_number", "thyroid", "no of 2PN"])
    )
    headers_by_step = {
        CycleStep.CONSULTATION: ["endometriosis", "donor_eggs", "previous transfers", "FSH day 3"],
        CycleStep.RETRIEVAL: ["oocytes", "endometrium", "MII"],
        CycleStep.TRANSFER: ["embryos_transferred", "2PN", "icsi", "t5", "Blastocysts frozen"],
    }
    for step, names in headers_by_step.items():
        assert set(map(infer_cycle_step, names)) == {step}
