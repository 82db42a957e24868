"""The difference between imported records and one database table."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from ivfkit.clinic import fields
from ivfkit.clinic.db.bulk import bulk_insert, get_last_id
from ivfkit.clinic.exchange.import_parser import ParsedImport, Record
from ivfkit.clinic.fields import normalize_key
from ivfkit.clinic.store import Row, Transaction

_BATCH_SIZE = 5_000
_IMMUTABLE_FIELDS = frozenset({"name", "born", "transfer_id", *fields.CONFIRMED})
_UPDATE_REMEDY = "Correct the table, or use the update option to replace stored values."


@dataclass
class TableDiff:
    """Pending inserts and updates of `table`. Ids are allocated here, under the table lock."""

    tx: Transaction
    parsed: ParsedImport
    table: sa.Table
    update: bool
    added: list[Record] = field(default_factory=list)
    changed: list[tuple[Record, Row, Record]] = field(default_factory=list)
    unchanged: int = 0

    def __post_init__(self) -> None:
        self._last_id = get_last_id(self.tx, self.table)
        self._names = frozenset(self.table.c.keys()) - {"id", "key", "patient", "cycle", "embryo"}

    def fetch_rows(self, column: str, values: Collection[Any]) -> Iterator[Row]:
        keys = list(values) if self._last_id else []
        for start in range(0, len(keys), _BATCH_SIZE):
            condition = self.table.c[column].in_(keys[start : start + _BATCH_SIZE])
            yield from self.tx.fetch_all(self.table.select().where(condition))

    def merge_record(self, record: Record, old: Row | None) -> Record:
        """Queue the insert of `record`, or its changes to `old`; return the merged record."""
        if old is None:
            record["id"] = self._last_id + len(self.added) + 1
            self.added.append(record)
            return record
        new = {}
        for name in (name for name in record if name in self._names):
            stored_value, new_value = old[name], record[name]
            if stored_value == new_value or (
                isinstance(stored_value, str)
                and new_value
                and normalize_key(stored_value) == normalize_key(new_value)
            ):
                continue
            is_immutable = name in _IMMUTABLE_FIELDS or (name == "fate" and old["transfer_id"])
            if stored_value is not None and (is_immutable or not self.update):
                remedy = (
                    "Correct it in the table, or in the workbench."
                    if is_immutable
                    else _UPDATE_REMEDY
                )
                stored_text = "another transfer" if name == "transfer_id" else stored_value
                self.parsed.add_error(
                    record, name, f"differs from the record, which has {stored_text}. {remedy}"
                )
            new[name] = new_value
        if new:
            self.changed.append((record, old, new))
        else:
            self.unchanged += 1
        return {**record, **old, **new}

    def apply_changes(self) -> None:
        if self.added:
            names = sorted(set(self.table.c.keys()).intersection(set().union(*self.added)))
            bulk_insert(self.tx, self.table, names, (tuple(map(r.get, names)) for r in self.added))
        for _, old, new in self.changed:
            self.tx.update_versioned(self.table, old, old["version"], new)
