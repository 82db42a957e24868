"""Conversion of interval-valued sort keys to levels, where 0 is best and ties share a level.

One embryo dominates another at the first policy step where their intervals do not overlap.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ivfkit.stats.arrays import Flags, Floats, Integers

NEVER_ANCHOR = 3
_MAX_PAIRS_PER_BATCH = 1_000_000


def compute_levels(
    cohort: Integers, lower: Floats, upper: Floats, superseded: Flags, priority: Integers
) -> Floats:
    """Return each embryo's level, which is comparable only within its `cohort`.

    `lower`, `upper` and `superseded` are `[step, embryo]`; a step is skipped for a pair in which
    both are `superseded`. Where dominance is not transitive, the embryos of the lowest `priority`
    keep their order and the others are inserted among them.
    """
    order = np.lexsort((*-lower[::-1], cohort))
    sorted_keys = lower[:, order]
    levels = np.zeros(len(cohort))
    levels[order[1:]] = np.cumsum((sorted_keys[:, 1:] != sorted_keys[:, :-1]).any(0))
    is_partial = ((lower != upper) | superseded).any(0)
    for rows in _batch_cohorts(cohort, np.flatnonzero(np.isin(cohort, cohort[is_partial]))):
        dominance = _compute_dominance(lower[:, rows], upper[:, rows], superseded[:, rows])
        levels[rows] = batch_levels = _partition_levels(dominance)
        is_unresolved = dominance & (batch_levels[:, :, None] == batch_levels[:, None])
        for index in np.flatnonzero(
            is_unresolved.any((1, 2)) & np.ptp(priority[rows], 1).astype(bool)
        ):
            members, own_levels = rows[index], batch_levels[index]
            for level in np.unique(own_levels[is_unresolved[index].any(1)]):
                tie = np.flatnonzero(own_levels == level)
                block = dominance[index][np.ix_(tie, tie)]
                levels[members[tie]] += _resolve_tie(block, priority[members[tie]])
    return levels


def split_by_cohort(cohort: Floats | Integers, rows: Integers) -> Iterator[Integers]:
    """Yield the indices in `rows` that share a value of `cohort`."""
    rows = rows[np.argsort(cohort[rows], kind="stable")]
    yield from np.split(rows, np.flatnonzero(np.diff(cohort[rows])) + 1) if len(rows) else ()


def compute_score_levels(score: Floats, margin: Floats | float) -> Integers:
    """Return levels in which no two scores differ by more than `margin` (scalar or pairwise).

    A lower `score` never has a better level, and ties do not chain across the margin.
    """
    is_dominated = score - score[:, None] > margin
    levels = np.zeros(len(score), np.int64)
    for previous, current in pairwise(np.argsort(-score, kind="stable")):
        levels[current] = max(levels[previous], levels[is_dominated[current]].max(initial=-1) + 1)
    return levels


def compute_ranks(cohort: Integers, level: Floats) -> Integers:
    """Return competition ranks (1, 1, 3) of `level` within each `cohort`."""
    distinct, dense = np.unique(level, return_inverse=True)
    offset = cohort.astype(np.int64) * len(distinct)
    keys = np.sort(offset + dense)
    return np.searchsorted(keys, offset + dense) - np.searchsorted(keys, offset) + 1


def find_deciding_step(
    lower: Floats, upper: Floats, superseded: Flags, better: Integers, worse: Integers
) -> Integers:
    """Return the step at which each of `better` dominates its partner in `worse`, or -1."""
    is_compared = ~(superseded[:, better] & superseded[:, worse])
    wins = (lower[:, better] > upper[:, worse]) & is_compared
    losses = (lower[:, worse] > upper[:, better]) & is_compared
    step = (wins | losses).argmax(0)
    return np.where(wins[step, np.arange(len(better))], step, -1)


def _batch_cohorts(cohort: Integers, rows: Integers) -> Iterator[Integers]:
    """Yield `rows` as `[cohort, embryo]` index arrays of equally sized cohorts."""
    rows = rows[np.argsort(cohort[rows], kind="stable")]
    sizes = np.bincount(cohort)[cohort[rows]]
    for size in np.unique(sizes).tolist():
        cohorts = rows[sizes == size].reshape(-1, size)
        batch_size = _MAX_PAIRS_PER_BATCH // size**2 + 1
        yield from (cohorts[i : i + batch_size] for i in range(0, len(cohorts), batch_size))


def _compute_dominance(lower: Floats, upper: Floats, superseded: Flags) -> Flags:
    """Return `[cohort, a, b]`, true where a dominates b, from `[step, cohort, embryo]` arrays."""
    dominance = np.zeros((*lower.shape[1:], lower.shape[2]), bool)
    is_undecided = ~dominance
    for low, high, is_superseded in zip(lower, upper, superseded, strict=True):
        if not (low.max(1) > high.min(1)).any():
            continue
        wins = (low[:, :, None] > high[:, None]) & is_undecided
        if is_superseded.any():
            wins &= ~(is_superseded[:, :, None] & is_superseded[:, None])
        dominance |= wins
        is_undecided &= ~(wins | wins.mT)
    return dominance


def _partition_levels(dominance: Flags) -> Integers:
    """Return levels that split only where every embryo above dominates every embryo below."""
    net_wins = dominance.sum(-1) - dominance.sum(-2)
    order = np.argsort(-net_wins)
    count_above = np.arange(1, size := net_wins.shape[-1])
    totals = np.take_along_axis(net_wins, order, -1).cumsum(-1)[..., :-1]
    levels = np.zeros(net_wins.shape, np.int64)
    np.put_along_axis(
        levels, order[..., 1:], (totals == count_above * (size - count_above)).cumsum(-1), -1
    )
    return levels


def _resolve_tie(dominance: Flags, priority: Integers) -> Floats:
    """Return offsets in [0, 1) that keep the order of the anchors within one tied level.

    Each other embryo is placed with the lowest anchor that it does not dominate, or just below it
    if that anchor dominates it.
    """
    for anchor_priority in range(NEVER_ANCHOR):
        is_anchor = priority == anchor_priority
        if is_anchor.sum() < 2:
            continue
        anchor_levels = _partition_levels(dominance[np.ix_(is_anchor, is_anchor)])
        if not anchor_levels.any():
            continue
        is_below = dominance[is_anchor].T
        slots = np.where(dominance[:, is_anchor], -1, anchor_levels + 0.5 * is_below).max(1)
        slots[is_anchor] = anchor_levels
        for slot in np.unique(slots[~is_anchor]):
            members = np.flatnonzero(slots == slot)
            if len(members) > 1 and not is_anchor[members].any():
                slots[members] += _partition_levels(dominance[np.ix_(members, members)]) / (
                    2 * len(members)
                )
        return np.asarray((slots + 1) / (anchor_levels.max() + 3))
    return np.zeros(len(priority))
