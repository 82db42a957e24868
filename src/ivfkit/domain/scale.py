"""An ordinal scale that embryos are graded on."""

from dataclasses import dataclass

from ivfkit.domain.grade import EXPANSIONS, LETTERS

CUSTOM_SCALE = "grade"
GARDNER_PARTS = {"expansion": EXPANSIONS[::-1], "icm": LETTERS[::-1], "te": LETTERS[::-1]}
MAX_LABELS = 12


@dataclass(frozen=True)
class GradingScale:
    """An ordinal scale whose `name` is `CUSTOM_SCALE` or a key of `GARDNER_PARTS`.

    `labels` run from best to worst if `best_first`; otherwise their direction is unknown.
    """

    name: str
    labels: tuple[str, ...]
    best_first: bool
