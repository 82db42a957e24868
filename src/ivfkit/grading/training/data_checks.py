"""Checks of a labelled image set before training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ivfkit.domain.scale import GradingScale
from ivfkit.grading.results import GradingStatus
from ivfkit.grading.training.dataset import (
    GradingSample,
    assign_groups,
    check_sample_counts,
    describe_duplicates,
    find_common_issues,
)
from ivfkit.grading.training.label_reader import LabelSheet
from ivfkit.grading.training.trainer import is_usable
from ivfkit.io.tables.reader import BadCell, BadCellsError


@dataclass(frozen=True)
class NamedLabelSheet:
    name: str
    labels: LabelSheet

    def select_readable(
        self, samples: list[GradingSample], skip: bool, notes: list[str]
    ) -> list[GradingSample]:
        """Return the readable `samples`; raise for the others or, with `skip`, add to `notes`."""
        bad_cells = [
            BadCell(row.row, "image", row.files.planes[0].name, f"is unreadable. {one.reason}")
            for one in samples
            for row in one.rows
            if one.issue == GradingStatus.UNREADABLE
        ]
        bad_cells.sort(key=lambda cell: cell.row)
        readable = [sample for sample in samples if sample.issue != GradingStatus.UNREADABLE]
        if bad_cells and not (skip and readable):
            raise BadCellsError(self.name, bad_cells, can_skip=bool(readable))
        notes += [f"Left out: {cell}" for cell in bad_cells]
        return readable


def exclude_test_groups(
    test: list[GradingSample], samples: list[GradingSample], notes: list[str]
) -> list[GradingSample]:
    """Return `samples` without those that share a group or an image with `test`."""
    groups, copies = assign_groups([*test, *samples]), {sample.digest for sample in test}
    shared = np.isin(groups[len(test) :], groups[: len(test)])
    kept = [
        one for one, s in zip(samples, shared, strict=True) if not s and one.digest not in copies
    ]
    if dropped := len(samples) - len(kept):
        notes.append(f"{dropped:,} images were left out as the test sheet has them or their group.")
    return kept


def describe_dataset(samples: list[GradingSample], scales: Sequence[GradingScale]) -> Iterator[str]:
    """Yield a note on each duplicate, unusable image and small class."""
    yield from describe_duplicates(samples)
    waived = find_common_issues(samples)
    usable = np.array([is_usable(sample, waived) for sample in samples], bool)
    for index in np.flatnonzero(~usable):
        sample = samples[index]
        yield f"Row {sample.rows[0].row} ({sample.name}) is not learnt from. {sample.reason}"
    used_samples = [samples[index] for index in np.flatnonzero(usable)]
    yield from check_sample_counts(used_samples, scales)
    if not any(row.group for sample in samples for row in sample.rows):
        yield (
            "No column names the patient or batch, so sibling embryos may lie on both sides of a "
            "split and flatter the results. Name one with --group."
        )
