"""The card from "Development of a Dynamic Diagnosis Grading System for Infertility".

Three misprints in its table are corrected: low AMH scores 1, a thin endometrium is category D, and
11 mm is only in the top band. A value between two printed bands takes the upper one, except that
age is in completed years and BMI follows its lower limits.
"""

from typing import Literal

from ivfkit.domain.estimate import Estimate
from ivfkit.prognosis.scorecard.card import BandBoundary, Bands, Scorecard, ScorecardIndicator


def _create_bands(belongs: Literal["below", "above"], *boundaries: float) -> Bands:
    return Bands(tuple(BandBoundary(value, belongs) for value in boundaries))


_INCREASING, _DECREASING, _UNIMODAL = (1, 2, 3, 4), (4, 3, 2, 1), (1, 2, 3, 4, 3, 2, 1)
_ENDOMETRIUM = Bands((BandBoundary(6, "below"), BandBoundary(8, "below"), BandBoundary(11)))
_INDICATORS = (
    ("age", "years", _create_bands("above", 35, 38, 41), _DECREASING, 0.1748, "published"),
    ("bmi", "kg/m²", _create_bands("above", 13, 15, 18.5, 25, 35, 40), _UNIMODAL, 0.0785, "WHO"),
    ("fsh", "IU/L", _create_bands("below", 10, 15, 25), _DECREASING, 0.0581, "published"),
    ("afc", None, _create_bands("above", 3, 7, 11), _INCREASING, 0.1214, "published"),
    ("amh", "ng/mL", _create_bands("below", 0.5, 1.27, 5.18), _INCREASING, 0.1616, "published"),
    ("oocytes", None, _create_bands("below", 2, 5, 10, 15, 30, 45), _UNIMODAL, 0.2307, "published"),
    ("endometrium", "mm", _ENDOMETRIUM, _INCREASING, 0.1749, "published"),
)

PUBLISHED_SCORECARD = Scorecard(
    indicators=tuple(ScorecardIndicator(*fields) for fields in _INDICATORS),
    # The paper gives only the outer two of its four cut-offs.
    grade_bands=_create_bands("below", 2.38, 3.84),
    grades=("E", "B-D", "A"),
    rates=(Estimate(0.009, None, None), None, Estimate(0.5382, None, None)),
    outcome="pregnancy at six weeks (not birth)",
    population="60,648 fresh cycles with own eggs at one hospital in Wuhan, 2006-2019",
)
