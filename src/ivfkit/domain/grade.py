"""Gardner's grade of a blastocyst, in which each part may be a range."""

import re
from dataclasses import dataclass

from ivfkit.domain.embryo import Stage
from ivfkit.domain.errors import InputError

EXPANSIONS = ("1", "2", "3", "4", "5", "6")
LETTERS = ("D", "C", "B", "A")  # worst first; D is non-viable
FULL_BLASTOCYST = 3  # ICM and TE are not graded below this expansion

EXPANSION_NAMES = {
    1: "early blastocyst",
    2: "blastocyst",
    3: "full blastocyst",
    4: "expanded blastocyst",
    5: "hatching blastocyst",
    6: "hatched blastocyst",
}

_MORULA = frozenset({"M", "MOR", "MORULA", "CM", "COMPACTING", "COMPACTED"})
_LETTER = r"[A-D][-+]?(?: ?/ ?[A-D][-+]?)?"
_GARDNER = re.compile(
    rf"(?:BL? ?)?(?P<expansion>[1-6](?: ?[-/] ?[1-6])?)"
    rf"(?:[ ,.-]{{0,2}}(?P<icm>{_LETTER})[ ,.]{{0,2}}(?P<te>{_LETTER}))?"
)


@dataclass(frozen=True)
class Call:
    """One part of a grade. The image does not separate the values from `worst` to `best`."""

    likeliest: str
    runner_up: str
    worst: str
    best: str
    because: str

    @property
    def text(self) -> str:
        """`4` or `3-4`; `A` or `A/B`."""
        if self.worst == self.best:
            return self.likeliest
        return f"{self.worst}-{self.best}" if self.best.isdigit() else f"{self.best}/{self.worst}"


@dataclass(frozen=True)
class Gardner:
    expansion: Call
    icm: Call | None = None
    te: Call | None = None

    @property
    def text(self) -> str:
        """`4AB`, or with spaces where a part is in doubt: `3-4 A/B B`."""
        parts = [call.text for call in (self.expansion, self.icm, self.te) if call]
        return (" " if any(len(part) > 1 for part in parts) else "").join(parts)


def parse_grade(text: str) -> Gardner | Stage:
    """Return the grade in `text`: `4AB`, `4 a b`, `3A-A-`, `1-2B-C`, `2-3B-/CB`, `2` or `MOR`.

    A plus or minus stays within its letter. Of a range, the worse end counts as the likeliest.
    """
    normalized = " ".join(text.upper().replace("–", "-").replace("−", "-").split())
    if normalized in _MORULA:
        return Stage.MORULA
    match = _GARDNER.fullmatch(normalized) if len(normalized) <= 40 else None
    if not match:
        raise InputError("It is not a grade. Write it like 4AB, 2-3 B/C B, 2 or MOR.")
    expansion = _parse_part(match["expansion"], EXPANSIONS)
    if not match["icm"]:
        return Gardner(expansion)
    return Gardner(expansion, _parse_part(match["icm"], LETTERS), _parse_part(match["te"], LETTERS))


def _parse_part(part: str, scale: tuple[str, ...]) -> Call:
    values = [value for value in scale if value in part]
    return Call(values[0], values[-1], values[0], values[-1], "entered by a person")
