"""Parsing of a grade cell: Gardner's grade, an earlier stage, or a non-viable embryo."""

import re
from typing import NamedTuple

from ivfkit.domain.errors import InputError
from ivfkit.domain.grade import (
    EXPANSION_NAMES,
    FULL_BLASTOCYST,
    LETTERS,
    Call,
    Gardner,
    parse_grade,
)

MORULA, CLEAVAGE = 0, -1  # `development` below a blastocyst's, which is its expansion up to 3

_NONVIABLE_PATTERN = re.compile(r"DEG(ENERATED?)?|ARR(ESTED)?|DEAD|LYSED|ATRETIC|NON[- ]?VIABLE|D")
_EARLY_BLASTOCYST_PATTERN = re.compile(r"EBL?|EARLY( BL(AST(OCYST)?)?)?|CAV(ITATING)?( MORULA)?")
_LETTERS_PATTERN = re.compile(r"[A-D][-+]?(/[A-D][-+]?)? ?[A-D][-+]?(/[A-D][-+]?)?")
_QUALITIES = {
    mark: level
    for marks in ("1234", "ABCD", ("I", "II", "III", "IV"))
    for level, mark in enumerate(marks, 1)
}
_QUALITY = rf"(?P<quality>{'|'.join(_QUALITIES)})"
_UNIT = r"(?:C(?![ ,/-]*[A-D])|CELLS?)"  # the C of 4CB is a letter of Gardner's
_CLEAVAGE_PATTERNS = (
    re.compile(rf"(?P<cells>\d\d?) ?-?{_UNIT}(?:[ ,/-]{{0,2}}(?:G|GRADE)? ?{_QUALITY})?"),
    re.compile(rf"(?P<cells>\d\d?) ?-?(?:G|GRADE) ?{_QUALITY}"),
    # Up to 6, a number and one mark could be a blastocyst's grade.
    re.compile(rf"(?P<cells>[7-9]|1\d)(?:[ /-]|(?=\D)){_QUALITY}"),
)


class GradeComponents(NamedTuple):
    """A grade's parts. ICM and TE count from 0 for D to 3 for A; `cleavage_grade` 1 is best."""

    described: str
    development: float | None = None
    expansion: float | None = None
    icm: float | None = None
    te: float | None = None
    cells_in_grade: float | None = None
    cleavage_grade: float | None = None
    ended: bool = False


def parse_grade_notation(text: str) -> GradeComponents:
    """Return the components of `text`: a Gardner grade, `BB`, `early`, `8c G2`, `8A` or `DEG`."""
    normalized = " ".join(text.upper().split())
    if _NONVIABLE_PATTERN.fullmatch(normalized):
        return GradeComponents("Not viable", ended=True)
    if _EARLY_BLASTOCYST_PATTERN.fullmatch(normalized):
        return GradeComponents("Early blastocyst", 1, 1)
    match = next(
        filter(None, (pattern.fullmatch(normalized) for pattern in _CLEAVAGE_PATTERNS)), None
    )
    if match and 0 < int(match["cells"]) <= 32:
        cells, quality = int(match["cells"]), match["quality"]
        described = f"Cleavage stage, grade {quality}" if quality else "Cleavage stage"
        return GradeComponents(
            described, CLEAVAGE, cells_in_grade=cells, cleavage_grade=_QUALITIES.get(quality)
        )
    if _LETTERS_PATTERN.fullmatch(normalized):
        full = parse_grade_notation(f"{FULL_BLASTOCYST}{normalized}")
        return full._replace(described=f"Blastocyst ({normalized})", expansion=None)
    try:
        grade = parse_grade(text)
    except InputError:
        raise InputError(
            "is not a grade. Write it like 4AB, 2-3 B/C B, BB, 2, MOR, 8 cells, 4 cells A or DEG."
        ) from None
    if not isinstance(grade, Gardner):
        return GradeComponents("Morula", MORULA)
    expansion = int(grade.expansion.likeliest)
    icm, te = (_get_letter_value(part) if part else None for part in (grade.icm, grade.te))
    return GradeComponents(
        describe_grade(grade), min(expansion, FULL_BLASTOCYST), expansion, icm, te
    )


def describe_grade(grade: Gardner) -> str:
    return f"{EXPANSION_NAMES[int(grade.expansion.likeliest)].capitalize()} ({grade.text})"


def _get_letter_value(part: Call) -> int:
    """Return the index in `LETTERS` of `part.worst`; C/D counts as C, which is viable."""
    return max(LETTERS.index(part.worst), part.best != "D")
