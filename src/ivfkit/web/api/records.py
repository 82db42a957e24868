"""API routes for patients, cycles, embryos and transfers."""

from datetime import date
from typing import Any

from fastapi import APIRouter
from starlette.responses import Response

from ivfkit.clinic.fields import CONFIRMED, CYCLE, EMBRYO, PATIENT, TRANSFER, UPLOAD
from ivfkit.clinic.jobs import job_queue
from ivfkit.clinic.records import cohorts, corrections, patients, review, transfers, worklist
from ivfkit.clinic.records.embryos import Embryo
from ivfkit.clinic.records.entities import Cycle, Patient, Transfer
from ivfkit.web import forms
from ivfkit.web.api.openapi import define_body_type, describe_route, get_set_fields
from ivfkit.web.dependencies import (
    EditContext,
    Id,
    MergeContext,
    ReviewContext,
    UploadContext,
    ViewContext,
)
from ivfkit.web.errors import API_PREFIX
from ivfkit.web.pages import media
from ivfkit.web.pages.transfers import download_report
from ivfkit.web.rendering import build_json_response

router = APIRouter(prefix=API_PREFIX, tags=["records"])

_EDIT_FIELDS = {"version": int, "reason": (str, "")}
_NewPatient = define_body_type("NewPatient", PATIENT)
_PatientEdit = define_body_type("PatientEdit", PATIENT, **_EDIT_FIELDS)
_Merge = define_body_type("Merge", {}, version=int, into=str, reason=str)
_NewCycle = define_body_type("NewCycle", CYCLE)
_CycleEdit = define_body_type("CycleEdit", CYCLE, **_EDIT_FIELDS)
_NewEmbryo = define_body_type("NewEmbryo", EMBRYO)
_EmbryoEdit = define_body_type("EmbryoEdit", EMBRYO, **_EDIT_FIELDS)
_Confirm = define_body_type("Confirm", CONFIRMED, proposal_id=(int | None, None), **_EDIT_FIELDS)
_Override = define_body_type("Override", {}, ranking_id=int, first=list[int], reason=str)
_NewTransfer = define_body_type(
    "NewTransfer", TRANSFER, embryo_versions=dict[int, int], reason=(str, "")
)
_TransferEdit = define_body_type("TransferEdit", TRANSFER, **_EDIT_FIELDS)


def _parse_edit(ctx: EditContext, body_type: Any, columns: Any) -> tuple[int, dict[str, Any], str]:
    body = ctx.decode_json(body_type)
    return body.version, get_set_fields(body, columns), body.reason


@router.get("/worklist", **describe_route(list[worklist.WorklistItem]))
def get_worklist(ctx: ViewContext, day: date | None = None) -> Response:
    return build_json_response(worklist.get_worklist(*ctx.caller, day))


@router.get("/patients", **describe_route(list[Patient]))
def find_patients(ctx: ViewContext, q: str) -> Response:
    """Return up to 50 patients by a prefix `q` of name, number or birth date; exact match first."""
    return build_json_response(patients.search_patients(*ctx.caller, q))


@router.post("/patients", **describe_route(Patient, body=_NewPatient, status=201))
def add_patient(ctx: EditContext) -> Response:
    values = get_set_fields(ctx.decode_json(_NewPatient), PATIENT)
    return build_json_response(patients.add_patient(*ctx.caller, values), 201)


@router.get("/patients/{patient_id}", **describe_route(patients.PatientChart))
def get_chart(ctx: ViewContext, patient_id: Id) -> Response:
    chart = patients.get_chart(*ctx.caller, patient_id)
    ctx.record_view(patient_id)
    return build_json_response(chart)


@router.patch("/patients/{patient_id}", **describe_route(Patient, body=_PatientEdit))
def edit_patient(ctx: EditContext, patient_id: Id) -> Response:
    version, values, reason = _parse_edit(ctx, _PatientEdit, PATIENT)
    return build_json_response(
        patients.update_patient(*ctx.caller, patient_id, version, values, reason)
    )


@router.post("/patients/{patient_id}/merge", **describe_route(Patient, body=_Merge))
def merge_patient(ctx: MergeContext, patient_id: Id) -> Response:
    """Move all records to the patient with the number `into`, and return that patient."""
    body = ctx.decode_json(_Merge)
    return build_json_response(
        corrections.merge_patients(*ctx.caller, patient_id, body.version, body.into, body.reason)
    )


@router.post("/patients/{patient_id}/cycles", **describe_route(Cycle, body=_NewCycle, status=201))
def add_cycle(ctx: EditContext, patient_id: Id) -> Response:
    values = get_set_fields(ctx.decode_json(_NewCycle), CYCLE)
    return build_json_response(patients.add_cycle(*ctx.caller, patient_id, values), 201)


@router.get("/cycles/{cycle_id}", **describe_route(cohorts.CycleCohort))
def get_cohort(ctx: ViewContext, cycle_id: Id) -> Response:
    """Return the embryos in rank order. Only `grade` and `events` are confirmed values."""
    cohort = cohorts.get_cohort(*ctx.caller, cycle_id)
    ctx.record_view(cohort.patient.id)
    return build_json_response(cohort)


@router.patch("/cycles/{cycle_id}", **describe_route(Cycle, body=_CycleEdit))
def edit_cycle(ctx: EditContext, cycle_id: Id) -> Response:
    version, values, reason = _parse_edit(ctx, _CycleEdit, CYCLE)
    return build_json_response(
        patients.update_cycle(*ctx.caller, cycle_id, version, values, reason)
    )


@router.post(
    "/cycles/{cycle_id}/uploads",
    operation_id="upload",
    **describe_route(job_queue.Job, form=("files", "embryo_id", *UPLOAD), status=202),
)
def upload_files(ctx: UploadContext, cycle_id: Id) -> Response:
    """Store a cohort's images or recordings and return the job. File names may be paths."""
    return build_json_response(forms.store_upload(ctx, cycle_id), 202)


@router.get("/jobs/{job_id}", **describe_route(job_queue.Job))
def get_job(ctx: ViewContext, job_id: Id) -> Response:
    return build_json_response(job_queue.get_job(*ctx.caller, job_id))


@router.post("/cycles/{cycle_id}/order", **describe_route(cohorts.StoredRanking, body=_Override))
def override_order(ctx: ReviewContext, cycle_id: Id) -> Response:
    """Rank the embryo ids in `first` at the top. An empty list restores the computed ranking."""
    body = ctx.decode_json(_Override)
    override = (body.ranking_id, body.first, body.reason)
    return build_json_response(cohorts.override_ranking(*ctx.caller, cycle_id, *override))


@router.post("/cycles/{cycle_id}/embryos", **describe_route(Embryo, body=_NewEmbryo, status=201))
def add_embryo(ctx: ReviewContext, cycle_id: Id) -> Response:
    values = get_set_fields(ctx.decode_json(_NewEmbryo), EMBRYO)
    return build_json_response(review.add_embryo(*ctx.caller, cycle_id, values), 201)


@router.patch("/embryos/{embryo_id}", **describe_route(Embryo, body=_EmbryoEdit))
def edit_embryo(ctx: ReviewContext, embryo_id: Id) -> Response:
    """Update the label, day, pronuclei, PGT result or fate, and return the embryo."""
    version, values, reason = _parse_edit(ctx, _EmbryoEdit, EMBRYO)
    return build_json_response(
        review.update_embryo(*ctx.caller, embryo_id, version, values, reason)
    )


@router.post(
    "/embryos/{embryo_id}/confirm", operation_id="confirm", **describe_route(Embryo, body=_Confirm)
)
def confirm_values(ctx: ReviewContext, embryo_id: Id) -> Response:
    """Confirm a grade or event times. `proposal_id` identifies the image that was reviewed."""
    edit = ctx.decode_json(_Confirm)
    embryo = review.confirm_values(
        *ctx.caller,
        embryo_id,
        edit.version,
        get_set_fields(edit, CONFIRMED),
        proposal_id=edit.proposal_id,
        reason=edit.reason,
    )
    return build_json_response(embryo)


@router.post(
    "/cycles/{cycle_id}/transfers", **describe_route(Transfer, body=_NewTransfer, status=201)
)
def record_transfer(ctx: EditContext, cycle_id: Id) -> Response:
    """Record and return a transfer. `embryo_versions` maps embryo ids to the versions read."""
    body = ctx.decode_json(_NewTransfer)
    return build_json_response(
        transfers.record_transfer(
            *ctx.caller, cycle_id, body.embryo_versions, get_set_fields(body, TRANSFER), body.reason
        ),
        201,
    )


@router.patch("/transfers/{transfer_id}", **describe_route(Transfer, body=_TransferEdit))
def edit_transfer(ctx: EditContext, transfer_id: Id) -> Response:
    """Update the outcome or another field, and return the transfer."""
    version, values, reason = _parse_edit(ctx, _TransferEdit, TRANSFER)
    return build_json_response(
        transfers.update_transfer(*ctx.caller, transfer_id, version, values, reason)
    )


for path, operation_id, media_type, endpoint in (
    ("/proposals/{proposal_id}/picture", "picture", "image/jpeg", media.get_image),
    ("/transfers/{transfer_id}/report", "report", "application/pdf", download_report),
):
    router.get(path, operation_id=operation_id, **describe_route(media_type))(endpoint)
