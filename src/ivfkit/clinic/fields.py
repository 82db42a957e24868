"""The fields of each record type. Forms and imports are parsed by the same table reader."""

import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from enum import StrEnum
from typing import Any

from ivfkit.clinic.errors import InvalidFields
from ivfkit.domain.columns import EVENTS, STANDARD, Column, laboratory
from ivfkit.domain.columns.embryo import CLEAVAGE_FLAGS, EMBRYO_COLUMNS, FATE, MEASURED

Value = str | float | int | bool | date | None
Values = Mapping[str, Value]

MAX_NAME_LENGTH, MAX_REASON_LENGTH = 200, 2000
PLANNED = "Planned"  # a cycle's name until it has a date of retrieval
CULTURE_DAYS = 7  # a transfer later than this after retrieval is of a frozen embryo


class Fate(StrEnum):
    CULTURE = "culture"
    FROZEN = "frozen"
    TRANSFERRED = "transferred"
    DISCARDED = "discarded"
    DONATED = "donated"
    NON_VIABLE = "non_viable"


def _index_by_name(*columns: Column) -> Mapping[str, Column]:
    return {column.name: column for column in columns}


DIAGNOSES = (
    *("tubal", "ovulatory", "male_factor", "unexplained", "endometriosis"),
    *("diminished_reserve", "uterine"),
)
_COUNSELLING = (
    *("age", "bmi", "fsh", "afc", "amh", "oocytes", "endometrium", "donor_age"),
    *("previous_cycles", "previous_births", "previous_pregnancies", *DIAGNOSES),
)
_NAME_HEADERS = ("patient name", "woman")  # equal names must not merge two patients
_NUMBER_HEADERS = tuple(h for h in STANDARD["patient"].last_resorts if h not in _NAME_HEADERS)
_FATE_LEVELS = {fate.value: FATE.levels[fate] for fate in Fate} | {
    "culture": (*FATE.levels["culture"], "available", *FATE.levels["available"])
}

PATIENT = _index_by_name(
    replace(STANDARD["patient"], last_resorts=_NUMBER_HEADERS),
    laboratory.PATIENT_NAME,
    laboratory.BORN,
)
CYCLE = _index_by_name(
    replace(EMBRYO_COLUMNS["cycle"], kind="label"),
    *(laboratory.DATE, laboratory.OPERATOR, *(STANDARD[name] for name in _COUNSELLING)),
    *(laboratory.ICSI, *laboratory.OUTSIDE_REFERENCE, *laboratory.LAB_COUNTS),
)
GENETIC = ("pgt", "mosaic_level", "pgt_m", "pgt_sr", "karyotype")
EMBRYO = _index_by_name(
    *(EMBRYO_COLUMNS[name] for name in ("embryo", "day", "pn", "micropronucleus", *GENETIC)),
    replace(FATE, levels=_FATE_LEVELS),
)
_MORPHOLOGY = (
    *("cells", "fragmentation", *CLEAVAGE_FLAGS, "first_division", "first_division_cells"),
    *("second_division", "second_division_cells", *MEASURED, "movement", "expansion_rate"),
)
MORPHOLOGY = _index_by_name(*(EMBRYO_COLUMNS[name] for name in _MORPHOLOGY))
"""Cleavage scores and measurements that a ranking policy or an outcome model may read."""
CONFIRMED = _index_by_name(STANDARD["grade"], *(STANDARD[name] for name in EVENTS))
"""Fields that a model may propose, but that only a user may store."""
STORED_EMBRYO = {**EMBRYO, **CONFIRMED, **MORPHOLOGY}
TRANSFER = _index_by_name(*laboratory.TRANSFER_COLUMNS)
RESULTS = ("sacs", "pregnancy", "live_birth", "babies")
UPLOAD = _index_by_name(
    STANDARD["day"],
    Column("pixel_size_um", unit="µm", low=0.01, high=20),
    Column("interval", unit="min", low=1, high=1440),
    Column("start", unit="h", low=0, high=240),
    Column("grade_at", unit="h", low=0, high=240),
    Column("times", "text"),
)


def is_fresh(transferred: date | None, retrieved: date | None) -> bool:
    """Return whether `transferred` is within `CULTURE_DAYS` of `retrieved`; true if undated."""
    return not (transferred and retrieved) or (transferred - retrieved).days <= CULTURE_DAYS


def normalize_key(label: str) -> str:
    """Return the lookup key of `label`: NFKC, case-folded, without whitespace."""
    return "".join(unicodedata.normalize("NFKC", label).casefold().split())


def find_text_error(text: str, limit: int = MAX_NAME_LENGTH) -> str | None:
    if len(text) > limit:
        return f"is longer than {limit} characters. Shorten it."
    if not text.isprintable() and any(
        unicodedata.category(c) in ("Cc", "Cs") and c not in "\r\n\t" for c in text
    ):
        return "holds a control character. Retype it."
    return None


def validate_text(
    name: str, text: str, limit: int = MAX_NAME_LENGTH, *, required: bool = True
) -> str:
    """Return `text` stripped; raise if it exceeds `limit` or has control characters."""
    text = text.strip()
    if message := find_text_error(text, limit) or ("is needed." if required and not text else None):
        raise InvalidFields({name: message})
    return text


def validate_reason(reason: str, *, required: bool = True) -> str:
    return validate_text("reason", reason, MAX_REASON_LENGTH, required=required)


def parse_fields(
    fields: Mapping[str, Column], raw_values: Values, *required: str
) -> dict[str, Any]:
    """Return `raw_values` typed and in standard units, with `None` for a blank."""
    from ivfkit.io.tables.reader import BadCellsError, read_table

    problems = dict.fromkeys(raw_values.keys() - fields.keys(), "is not a field of this record.")
    values: dict[str, Any] = dict.fromkeys(raw_values)
    parsed = {}
    for name in raw_values.keys() & fields.keys():
        value = raw_values[name]
        if isinstance(value, str) and (message := find_text_error(value)):
            problems[name] = message
        elif value is None or not str(value).strip():
            continue
        elif fields[name].kind in ("text", "label"):
            values[name] = str(value).strip()
            if (refusal := fields[name].refusal) and (message := refusal(values[name])):
                problems[name] = message
        else:
            parsed[name] = [value]
    if parsed:
        try:
            row = read_table(parsed, [fields[name].at(name) for name in parsed]).frame
            values |= _cast_counts(fields, row.row(0, named=True))
        except BadCellsError as error:
            problems |= {str(c.column): f'"{c.value}" {c.problem}' for c in error.cells}
    problems = {name: "is needed." for name in required if values.get(name) is None} | problems
    if problems:
        raise InvalidFields(dict(sorted(problems.items())))
    return values


def _cast_counts(fields: Mapping[str, Column], row: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: int(value) if value is not None and fields[name].kind == "count" else value
        for name, value in row.items()
    }
