"""The held-out results of fine-tuning the segmenter."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import t as student

from ivfkit.domain.estimate import Estimate
from ivfkit.domain.options import DataFrame
from ivfkit.domain.typing import FloatArray
from ivfkit.reports.document import Document

_MAX_NEGLIGIBLE_LOSS = 0.005


@dataclass(frozen=True)
class Overlap:
    """Mean held-out intersection over union: `shipped` before fine-tuning, and `iou` after."""

    structure: str
    images: int
    shipped: Estimate
    iou: Estimate
    gain: Estimate


@dataclass(frozen=True)
class SegmenterReport:
    model: Path
    name: str
    trained_on: int
    tested_on: int
    held_out: tuple[Overlap, ...]
    cautions: tuple[str, ...]
    notes: tuple[str, ...]

    def to_document(self) -> Document:
        from ivfkit.imaging.training.report import build_segmenter_document

        return build_segmenter_document(self)

    def to_frame(self) -> DataFrame:
        from ivfkit.imaging.training.report import build_segmenter_frame

        return build_segmenter_frame(self)


def compare_overlaps(
    before: Sequence[Mapping[str, float]], after: Sequence[Mapping[str, float]], groups: FloatArray
) -> Iterator[Overlap]:
    """Yield each structure's mean overlap `before` and `after`, weighting `groups` equally."""
    for name in dict.fromkeys(name for overlaps in before for name in overlaps):
        rows = [row for row, overlaps in enumerate(before) if name in overlaps]
        _, group, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
        old, new = (
            np.bincount(group, [results[r][name] for r in rows]) / sizes
            for results in (before, after)
        )
        yield Overlap(
            name,
            len(rows),
            _estimate_mean(old, 0),
            _estimate_mean(new, 0),
            _estimate_mean(new - old, -1),
        )


def iter_overlap_cautions(results: Sequence[Overlap]) -> Iterator[str]:
    """Yield a caution if the total gain is not positive, and one for structures that got worse."""
    if sum(overlap.gain.estimate for overlap in results) <= 0:
        yield (
            "On the held-out images it is no better than the shipped network. Keep to that one, "
            "or outline more of the images that it gets wrong."
        )
    if worse := [item.structure for item in results if item.gain.estimate < -_MAX_NEGLIGIBLE_LOSS]:
        yield f"For {', '.join(worse)} it does worse than the shipped network."


def _estimate_mean(values: FloatArray, lower_limit: float) -> Estimate:
    mean, count = float(values.mean()), len(values)
    if count < 2:
        return Estimate(mean, None, None)
    half_width = float(student.ppf(0.975, count - 1) * values.std(ddof=1) / count**0.5)
    return Estimate(mean, max(lower_limit, mean - half_width), min(1.0, mean + half_width))
