"""Interpretable forms of models: a tree as if-then rules, and RIMARC as weighted bins."""

from dataclasses import dataclass

import numpy as np

from ivfkit.outcomes.dataset import Dataset
from ivfkit.outcomes.encoding import DesignMatrix, FeatureEncoder
from ivfkit.outcomes.estimators.predictors import RimarcModel, TreeEnsemble
from ivfkit.outcomes.model import OutcomeModel
from ivfkit.stats.arrays import Flags, Floats


@dataclass(frozen=True)
class TreeRule:
    """A leaf's `conditions` and `probability`, with its counts of training rows."""

    conditions: tuple[str, ...]
    probability: float
    cycles: int
    successes: int


@dataclass(frozen=True)
class RimarcFeature:
    """A feature's normalized `weight`, and the label and success rate of each of its `bins`."""

    name: str
    weight: float
    bins: tuple[tuple[str, float], ...]


def extract_rimarc_features(model: OutcomeModel) -> tuple[RimarcFeature, ...]:
    """Return the features by descending weight, or none unless `model` is RIMARC."""
    ranker = model.predictors[0]
    if not isinstance(ranker, RimarcModel) or not ranker.weights.any():
        return ()
    weights = (ranker.weights / ranker.weights.sum()).tolist()
    features = []
    for encoder, tops, rates, weight in zip(
        model.encoders, ranker.tops, ranker.rates, weights, strict=True
    ):
        feature, edges = encoder.feature, np.unique(tops)
        if len(edges) == 1:
            labels = ["any"]
        elif feature.levels or feature.flag:
            labels = [str(feature.decode_value(np.floor(end))) for end in edges]
        else:
            labels = [*(f"up to {end:g}" for end in edges[:-1]), f"over {edges[-2]:g}"]
        bins = tuple(zip(labels, rates.tolist(), strict=False))
        features.append(RimarcFeature(feature.name, weight, bins))
    return tuple(sorted(features, key=lambda feature: -feature.weight))


def extract_rules(model: OutcomeModel, data: Dataset) -> tuple[TreeRule, ...]:
    """Return a rule per leaf by descending probability, or none unless `model` is one tree."""
    tree = model.predictors[0]
    if not isinstance(tree, TreeEnsemble) or len(tree.leaves) != 1:
        return ()
    design = DesignMatrix(model.encoders, data.values)
    leaf = tree.find_leaves(design)[:, 0]
    rules = []
    for leaf_index in np.unique(leaf):
        rows = np.flatnonzero(leaf == leaf_index)
        low, high = _get_leaf_bounds(tree, int(leaf_index), len(design.feature_indices))
        conditions = (
            _format_condition(
                encoder, column, low[design.feature_indices == i], high[design.feature_indices == i]
            )
            for i, (encoder, column) in enumerate(zip(model.encoders, data.values.T, strict=True))
        )
        probability = float(model.predict_probability(data.values[rows[:1]])[0])
        successes = int(data.outcome[rows].sum())
        rules.append(TreeRule(tuple(filter(None, conditions)), probability, len(rows), successes))
    return tuple(sorted(rules, key=lambda rule: -rule.probability))


def _get_leaf_bounds(tree: TreeEnsemble, leaf: int, column_count: int) -> tuple[Floats, Floats]:
    """Return the exclusive lower and inclusive upper bound of `leaf` in each encoded column."""
    low, high = np.full(column_count, -np.inf), np.full(column_count, np.inf)
    left = (tree.first <= leaf) & (leaf < tree.middle)
    right = (tree.middle <= leaf) & (leaf < tree.last)
    np.minimum.at(high, tree.column[left], tree.threshold[left])
    np.maximum.at(low, tree.column[right], tree.threshold[right])
    return low, high


def _format_condition(
    encoder: FeatureEncoder, training_values: Floats, low: Floats, high: Floats
) -> str:
    """Return a leaf's condition on one feature, with thresholds taken from `training_values`."""

    def is_in_bounds(values: Floats) -> Flags:
        encoded = encoder.encode(values)
        inside: Flags = np.asarray(((encoded > low) & (encoded <= high)).all(1))
        return inside

    name = encoder.feature.name
    values = np.unique(training_values[~np.isnan(training_values)])
    inside = values[is_in_bounds(values)]
    includes_missing = encoder.has_blanks and bool(is_in_bounds(np.array([np.nan]))[0])
    if not len(inside):
        return f"{name} is blank"
    if len(inside) == len(values):
        return f"{name} is known" if encoder.has_blanks and not includes_missing else ""
    if encoder.feature.levels or encoder.feature.flag:
        text = (
            f"{name} is {' or '.join(str(encoder.feature.decode_value(value)) for value in inside)}"
        )
    elif inside[0] == values[0]:
        text = f"{name} ≤ {inside[-1]:g}"
    elif inside[-1] == values[-1]:
        text = f"{name} > {values[values < inside[0]][-1]:g}"
    else:
        text = f"{values[values < inside[0]][-1]:g} < {name} ≤ {inside[-1]:g}"
    return f"{text} (or blank)" if includes_missing else text
