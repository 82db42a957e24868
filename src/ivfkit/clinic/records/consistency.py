"""Cross-field validation of one record, shared by forms and imports."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from itertools import pairwise
from typing import Any

import polars as pl

from ivfkit.clinic.errors import InvalidFields
from ivfkit.clinic.fields import RESULTS
from ivfkit.domain.columns import EVENTS, STANDARD
from ivfkit.domain.columns.laboratory import LAB_COUNTS
from ivfkit.domain.errors import InputError
from ivfkit.domain.grade_notation import parse_grade_notation
from ivfkit.evidence.kpi.analysis import find_inconsistent_counts

Record = Mapping[Any, Any]
FieldErrors = Iterator[tuple[str, str]]


def raise_field_errors(problems: FieldErrors) -> None:
    if errors := dict(problems):
        raise InvalidFields(errors)


def find_patient_errors(patient: Record) -> FieldErrors:
    if patient.get("born") and patient["born"] >= date.today():
        yield "born", "is not in the past. Check the year."


def compute_age(born: date | None, day: date | None) -> int | None:
    if born is None or day is None:
        return None
    return day.year - born.year - ((day.month, day.day) < (born.month, born.day))


def find_age_errors(cycle: Record, born: date | None) -> FieldErrors:
    age, age_column = compute_age(born, cycle.get("date")), STANDARD["age"]
    if age is None:
        return
    if not (age_column.low or 0) <= age <= (age_column.high or age):
        yield "date", f"makes the patient {age} years old. Check it and the date of birth."
    elif cycle.get("age") is not None and abs(cycle["age"] - (age + 0.5)) > 1.5:
        yield "age", f"is not the {age} years that the date of birth gives. Check the patient."


def find_count_errors(cycles: Sequence[Record]) -> Iterator[tuple[int, str, str]]:
    types: dict[str, Any] = {column.name: pl.Float64 for column in LAB_COUNTS} | {
        "icsi": pl.Boolean
    }
    return find_inconsistent_counts(
        pl.DataFrame({name: [c.get(name) for c in cycles] for name in types}, types)
    )


def find_event_errors(embryo: Record) -> FieldErrors:
    events = [(name, embryo[name]) for name in EVENTS if embryo.get(name) is not None]
    for (first, earlier), (second, later) in pairwise(events):
        if later < earlier:
            yield second, f"is before {first} ({earlier:g} h). Correct one of them."


def normalize_grade(text: str, custom_scale: Sequence[str]) -> str:
    """Return `text` as stored: a label of `custom_scale`, or a grade that `rank` parses."""
    for label in custom_scale:
        if label.casefold() == text.casefold():
            return label
    try:
        parse_grade_notation(text)
    except InputError as error:
        labels = f" The lab's own are {', '.join(custom_scale)}." if custom_scale else ""
        raise InvalidFields({"grade": f"{error}{labels}"}) from None
    return " ".join(text.upper().split())


def find_transfer_errors(transfer: Record, retrieved: date | None) -> FieldErrors:
    get = transfer.get
    if retrieved and (get("transfer_date") or retrieved) < retrieved:
        yield "transfer_date", "is before the cycle's own date. Check both."
    if (get("transfer_date") or date.min) > date.today() and any(
        get(n) is not None for n in RESULTS
    ):
        yield "transfer_date", "is in the future, yet there is an outcome. Check the year."
    if get("embryos_transferred") == 0:
        yield "embryos_transferred", "must be at least 1 for a transfer."
    if get("babies") is not None and get("live_birth") not in (None, transfer["babies"] > 0):
        yield "babies", "contradicts live_birth. Correct one of them."
    if (get("live_birth") or get("babies")) and (get("pregnancy") is False or get("sacs") == 0):
        yield "live_birth", "cannot follow a transfer with no pregnancy. Correct one of them."
    if get("sacs") and get("pregnancy") is False:
        yield "pregnancy", "cannot be no when a sac was seen. Correct one of them."
