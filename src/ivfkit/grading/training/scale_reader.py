"""Cells of a label sheet as votes on ordered scales."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from ivfkit.domain.columns import name_key
from ivfkit.domain.errors import InputError
from ivfkit.domain.grade import EXPANSIONS, FULL_BLASTOCYST, LETTERS, Gardner, parse_grade
from ivfkit.domain.scale import CUSTOM_SCALE, GARDNER_PARTS, MAX_LABELS, GradingScale

# A cell gives, for each scale that it speaks of, the labels between which its vote is shared.
Vote = dict[str, tuple[str, ...]]
CellReader = Callable[[str], Vote]

NOT_GRADED = ("nd", "not defined", "not assessable", "ungraded", "not graded")

_PART_NAMES = {
    "expansion": "exp|expansion|be|blastocystexpansion",
    "icm": "icm|innercellmass",
    "te": "te|trophectoderm",
}
_KROMP = re.compile("(exp|icm|te)(silver|gold)")
_KROMP_CODES = {"expansion": "12345", "icm": "ABC", "te": "ABC"}
_NUMBER = re.compile(r"[-+]?\d{1,9}([.,]\d+)?(e[-+]?\d\d?)?")
_QUALITY_WORDS = (
    *("top", "excellent", "very good", "high", "good", "fair", "average", "medium", "moderate"),
    *("low", "poor", "bad", "very poor", "degenerate", "degenerated"),
)


def find_gardner_part(header: str) -> str | None:
    """Return the part of Gardner's grade that `header` names, if any."""
    words = re.findall(r"[a-z]+", header.lower())
    keys = [re.sub("^gardner|(grade|score|silver|gold)$", "", name_key(header)), *words]
    return next((p for p, n in _PART_NAMES.items() if any(re.fullmatch(n, k) for k in keys)), None)


def is_kromp(header: str) -> bool:
    return bool(_KROMP.fullmatch(name_key(header)))


def normalize_label(text: str) -> str:
    """Return the key that all spellings of one label share."""
    normalized = " ".join(text.split()).casefold()
    return (
        f"{float(normalized.replace(',', '.')):.9g}"
        if _NUMBER.fullmatch(normalized)
        else normalized
    )


def is_gardner_column(cells: Sequence[str]) -> bool:
    def is_full_grade(cell: str) -> bool:
        with suppress(InputError):
            return isinstance(grade := parse_grade(cell), Gardner) and grade.icm is not None
        return False

    return 3 * sum(map(is_full_grade, cells)) > len(cells)


def read_gardner(cell: str) -> Vote:
    """Return the vote on each part in `cell`. A morula has no Gardner grade, and gives none."""
    try:
        grade = parse_grade(normalize_label(cell))
    except InputError:
        raise InputError("is not a Gardner grade. Write it like 4AB, 2-3 B/C B or 2.") from None
    if not isinstance(grade, Gardner):
        return {}
    calls = {"expansion": grade.expansion}
    if grade.icm and grade.te and int(grade.expansion.best) >= FULL_BLASTOCYST:
        calls |= {"icm": grade.icm, "te": grade.te}
    return {part: tuple(dict.fromkeys((c.worst, c.best))) for part, c in calls.items()}


def create_part_reader(header: str, part: str) -> CellReader:
    """Return the reader of one `part`. Kromp's columns count from 0, and -1 or 3 is not graded."""
    values = EXPANSIONS if part == "expansion" else LETTERS[::-1]

    def read_code(cell: str) -> Vote:
        codes, key = dict(enumerate(_KROMP_CODES[part])), normalize_label(cell)
        if key not in ("-1", "3", *map(str, codes)):
            raise InputError(f"is not one of Kromp's codes, 0 to {max(3, *codes)}. Correct it.")
        return {part: (codes[int(key)],)} if int(key) in codes else {}

    def read_label(cell: str) -> Vote:
        ends = re.findall(r"[^-+/–\s]+", normalize_label(cell).upper())
        if not 0 < len(ends) <= 2 or not set(ends) <= set(values):
            raise InputError(f"is not one of {', '.join(values)}. Correct it.")
        return {part: tuple(dict.fromkeys(ends))}

    return read_code if is_kromp(header) else read_label


def create_gardner_scale(part: str, used_labels: Iterable[str]) -> GradingScale:
    used = set(used_labels)
    return GradingScale(part, tuple(label for label in GARDNER_PARTS[part] if label in used), True)


def create_custom_scale(
    cells: Sequence[str], levels: Sequence[str] | None, best: str | None
) -> GradingScale:
    """Return the scale of `cells`. Numbers have no better end unless `best` names it."""
    spellings = {normalize_label(cell): cell for cell in reversed(cells)}
    numbers = [key for key in spellings if _NUMBER.fullmatch(key)]
    letters = [key for key in spellings if re.fullmatch("[a-f]", key)]
    words = [word for word in _QUALITY_WORDS if word in spellings]
    found = max(numbers, letters, words, key=len)
    # A few cells of another kind are typing errors, which the reader then names by row.
    is_uniform = sum(normalize_label(cell) in found for cell in cells) >= 0.9 * len(cells)
    if levels is not None:
        labels = [str(level).strip() for level in levels]
    elif not is_uniform:
        raise InputError(
            f"The order of the labels ({', '.join(list(spellings.values())[:MAX_LABELS])}) is not "
            "known. List them from best to worst, as in --levels good,fair,poor."
        )
    elif found is numbers:
        labels = sorted(numbers, key=float)
    else:
        labels = words if found is words else [key.upper() for key in sorted(letters)]
    keys = [normalize_label(label) for label in labels]
    if not 2 <= len(set(keys)) == len(keys) <= MAX_LABELS:
        raise InputError(
            f"A scale has 2 to {MAX_LABELS} different labels, and this one has "
            f"{', '.join(labels[:20]) or 'none'}{', ...' * (len(labels) > 20)}. Check --target."
        )
    if best is not None and normalize_label(best) not in (keys[0], keys[-1]):
        raise InputError(f"--best must be an end of the scale: {labels[0]} or {labels[-1]}.")
    if best is not None and normalize_label(best) == keys[-1]:
        labels.reverse()
    known = levels is not None or best is not None or found is not numbers
    return GradingScale(CUSTOM_SCALE, tuple(labels), known)


def create_custom_reader(scale: GradingScale) -> CellReader:
    by_key = {normalize_label(label): label for label in scale.labels}

    def read_vote(cell: str) -> Vote:
        if (label := by_key.get(normalize_label(cell))) is None:
            raise InputError(
                f"is not one of {', '.join(scale.labels)}. Correct it, or list every label from "
                "best to worst with --levels."
            )
        return {scale.name: (label,)}

    return read_vote
