"""The one-page patient handouts: plain-language text and icon arrays of 100 women."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ivfkit.domain.errors import InputError
from ivfkit.domain.estimate import Estimate
from ivfkit.io.patients import PatientRows
from ivfkit.prognosis.inputs import get_input_label
from ivfkit.prognosis.live_birth.model import MODEL_INPUTS
from ivfkit.prognosis.live_birth.prediction import FEW_EGGS_NOTE, Counsel
from ivfkit.prognosis.patients import UNUSED_INPUT_NOTE
from ivfkit.prognosis.report import PatientResult, format_inputs, join_inputs
from ivfkit.prognosis.results import PatientResults
from ivfkit.prognosis.transfer.model import MODEL_INPUTS as TRANSFER_INPUTS
from ivfkit.prognosis.transfer.prediction import TransferAdvice, TransferOutcomes
from ivfkit.prognosis.transfer.report import get_available_strategies
from ivfkit.reports.pdf import compile_typst

_AVERAGE = (
    "These numbers are averages for women like you. They cannot say what will happen to you, and "
    "results differ between clinics. Ask your doctor what could raise or lower your own chance."
)
_GLOSSARY = (
    "A cycle is one round of treatment. A fresh transfer puts an embryo in the womb a few days "
    "after the eggs are collected."
)
_BORN_ALIVE = "The numbers count babies born alive, not pregnancies."
_FROZEN = "Embryos that are frozen can give further chances. Those are not counted here."
_USUAL_EGGS = (
    "They assume a number of eggs that is usual at your age, so after this cycle your own chance "
    "may well be lower."
)


@dataclass(frozen=True)
class _IconGroup:
    count: int
    icon: Literal["baby", "twins", "none"]
    number: str
    text: str


@dataclass(frozen=True)
class _IconArray:
    title: str
    groups: Sequence[_IconGroup]
    caption: str


@dataclass(frozen=True)
class _Handout:
    title: str
    headline: str
    arrays: Sequence[_IconArray]
    points: Sequence[str]
    footnotes: Sequence[str]


type _HandoutBody = tuple[str, list[_IconArray], list[str]]
"""The headline, the icon arrays and the explanatory bullet points."""


def render_counsel_handout(results: PatientResults[Counsel]) -> bytes:
    result = _get_single_result(results)
    if result.per_transfer is None:
        headline, arrays, points = _describe_no_oocytes(result)
    elif result.lead == "per_transfer":
        headline, arrays, points = _describe_high_response(result)
    else:
        headline, arrays, points = _describe_three_cycles(result)
    inputs = (*MODEL_INPUTS, "donor_eggs")
    used = [name for name in inputs if name != "oocytes" or result.basis == "after_retrieval"]
    footnotes = _build_footnotes(result, results.patients, used)
    points = [_GLOSSARY, *points, _BORN_ALIVE, _AVERAGE]
    return compile_typst(
        "handout.typ", _Handout("Your chance of a baby", headline, arrays, points, footnotes)
    )


def _describe_three_cycles(result: Counsel) -> _HandoutBody:
    start = "have eggs collected" if result.basis == "after_retrieval" else "start a cycle"
    headline = (
        f"Of 100 women like you who {start}, {_format_count(result.live_birth)} a baby from the "
        "fresh "
        "transfer."
    )
    arrays = [
        _build_birth_array("One cycle", result.live_birth),
        _build_birth_array("Up to two cycles", result.two_cycles),
        _build_birth_array("Up to three cycles", result.three_cycles),
    ]
    later = "The pictures for two and three cycles assume that you try again soon if need be."
    if FEW_EGGS_NOTE in result.notes:
        later += f" {_USUAL_EGGS}"
    points = [
        "Not every cycle has a fresh transfer. Of 100 women who have one, "
        f"{_format_count(result.per_transfer)} a baby.",
        _FROZEN,
        later,
    ]
    return headline, arrays, points


def _describe_high_response(result: Counsel) -> _HandoutBody:
    """Return a body per transfer only, as per-cycle arrays count freeze-all cycles as failures."""
    headline = (
        "Of 100 women like you who have a fresh transfer, "
        f"{_format_count(result.per_transfer)} a baby."
    )
    freezing = (
        "With as many eggs as yours, clinics often freeze all the embryos and transfer one later. "
        "That does not mean that the cycle has failed."
    )
    return (
        headline,
        [_build_birth_array("One fresh transfer", result.per_transfer)],
        [freezing, _FROZEN],
    )


def _describe_no_oocytes(result: Counsel) -> _HandoutBody:
    arrays = [
        _build_birth_array("One more cycle", result.two_cycles),
        _build_birth_array("Up to two more cycles", result.three_cycles),
    ]
    later = f"The pictures show what trying again could bring. {_USUAL_EGGS}"
    return "No eggs were collected, so this cycle cannot lead to a baby.", arrays, [later]


def render_transfer_handout(results: PatientResults[TransferAdvice]) -> bytes:
    result = _get_single_result(results)
    assert result.one
    strategies = get_available_strategies(result)
    headline = (
        "Of 100 women like you who have one embryo put back, "
        f"{_format_count(result.one.birth)} a baby."
    )
    points = [
        *(_describe_double_transfer(result) if len(strategies) > 1 else ()),
        "One embryo can split into identical twins, but this is rare.",
        _BORN_ALIVE,
        _AVERAGE,
    ]
    arrays = [_build_plurality_array(name, strategy) for name, strategy in strategies.items()]
    used = [name for name in TRANSFER_INPUTS if "grade" not in name]
    footnotes = _build_footnotes(result, results.patients, used)
    title = "One embryo or two?" if len(strategies) > 1 else "Your embryo transfer"
    return compile_typst("handout.typ", _Handout(title, headline, arrays, points, footnotes))


def _describe_double_transfer(result: TransferAdvice) -> list[str]:
    assert result.two
    assert result.two_in_turn
    twins = _round_per_100(result.two.multiple.estimate / result.two.birth.estimate)
    sequential, double = (
        _round_per_100(c.birth.estimate) for c in (result.two_in_turn, result.two)
    )
    return [
        "One embryo at a time is the usual advice. Twins are more often born early, and a twin "
        "pregnancy carries more risk for you and for the babies.",
        "Two in turn means one embryo now. The other is frozen, and used only if the first does "
        f"not lead to a baby. It can take longer. In all, {sequential} in 100 have a baby this "
        "way, "
        f"and {double} in 100 with two together.",
        f"With two together, about {twins} in every 100 births are twins or more.",
        "The numbers for two embryos are less certain than those for one. They are worked out "
        "from clinic records, not from a study that compared the choices.",
    ]


def _get_single_result[Result: PatientResult](results: PatientResults[Result]) -> Result:
    if len(results) != 1:
        raise InputError(f"A handout is for one patient, and there are {len(results):,}.")
    if results[0].reason:
        raise InputError(f"There is no figure to put on a handout. {results[0].reason}")
    return results[0]


def _round_per_100(probability: float) -> int:
    return round(100 * probability)


def _format_count(probability: Estimate | None) -> str:
    assert probability
    count = _round_per_100(probability.estimate)
    return f"about {count} have" if count > 1 else "about 1 has" if count else "fewer than 1 has"


def _build_group(count: int, icon: Literal["baby", "twins"], outcome: str) -> _IconGroup:
    return _IconGroup(
        count, icon, str(count or "under 1"), f"{'have' if count > 1 else 'has'} {outcome}"
    )


def _format_interval(probability: Estimate) -> str:
    low, high = (_round_per_100(limit or 0) for limit in (probability.low, probability.high))
    return f"The number with a baby could be from {low} to {high}." if low < high else ""


def _build_birth_array(title: str, probability: Estimate | None) -> _IconArray:
    assert probability
    count = _round_per_100(probability.estimate)
    none = _IconGroup(100 - count, "none", str(100 - count), "do not")
    return _IconArray(
        title, [_build_group(count, "baby", "a baby"), none], _format_interval(probability)
    )


def _build_plurality_array(title: str, strategy: TransferOutcomes) -> _IconArray:
    births, twins = (
        _round_per_100(strategy.birth.estimate),
        _round_per_100(strategy.multiple.estimate),
    )
    groups = [
        _build_group(births - twins, "baby", "one baby"),
        _build_group(twins, "twins", "twins"),
        _IconGroup(100 - births, "none", str(100 - births), "have no baby"),
    ]
    return _IconArray(title, groups, _format_interval(strategy.birth))


def _build_footnotes(
    result: PatientResult, patients: PatientRows, inputs: Sequence[str]
) -> list[str]:
    used = [
        name
        for name in inputs
        if UNUSED_INPUT_NOTE.format(get_input_label(name)) not in result.notes
    ]
    lines = [f"Worked out from {join_inputs(format_inputs(patients, used))}."]
    if patient_id := patients.frame["patient"][0]:
        lines.insert(0, f"For patient {patient_id[:80]}.")
    if result.missing:
        lines.append(
            f"Not entered, so an average was used for: "
            f"{', '.join(map(get_input_label, result.missing))}."
        )
    if result.unread_columns:
        lines.append(f"Not used from your record: {', '.join(result.unread_columns)[:300]}.")
    population = (result.population or "")[:300]
    explained = " The HFEA is the UK's fertility regulator." * ("HFEA" in population)
    return [*lines, f"Based on: {population}.{explained}"]
