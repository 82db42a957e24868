"""The ranking engine for tables, images and recordings: eligibility first, then order."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ivfkit.domain.errors import InputError
from ivfkit.domain.genetics import RESULT_LEVELS
from ivfkit.io.image_discovery import make_natural_sort_key
from ivfkit.ranking import eligibility, explanations
from ivfkit.ranking.derived_columns import add_derived_columns
from ivfkit.ranking.inputs.media_values import EmbryoMedia
from ivfkit.ranking.inputs.proposals import get_range_columns
from ivfkit.ranking.partial_order import compute_ranks, compute_score_levels, split_by_cohort
from ivfkit.ranking.policy import Policy
from ivfkit.ranking.results import RankedEmbryo, RankingStatus
from ivfkit.ranking.sort_keys import compute_policy_classes, compute_sort_keys
from ivfkit.stats.arrays import Floats, Integers

if TYPE_CHECKING:
    from ivfkit.ranking.outcomes.model import EmbryoModel

MAX_COHORT_SIZE = 5_000
_MIN_SCALE_DIFFERENCE = 0.02  # on a lab's own scale, which runs from 0 to 1
_COPIED_COLUMNS = (
    *("patient", "embryo", "grade", "graded_by", "row", "stage", "cycle"),
    *(*RESULT_LEVELS, "karyotype"),
)

type FieldValues = dict[str, Sequence[Any]]
"""For some fields of `RankedEmbryo`, one value per embryo."""


def rank_embryos(
    frame: pl.DataFrame,
    policy: Policy,
    media: Sequence[EmbryoMedia] = (),
    model: EmbryoModel | None = None,
    table_name: str = "The table",
    **shared_fields: Any,
) -> list[RankedEmbryo]:
    """Return each patient's embryos: the ranked, best first, then the unassessed and ineligible.

    `frame` comes from `add_proposals` with the same `media`; its row order has no effect.
    `shared_fields` are fields of `RankedEmbryo` that have one value for all embryos.
    """
    frame = _sort_by_ids(frame)
    features = np.empty((frame.height, 0)) if model is None else model.build_values(frame)
    frame = _add_scale_levels(add_derived_columns(frame))
    frame = frame.with_columns(
        eligibility.compute_exclusions(frame, policy).alias("\0exclusion"),
        eligibility.compute_flags(frame, policy).alias("\0flags"),
    )
    is_skipped = frame["skipped"].is_not_null().to_numpy()
    is_eligible = frame["\0exclusion"].is_null().to_numpy() | is_skipped
    is_assessed = eligibility.is_assessable(frame, policy)
    if model is not None:
        from ivfkit.ranking.outcomes.ordering import (
            find_model_ordered_embryos,
            find_predictable_embryos,
        )

        # An image that could not be graded needs a person, unless the model predicts that stage.
        is_assessed |= (
            find_predictable_embryos(model, frame, features)
            & find_model_ordered_embryos(model, frame, features)
            & (frame["unassessed"].is_null().to_numpy() | model.metadata.target.is_development)
        )
    is_ranked = is_eligible & is_assessed & ~is_skipped
    unassessed, ineligible = (
        _select_rows(frame, np.flatnonzero(mask))
        for mask in (is_eligible & ~is_ranked, ~is_eligible)
    )
    groups = [
        (unassessed, _describe_unassessed(unassessed, policy)),
        (ineligible, _describe_ineligible(ineligible)),
    ]
    if is_ranked.any():
        ranked = _order_embryos(
            _select_rows(frame, np.flatnonzero(is_ranked)),
            policy,
            table_name,
            model,
            features[is_ranked],
        )
        groups.insert(0, ranked)
    results = [row for group in groups for row in _build_results(*group, media, shared_fields)]
    cohort = np.concatenate([rows["cohort"].to_numpy() for rows, _ in groups])
    return [results[index] for index in np.argsort(cohort, kind="stable").tolist()]


def _sort_by_ids(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` in natural order of patient and embryo, with the patient's index `cohort`."""

    def compute_sort_index(name: str) -> pl.Expr:
        ids = sorted(frame[name].unique(), key=make_natural_sort_key)
        return pl.col(name).replace_strict(ids, range(len(ids)), return_dtype=pl.Int64)

    frame = frame.with_columns(cohort=compute_sort_index("patient"))
    if (size := np.bincount(frame["cohort"].to_numpy()).max()) > MAX_COHORT_SIZE:
        raise InputError(
            f"One cohort has {size:,} embryos, and the limit is {MAX_COHORT_SIZE:,}. Give "
            "the table a patient column, or each patient a folder."
        )
    order = frame.select(pl.arg_sort_by("cohort", compute_sort_index("embryo"))).to_series()
    return _select_rows(frame, order.to_numpy())


def _select_rows(frame: pl.DataFrame, rows: Integers) -> pl.DataFrame:
    """Return `frame[rows]` without copying its null columns, which are most of them."""
    filled = frame.select(column.name for column in frame if column.count())
    return frame.head(len(rows)).with_columns(filled[rows])


def _add_scale_levels(frame: pl.DataFrame) -> pl.DataFrame:
    """Add `scale`: each position on a lab's own scale as a level, so that close positions tie."""
    position, half_width = (
        frame["position"].to_numpy(),
        frame["position_margin"].fill_null(0).to_numpy(),
    )
    levels = np.full(frame.height, np.nan)
    for rows in split_by_cohort(frame["cohort"].to_numpy(), np.flatnonzero(~np.isnan(position))):
        margin = np.hypot(half_width[rows], half_width[rows, None]).clip(_MIN_SCALE_DIFFERENCE)
        levels[rows] = -compute_score_levels(-position[rows], margin)
    scale = pl.Series("scale", levels, nan_to_null=True)
    bound = pl.when(pl.col("graded_by") == "trained").then(scale)
    return frame.with_columns(scale, *map(bound.alias, get_range_columns("scale")[1:]))


def _add_score_levels(frame: pl.DataFrame, policy: Policy, table_name: str) -> pl.DataFrame:
    """Add `score_level`, and `days_differ`: whether a cohort's scored embryos differ in day.

    Levels are computed within each level of `policy.first`, whose embryos alone are compared.
    """
    score, margin = (
        frame["image_score"].to_numpy(),
        frame["image_score_margin"].fill_null(0).to_numpy(),
    )
    levels, scored_rows = np.full(frame.height, np.nan), np.flatnonzero(~np.isnan(score))
    if len(scored_rows):
        group = cohort = frame["cohort"].to_numpy()
        if policy.first:
            tier = compute_sort_keys(frame, policy.first, table_name).compute_levels(cohort)
            group = cohort * (MAX_COHORT_SIZE + 1) + compute_ranks(cohort, tier)
        for rows in split_by_cohort(group, scored_rows):
            pair_margin = np.maximum(margin[rows], margin[rows, None])
            levels[rows] = -compute_score_levels(score[rows], pair_margin)
    day = pl.when(pl.col("image_score").is_not_null()).then("day")
    return frame.with_columns(
        score_level=pl.Series(levels, nan_to_null=True),
        days_differ=(day.min().over("cohort") < day.max().over("cohort"))
        .fill_null(False)
        .cast(float),
    )


def _order_embryos(
    frame: pl.DataFrame,
    policy: Policy,
    table_name: str,
    model: EmbryoModel | None,
    features: Floats,
) -> tuple[pl.DataFrame, FieldValues]:
    """Return `frame` in ranked order, and the result fields of its rows."""
    frame = _add_score_levels(frame, policy, table_name)
    cohort, keys = frame["cohort"].to_numpy(), compute_sort_keys(frame, policy.steps, table_name)
    classes = compute_policy_classes(policy, keys)
    rank = policy_rank = compute_ranks(cohort, keys.compute_levels(cohort))
    steps, by_model, ordering = policy.steps, np.zeros(frame.height, bool), None
    # Within a tie, the embryo that is more probably the better one is listed first.
    midpoints = np.nan_to_num(keys.lower) / 2 + np.nan_to_num(keys.upper) / 2
    tie_breakers = np.vstack([frame["image_score"].fill_null(0).to_numpy(), midpoints])
    if model is not None:
        from ivfkit.ranking.outcomes.ordering import ModelOrdering

        ordering = ModelOrdering(model, frame, features, policy, keys, policy_rank)
        keys, steps, by_model = ordering.sort_keys, ordering.steps, ordering.is_model_ordered
        rank = np.where(by_model, compute_ranks(cohort, keys.compute_levels(cohort)), policy_rank)
        tie_breakers = np.vstack([ordering.ordering_scores, tie_breakers])
    tie_breakers = tie_breakers[tie_breakers.any(1)]
    order = np.lexsort((*-tie_breakers[::-1], rank, cohort))
    frame, rank, classes = (
        _select_rows(frame, order),
        rank[order],
        [classes[i] for i in order.tolist()],
    )
    clauses, ties = zip(
        *explanations.explain_ranks(
            frame, rank, keys.select_embryos(order), steps, by_model[order]
        ),
        strict=True,
    )
    missing, missing_flags = explanations.find_missing_values(frame, policy)
    summaries = explanations.summarize_embryos(frame, policy, classes)
    reasons = [f"{summary}, {clause}." for summary, clause in zip(summaries, clauses, strict=True)]
    values: FieldValues = {
        "status": [RankingStatus.RANKED] * frame.height,
        "rank": rank.tolist(),
        "reason": reasons,
        "tied_with": ties,
        "policy_class": classes,
        "missing": missing,
        "flags": [
            (flag, *flags) if flag else flags
            for flag, flags in zip(missing_flags, _get_flags(frame), strict=True)
        ],
    }
    return frame, values | ordering.build_result_fields(
        order, reasons, missing
    ) if ordering else values


def _describe_unassessed(frame: pl.DataFrame, policy: Policy) -> FieldValues:
    needs = tuple(dict.fromkeys(map(eligibility.get_column_label, policy.needs)))
    default = f"It has no {' or '.join(needs)}, which the {policy.name} policy needs."
    suffix = "" if "development" in policy.needs else f" {default}"
    reasons = frame["skipped"].fill_null(frame["unassessed"] + suffix).fill_null(default)
    is_skipped = frame["skipped"].is_not_null()
    return {
        "status": [RankingStatus.UNASSESSED] * frame.height,
        "reason": reasons.to_list(),
        "missing": [() if skipped else needs for skipped in is_skipped],
        "flags": [
            () if s else flags for s, flags in zip(is_skipped, _get_flags(frame), strict=True)
        ],
    }


def _describe_ineligible(frame: pl.DataFrame) -> FieldValues:
    return {
        "status": [RankingStatus.INELIGIBLE] * frame.height,
        "reason": ("Ineligible: " + frame["\0exclusion"] + ".").to_list(),
        "flags": [()] * frame.height,
    }


def _get_flags(frame: pl.DataFrame) -> list[tuple[str, ...]]:
    return [tuple(flags or ()) for flags in frame["\0flags"].to_list()]


def _build_results(
    frame: pl.DataFrame, values: FieldValues, media: Sequence[EmbryoMedia], shared: dict[str, Any]
) -> Iterator[RankedEmbryo]:
    items = [
        None if index is None else media[int(index)] for index in frame["media_index"].to_list()
    ]
    pairs = zip(values["reason"], values["flags"], strict=True)
    columns = {
        **{name: frame[name].to_list() for name in _COPIED_COLUMNS},
        **values,
        "reason": [" ".join((reason, *flags)) if flags else reason for reason, flags in pairs],
        "grading": [item and item.grading for item in items],
        "annotation": [item and item.recording for item in items],
    }
    defaults = {field.name: field.default for field in fields(RankedEmbryo)} | {"rank": None}
    arguments = (
        columns.get(name, repeat(shared.get(name, value))) for name, value in defaults.items()
    )
    return map(RankedEmbryo, *arguments, strict=False)
