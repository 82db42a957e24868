"""Atomic, idempotent import of a table into the records."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache
from itertools import chain
from operator import itemgetter
from typing import Any

from ivfkit.clinic import fields, settings
from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.db import schema
from ivfkit.clinic.errors import InvalidFields
from ivfkit.clinic.exchange.import_columns import ALL_FIELDS
from ivfkit.clinic.exchange.import_diff import TableDiff
from ivfkit.clinic.exchange.import_matching import (
    find_cycle_by_embryos,
    group_by,
    is_same_transfer,
    match_cycle_embryos,
    match_patients,
)
from ivfkit.clinic.exchange.import_parser import ParsedImport, Record, parse_import
from ivfkit.clinic.fields import Fate
from ivfkit.clinic.records import consistency
from ivfkit.clinic.records.cohorts import (
    refresh_model_rankings,
    refresh_ranking,
    store_initial_ranking,
)
from ivfkit.clinic.records.embryo_values import (
    has_genetic_result,
    is_available,
    merge_genetic_results,
)
from ivfkit.clinic.records.entities import is_removed
from ivfkit.clinic.records.patients import index_patients
from ivfkit.clinic.records.review import MAX_EMBRYOS
from ivfkit.clinic.store import Clinic, Row, Transaction
from ivfkit.domain.columns import EVENTS
from ivfkit.io.json_encoding import to_json
from ivfkit.io.tables.reader import SourceTable

MAX_LISTED_CHANGES = 1_000
_AMBIGUOUS_CYCLE = "is needed, since the embryos could be of several cycles. Add a date column."
_NEAR_CYCLE = (
    "is within a week of her stored cycle of {date}. To correct that date, add a cycle column "
    'that says "{cycle}".'
)


@dataclass(frozen=True)
class ImportCounts:
    added: int
    changed: int
    unchanged: int


@dataclass(frozen=True)
class FieldChange:
    row: int
    patient: str
    field: str
    old: Any
    new: Any


@dataclass(frozen=True)
class ImportResult:
    """`changes` lists the first 1,000 updated fields. `columns` maps each field to its header."""

    saved: bool
    rows: int
    patients: ImportCounts
    cycles: ImportCounts
    transfers: ImportCounts
    embryos: ImportCounts
    changes: tuple[FieldChange, ...]
    columns: Mapping[str, str]
    ignored_columns: tuple[str, ...]
    notes: tuple[str, ...]


def import_table(
    clinic: Clinic, actor: Actor, table: SourceTable, *, preview: bool = False, update: bool = False
) -> ImportResult:
    """Insert new records and fill blanks. A changed value raises `BadCellsError` unless `update`.

    Names, dates of birth, grades and events are never replaced. `preview` saves nothing.
    """
    with clinic.begin_read(actor, Permission.EXCHANGE) as tx:
        scale = settings.read_settings(tx).scale
    parsed = parse_import(table, scale)
    tables = (schema.patients, schema.cycles, schema.transfers, schema.embryos)
    with (clinic.begin_read if preview else clinic.begin_write)(actor, Permission.EXCHANGE) as tx:
        for db_table in () if preview else (schema.cycles, *tables):
            tx.lock_table(db_table)
        diffs = [TableDiff(tx, parsed, db_table, update) for db_table in tables]
        patient_map = _merge_patients(diffs[0], parsed)
        cycle_map = _merge_cycles(diffs[1], diffs[3], patient_map)
        _match_embryos(diffs[3], patient_map, cycle_map)
        _merge_embryos(diffs[3], _merge_transfers(diffs[2], cycle_map), scale)
        parsed.raise_errors()
        if not preview:
            _save_diffs(tx, parsed, diffs, patient_map)
    changes = [
        FieldChange(record["row"], patient_map[record["p"]]["patient"], name, old[name], value)
        for diff in diffs
        for record, old, new in diff.changed[:MAX_LISTED_CHANGES]
        for name, value in new.items()
        if name in ALL_FIELDS
    ]
    patients, cycles, transfers, embryos = (
        ImportCounts(len(v.added), len(v.changed), v.unchanged) for v in diffs
    )
    return ImportResult(
        *(not preview, parsed.rows, patients, cycles, transfers, embryos),
        *(tuple(changes[:MAX_LISTED_CHANGES]), parsed.headers, parsed.ignored, tuple(parsed.notes)),
    )


def _add_errors(parsed: ParsedImport, record: Record, problems: consistency.FieldErrors) -> None:
    for name, problem in problems:
        parsed.add_error(record, name, problem)


def _merge_patients(diff: TableDiff, parsed: ParsedImport) -> dict[str, Record]:
    stored, merged = match_patients(diff, parsed), {}
    for record in parsed.patients:
        _add_errors(parsed, record, consistency.find_patient_errors(record))
        key = record["p"]
        merged[key] = diff.merge_record(record | {"key": key}, stored.get(key))
    return merged


def _merge_cycles(
    diff: TableDiff, embryo_diff: TableDiff, patients: Mapping[str, Record]
) -> dict[tuple[str, str], Record]:
    parsed, merged, matched = diff.parsed, {}, set()
    rows = diff.fetch_rows("patient_id", [patient["id"] for patient in patients.values()])
    stored = group_by(rows, itemgetter("patient_id"))
    undated = group_by(parsed.embryos if parsed.is_undated else (), itemgetter("p"))
    dates = {(record["p"], record.get("date")) for record in parsed.cycles}
    for record in parsed.cycles:
        patient, day = patients[record["p"]], record.get("date")
        cycles = stored.get(patient["id"], [])
        if parsed.is_undated and cycles:
            labels = [embryo["embryo"] for embryo in undated[record["p"]]]
            old = find_cycle_by_embryos(embryo_diff, labels, cycles, patient["patient"])
            if old is None:
                parsed.add_error(record, "date", _AMBIGUOUS_CYCLE)
        else:
            by_key = (row for row in cycles if row["key"] == record["c"])
            old = next(chain(by_key, (row for row in cycles if day and row["date"] == day)), None)
            unlisted = [r for r in cycles if r["date"] and (record["p"], r["date"]) not in dates]
            if old is None and cycles and parsed.is_result_table:
                names = ", ".join(row["cycle"] for row in cycles)
                problem = f"has a result but is none of her cycles ({names}). Correct it."
                parsed.add_error(record, "date" if day else "cycle", problem)
            elif old is None and day and (near := [r for r in unlisted if _is_near(r, day)]):
                problem = _NEAR_CYCLE.format(**near[0])
                parsed.add_error(record, "date", problem)
        record = {"cycle": record["c"], **record, "key": record["c"], "patient_id": patient["id"]}
        age = consistency.compute_age(patient.get("born"), day)
        if age is not None and (old is None or old["age"] is None):
            record.setdefault("age", float(age))
        cycle = merged[record["p"], record["c"]] = diff.merge_record(record, old)
        if cycle["id"] in matched:
            parsed.add_error(record, "date", "is that of another of her cycles. Correct one.")
        matched.add(cycle["id"])
        _add_errors(parsed, cycle, consistency.find_age_errors(cycle, patient.get("born")))
    results = list(merged.values())
    for index, name, problem in consistency.find_count_errors(results):
        parsed.add_error(results[index], name, problem)
    return merged


def _is_near(cycle: Row, day: date) -> bool:
    return bool(abs((cycle["date"] - day).days) <= fields.CULTURE_DAYS)


def _match_embryos(
    diff: TableDiff, patients: Mapping[str, Record], cycles: Mapping[tuple[str, str], Record]
) -> None:
    """Set `cycle_id` on each imported embryo, and `stored` to its row if it has one."""
    groups = group_by(diff.parsed.embryos, itemgetter("p", "c"))
    rows = diff.fetch_rows("cycle_id", [cycles[key]["id"] for key in groups])
    stored = group_by((row for row in rows if not is_removed(row)), itemgetter("cycle_id"))
    for (patient, cycle), records in groups.items():
        cycle_id, number = cycles[patient, cycle]["id"], patients[patient]["patient"]
        existing = stored.get(cycle_id, [])
        matches = match_cycle_embryos(diff.parsed, records, existing, number)
        for record in records:
            record["cycle_id"] = cycle_id
            if old := matches.get(record["embryo"]):
                record["stored"] = old
        if len(existing) + len(records) - len(matches) > MAX_EMBRYOS:
            problem = f"is past the limit of {MAX_EMBRYOS} embryos in a cycle."
            diff.parsed.add_error(records[-1], "embryo", problem)


def _merge_transfers(
    diff: TableDiff, cycles: Mapping[tuple[str, str], Record]
) -> dict[tuple[str, str, str], Record]:
    parsed, merged, get_key = diff.parsed, {}, itemgetter("p", "c", "t")
    rows = diff.fetch_rows("cycle_id", {cycles[r["p"], r["c"]]["id"] for r in parsed.transfers})
    stored = group_by(rows, itemgetter("cycle_id"))
    linked = group_by((record for record in parsed.embryos if "t" in record), get_key)
    listed, corrected_ids, addition_count = set(map(get_key, parsed.transfers)), set[int](), 0
    for record in parsed.transfers:
        cycle, embryos = cycles[record["p"], record["c"]], linked.get(get_key(record), [])
        by_date = {str(row["transfer_date"] or ""): row for row in stored.get(cycle["id"], ())}
        old = by_date.get(record["t"])
        if old is None and by_date and ("" in by_date or not record["t"]):
            problem = "cannot be matched to the stored transfers. Date both."
            parsed.add_error(record, "transfer_date", problem)
        elif old is None and by_date:  # a stored transfer that the table omits may be this one
            unlisted = [
                row
                for day, row in by_date.items()
                if (record["p"], record["c"], day) not in listed and row["id"] not in corrected_ids
            ]
            ids = {embryo["stored"]["transfer_id"] for embryo in embryos if "stored" in embryo}
            same = [row for row in unlisted if row["id"] in ids]
            same = same or [row for row in unlisted if is_same_transfer(record, row)]
            if len(same) > 1:
                problem = "may correct several stored transfers. Change it in the workbench."
                parsed.add_error(record, "transfer_date", problem)
            old = next(iter(same), None)
            corrected_ids.update(row["id"] for row in same)
            addition_count += bool(unlisted and not same)
        if old is None and embryos:
            record.setdefault("embryos_transferred", len(embryos))
        transfer = diff.merge_record(record | {"cycle_id": cycle["id"]}, old)
        merged[get_key(record)] = transfer
        if (count := len(embryos)) > (transfer.get("embryos_transferred") or MAX_EMBRYOS):
            problem = f"is less than its {count} embryos. Say in a fate column which they were."
            parsed.add_error(transfer, "embryos_transferred", problem)
        _add_errors(parsed, transfer, consistency.find_transfer_errors(transfer, cycle.get("date")))
    if addition_count:
        parsed.notes.append(
            f"{addition_count:,} transfers are added to cycles that have another one on record. If "
            "one only corrects a date, change that in the workbench instead."
        )
    return merged


def _merge_embryos(
    diff: TableDiff, transfers: Mapping[tuple[str, str, str], Record], scale: Sequence[str]
) -> None:
    parsed = diff.parsed
    normalize_grade = cache(lambda text: consistency.normalize_grade(text, scale))
    has_events = not parsed.headers.keys().isdisjoint(EVENTS)
    for record in parsed.embryos:
        old, record["key"] = record.pop("stored", None), record["e"]
        if "t" in record:
            record["transfer_id"] = transfers[record["p"], record["c"], record["t"]]["id"]
        fates = (old and old["fate"], record.get("fate"))
        if fates[1] == "available":  # in culture or frozen
            record["fate"] = fates[0] if is_available(fates[0]) else Fate.CULTURE.value
        elif fates == (Fate.DISCARDED, Fate.NON_VIABLE):  # format 2 stored both as discarded
            del record["fate"]
        try:
            if "grade" in record and not (old and old["grade"] == record["grade"]):
                record["grade"] = normalize_grade(record["grade"])
            is_retested = old and any(record.get(n, old[n]) != old[n] for n in fields.GENETIC)
            if is_retested and has_genetic_result(old):
                record |= merge_genetic_results(old, record)
        except InvalidFields as error:
            _add_errors(parsed, record, iter(error.problems.items()))
        embryo = diff.merge_record(record, old)
        if has_events:
            _add_errors(parsed, embryo, consistency.find_event_errors(embryo))


def _save_diffs(
    tx: Transaction, parsed: ParsedImport, diffs: list[TableDiff], patient_map: Mapping[str, Record]
) -> None:
    patients, cycles, _, embryos = diffs
    cycle_ids = {r["cycle_id"] for r in (*embryos.added, *(r for r, _, _ in embryos.changed))}
    # A cohort that had no embryo has no ranking to store; it is ranked on first access.
    reordered = sorted(
        cycle_ids & {row["cycle_id"] for row in embryos.fetch_rows("cycle_id", cycle_ids)}
    )
    for id in reordered:
        store_initial_ranking(tx, id)
    for diff in diffs:
        diff.apply_changes()
    for id in reordered:
        refresh_ranking(tx, id, "Import")
    refresh_model_rankings(tx, [old["id"] for _, old, _ in cycles.changed])
    renamed = [*patients.added, *(patient_map[record["p"]] for record, _, _ in patients.changed)]
    index_patients(tx, {patient["id"]: patient for patient in renamed})
    audit_changes: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for diff in diffs:
        for owner, count in Counter(record["p"] for record in diff.added).items():
            audit_changes[owner][f"{diff.table.name} added"] = count
        for record, old, new in diff.changed:
            for name, value in new.items():
                subject = f"{diff.table.name[:-1]} {old['id']} {name}"
                audit_changes[record["p"]][subject] = (old[name], value)
    entry = {"by": tx.actor.name, "action": "import", "subject": parsed.name, "reason": ""}
    entries = [
        entry | {"patient_id": patient_map[p]["id"], "changes": to_json(d).decode()}
        for p, d in audit_changes.items()
    ]
    tx.execute_many(schema.audit.insert(), entries)
