"""Routes for laboratory indicators, prediction checks and analyses of uploaded tables."""

from datetime import date
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter
from starlette.responses import Response

from ivfkit.clinic.quality.indicators import compute_clinic_kpis
from ivfkit.clinic.quality.predictions import evaluate_predictions
from ivfkit.clinic.records.transfer_report import OUTCOMES
from ivfkit.evidence.agreement import report
from ivfkit.evidence.kpi import report as kpi
from ivfkit.evidence.meta.report import document as meta
from ivfkit.evidence.meta.report import frame as meta_rows
from ivfkit.evidence.validation import report as validation
from ivfkit.io.tables.reader import open_table
from ivfkit.reports.document import Document
from ivfkit.web import forms
from ivfkit.web.dependencies import QualityContext
from ivfkit.web.labels import ANALYSIS_OPTIONS
from ivfkit.web.rendering import build_download_response, build_json_response, build_table_response

router = APIRouter()

AnalysisName = Literal["validate", "meta", "kpi", "agreement"]
_REPORT_BUILDERS: dict[str, tuple[Any, Any]] = {
    "validate": (validation.build_validation_document, validation.build_validation_frame),
    "meta": (meta.build_meta_document, meta_rows.build_meta_frame),
    "kpi": (kpi.build_kpi_document, kpi.build_kpi_frame),
    "agreement": (report.build_agreement_document, report.build_agreement_frame),
}


def _build_report_response(analysis: str, result: object, stem: str, suffix: str) -> Response:
    build_document, build_frame = _REPORT_BUILDERS[analysis]
    if suffix != "pdf":
        return build_table_response(partial(build_frame, result), stem, suffix)
    from ivfkit.reports.pdf import to_pdf

    return build_download_response(to_pdf(build_document(result)), f"{stem}.pdf")


@router.get("/quality")
def show_indicators(
    ctx: QualityContext,
    start: date | None = None,
    end: date | None = None,
    all_cycles: bool = False,
    indicator: str = "",
    form: str = "",
) -> Response:
    end = end or date.today()
    start = start or date(max(1, end.year - 1), end.month, 1)
    result = compute_clinic_kpis(*ctx.caller, start=start, end=end, all_cycles=all_cycles)
    if form:
        return _build_report_response("kpi", result, "indicators", form)
    by_name = {item.name: item for item in result.indicators}
    selected = by_name.get(indicator) or next(iter(by_name.values()), None)
    return ctx.render_page(
        "indicators.html",
        "Indicators",
        period={"start": start, "end": end, "all_cycles": all_cycles},
        indicators=result.indicators,
        selected=selected,
        summary=kpi.build_kpi_document(result, detail=False),
        detail=Document("", list(kpi.build_indicator_blocks(selected)) if selected else []),
    )


@router.get("/quality/predictions")
def show_prediction_checks(ctx: QualityContext) -> Response:
    checks = [
        (check, check.validation and validation.build_validation_document(check.validation))
        for check in evaluate_predictions(*ctx.caller)
    ]
    title = "Predicted against observed"
    return ctx.render_page("predictions.html", title, checks=checks, outcomes=OUTCOMES)


@router.get("/evidence/{analysis}")
def show_table_form(ctx: QualityContext, analysis: AnalysisName) -> Response:
    variables = {"options": ANALYSIS_OPTIONS[analysis], "boolean_options": forms.BOOLEAN_OPTIONS}
    return ctx.render_page("evidence.html", "Analyse a table", analysis=analysis, **variables)


@router.post("/evidence/{analysis}")
def analyse_table(ctx: QualityContext, analysis: AnalysisName) -> Response:
    result = forms.analyse_table(ctx, analysis)
    if suffix := ctx.get_text("form"):
        return _build_report_response(analysis, result, analysis, suffix)
    build_document, _ = _REPORT_BUILDERS[analysis]
    return ctx.render_page("result.html", "", document=build_document(result), downloads=True)


@router.post("/table-headers")
def list_table_headers(ctx: QualityContext) -> Response:
    table = open_table(ctx.prepare_upload(), **forms.parse_options(ctx, "sheet"))
    return build_json_response(table.headers)
