"""Evaluation of a policy's conditions and steps on a frame of embryos. A higher key is better."""

import operator
from dataclasses import dataclass

import numpy as np
import polars as pl

from ivfkit.io.tables.reader import BadCell, BadCellsError
from ivfkit.ranking.derived_columns import get_bounds, is_proposed
from ivfkit.ranking.partial_order import NEVER_ANCHOR, compute_levels
from ivfkit.ranking.policy import (
    BLANK,
    COMPARISON,
    Condition,
    Policy,
    PolicyStep,
    Value,
    to_number,
    to_text,
)
from ivfkit.stats.arrays import Flags, Floats, Integers

_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class SortKeys:
    """Arrays of shape `[step, embryo]`.

    A key lies between `lower` and `upper`. That interval is unbounded where the value is `blank`
    or the step does not apply, so the step cannot separate that embryo. `superseded` marks a step
    that an image score replaces between two embryos that both have one.
    """

    lower: Floats
    upper: Floats
    blank: Flags
    proposed: Flags
    superseded: Flags

    def compute_levels(self, cohort: Integers, step_count: int | None = None) -> Floats:
        """Return each embryo's level in its `cohort`, by the first `step_count` steps or all."""
        is_incomplete = (self.blank & (self.lower != self.upper)).any(0)
        conditions = [self.superseded.any(0), self.proposed.any(0), is_incomplete]
        priority = np.select(conditions, [0, NEVER_ANCHOR, 2], 1)
        lower, upper = self.lower[:step_count], self.upper[:step_count]
        steps = np.flatnonzero(lower.max(1) > upper.min(1))  # the others separate no pair
        return compute_levels(cohort, lower[steps], upper[steps], self.superseded[steps], priority)

    def select_embryos(self, rows: Flags | Integers) -> SortKeys:
        """Return the keys of the embryos at `rows`."""
        return SortKeys(*(array[:, rows] for array in vars(self).values()))


def evaluate_condition(frame: pl.DataFrame, name: str, condition: Condition) -> Flags:
    """Return whether each value of the column `name` satisfies `condition`."""
    values = frame[name]
    matches_blank = not isinstance(condition, str) and BLANK in condition
    if not values.count():
        return np.full(len(values), matches_blank)
    if isinstance(condition, str):
        comparison = COMPARISON.fullmatch(condition)
        assert comparison is not None
        return np.asarray(_OPERATORS[comparison[1]](values.to_numpy(), float(comparison[2])))
    expected = [_convert_value(values, value) for value in condition if value != BLANK]
    is_blank = matches_blank and values.is_null().to_numpy()
    if values.dtype == pl.String:
        is_listed = values.str.to_lowercase().is_in(expected).fill_null(False)
        return np.asarray(is_blank | is_listed.to_numpy())
    return np.asarray(is_blank | np.isin(values.to_numpy(), expected))


def any_in_cohort(mask: Flags, cohort: pl.Series) -> Flags:
    """Return, for each embryo, whether `mask` is true for any embryo of its `cohort`."""
    codes = cohort.to_numpy()
    return np.asarray(np.bincount(codes, mask)[codes] > 0)


def evaluate_applicability(frame: pl.DataFrame, step: PolicyStep) -> Flags:
    """Return whether each embryo satisfies all of `step.only_if`."""
    applies = np.ones(frame.height, bool)
    for name, condition in step.only_if.items():
        applies &= evaluate_condition(frame, name, condition)
    return applies


def compute_sort_keys(
    frame: pl.DataFrame, steps: tuple[PolicyStep, ...], table_name: str
) -> SortKeys:
    """Return the keys of `steps` for `frame`, whose `cohort` column numbers its cohorts."""
    rows = [_evaluate_step(frame, step, table_name) for step in steps]
    return SortKeys(*(np.array(arrays) for arrays in zip(*rows, strict=True)))


def compute_policy_classes(policy: Policy, keys: SortKeys) -> list[str | None]:
    """Return every class that each embryo may be in, given its bounds and blanks: `A+ or C+`."""
    if not policy.classes:
        return [None] * keys.lower.shape[1]
    steps = slice(len(policy.first), None)
    class_counts = np.array([[step.class_count or 0] for step in policy.step])
    lower = np.where(keys.blank[steps], -np.inf, keys.lower[steps])
    upper = np.where(keys.blank[steps], np.inf, keys.upper[steps])
    labels = []
    for label, numbers in policy.classes.items():
        classes = np.array(numbers)[:, None]
        key = class_counts - classes
        is_possible = ((classes == 0) | ((lower <= key) & (key <= upper))).all(0)
        labels.append(pl.when(pl.Series(is_possible)).then(pl.lit(label)))
    text = pl.concat_str(labels, separator=" or ", ignore_nulls=True).replace("", None)
    return pl.select(text).to_series().to_list()


def _evaluate_step(
    frame: pl.DataFrame, step: PolicyStep, table_name: str
) -> tuple[Floats, Floats, Flags, Flags, Flags]:
    """Return one row of each array of `SortKeys`."""
    proposed, visible = np.any([is_proposed(frame, name) for name in step.columns], axis=0), frame
    if step.entered_only and proposed.any():
        entered = (
            pl.when(pl.Series(~is_proposed(frame, name))).then(frame[name]).alias(name)
            for name in step.columns
        )
        visible, proposed = frame.select("row", "cohort", *entered), np.zeros_like(proposed)
    applies = evaluate_applicability(frame, step)
    if step.column and not visible[step.column].count():
        lower = upper = np.zeros(frame.height)
        blank, is_compared = np.ones_like(applies), np.zeros_like(applies)
    elif step.none_of:
        lower, upper, blank = _evaluate_findings(visible, step.none_of)
        is_compared = applies
        if step.blank == "last":
            lower, upper = lower * ~blank, upper * ~blank
    else:
        blank = visible[step.column].is_null().to_numpy()
        if step.order:
            lower, upper = _evaluate_order(visible, step, table_name)
        else:
            lower, upper = _evaluate_numbers(visible, step)
        orders_blank = step.blank == "last" or any(BLANK in group for group in step.groups)
        is_compared = applies if orders_blank else applies & ~blank
    if step.middle:
        lower = upper = (lower + upper) / 2
    # A step that compares nobody in a cohort gets constant keys, which avoids pairwise comparison.
    if not is_compared.all() and (is_compared.any() or lower.any()):
        extent = np.where(any_in_cohort(is_compared, frame["cohort"]), np.inf, 0.0)
        lower, upper = np.where(is_compared, lower, -extent), np.where(is_compared, upper, extent)
    superseded = np.zeros_like(applies)
    if step.unless_scored:
        superseded = frame["score_level"].is_not_null().to_numpy()
    if step.unless_scored == "on_one_day":
        superseded = superseded & (frame["days_differ"] == 0).to_numpy()
    return lower, upper, blank & applies, proposed, superseded


def _evaluate_numbers(frame: pl.DataFrame, step: PolicyStep) -> tuple[Floats, Floats]:
    low, high = (bound.to_numpy() for bound in get_bounds(frame, step.column))
    if step.within:
        start, stop = step.within
        is_inside, overlaps = (low >= start) & (high <= stop), (high >= start) & (low <= stop)
        return is_inside.astype(float), overlaps.astype(float)
    cuts = np.array(step.cuts)[:, None]
    if step.prefer == "lower":
        low, high, cuts = -high, -low, -cuts
    if step.cuts:
        return (low >= cuts).sum(0, dtype=float), (high >= cuts).sum(0, dtype=float)
    return np.nan_to_num(low, nan=-np.inf), np.nan_to_num(high, nan=-np.inf)


def _evaluate_order(
    frame: pl.DataFrame, step: PolicyStep, table_name: str
) -> tuple[Floats, Floats]:
    name, lower, upper = step.column, *np.full((2, frame.height), np.nan)
    proposed = is_proposed(frame, name)
    for key, group in enumerate(reversed(step.groups)):
        is_member = evaluate_condition(frame, name, group)
        for value in (value for value in group if value != BLANK and proposed.any()):
            low, high = (bound.to_numpy() for bound in get_bounds(frame, name))
            number = _convert_value(frame[name], value)
            is_member |= (low <= number) & (high >= number)
        keys = np.where(is_member, key, np.nan)
        lower, upper = np.fmin(lower, keys), np.fmax(upper, keys)
    is_unlisted = np.isnan(lower) & frame[name].is_not_null().to_numpy() & ~proposed
    if is_unlisted.any():
        problem = "is not in the policy's order. Retype it, or add it to the policy."
        cells = frame.filter(is_unlisted).sort("row")["row", name].iter_rows()
        bad_cells = [BadCell(row or 0, name, str(value), problem) for row, value in cells]
        raise BadCellsError(table_name, bad_cells, can_skip=False)
    return np.nan_to_num(lower), np.nan_to_num(upper)


def _evaluate_findings(frame: pl.DataFrame, names: tuple[str, ...]) -> tuple[Floats, Floats, Flags]:
    """Return keys of 1 without a finding and 0 with one, and the blanks that a sibling has."""
    is_possible, is_certain, blank = np.zeros((3, frame.height), bool)
    for name in names:
        low, high = (bound.to_numpy() for bound in get_bounds(frame, name))
        is_entered = ~np.isnan(low) & ~is_proposed(frame, name)
        blank |= np.isnan(low) & any_in_cohort(is_entered, frame["cohort"])
        is_possible, is_certain = is_possible | (high > 0), is_certain | (low > 0)
    return 1.0 - is_possible, 1.0 - is_certain, blank & ~is_certain


def _convert_value(column: pl.Series, value: Value) -> str | float:
    return to_text(value) if column.dtype == pl.String else float(to_number(column.name, value))
