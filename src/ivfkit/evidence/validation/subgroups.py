"""Performance of a score by subgroup and by age band."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from ivfkit.domain.errors import InputError
from ivfkit.evidence.validation.results import Subgroup
from ivfkit.stats.calibration import compute_oe_ratio
from ivfkit.stats.discrimination import compare_group_aucs, compute_auc
from ivfkit.stats.intervals import Codes, Flags, Floats, select_clusters

MAX_GROUPS = 50
AGE_EDGES = (35, 38, 41, 43)
AGE_BANDS = ("under 35", "35-37", "38-40", "41-42", "43 and over")


def get_natural_sort_key(label: str) -> list[tuple[float, str]]:
    """Return a key that sorts signed and decimal numbers by value: `clinic 2` < `clinic 10`."""
    parts = re.findall(r"(^-?\d+\.?\d*|\d+)|(\D+)", label)
    return [(float(number or "inf"), text.casefold()) for number, text in parts]


def encode_groups(name: str, labels: pl.Series) -> tuple[Codes, list[str]]:
    """Return each row's index in the sorted distinct `labels` (-1 for null), and those labels."""
    if (count := labels.drop_nulls().n_unique()) > MAX_GROUPS:
        raise InputError(
            f"{name} has {count:,} different values, and a subgroup column may have "
            f"{MAX_GROUPS}. Put its values into bands first."
        )
    names = sorted(labels.drop_nulls().unique().sort(), key=get_natural_sort_key)
    codes = labels.cast(pl.Enum(names)).to_physical().cast(pl.Int64).fill_null(-1)
    return codes.to_numpy(), names


def evaluate_subgroups(
    column: str,
    codes: Codes,
    names: Sequence[str],
    events: Flags,
    scores: Floats,
    patient: Codes | None,
    *,
    is_probability: bool,
    test: bool,
) -> list[Subgroup]:
    """Return metrics for each non-empty group of `names`, then for the rows with code -1."""
    labeled_rows = np.flatnonzero(codes >= 0)
    groups = []
    for code, name in (*enumerate(names), (-1, None)):
        rows = np.flatnonzero(codes == code)
        if not len(rows):
            continue
        sample = events[rows], scores[rows], select_clusters(patient, rows)
        p, has_both_classes = None, _has_both_classes(sample[0])
        if test and has_both_classes and name is not None:
            is_member = codes[labeled_rows] == code
            if _has_both_classes(events[labeled_rows][~is_member]):
                p = compare_group_aucs(
                    events[labeled_rows],
                    scores[labeled_rows],
                    is_member,
                    select_clusters(patient, labeled_rows),
                ).p
        ratio = compute_oe_ratio(*sample) if is_probability else None
        auc = compute_auc(*sample) if has_both_classes else None
        groups.append(Subgroup(column, name, len(rows), int(sample[0].sum()), auc, p, ratio))
    return groups


def _has_both_classes(events: Flags) -> bool:
    return bool(events.any() and not events.all())
