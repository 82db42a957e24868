"""The stage of a grade, and the components on which graders are compared."""

from collections.abc import Mapping, Sequence

from ivfkit.domain.errors import InputError
from ivfkit.domain.grade import EXPANSIONS, LETTERS, Gardner, parse_grade
from ivfkit.domain.grade_notation import CLEAVAGE, MORULA, parse_grade_notation
from ivfkit.grading.results import GradingResult

LEVELS: Mapping[str, Sequence[str]] = {"expansion": EXPANSIONS, "icm": LETTERS, "te": LETTERS}


def split_grade(
    grade: str | GradingResult | None, custom_scale: Sequence[str] = ()
) -> dict[str, str]:
    """Return the most probable Gardner components, or {"grade": label} for `custom_scale`."""
    text = grade.grade if isinstance(grade, GradingResult) else grade
    if text is None:
        return {}
    if text in custom_scale:
        return {"grade": text}
    try:
        parsed = grade.gardner if isinstance(grade, GradingResult) else parse_grade(text)
    except InputError:
        return {}
    if not isinstance(parsed, Gardner):
        return {}
    components = {"expansion": parsed.expansion, "icm": parsed.icm, "te": parsed.te}
    return {part: component.likeliest for part, component in components.items() if component}


def infer_stage(grade: str | None) -> str | None:
    """Return the transfer stage of `grade`; `None` for a morula or a bare number (ambiguous)."""
    if grade is None or grade.isdigit():
        return None
    try:
        development = parse_grade_notation(grade).development
    except InputError:
        return None
    if development is None or development == MORULA:
        return None
    return "cleavage" if development == CLEAVAGE else "blastocyst"
