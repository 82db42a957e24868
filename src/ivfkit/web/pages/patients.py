"""Routes for the worklist, patient search, and patient and cycle records."""

from datetime import date

from fastapi import APIRouter
from starlette.responses import Response

from ivfkit.clinic import fields
from ivfkit.clinic.records import corrections, patients
from ivfkit.clinic.records.worklist import get_worklist
from ivfkit.domain.columns import laboratory
from ivfkit.web.dependencies import EditContext, Id, MergeContext, ViewContext

router = APIRouter()

_EXCLUSION_FIELDS = [column.name for column in laboratory.OUTSIDE_REFERENCE]
_CYCLE_FIELDS = ("date", "cycle", "operator", "icsi", *_EXCLUSION_FIELDS)
_COUNT_FIELDS = ("oocytes", *(column.name for column in laboratory.LAB_COUNTS))
_FIELD_GROUPS = {
    "Cycle": _CYCLE_FIELDS,
    "Laboratory counts": _COUNT_FIELDS,
    "The patient at this cycle": [
        n for n in fields.CYCLE if n not in _CYCLE_FIELDS + _COUNT_FIELDS
    ],
}


@router.get("/")
def show_worklist(ctx: ViewContext, day: str = "") -> Response:
    selected_day = fields.parse_fields(fields.CYCLE, {"date": day})["date"] or date.today()
    title = "Today" if selected_day == date.today() else "Worklist"
    items = get_worklist(*ctx.caller, selected_day)
    return ctx.render_page("worklist.html", title, day=selected_day, items=items)


@router.get("/patients")
def search_patients(ctx: ViewContext, q: str = "") -> Response:
    matches, limit = patients.search_patients(*ctx.caller, q), patients.MAX_SEARCH_RESULTS
    return ctx.render_page("search.html", "Patients", query=q, matches=matches, limit=limit)


@router.post("/patients")
def add_patient(ctx: EditContext) -> Response:
    patient = patients.add_patient(*ctx.caller, ctx.get_values(fields.PATIENT))
    return ctx.report_success("The patient is added.", f"/patients/{patient.id}")


@router.get("/patients/{patient_id}")
def show_chart(ctx: ViewContext, patient_id: Id) -> Response:
    chart = patients.get_chart(*ctx.caller, patient_id)
    duplicates = corrections.find_duplicate_patients(*ctx.caller, patient_id)
    variables = {"patient": chart.patient, "chart": chart, "duplicates": duplicates}
    return ctx.render_page("patient.html", "Cycles", **variables)


@router.post("/patients/{patient_id}")
def edit_patient(ctx: EditContext, patient_id: Id) -> Response:
    version, values = ctx.version, ctx.get_values(fields.PATIENT)
    patients.update_patient(*ctx.caller, patient_id, version, values, ctx.reason)
    return ctx.report_success("The identifiers are saved.")


@router.post("/patients/{patient_id}/merge")
def merge_patient(ctx: MergeContext, patient_id: Id) -> Response:
    version, into = ctx.version, ctx.get_text("into")
    target = corrections.merge_patients(*ctx.caller, patient_id, version, into, ctx.reason)
    return ctx.report_success("The two records are merged.", f"/patients/{target.id}")


@router.post("/patients/{patient_id}/remove")
def remove_patient(ctx: EditContext, patient_id: Id) -> Response:
    corrections.remove_patient(*ctx.caller, patient_id, ctx.version, ctx.reason)
    return ctx.report_success("The patient is removed.", "/patients")


@router.post("/patients/{patient_id}/cycles")
def add_cycle(ctx: EditContext, patient_id: Id) -> Response:
    cycle = patients.add_cycle(*ctx.caller, patient_id, ctx.get_values(fields.CYCLE))
    return ctx.report_success("The cycle is added.", f"/cycles/{cycle.id}")


@router.get("/cycles/{cycle_id}/details")
def show_cycle_details(ctx: ViewContext, cycle_id: Id) -> Response:
    patient, cycle = patients.get_patient_and_cycle(*ctx.caller, cycle_id)
    groups = {
        title: [fields.CYCLE[name] for name in names] for title, names in _FIELD_GROUPS.items()
    }
    return ctx.render_page("cycle.html", "Details", patient=patient, cycle=cycle, groups=groups)


@router.post("/cycles/{cycle_id}/details")
def edit_cycle(ctx: EditContext, cycle_id: Id) -> Response:
    version, values = ctx.version, ctx.get_values(fields.CYCLE)
    patients.update_cycle(*ctx.caller, cycle_id, version, values, ctx.reason)
    next_url = f"/cycles/{cycle_id}" if ctx.get_text("open") else None
    return ctx.report_success("The cycle is saved.", next_url)


@router.post("/cycles/{cycle_id}/remove")
def remove_cycle(ctx: EditContext, cycle_id: Id) -> Response:
    patient_id = corrections.remove_cycle(*ctx.caller, cycle_id, ctx.version, ctx.reason)
    return ctx.report_success("The cycle is removed.", f"/patients/{patient_id}")
