"""Routes for import, export and the audit trail."""

from contextlib import suppress
from functools import partial

from fastapi import APIRouter
from starlette.responses import Response

from ivfkit.clinic import audit
from ivfkit.clinic.errors import NotFound
from ivfkit.clinic.exchange.exporter import export_table
from ivfkit.clinic.exchange.import_report import build_import_document
from ivfkit.clinic.fields import validate_text
from ivfkit.clinic.records import patients
from ivfkit.web import forms
from ivfkit.web.dependencies import AuditContext, ExchangeContext, OptionalId
from ivfkit.web.rendering import build_table_response

router = APIRouter()

_AUDIT_PAGE_SIZE = 100


@router.get("/records")
def show_exchange_forms(ctx: ExchangeContext) -> Response:
    return ctx.render_page("records.html", "Import and export")


@router.post("/import")
def import_table(ctx: ExchangeContext) -> Response:
    result = forms.import_table(ctx, preview=not ctx.get_boolean("save"))
    document = build_import_document(result)
    return ctx.render_page("result.html", "", document=document, unsaved=not result.saved)


@router.post("/export")
def export_records(ctx: ExchangeContext) -> Response:
    identified, by_cycle = ctx.get_boolean("identified"), ctx.get_boolean("by_cycle")
    ctx.acquire_large_request_slot()
    get_frame = partial(export_table, *ctx.caller, identified=identified, by_cycle=by_cycle)
    stem = "records-identified" if identified else "records-de-identified"
    return build_table_response(get_frame, stem, ctx.get_text("form"))


@router.get("/audit")
def show_audit_trail(
    ctx: AuditContext, patient_id: OptionalId = None, by: str = "", before: OptionalId = None
) -> Response:
    patient = None
    with suppress(NotFound):  # the audit entries of a removed patient remain
        patient = patients.get_chart(*ctx.caller, patient_id).patient if patient_id else None
    by = validate_text("by", by, required=False)
    entries = audit.list_entries(
        *ctx.caller, patient_id=patient_id, by=by or None, before=before, limit=_AUDIT_PAGE_SIZE
    )
    variables = {"patient": patient, "patient_id": patient_id, "by": by, "entries": entries}
    has_next_page = len(entries) == _AUDIT_PAGE_SIZE
    return ctx.render_page("audit.html", "Audit trail", **variables, has_next_page=has_next_page)
