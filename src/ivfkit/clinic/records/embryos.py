"""Embryo records: confirmed values, with the models' proposals kept separate."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa

from ivfkit.clinic.db.schema import confirmations, embryos, not_removed, proposals, uploads
from ivfkit.clinic.fields import EMBRYO, MORPHOLOGY, Fate
from ivfkit.clinic.records.embryo_values import is_available
from ivfkit.clinic.store import Row, Transaction
from ivfkit.domain.columns import EVENTS
from ivfkit.domain.events import Event
from ivfkit.grading.results import GradingResult
from ivfkit.io.image_discovery import make_natural_sort_key
from ivfkit.timelapse.results import Annotation

PROPOSAL_COLUMNS = [column for column in proposals.c if column.name != "frames"]


@dataclass(frozen=True)
class Proposal:
    """A model's result. Paths are relative to the upload; `annotation` omits the frames.

    `span_px` and `source_px` describe the stored crop, and are `None` without one.
    """

    id: int
    embryo_id: int
    upload_id: int
    model: str
    at: datetime
    source: str
    graded: GradingResult | None
    annotation: Annotation | None
    has_overlay: bool
    span_px: float | None
    source_px: int | None

    @property
    def values(self) -> dict[str, str | float]:
        """The proposed values, keyed as in `fields.CONFIRMED`."""
        events = self.annotation.events if self.annotation else {}
        values_by_key: dict[str, str | float] = {
            Event(n).column: e.estimate for n, e in events.items()
        }
        if self.graded and self.graded.grade:
            values_by_key["grade"] = self.graded.grade
        return values_by_key

    @property
    def likeliest_grade(self) -> str | None:
        """The most probable single grade, where the proposed one may be a range."""
        if self.graded and self.graded.grade and (parts := self.graded.gardner):
            return "".join(c.likeliest for c in (parts.expansion, parts.icm, parts.te) if c)
        return self.graded.grade if self.graded else None


@dataclass(frozen=True)
class Embryo:
    """`grade` and `events` hold only values that a user entered or confirmed.

    `proposal` is the latest with a grading, and `recording` the latest with an annotation.
    `unconfirmed` lists their items that await review. A later upload reopens the grade and
    each event marked as not seen; a re-run does not.
    """

    id: int
    cycle_id: int
    embryo: str
    fate: Fate
    day: int | None
    pn: int | None
    pgt: str | None
    grade: str | None
    events: Mapping[str, float]
    transfer_id: int | None
    version: int
    proposal: Proposal | None
    recording: Proposal | None
    unconfirmed: tuple[str, ...]
    micropronucleus: bool | None = None
    mosaic_level: str | None = None
    pgt_m: str | None = None
    pgt_sr: str | None = None
    karyotype: str | None = None
    morphology: Mapping[str, Any] = field(default_factory=dict)

    @property
    def pn_label(self) -> str | None:
        """The number of pronuclei, as `2.1` if there is a micropronucleus."""
        return None if self.pn is None else f"{self.pn}{'.1' * bool(self.micropronucleus)}"

    @property
    def pgt_label(self) -> str | None:
        """All genetic results, such as `low mosaic, PGT-M carrier`."""
        ploidy = " ".join(filter(None, (self.mosaic_level, self.pgt)))
        tests = (self.pgt_m and f"PGT-M {self.pgt_m}", self.pgt_sr and f"PGT-SR {self.pgt_sr}")
        results = ", ".join(filter(None, (ploidy, *tests))).replace("_", " ")
        return " ".join(filter(None, (results, self.karyotype and f"[{self.karyotype}]"))) or None

    @property
    def grade_label(self) -> str | None:
        """The confirmed grade, marked if it predates the latest image."""
        earlier = self.grade and "grade" in self.unconfirmed
        return f"{self.grade} (earlier image)" if earlier else self.grade

    @property
    def available(self) -> bool:
        return is_available(self.fate)


def decode_json[T](text: str | None, result_type: type[T]) -> T | None:
    return (
        None if text is None else msgspec.json.decode(text, type=result_type, dec_hook=_decode_path)
    )


def _decode_path(_: type, value: Any) -> Path:
    return Path(value)


def build_proposal(row: Row) -> Proposal:
    return Proposal(
        **{name: row[name] for name in ("id", "embryo_id", "upload_id", "model", "at", "source")},
        graded=decode_json(row["graded"], GradingResult),
        annotation=decode_json(row["annotation"], Annotation),
        has_overlay=row["overlay"] is not None,
        span_px=row["span_px"],
        source_px=row["source_px"],
    )


def load_embryos(tx: Transaction, cycle_id: int) -> tuple[Embryo, ...]:
    """Return the embryos of `cycle_id` in natural order of their labels."""
    rows = tx.find_rows(embryos, embryos.c.cycle_id == cycle_id, not_removed)
    active = (
        sa.select(*PROPOSAL_COLUMNS)
        .join(uploads)
        .where(uploads.c.cycle_id == cycle_id, ~uploads.c.withdrawn)
    )
    latest: dict[tuple[int, str], Row] = {}
    # A re-run of an old upload must not supersede the proposal of a newer upload.
    for row in tx.fetch_all(active.order_by(proposals.c.upload_id, proposals.c.id)):
        latest |= {
            (row["embryo_id"], result_type): row
            for result_type in ("graded", "annotation")
            if row[result_type]
        }
    confirmed: defaultdict[int, dict[str, int | None]] = defaultdict(dict)
    for (id, item), upload_id in get_confirmation_sources(tx, cycle_id).items() if latest else ():
        confirmed[id][item] = upload_id
    values_by_key = {key: build_proposal(row) for key, row in latest.items()}
    return tuple(
        _build_embryo(
            row,
            values_by_key.get((id, "graded")),
            values_by_key.get((id, "annotation")),
            confirmed[id],
        )
        for row in sorted(rows, key=lambda row: make_natural_sort_key(row["embryo"]))
        if (id := row["id"])
    )


def get_confirmation_sources(tx: Transaction, cycle_id: int) -> dict[tuple[int, str], int | None]:
    """Return {(embryo id, item): id of the upload displayed at its last confirmation}."""
    c = confirmations.c
    history = sa.select(c.embryo_id, c.item, proposals.c.upload_id).select_from(confirmations)
    history = history.join(embryos).outerjoin(proposals, proposals.c.id == c.proposal_id)
    rows = tx.connection.execute(
        history.where(embryos.c.cycle_id == cycle_id, not_removed).order_by(c.id)
    )
    return {(id, item): upload_id for id, item, upload_id in rows}


def _build_embryo(
    row: Row,
    proposal: Proposal | None,
    recording: Proposal | None,
    confirmed: Mapping[str, int | None],
) -> Embryo:
    proposed = {"grade": proposal} if proposal else {}
    if recording:
        proposed |= {item: recording for item in recording.values if item != "grade"}

    def is_unconfirmed(item: str) -> bool:
        if (upload_id := confirmed.get(item)) is None:
            return row[item] is None
        # An embryo's grade changes as it grows, and the time of an event does not.
        return upload_id < proposed[item].upload_id and (item == "grade" or row[item] is None)

    return Embryo(
        **{name: row[name] for name in ("id", "cycle_id", "grade", *EMBRYO) if name != "fate"},
        morphology={name: row[name] for name in MORPHOLOGY if row[name] is not None},
        fate=Fate(row["fate"] or Fate.CULTURE),
        events={name: row[name] for name in EVENTS if row[name] is not None},
        transfer_id=row["transfer_id"],
        version=row["version"],
        proposal=proposal,
        recording=recording,
        unconfirmed=tuple(filter(is_unconfirmed, proposed)),
    )


def load_embryo(tx: Transaction, row: Row) -> Embryo:
    return next(e for e in load_embryos(tx, row["cycle_id"]) if e.id == row["id"])
