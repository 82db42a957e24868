"""Probabilities formatted as counts out of 100."""

from ivfkit.domain.estimate import Estimate


def format_count_per_100(probability: float) -> str:
    """Return `probability` as a whole number out of 100; a positive one is never `0`."""
    return "under 1" if 0 < probability < 0.005 else f"{100 * probability:.0f}"


def format_per_100(probability: Estimate | None) -> str:
    """Return the estimate and interval out of 100, such as `32 (30 to 34)`, or `-` for `None`."""
    if probability is None:
        return "-"
    estimate, low, high = probability.estimate, probability.low, probability.high
    if low is None or high is None or high < 0.005:
        return format_count_per_100(estimate)
    return f"{format_count_per_100(estimate)} ({100 * low:.0f} to {format_count_per_100(high)})"
