"""Number formats shared by the tables and plots of a meta-analysis."""

from ivfkit.domain.estimate import Estimate
from ivfkit.evidence.meta.pooling import ChiSquare, PooledEffect

UNDEFINED = "undefined"
AREAS = {
    "auc": "AUC",
    "partial_auc": "Partial AUC",
    "auc_exact": "AUC, exact integral",
    "partial_auc_exact": "Partial AUC, exact integral",
}
_PERCENTAGES = ("sensitivity", "specificity", "ppv", "npv")


def format_value(value: float, key: str = "") -> str:
    """Return `value` in the format of the measure `key`: a percentage or a decimal."""
    if key in _PERCENTAGES:
        return f"{value:.1%}"
    if 0 < value < 0.0005:
        return "<0.001"
    if value >= 1e6:
        return f"{value:.1e}"
    return f"{value:.3f}" if value < 1000 else f"{value:.0f}"


def format_limits(estimate: Estimate | None, key: str = "") -> str:
    if estimate is None or estimate.low is None or estimate.high is None:
        return UNDEFINED
    return f"{format_value(estimate.low, key).removesuffix('%')}–{format_value(estimate.high, key)}"


def format_with_limits(estimate: Estimate | None, key: str = "") -> str:
    if estimate is None:
        return UNDEFINED
    value = format_value(estimate.estimate, key)
    return value if estimate.low is None else f"{value} ({format_limits(estimate, key)})"


def format_chi_square(test: ChiSquare | None) -> str:
    if test is None:
        return UNDEFINED
    p = "p < 0.001" if test.p < 0.001 else f"p = {test.p:.3f}"
    return f"Q = {test.q:.2f}, df = {test.df}, {p}"


def format_i2(pooled: PooledEffect) -> str:
    return f"{pooled.heterogeneity.i2:.1%}" if pooled.heterogeneity else UNDEFINED


def format_study_count(count: int) -> str:
    return "1 study" if count == 1 else f"{count} studies"
