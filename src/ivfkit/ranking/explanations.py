"""The text of each ranked embryo's reason: its summary, its position and its missing values."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from ivfkit.domain.columns.embryo import CLEAVAGE_FLAGS
from ivfkit.domain.grade import FULL_BLASTOCYST
from ivfkit.ranking.eligibility import format_values, get_column_label
from ivfkit.ranking.inputs.proposals import get_low_column
from ivfkit.ranking.partial_order import find_deciding_step
from ivfkit.ranking.policy import Policy, PolicyStep
from ivfkit.ranking.sort_keys import SortKeys, any_in_cohort
from ivfkit.stats.arrays import Flags, Integers

MAX_LISTED_TIES = 50
_MAX_NAMED_TIES = 3
_TIE_CAUSES = (
    "as the policy does not separate them",
    "as the images do not settle their order",
    "as the model does not surely separate them",
)
# Null is either a missing grade, which is reported once, or a normal state.
_UNREPORTED_COLUMNS = (
    *("development", "quality", "scale", "cells_off", "graded_by", "stage", "score_level"),
    *("micropronucleus", "mosaic_level", "mosaic_percent"),
)
_GENETIC_TESTS = ("pgt", "pgt_m", "pgt_sr")
_PART_PHRASES = {  # where the grades differ in that part, and where only the probabilities do
    "expansion": ("is further expanded", "looks slightly more expanded"),
    "icm": ("has a better inner cell mass", "has a slightly better inner cell mass"),
    "te": ("has a better trophectoderm", "has a slightly better trophectoderm"),
}


def summarize_embryos(
    frame: pl.DataFrame, policy: Policy, classes: Sequence[str | None]
) -> list[str]:
    """Return a summary of each embryo, such as `Expanded blastocyst (4AB), day 5, euploid`."""
    shows_cells = (frame["stage"] == "cleavage") | ("cells" in policy.needs)
    is_unusual_pn = (pl.col("pn") != 2) | (pl.col("micropronucleus") == 1)
    parts = [
        pl.lit("class " + pl.Series(classes, dtype=pl.String)),
        pl.col("described"),
        pl.when(shows_cells).then(
            format_values(frame, "cells").str.strip_prefix("cells ") + " cells"
        ),
        pl.when(pl.col(get_low_column("day")).is_null()).then(format_values(frame, "day")),
        pl.coalesce(
            format_values(frame, "pgt"),
            pl.when(pl.col("pgt").count().over("cohort") > 0).then(pl.lit("untested")),
        ),
        *(pl.lit(format_values(frame, name)) for name in ("pgt_m", "pgt_sr")),
        pl.when(is_unusual_pn, pl.col(get_low_column("pn")).is_null()).then(
            format_values(frame, "pn")
        ),
    ]
    custom_names = {column.name for column in policy.get_table_columns()}
    parts += [
        pl.lit(format_values(frame, name))
        for name in dict.fromkeys(step.column for step in policy.step if step.column)
        if name in custom_names or (policy.classes and name not in ("day", "pgt"))
    ]
    texts = frame.select(pl.concat_str(parts, separator=", ", ignore_nulls=True)).to_series()
    return [_to_sentence_case(text) for text in texts]


def find_missing_values(
    frame: pl.DataFrame, policy: Policy
) -> tuple[list[tuple[str, ...]], list[str]]:
    """Return each embryo's missing columns, and a flag for those that a sibling has, or ""."""
    used = (name for step in policy.steps for name in step.columns)
    names = [n for n in dict.fromkeys((*policy.expects, *used)) if n not in _UNREPORTED_COLUMNS]
    is_early = (frame["development"] < FULL_BLASTOCYST).fill_null(True).to_numpy()
    is_cleaving = (frame["stage"] == "cleavage").fill_null(True).to_numpy()
    is_cleaving = is_cleaving | ("development" not in policy.needs)
    states = np.zeros((frame.height, len(names) + 1), np.uint8)  # 1: expected; 2: a sibling has it
    for index, name in enumerate(names):
        is_missing = frame[name].is_null().to_numpy()
        sibling_has_value = any_in_cohort(~is_missing, frame["cohort"])
        if name in ("expansion", "icm", "te", "tB") and name not in policy.needs:
            is_missing = is_missing & ~is_early
        elif name in ("fragmentation", "cleavage_grade", *CLEAVAGE_FLAGS):
            is_missing = is_missing & is_cleaving
        states[:, index] = is_missing * np.where(sibling_has_value, 2, name in policy.expects)
    keys = states.view(np.dtype((np.void, states.shape[1]))).ravel()
    _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    missing, flags = [], []
    for row in states[first_rows].tolist():
        missing.append(tuple(name for name, state in zip(names, row, strict=False) if state))
        labels = ", ".join(
            get_column_label(name)
            for name, state in zip(names, row, strict=False)
            if state == 2 and name not in _GENETIC_TESTS
        )
        flags.append(labels and f"Ranked on what is known: missing {labels}.")
    indices = inverse.tolist()
    return [missing[index] for index in indices], [flags[index] for index in indices]


def explain_ranks(
    frame: pl.DataFrame,
    rank: Integers,
    keys: SortKeys,
    steps: Sequence[PolicyStep],
    by_model: Flags,
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield the clause that explains each embryo's `rank`, and the ids that it ties with.

    `frame` is in ranked order. `by_model` marks the embryos that an outcome model ordered.
    """
    names, cohort, size = frame["embryo"].to_list(), frame["cohort"].to_numpy(), frame.height
    starts = np.flatnonzero(np.r_[True, (np.diff(cohort) != 0) | (np.diff(rank) != 0)])
    stops = np.r_[starts[1:], size]
    group = np.repeat(np.arange(len(starts)), stops - starts)
    rows, leader = np.arange(size), starts[group]
    above, below = starts[group - 1], np.minimum(stops[group], size - 1)
    has_below = (stops[group] < size) & (cohort[below] == cohort)
    better, worse = np.where(rank > 1, above, rows), np.where(rank > 1, rows, below)
    advantages = _describe_advantages(frame, keys, steps, better, worse)
    leader_advantages = _describe_advantages(frame, keys, steps, leader, rows)
    tie_causes = np.where(by_model, 2, np.bincount(group, keys.proposed.any(0))[group] > 0)
    columns = (leader, stops[group], rank, above, below, has_below, tie_causes)
    for row, (start, stop, own_rank, previous, following, has_following, tie_cause) in enumerate(
        zip(*(column.tolist() for column in columns), strict=True)
    ):
        clauses, advantage = [], advantages[row]
        if own_rank > 1:
            clauses.append(f"after {names[previous]}" + (advantage and f", which {advantage}"))
        elif has_following:
            clauses.append(
                f"ahead of {names[following]}" + (advantage and f" because it {advantage}")
            )
        ties: tuple[str, ...] = ()
        if stop - start > 1:
            last = min(stop, start + MAX_LISTED_TIES + 1)
            ties = (*names[start : min(row, last)], *names[row + 1 : last])[:MAX_LISTED_TIES]
            unnamed_count = stop - start - 1 - _MAX_NAMED_TIES
            suffix = f" and {unnamed_count} more" if unnamed_count > 0 else ""
            cause = _TIE_CAUSES[tie_cause]
            # An embryo whose interval overlaps two others' ties all three, even if those differ.
            if leader_advantages[row]:
                cause = f"though {names[start]} {leader_advantages[row]}"
            clauses.append(f"tied with {', '.join(ties[:_MAX_NAMED_TIES])}{suffix}, {cause}")
        yield ", and ".join(clauses) or "the only embryo that could be ranked", ties


def _describe_advantages(
    frame: pl.DataFrame,
    keys: SortKeys,
    steps: Sequence[PolicyStep],
    better: Integers,
    worse: Integers,
) -> list[str]:
    """Return the predicate by which each of `better` dominates `worse`, or "" if it does not."""
    deciding = find_deciding_step(keys.lower, keys.upper, keys.superseded, better, worse)
    phrases = []
    for step in steps:
        subject = " or ".join(map(get_column_label, step.columns))
        phrase = step.because or f"is better on {subject}"
        blank_phrase = (
            f"was checked for {subject}" if step.none_of else f"has its {subject} on record"
        )
        orders_blank = any("blank" in group for group in step.groups)
        phrases += [phrase, phrase if orders_blank else blank_phrase]
    phrases.append("")
    indices = np.where(deciding < 0, -1, 2 * deciding + keys.blank[deciding, worse])
    advantages = [phrases[index] for index in indices.tolist()]
    score_steps = [index for index, step in enumerate(steps) if step.column == "score_level"]
    if len(scored := np.flatnonzero(np.isin(deciding, score_steps))):
        parts = frame.select(*_PART_PHRASES, *(f"mean_{part}" for part in _PART_PHRASES))
        pairs = (parts[side[scored]].iter_rows(named=True) for side in (better, worse))
        for row, first, second in zip(scored.tolist(), *pairs, strict=True):
            advantages[row] = _describe_score_difference(first, second) or advantages[row]
    return advantages


def _describe_score_difference(
    better: Mapping[str, float | None], worse: Mapping[str, float | None]
) -> str:
    """Return the parts in which `better` leads by its probabilities, largest difference first.

    A part is never named against the grades shown. Parts that differ in the grades are preferred.
    """
    leads = []
    for part in _PART_PHRASES:
        first, second = better[part], worse[part]
        if first is None or second is None or first < second:
            continue
        first_mean, second_mean = better[f"mean_{part}"], worse[f"mean_{part}"]
        lead = (
            first - second
            if first_mean is None or second_mean is None
            else first_mean - second_mean
        )
        if lead > 0:
            leads.append((lead, part, first > second))
    leads.sort(reverse=True)
    phrases = [_PART_PHRASES[part][0] for _, part, is_visible in leads if is_visible]
    return " and ".join(phrases or [_PART_PHRASES[part][1] for _, part, _ in leads[:1]])


def _to_sentence_case(text: str) -> str:
    if not text:
        return "Not graded"
    if text.startswith("class "):
        label, comma, rest = text.partition(", ")
        return f"C{label[1:]}{comma}{rest[:1].lower()}{rest[1:]}"
    return text[0].upper() + text[1:]
