import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

from ivfkit.io.model_file import ModelCard, ModelFile, read_model, write_model
from ivfkit.outcomes.dataset import Dataset, Feature
from ivfkit.outcomes.encoding import DesignMatrix, encode_dataset
from ivfkit.outcomes.estimators import binned, geometric, trees
from ivfkit.outcomes.estimators.predictors import TreeEnsemble
from ivfkit.outcomes.estimators.registry import FAMILIES, find_family
from ivfkit.outcomes.fitting import fit_model
from ivfkit.outcomes.model import PlattScaling
from ivfkit.outcomes.prediction import explain_predictions
from ivfkit.outcomes.rules import extract_rules
from ivfkit.outcomes.serialization import deserialize_model, serialize_model
from ivfkit.stats.arrays import to_probability

FEATURES = (Feature("x"), Feature("noise"), Feature("kind", levels=("a", "b", "c")))
parametrize_families = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)


def create_mixed_dataset(row_count, seed):
    """Return a dataset of a partly missing number, noise and a category, and its true log-odds."""
    rng = np.random.default_rng(seed)
    values = np.column_stack([*rng.normal(size=(2, row_count)), rng.integers(3, size=row_count)])
    log_odds = 1.2 * values[:, 0] + 1.2 * (values[:, 2] == 1) - 1
    values[rng.random(row_count) < 0.05, 0] = np.nan
    return Dataset(
        FEATURES, values, rng.random(row_count) < to_probability(log_odds), np.arange(row_count)
    ), log_odds


@parametrize_families
def test_family_auc_is_close_to_true_model(family):
    sample, (test, log_odds) = (
        encode_dataset(create_mixed_dataset(2500, 0)[0], 0),
        create_mixed_dataset(4000, 1),
    )
    scores = family.fit(sample).score(DesignMatrix(sample.design.encoders, test.values))
    assert roc_auc_score(test.outcome, scores) > roc_auc_score(test.outcome, log_odds) - 0.04


@parametrize_families
def test_serialization_preserves_predictions(family, tmp_path):
    model, test_data = (
        fit_model(create_mixed_dataset(150, 2)[0], family, PlattScaling(0.1, 0.9), 0),
        create_mixed_dataset(200, 3)[0],
    )
    layout, arrays = serialize_model(model)
    write_model(
        ModelFile(ModelCard(task="t", description="", parameters=layout), arrays), tmp_path / "m"
    )
    stored = read_model(tmp_path / "m", "t")
    before = explain_predictions(model, test_data.values)
    after = explain_predictions(
        deserialize_model(stored.card.parameters, stored.arrays), test_data.values
    )
    for name in ("probability", "low", "high", "effects"):
        np.testing.assert_array_equal(getattr(after, name), getattr(before, name))
    assert ((before.low < before.probability) & (before.probability < before.high)).all()


@parametrize_families
def test_constant_features_give_constant_scores(family):
    data = Dataset(FEATURES, np.zeros((30, 3)), np.arange(30) % 3 == 0, np.arange(30))
    sample = encode_dataset(data, 0)
    assert np.ptp(family.fit(sample).score(sample.design)) < 1e-9


def test_boosted_trees_match_scikit_learn():
    sample = encode_dataset(create_mixed_dataset(2000, 4)[0], 0)
    booster = HistGradientBoostingClassifier(max_iter=20).fit(sample.matrix, sample.outcome)
    actual = trees.convert_boosted_trees(booster).score(sample.design)
    np.testing.assert_allclose(actual, booster.decision_function(sample.matrix), atol=1e-12)


def test_tree_with_64_leaves_matches_scikit_learn():
    sample = encode_dataset(create_mixed_dataset(2000, 5)[0], 0)
    tree = DecisionTreeRegressor(max_leaf_nodes=64).fit(sample.matrix, sample.outcome)
    actual = trees.pack_trees(TreeEnsemble, [trees.extract_nodes(tree, tree.tree_.value[:, 0, 0])])
    assert tree.get_n_leaves() == 64
    np.testing.assert_allclose(actual.score(sample.design), tree.predict(sample.matrix))


def test_knn_is_exact_on_small_sample():
    sample = encode_dataset(create_mixed_dataset(400, 6)[0], 0)
    fraction = KNeighborsRegressor(40).fit(sample.matrix, sample.outcome).predict(sample.matrix)
    actual = to_probability(geometric.fit_neighbours(sample).score(sample.design))
    np.testing.assert_allclose(actual, (40 * fraction + sample.base_rate) / 41)


def test_rimarc_bins_are_the_segments_of_the_roc_hull():
    outcome = np.array([0, 0, 1, 0, 0, 1, 1, 0, 1, 1], bool)
    hull = binned.merge_bins_by_roc_hull(binned.count_bins(np.arange(10.0), outcome, None))
    assert hull.upper_edges.tolist() == [1.5, 4.5, 7.5, 9]
    assert hull.rates == pytest.approx([0, 1 / 3, 2 / 3, 1])
    assert hull.auc == pytest.approx(roc_auc_score(outcome, np.repeat(range(4), [2, 3, 3, 2])))


def test_rimarc_skips_a_missing_value():
    ranker = binned.fit_rimarc(encode_dataset(create_mixed_dataset(1000, 8)[0], 0))
    assert ranker.compute_ranking_scores(np.array([[np.nan, np.nan, 1.0]])) == pytest.approx(
        ranker.rates[2, 1]
    )


def test_sera_gives_the_success_rate_of_the_nearest_scoring_cases():
    rng = np.random.default_rng(9)
    scores, outcome = rng.random(300), rng.random(300) < 0.4
    tops, rates = binned.compute_sera_windows(scores, outcome, 25)
    for query in (-1, *rng.random(30), 2):
        nearest = np.argsort(np.abs(scores - query))[:25]
        assert rates[np.searchsorted(tops[:-1], query)] == pytest.approx(outcome[nearest].mean())


def test_genetic_tree_recovers_planted_rule():
    rng = np.random.default_rng(10)
    values = rng.integers(3, size=(3000, 3)) * [10.0, 1, 1]
    is_favourable = (values[:, 0] <= 10) & (values[:, 2] == 1)
    data = Dataset(
        FEATURES, values, rng.random(3000) < np.where(is_favourable, 0.7, 0.1), np.arange(3000)
    )
    model = fit_model(data, find_family("Genetic Tree"), PlattScaling(0, 1), 0)
    rules = extract_rules(model, data)
    assert rules[0].conditions == ("x ≤ 10", "kind is b")
    assert (rules[0].cycles, sum(rule.cycles for rule in rules)) == (is_favourable.sum(), 3000)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda layout, arrays: arrays.pop("3-leaves"),
        lambda layout, arrays: arrays.update({"0-column": arrays["0-column"] + 99}),
        lambda layout, arrays: arrays.update({"0-tree": arrays["0-tree"] + 99}),
        lambda layout, arrays: arrays.update({"0-middle": arrays["0-middle"] + 99}),
        lambda layout, arrays: arrays.update({"0-leaves": arrays["0-leaves"] * np.nan}),
        lambda layout, arrays: arrays.update({"0-leaves": arrays["0-leaves"].ravel()}),
        lambda layout, arrays: layout.update(kinds=["other"] * 23),
        lambda layout, arrays: layout["codings"][0].update(scale=0),
        lambda layout, arrays: layout.pop("calibrations"),
    ],
)
def test_corrupt_layout_or_arrays_raise_value_error(corrupt):
    parts = serialize_model(
        fit_model(create_mixed_dataset(150, 11)[0], find_family("tree"), PlattScaling(0, 1), 0)
    )
    corrupt(*parts)
    with pytest.raises(ValueError, match=r"array|leaf range|kinds|codings|calibrations"):
        deserialize_model(*parts)


@pytest.mark.parametrize("name", ["logistic", "naive-bayes"])
def test_effect_equals_difference_from_typical_value(name):
    model = fit_model(create_mixed_dataset(300, 2)[0], find_family(name), PlattScaling(0.1, 0.9), 0)
    values = create_mixed_dataset(5000, 3)[0].values
    effects = explain_predictions(model, values).effects
    for column, encoder in enumerate(model.encoders):
        typical = np.where(np.arange(3) == column, encoder.typical, values)
        change = model.predict_probability(values) - model.predict_probability(typical)
        np.testing.assert_allclose(effects[:, column], change, atol=1e-12)
