"""Thresholds on the segmenter's measurements, and the grade intervals that they imply.

The stager uses the thresholds for late events. docs/methods/grading.md gives the origin of each.
"""

from dataclasses import dataclass, replace

from ivfkit.domain.grade import FULL_BLASTOCYST
from ivfkit.imaging.measurements import Measurements

UNSTRETCHED_ZONA = 0.11
_MIN_ZONA_RATIO = 0.03
_NOISE_MULTIPLE = 2.5


@dataclass(frozen=True)
class Threshold:
    """A boundary `at` a value, with the interval from `low` to `high` in which it is uncertain."""

    low: float
    at: float
    high: float


HALF_CAVITY = Threshold(0.25, 0.33, 0.41)
FULL_CAVITY = Threshold(0.49, 0.54, 0.59)
THIN_ZONA = Threshold(0.048, 0.055, 0.062)
HERNIA = Threshold(0.015, 0.03, 0.06)
SHED_ZONA = Threshold(0.15, 0.3, 0.45)
ICM_THRESHOLDS = Threshold(0.0, 0.05, 0.068), Threshold(0.096, 0.13, 0.175)
TE_THRESHOLDS = Threshold(4.5, 6.5, 8.5), Threshold(11.5, 13.5, 15.5)

_BOUNDS = ("high", "at", "low")  # the pessimistic, central and optimistic value of a threshold


def is_near_threshold(m: Measurements, view_count: int) -> bool:
    """Return whether the noise in `m`, a mean of `view_count` crops, spans any threshold."""

    def perturb_measurements(size: float) -> Measurements:
        return replace(
            m,
            zona_ratio=m.zona_ratio - size * 0.002,
            zona_cover=m.zona_cover - size * 0.03,
            lumen_share=(m.lumen_share or 0) + size * 0.01,
            hernia_share=(m.hernia_share or 0) + size * 0.003,
            icm_share=(m.icm_share or 0) * (1 + size * 0.03),
            te_cells=(m.te_cells or 0) + size * 0.3,
        )

    size = _NOISE_MULTIPLE / view_count
    return _apply_rules(perturb_measurements(-size)) != _apply_rules(perturb_measurements(size))


def _apply_rules(m: Measurements) -> list[int]:
    """Return expansion and, from expansion 3, the ICM and TE levels, at each of `_BOUNDS`."""
    levels = [_classify_expansion(m, *pair) for pair in zip(_BOUNDS, _BOUNDS[::-1], strict=True)]
    if levels[1] >= FULL_BLASTOCYST:
        parts = (_compute_icm_size(m), ICM_THRESHOLDS), (m.te_cells or 0, TE_THRESHOLDS)
        for value, thresholds in parts:
            levels += [sum(value >= getattr(t, bound) for t in thresholds) for bound in _BOUNDS]
    return levels


def _classify_expansion(m: Measurements, bound: str, opposite: str) -> int:
    lumen = m.lumen_share or 0
    if lumen < getattr(HALF_CAVITY, bound):
        return 1
    if m.zona_cover < getattr(SHED_ZONA, opposite):
        return 6
    if m.zona_ratio < getattr(THIN_ZONA, opposite):
        return 5 if (m.hernia_share or 0) >= getattr(HERNIA, bound) else 4
    return 3 if lumen >= getattr(FULL_CAVITY, bound) else 2


def _compute_icm_size(m: Measurements) -> float:
    """Return the ICM's compact area over the embryo's cross-section before expansion.

    A zona keeps its volume as it stretches, so its thinning gives the growth without a pixel size.
    """
    zona = min(max(m.zona_ratio, _MIN_ZONA_RATIO), UNSTRETCHED_ZONA)
    share_of_whole = (m.icm_share or 0) * m.fill * (1 - 2 * m.zona_ratio) ** 2
    return float(share_of_whole * (m.icm_compactness or 0) * (UNSTRETCHED_ZONA / zona) ** (2 / 3))
