"""Routes for the counselling form, its predictions and the patient handouts."""

from collections.abc import Callable
from datetime import date
from typing import Literal

from fastapi import APIRouter
from starlette.responses import RedirectResponse, Response

from ivfkit.api.clinic.advice import FIELDS, PatientAdvisor
from ivfkit.clinic import fields, settings
from ivfkit.clinic.errors import InvalidFields
from ivfkit.clinic.quality import predictions
from ivfkit.clinic.records import cohorts, consultation, patients
from ivfkit.clinic.records.transfer_report import OUTCOMES
from ivfkit.domain.errors import InputError
from ivfkit.prognosis.handout import render_counsel_handout, render_transfer_handout
from ivfkit.prognosis.live_birth.report import build_counsel_document
from ivfkit.prognosis.scorecard.report import build_scorecard_document
from ivfkit.prognosis.transfer.report import build_transfer_document
from ivfkit.reports.document import Caution, Document
from ivfkit.web.dependencies import CounselContext, Id, RequestContext
from ivfkit.web.labels import format_option_name
from ivfkit.web.rendering import build_download_response

router = APIRouter()

_FIELD_GROUPS = {
    "The patient": ("age", "bmi", "donor_eggs", "donor_age"),
    "History": ("previous_cycles", "previous_pregnancies", "previous_births"),
    "Ovarian reserve": ("amh", "afc", "fsh"),
    "Diagnoses": fields.DIAGNOSES,
    "After retrieval": ("oocytes", "endometrium", "icsi"),
    "At transfer": ("stage", "embryos_available", "grade", "second_grade"),
}


def _render_form(ctx: RequestContext, **values: object) -> Response:
    groups = {title: [FIELDS[name] for name in names] for title, names in _FIELD_GROUPS.items()}
    values = {"defaults": {}, "cycle": None, "predictions": (), "fresh_expired": False} | values
    values |= {"groups": groups, "outcomes": OUTCOMES}
    return ctx.render_page("counsel.html", "Counselling", **values)


@router.get("/counsel")
def show_anonymous_form(ctx: CounselContext) -> Response:
    return _render_form(ctx)


@router.get("/patients/{patient_id}/counsel")
def show_patient_form(ctx: CounselContext, patient_id: Id) -> Response:
    chart = patients.get_chart(*ctx.caller, patient_id)
    if chart.planned:
        return RedirectResponse(f"/cycles/{chart.planned.id}/counsel", 303)
    defaults = consultation.get_pretreatment_defaults(chart)
    return _render_form(ctx, patient=chart.patient, defaults=defaults)


@router.get("/cycles/{cycle_id}/counsel")
def show_cycle_form(ctx: CounselContext, cycle_id: Id) -> Response:
    blind_grading = settings.get_blind_grading(*ctx.caller)
    cohort = cohorts.get_cohort(*ctx.caller, cycle_id, grade_first=blind_grading)
    return _render_form(
        ctx,
        patient=cohort.patient,
        cycle=cohort.cycle,
        defaults=consultation.get_cycle_defaults(cohort),
        predictions=predictions.list_predictions(*ctx.caller, cycle_id),
        fresh_expired=not fields.is_fresh(date.today(), cohort.cycle.date),
    )


def _create_advisor(ctx: RequestContext) -> PatientAdvisor:
    return PatientAdvisor(*ctx.caller, ctx.get_values(FIELDS))


def _create_validated_advisor(ctx: RequestContext) -> PatientAdvisor:
    """Return the advisor. If it has no probability, raise before any value is saved."""
    advisor = _create_advisor(ctx)
    _ = advisor.chance
    return advisor


def _build_document_or_caution(title: str, build_document: Callable[[], Document]) -> Document:
    """Return the document, or its `InputError` as a caution, so that the others still render."""
    try:
        return build_document()
    except InvalidFields:
        raise
    except InputError as error:
        return Document(title, [Caution(error.format_message(format_option_name))])


@router.post("/counsel")
def show_predictions(ctx: CounselContext) -> Response:
    advisor = _create_advisor(ctx)
    documents = {
        "birth": build_counsel_document(advisor.predict_live_birth()),
        "transfer": _build_document_or_caution(
            "One embryo or two", lambda: build_transfer_document(advisor.predict_transfer())
        ),
        "scorecard": _build_document_or_caution(
            "Scorecard", lambda: build_scorecard_document(advisor.compute_scorecard())
        ),
    }
    ids = {kind: ctx.get_optional_integer(f"{kind}_id") for kind in ("cycle", "patient")}
    save_url = next((f"/{kind}s/{ids[kind]}/counsel" for kind in ids if ids[kind]), None)
    return ctx.render_page("advice.html", "", documents=documents, save_url=save_url)


@router.post("/handouts/{subject}")
def download_handout(ctx: CounselContext, subject: Literal["birth", "transfer"]) -> Response:
    advisor = _create_advisor(ctx)
    if subject == "birth":
        pdf = render_counsel_handout(advisor.predict_live_birth())
        return build_download_response(pdf, "chance-of-a-baby.pdf")
    pdf = render_transfer_handout(advisor.predict_transfer())
    return build_download_response(pdf, "one-embryo-or-two.pdf")


@router.post("/cycles/{cycle_id}/counsel")
def store_cycle_prediction(ctx: CounselContext, cycle_id: Id) -> Response:
    advisor = _create_validated_advisor(ctx)
    consultation.save_cycle_values(*ctx.caller, cycle_id, ctx.version, ctx.get_values(FIELDS))
    advisor.store_prediction(cycle_id)
    return ctx.report_success("The prediction and its inputs are saved on the cycle.")


@router.post("/patients/{patient_id}/counsel")
def store_planned_cycle_prediction(ctx: CounselContext, patient_id: Id) -> Response:
    advisor = _create_validated_advisor(ctx)
    cycle = consultation.plan_cycle(*ctx.caller, patient_id, ctx.get_values(FIELDS))
    advisor.store_prediction(cycle.id)
    message = "The prediction and its inputs are saved on a planned cycle."
    return ctx.report_success(message, f"/cycles/{cycle.id}/counsel")
