"""Routes for transfers, their outcomes and their reports."""

from fastapi import APIRouter
from starlette.responses import Response

from ivfkit.clinic import fields
from ivfkit.clinic.errors import InvalidFields
from ivfkit.clinic.records import transfers
from ivfkit.clinic.records.transfer_report import build_transfer_report, render_transfer_pdf
from ivfkit.web.dependencies import EditContext, Id, ViewContext
from ivfkit.web.pages.cohort import load_cohort_variables
from ivfkit.web.rendering import build_download_response

router = APIRouter()


@router.get("/cycles/{cycle_id}/transfers")
def list_transfers(ctx: ViewContext, cycle_id: Id) -> Response:
    return ctx.render_page("transfers.html", "Transfers", **load_cohort_variables(ctx, cycle_id))


@router.post("/cycles/{cycle_id}/transfers")
def record_transfer(ctx: EditContext, cycle_id: Id) -> Response:
    versions = {key: ctx.get_integer(f"version-{key}") for key in ctx.get_integers("embryos")}
    if not versions:
        raise InvalidFields({"embryos": "are required. Select each transferred embryo."})
    values = ctx.get_values(fields.TRANSFER)
    transfers.record_transfer(*ctx.caller, cycle_id, versions, values, ctx.reason)
    return ctx.report_success("The transfer is recorded.")


@router.post("/transfers/{transfer_id}")
def edit_transfer(ctx: EditContext, transfer_id: Id) -> Response:
    version, values = ctx.version, ctx.get_values(fields.TRANSFER)
    transfers.update_transfer(*ctx.caller, transfer_id, version, values, ctx.reason)
    return ctx.report_success("The transfer is saved.")


@router.post("/transfers/{transfer_id}/cancel")
def cancel_transfer(ctx: EditContext, transfer_id: Id) -> Response:
    transfers.cancel_transfer(*ctx.caller, transfer_id, ctx.version, ctx.reason)
    return ctx.report_success("The transfer is cancelled, and its embryos are available again.")


@router.get("/transfers/{transfer_id}/report")
def download_report(ctx: ViewContext, transfer_id: Id) -> Response:
    report = build_transfer_report(*ctx.caller, transfer_id)
    ctx.record_view(report.patient_id)
    return build_download_response(render_transfer_pdf(report), f"transfer-{transfer_id}.pdf")
