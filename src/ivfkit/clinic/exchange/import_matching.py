"""Matching imported records to stored ones whose ids or dates are written differently."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from ivfkit.clinic import fields
from ivfkit.clinic.db import schema
from ivfkit.clinic.exchange.import_diff import TableDiff
from ivfkit.clinic.exchange.import_parser import ParsedImport, Record
from ivfkit.clinic.records.embryo_values import has_genetic_result, is_available, match_embryos
from ivfkit.clinic.records.entities import infer_outcomes
from ivfkit.clinic.store import Row
from ivfkit.domain.identifiers import (
    find_nearest_identifier,
    match_identifiers,
    normalize_identifier,
)

MAX_DATE_CORRECTION_DAYS = 14
MIN_DAYS_BETWEEN_BIRTHS = 270
_MAX_SUGGESTIONS = 20  # each searches all patient numbers
_MAX_NOTED_MATCHES = 10
_EXCLUDING_FATES = tuple(fate for fate in fields.Fate if not is_available(fate))
_DESCRIPTIVE_FIELDS = ("day", "pn", "t", *fields.CONFIRMED, *fields.MORPHOLOGY)


def group_by[T: Mapping[Any, Any], K](
    items: Iterable[T], get_key: Callable[[T], K]
) -> defaultdict[K, list[T]]:
    groups: defaultdict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return groups


def match_patients(diff: TableDiff, parsed: ParsedImport) -> dict[str, Row]:
    """Return the stored patient for each imported key that denotes one.

    Numbers match across leading zeros and separators. A table of results cannot add a patient, so
    it also matches across a prefix, and an unmatched number in it is an error.
    """
    keys = [record["p"] for record in parsed.patients]
    stored = {row["key"]: row for row in diff.fetch_rows("key", keys)}
    if len(stored) == len(keys):
        return stored
    query = sa.select(schema.patients.c.key, schema.patients.c.patient)
    numbers = dict(diff.tx.connection.execute(query).all())
    merge_query = sa.select(schema.merges.c.key, schema.patients.c.patient).join(schema.patients)
    merged = dict(diff.tx.connection.execute(merge_query).all())
    matches = {
        key: target
        for key, target in (match_identifiers(keys, merged | numbers) if numbers else {}).items()
        if parsed.is_result_table or normalize_identifier(key) == normalize_identifier(target)
    }
    inexact = {key: target for key, target in matches.items() if key not in stored}
    targets = {row["key"]: row for row in diff.fetch_rows("key", inexact.values())}
    pairs = []
    for record in (record for record in parsed.patients if record["p"] not in stored):
        target = inexact.get(record["p"])
        if target in targets:
            stored[record["p"]] = targets[target]
            pairs.append(f"{record['patient']} as {numbers[target]}")
        elif target in merged:
            parsed.add_error(record, "patient", f"was merged into {merged[target]}. Write that.")
        elif parsed.is_result_table and numbers:
            can_suggest = len(parsed.problems) < _MAX_SUGGESTIONS
            hint = _suggest_nearest(record["patient"], numbers.values()) if can_suggest else ""
            parsed.add_error(record, "patient", f"has a result but is not on record.{hint}")
    if pairs:
        more = " and others" * (len(pairs) > _MAX_NOTED_MATCHES)
        parsed.notes.append(f"Patient numbers read: {', '.join(pairs[:_MAX_NOTED_MATCHES])}{more}.")
    return stored


def _suggest_nearest(identifier: str, known: Iterable[str]) -> str:
    nearest = find_nearest_identifier(identifier, known)
    return f' The nearest is "{nearest}". Correct it, or add it to the records first.'


def find_cycle_by_embryos(
    embryo_diff: TableDiff, labels: Sequence[str], cycles: Sequence[Row], patient: str
) -> Row | None:
    """Return the only one of a patient's `cycles`, or the only one that has all of `labels`."""
    if len(cycles) > 1:
        rows = embryo_diff.fetch_rows("cycle_id", [cycle["id"] for cycle in cycles])
        embryos = group_by(rows, lambda row: row["cycle_id"])
        cycles = [
            cycle
            for cycle in cycles
            if len(match_embryos(labels, embryos[cycle["id"]], patient)) == len(labels)
        ]
    return cycles[0] if len(cycles) == 1 else None


def is_same_transfer(record: Record, row: Row) -> bool:
    """Return whether the dates and outcomes of `record` and `row` rule out two transfers."""
    if not (record.get("transfer_date") and row["transfer_date"]):
        return False
    days = abs((record["transfer_date"] - row["transfer_date"]).days)
    births = (infer_outcomes(*map(item.get, fields.RESULTS))[1] for item in (record, row))
    return days <= MAX_DATE_CORRECTION_DAYS or (days < MIN_DAYS_BETWEEN_BIRTHS and all(births))


def match_cycle_embryos(
    parsed: ParsedImport, records: Sequence[Record], rows: Sequence[Row], patient: str
) -> dict[str, Row]:
    """Return the row among a cycle's stored `rows` for each label of `records` that has one.

    A result that matches none is an error: as a new embryo, it would leave the real one eligible.
    """
    if not rows:
        return {}
    matches = match_embryos([record["embryo"] for record in records], rows, patient)
    for record in records:
        has_result = has_genetic_result(record) or record.get("fate") in _EXCLUDING_FATES
        # A row with its own grade is a new embryo if the table also lists all the stored ones.
        is_described = any(name in record for name in _DESCRIPTIVE_FIELDS)
        is_new = is_described and (len(matches) == len(rows) or not has_genetic_result(record))
        if has_result and not is_new and record["embryo"] not in matches:
            hint = _suggest_nearest(record["embryo"], [row["embryo"] for row in rows])
            parsed.add_error(record, "embryo", f"has a result but is not in this cycle.{hint}")
    return matches
