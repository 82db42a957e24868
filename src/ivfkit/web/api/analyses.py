"""API routes for counselling, quality and data exchange. Responses equal the CLI's `--json`."""

from datetime import date
from functools import partial
from typing import Any

from fastapi import APIRouter
from starlette.responses import Response

from ivfkit.api.clinic.advice import FIELDS, PatientAdvisor
from ivfkit.clinic import audit
from ivfkit.clinic.exchange.exporter import export_table
from ivfkit.clinic.exchange.importer import ImportResult
from ivfkit.clinic.quality.indicators import compute_clinic_kpis
from ivfkit.clinic.quality.predictions import StoredPrediction
from ivfkit.evidence.agreement.analysis import Agreement
from ivfkit.evidence.kpi.analysis import Kpis
from ivfkit.evidence.meta.synthesis import MetaAnalysis
from ivfkit.evidence.validation.results import Validation
from ivfkit.prognosis.live_birth.prediction import Counsel
from ivfkit.prognosis.scorecard.scoring import PatientScore
from ivfkit.prognosis.transfer.prediction import TransferAdvice
from ivfkit.web import forms
from ivfkit.web.api import openapi
from ivfkit.web.api.openapi import describe_route
from ivfkit.web.dependencies import (
    AuditContext,
    CounselContext,
    ExchangeContext,
    Id,
    OptionalId,
    QualityContext,
    ViewContext,
)
from ivfkit.web.errors import API_PREFIX
from ivfkit.web.labels import ANALYSIS_OPTIONS, TABLE_OPTIONS
from ivfkit.web.rendering import build_json_response, build_table_response

router = APIRouter(prefix=API_PREFIX, tags=["analyses"])

_PatientValues = openapi.define_body_type("PatientValues", FIELDS)
_IMPORT_FORM = ("file", "preview", "update", "sheet", "columns")
_describe_advice = partial(describe_route, body=_PatientValues)


def _create_advisor(ctx: CounselContext) -> PatientAdvisor:
    values = openapi.get_set_fields(ctx.decode_json(_PatientValues), FIELDS)
    return PatientAdvisor(*ctx.caller, values)


def _describe_analysis(result_type: type, analysis: str) -> dict[str, Any]:
    return describe_route(result_type, form=("file", *ANALYSIS_OPTIONS[analysis], *TABLE_OPTIONS))


@router.post("/counsel", operation_id="counsel", **_describe_advice(list[Counsel]))
def predict_live_birth(ctx: CounselContext) -> Response:
    return build_json_response(_create_advisor(ctx).predict_live_birth())


@router.post("/scorecard", operation_id="scorecard", **_describe_advice(list[PatientScore]))
def compute_scorecard(ctx: CounselContext) -> Response:
    return build_json_response(_create_advisor(ctx).compute_scorecard())


@router.post(
    "/transfer", operation_id="one_embryo_or_two", **_describe_advice(list[TransferAdvice])
)
def predict_transfer(ctx: CounselContext) -> Response:
    return build_json_response(_create_advisor(ctx).predict_transfer())


@router.post(
    "/cycles/{cycle_id}/counsel",
    operation_id="keep_prediction",
    **_describe_advice(StoredPrediction, status=201),
)
def store_prediction(ctx: CounselContext, cycle_id: Id) -> Response:
    """Store the live-birth probability and the model name on the cycle, and return them."""
    return build_json_response(_create_advisor(ctx).store_prediction(cycle_id), 201)


@router.post("/validate", operation_id="validate", **_describe_analysis(Validation, "validate"))
def validate_score(ctx: QualityContext) -> Response:
    return build_json_response(forms.analyse_table(ctx, "validate"))


@router.post("/meta", operation_id="meta", **_describe_analysis(MetaAnalysis, "meta"))
def run_meta_analysis(ctx: QualityContext) -> Response:
    return build_json_response(forms.analyse_table(ctx, "meta"))


@router.post("/agreement", operation_id="agreement", **_describe_analysis(Agreement, "agreement"))
def compute_agreement(ctx: QualityContext) -> Response:
    return build_json_response(forms.analyse_table(ctx, "agreement"))


@router.post("/kpi", operation_id="kpi_of_table", **_describe_analysis(Kpis, "kpi"))
def compute_table_kpis(ctx: QualityContext) -> Response:
    return build_json_response(forms.analyse_table(ctx, "kpi"))


@router.get("/kpi", operation_id="kpi_of_records", **describe_route(Kpis))
def compute_record_kpis(
    ctx: QualityContext,
    start: date | None = None,
    end: date | None = None,
    all_cycles: bool = False,
) -> Response:
    ctx.acquire_large_request_slot()
    kpis = compute_clinic_kpis(*ctx.caller, start=start, end=end, all_cycles=all_cycles)
    return build_json_response(kpis)


@router.post("/import", **describe_route(ImportResult, form=_IMPORT_FORM))
def import_table(ctx: ExchangeContext) -> Response:
    """Import the table and return the changes. The import is atomic and idempotent."""
    return build_json_response(forms.import_table(ctx, preview=ctx.get_boolean("preview")))


@router.get("/export", **describe_route("text/csv"))
def export_records(
    ctx: ExchangeContext, identified: bool = False, by_cycle: bool = False
) -> Response:
    ctx.acquire_large_request_slot()
    get_frame = partial(export_table, *ctx.caller, identified=identified, by_cycle=by_cycle)
    return build_table_response(get_frame, "records", "csv")


@router.get("/audit", operation_id="audit_trail", **describe_route(list[audit.AuditEntry]))
def list_audit_entries(
    ctx: AuditContext, patient_id: OptionalId = None, before: OptionalId = None
) -> Response:
    """Return the newest 100 entries. For the next page, pass the last entry's id as `before`."""
    entries = audit.list_entries(*ctx.caller, patient_id=patient_id, before=before)
    return build_json_response(entries)


@router.get("/openapi.json", include_in_schema=False)
def get_openapi_document(ctx: ViewContext) -> Response:
    return build_json_response(openapi.build_openapi_document(ctx.request.app))
