"""A point estimate with its confidence interval."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Estimate:
    """A point estimate with its 95% interval. An undefined bound is `None`."""

    estimate: float
    low: float | None
    high: float | None

    def __format__(self, spec: str) -> str:
        """Return text such as `0.71 (0.66 to 0.76)` for the `spec` `.2f`."""
        spec = spec or ".3f"
        if self.low is None or self.high is None:
            return f"{self.estimate:{spec}} (no interval)"
        return f"{self.estimate:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


def flatten_estimate(name: str, value: Estimate | None) -> dict[str, float | None]:
    """Return `value` under the keys `name`, `name_low` and `name_high`; all `None` if it is."""
    parts = (value.estimate, value.low, value.high) if value else (None, None, None)
    return dict(zip((name, f"{name}_low", f"{name}_high"), parts, strict=True))
