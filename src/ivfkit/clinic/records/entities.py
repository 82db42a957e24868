"""Patient, cycle and transfer records, and their construction from rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

from ivfkit.clinic import fields
from ivfkit.clinic.db import schema
from ivfkit.clinic.errors import NotFound
from ivfkit.clinic.store import Row, Transaction


@dataclass(frozen=True)
class Patient:
    """`patient` is the clinic's own number. Imported records may lack a name or date of birth."""

    id: int
    patient: str
    name: str | None
    born: date | None
    version: int


@dataclass(frozen=True)
class Cycle:
    """`date` is the day of retrieval. `values` has every field of `fields.CYCLE`."""

    id: int
    patient_id: int
    cycle: str
    date: date | None
    values: Mapping[str, Any]
    to_review: int
    version: int


@dataclass(frozen=True)
class Transfer:
    """An outcome of `None` is unknown. Only an imported transfer can lack its date."""

    id: int
    cycle_id: int
    transfer_date: date | None
    transfer_operator: str | None
    stage: str | None
    embryos_transferred: int | None
    sacs: int | None
    pregnancy: bool | None
    live_birth: bool | None
    babies: int | None
    version: int

    @property
    def outcomes(self) -> tuple[bool | None, bool | None]:
        return infer_outcomes(self.sacs, self.pregnancy, self.live_birth, self.babies)


def infer_outcomes(
    sacs: int | None, pregnancy: bool | None, live_birth: bool | None, babies: int | None
) -> tuple[bool | None, bool | None]:
    """Return (pregnancy, live birth), as entered or as implied by `sacs` and `babies`."""
    birth = live_birth if babies is None else babies > 0
    if pregnancy is None and (birth or sacs is not None):
        pregnancy = bool(birth or sacs)
    return pregnancy, False if pregnancy is False else birth


def build_patient(row: Row) -> Patient:
    return Patient(row["id"], row["patient"], row["name"], row["born"], row["version"])


def build_cycle(row: Row) -> Cycle:
    values = {name: row[name] for name in fields.CYCLE}
    identifiers = (row["id"], row["patient_id"], row["cycle"], row["date"])
    return Cycle(*identifiers, values, row["to_review"], row["version"])


def build_transfer(row: Row) -> Transfer:
    return Transfer(**dict(row))


def is_removed(embryo: Row) -> bool:
    return bool(embryo["key"].startswith(schema.REMOVED_PREFIX))


def get_embryo_row(tx: Transaction, embryo_id: int) -> Row:
    if is_removed(row := tx.get_row(schema.embryos, embryo_id)):
        raise NotFound("This embryo was removed. The audit trail says by whom, and why.")
    return row


def lock_embryo(tx: Transaction, embryo_id: int) -> tuple[Row, Row]:
    """Return the embryo row and its cycle row, locked: every change to a cohort holds that lock."""
    cycle = tx.get_row(schema.cycles, tx.get_row(schema.embryos, embryo_id)["cycle_id"], lock=True)
    return get_embryo_row(tx, embryo_id), cycle
