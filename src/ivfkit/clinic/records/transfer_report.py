"""The one-page transfer report: its data from the records, and its PDF."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date

import msgspec
import sqlalchemy as sa

from ivfkit.clinic.access import Actor
from ivfkit.clinic.audit import build_patient_filter
from ivfkit.clinic.db.schema import audit, cycles, transfers
from ivfkit.clinic.fields import Fate, is_fresh
from ivfkit.clinic.media import proposals
from ivfkit.clinic.quality import predictions
from ivfkit.clinic.records import cohorts
from ivfkit.clinic.records.embryos import Embryo
from ivfkit.clinic.store import Clinic
from ivfkit.domain.estimate import Estimate
from ivfkit.reports.embedded_images import render_image_row
from ivfkit.reports.natural_frequencies import format_per_100

OUTCOMES = {
    "fresh_live_birth": "a live birth from the fresh transfer, per cycle started",
    "live_birth": "a live birth from this transfer",
    "pregnancy": "a clinical pregnancy from this transfer",
}
_COUNTS = {"oocytes": "collected", "fertilised": "fertilised", "blastocysts": "day-5 blastocysts"}
_UNKNOWN = "not recorded"


@dataclass(frozen=True)
class TransferredEmbryo:
    """`ranked_on` names the model if the rank used an unconfirmed proposal."""

    embryo: str
    grade: str | None
    day: int | None
    pn: str | None
    pgt: str | None
    rank: int | None
    tied: bool
    ranked_on: str | None
    jpeg: bytes | None = field(repr=False)


@dataclass(frozen=True)
class CounsellingSummary:
    outcome: str
    chance: Estimate
    model: str
    on: date


@dataclass(frozen=True, kw_only=True)
class TransferReport:
    """`frozen` and `in_culture` are current counts of the cycle's other embryos."""

    patient_id: int
    patient: str
    name: str | None
    born: date | None
    cycle: str
    retrieved: date | None
    transferred: date | None
    operator: str | None
    stage: str | None
    count: int | None
    counts: Mapping[str, int | None]
    embryos: tuple[TransferredEmbryo, ...]
    frozen: int
    in_culture: int
    policy: str | None
    override: str | None
    reason: str
    counselled: CounsellingSummary | None
    printed_by: str
    synthetic: bool


def format_date(day: date | None) -> str:
    """Return `day` with an abbreviated month name, which is unambiguous in any locale."""
    return f"{day.day} {day:%b %Y}" if day else _UNKNOWN


def render_transfer_pdf(report: TransferReport) -> bytes:
    from ivfkit.reports.pdf import compile_typst

    eggs = [f"{n} {_COUNTS[name]}" for name, n in report.counts.items() if n is not None]
    data = {
        "title": "Embryo transfer report",
        "synthetic": report.synthetic,
        "patient": [
            ("Name", report.name or _UNKNOWN),
            ("Patient number", report.patient),
            ("Date of birth", format_date(report.born)),
        ],
        "transfer": [
            ("Date of transfer", format_date(report.transferred)),
            (
                "Embryos transferred",
                f"{report.count or _UNKNOWN}, {report.stage or 'unknown'} stage",
            ),
            ("Transferred by", report.operator or _UNKNOWN),
            ("Cycle", report.cycle),
            ("Date of retrieval", format_date(report.retrieved)),
            ("Eggs", ", ".join(eggs) or _UNKNOWN),
        ],
        "embryos": [_format_embryo(embryo) for embryo in report.embryos],
        "notes": list(_iter_notes(report)),
        "printed": f"Printed on {format_date(date.today())} by {report.printed_by}.",
    }
    return compile_typst("transfer.typ", data)


def _format_embryo(embryo: TransferredEmbryo) -> dict[str, object]:
    attributes = {
        "Grade": embryo.grade or "not confirmed",
        "Day": _UNKNOWN if embryo.day is None else str(embryo.day),
        "Pronuclei": embryo.pn or _UNKNOWN,
        "PGT": embryo.pgt or "untested",
        "Rank": f"{embryo.rank or 'not ranked'}{' (tie)' * embryo.tied}",
    }
    picture = render_image_row([embryo.jpeg], 100) if embryo.jpeg else None
    return {"label": embryo.embryo, "facts": list(attributes.items()), "picture": picture}


def _iter_notes(report: TransferReport) -> Iterator[tuple[str, str]]:
    yield "Other embryos today", f"{report.frozen} frozen, {report.in_culture} in culture"
    if report.policy:
        text = f"By the {report.policy} policy, as it stood when the transfer was recorded."
        if models := sorted({e.ranked_on for e in report.embryos if e.ranked_on}):
            text += f" It rested on unconfirmed proposals from {', '.join(models)}."
        yield "Order", text
    if report.override:
        yield "Order overridden", report.override
    if report.reason:
        yield "Reason for this choice", report.reason
    if counselling := report.counselled:
        chance = (
            f"{format_per_100(counselling.chance)} out of 100 for {OUTCOMES[counselling.outcome]}"
        )
        yield f"Counselled {format_date(counselling.on)}", f"{chance}. Model: {counselling.model}."


def build_transfer_report(clinic: Clinic, actor: Actor, transfer_id: int) -> TransferReport:
    """Return the report, with confirmed grades and the ranking stored with the transfer."""
    with clinic.begin_read(actor) as tx:
        cycle = tx.get_row(cycles, tx.get_row(transfers, transfer_id)["cycle_id"])
        entry = tx.fetch_first(
            sa.select(audit).where(
                build_patient_filter(tx, cycle["patient_id"]),
                audit.c.action == "add transfer",
                audit.c.subject == f"transfer {transfer_id}",
            )
        )
    cohort = cohorts.get_cohort(clinic, actor, cycle["id"])
    transfer = next(item for item in cohort.transfers if item.id == transfer_id)
    order_id = msgspec.json.decode(entry["changes"]).get("order") if entry else None
    history = cohorts.list_rankings(clinic, actor, cycle["id"])
    order = next((item for item in history if item.id == order_id), None)
    entries = {ranked.embryo_id: ranked for ranked in order.places} if order else {}

    def describe_embryo(embryo: Embryo) -> TransferredEmbryo:
        proposal, ranked = embryo.proposal, entries.get(embryo.id)
        file = (
            proposals.get_image_path(clinic, actor, proposal.id)
            if proposal and proposal.span_px
            else None
        )
        return TransferredEmbryo(
            *(embryo.embryo, embryo.grade_label, embryo.day, embryo.pn_label, embryo.pgt_label),
            rank=ranked.rank if ranked else None,
            tied=bool(ranked and ranked.tied_with),
            ranked_on=ranked.model if ranked else None,
            jpeg=file.read_bytes() if file else None,
        )

    fates = Counter(embryo.fate for embryo in cohort.embryos)
    stored_predictions = predictions.list_predictions(clinic, actor, cycle["id"])
    # A prediction without a transfer_id applies only to the fresh transfer.
    transfer_ids = (
        (None, transfer_id) if is_fresh(transfer.transfer_date, cycle["date"]) else (transfer_id,)
    )
    counselling = next(
        (
            CounsellingSummary(
                item.outcome, item.probability, item.model, item.at.astimezone().date()
            )
            for item in stored_predictions
            if item.transfer_id in transfer_ids
        ),
        None,
    )
    return TransferReport(
        patient_id=cohort.patient.id,
        patient=cohort.patient.patient,
        name=cohort.patient.name,
        born=cohort.patient.born,
        cycle=cohort.cycle.cycle,
        retrieved=cohort.cycle.date,
        transferred=transfer.transfer_date,
        operator=transfer.transfer_operator,
        stage=transfer.stage,
        count=transfer.embryos_transferred,
        counts={name: cycle[name] for name in ("oocytes", "fertilised", "blastocysts")},
        embryos=tuple(describe_embryo(e) for e in cohort.embryos if e.transfer_id == transfer_id),
        frozen=fates[Fate.FROZEN],
        in_culture=fates[Fate.CULTURE],
        policy=order.rules if order else None,
        override=f"{order.reason} ({order.by})"
        if order and any(p.by_hand for p in order.places)
        else None,
        reason=entry["reason"] if entry else "",
        counselled=counselling,
        printed_by=actor.name,
        synthetic=clinic.synthetic,
    )
