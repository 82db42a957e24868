"""Argument types that many commands share, and the valid ranges of their numeric options.

The `type` aliases are evaluated lazily, so a signature can name them without importing Polars.
"""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import TYPE_CHECKING

from ivfkit.domain.errors import InputError

if TYPE_CHECKING:
    import polars as pl

AnyPath = str | PathLike[str]
Names = str | Sequence[str] | None
MessageCallback = Callable[[str], None]
StageProgressCallback = Callable[[str, int, int], None]
type DataFrame = pl.DataFrame

_OPTION_RANGES = {
    "population": (4, 1000),
    "generations": (1, 200),
    "epochs": (1, 500),
    "steps": (4, 100_000),
    "min_confidence": (0, 0.99),
    "seed": (0, 2**32 - 1),
}


def ignore_progress(*_: object) -> None:
    """Discard a progress or message callback's arguments."""


def normalize_names(names: Names) -> tuple[str, ...]:
    """Return `names` as a tuple: one item for a string, and none for `None`."""
    return (names,) if isinstance(names, str) else tuple(map(str, names or ()))


def check_ranges(**options: float | None) -> None:
    """Raise `InputError` for the first of `options` that is outside its valid range."""
    for name, value in options.items():
        low, high = _OPTION_RANGES[name]
        if value is not None and not low <= value <= high:
            raise InputError(f"{{parameter}} must be from {low} to {high:,}.", parameter=name)
