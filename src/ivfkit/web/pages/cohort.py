"""Routes for the cohort and embryo pages, confirmations and ranking overrides."""

from collections.abc import Sequence

from fastapi import APIRouter
from starlette.responses import Response

from ivfkit.clinic import fields, settings
from ivfkit.clinic.errors import InvalidFields
from ivfkit.clinic.jobs import job_queue
from ivfkit.clinic.media import uploads
from ivfkit.clinic.records import cohorts, corrections, review
from ivfkit.clinic.records.embryos import Embryo
from ivfkit.domain.events import Event
from ivfkit.grading.report import STATUS_LABELS, select_grade_caution
from ivfkit.imaging.overlays import LEGEND
from ivfkit.ranking.report import TIMINGS_CAUTION, UNRANKED_HEADINGS
from ivfkit.web.dependencies import Id, RequestContext, ReviewContext, ViewContext
from ivfkit.web.labels import format_input_value

router = APIRouter()

_OVERRIDE_REASONS = ("Better morphology", "Better development", "PGT result", "The patient's wish")
_STATUS_LABELS = {str(key): text for key, text in (STATUS_LABELS | UNRANKED_HEADINGS).items()}
_FATE_FORM_FIELDS = ("pn", "pgt", "mosaic_level", "pgt_m", "pgt_sr", "fate")
UNFINISHED_JOB_STATES = ("queued", "running", "failed")


def load_cohort_variables(ctx: RequestContext, cycle_id: int) -> dict[str, object]:
    """Return a cohort's template variables, without proposals and ranks during blind grading."""
    blind_grading = settings.get_blind_grading(*ctx.caller)
    cohort = cohorts.get_cohort(*ctx.caller, cycle_id, grade_first=blind_grading)
    grades = [e.proposal.graded for e in cohort.embryos if e.proposal and e.proposal.graded]
    has_recording = any(embryo.recording for embryo in cohort.embryos)
    return {
        "cohort": cohort,
        "patient": cohort.patient,
        "cycle": cohort.cycle,
        "entries": {e.embryo_id: e for e in cohort.ranking.places} if cohort.ranking else {},
        "ranking_hidden": cohort.ranking is None,
        "blind_grading": blind_grading,
        "cautions": [select_grade_caution(grades)] * bool(grades)
        + [TIMINGS_CAUTION] * has_recording,
        "span_px": _compute_common_span(cohort.embryos),
        "legend": [name for name, _ in LEGEND.values()],
        "status_labels": _STATUS_LABELS,
    }


def _compute_common_span(embryos: Sequence[Embryo]) -> float | None:
    """Return the widest crop in pixels, or None unless all source images have the same size."""
    proposals = [p for embryo in embryos if (p := embryo.proposal) and p.span_px]
    spans = [p.span_px or 0 for p in proposals if p.has_overlay or p.graded is None]
    return max(spans, default=None) if len({p.source_px for p in proposals}) == 1 else None


@router.get("/cycles/{cycle_id}")
def show_cohort(ctx: ViewContext, cycle_id: Id) -> Response:
    variables = load_cohort_variables(ctx, cycle_id)
    jobs = job_queue.list_jobs(*ctx.caller, cycle_id=cycle_id)
    variables["jobs"] = [job for job in jobs if job.state in UNFINISHED_JOB_STATES]
    variables["job_notes"] = [j.message for j in jobs[:1] if j.state == "done" and j.message]
    variables |= {"max_bytes": uploads.MAX_BYTES, "max_files": uploads.MAX_FILES}
    return ctx.render_page("cohort.html", "Embryos", **variables, reasons=_OVERRIDE_REASONS)


@router.get("/cycles/{cycle_id}/fates")
def show_fates(ctx: ReviewContext, cycle_id: Id) -> Response:
    return ctx.render_page("fates.html", "PGT and fate", **load_cohort_variables(ctx, cycle_id))


@router.post("/cycles/{cycle_id}/fates")
def edit_fates(ctx: ReviewContext, cycle_id: Id) -> Response:
    """Save the changed fields, which are named `<field>-<embryo id>`, as in `pgt-12`."""
    edits = {}
    for embryo_id in ctx.get_integers("embryos"):
        names = {f"{name}-{embryo_id}": name for name in _FATE_FORM_FIELDS}
        if values := {names[key]: text for key, text in ctx.get_values(names).items()}:
            edits[embryo_id] = (ctx.get_integer(f"version-{embryo_id}"), values)
    review.update_embryos(*ctx.caller, cycle_id, edits, ctx.reason)
    return ctx.report_success(f"{len(edits)} embryo{'s are' if len(edits) > 1 else ' is'} saved.")


@router.get("/cycles/{cycle_id}/history")
def show_history(ctx: ViewContext, cycle_id: Id) -> Response:
    variables = load_cohort_variables(ctx, cycle_id)
    variables["uploads"] = uploads.list_uploads(*ctx.caller, cycle_id)
    rankings = () if variables["ranking_hidden"] else cohorts.list_rankings(*ctx.caller, cycle_id)
    return ctx.render_page("history.html", "History", **variables, rankings=rankings)


@router.post("/grade-first")
def set_blind_grading(ctx: ReviewContext) -> Response:
    settings.set_blind_grading(*ctx.caller, enabled := ctx.get_text("on") == "yes")
    return ctx.report_success(f"Grade-first is {'on' if enabled else 'off'}.")


@router.post("/cycles/{cycle_id}/order")
def override_ranking(ctx: ReviewContext, cycle_id: Id) -> Response:
    reason = ". ".join(filter(None, map(str.strip, ctx.get_texts("reason"))))
    ranking_id, first = ctx.get_integer("ranking_id"), ctx.get_integers("first")
    cohorts.override_ranking(*ctx.caller, cycle_id, ranking_id, first, reason)
    return ctx.report_success("The order is saved, with your reason.")


@router.post("/cycles/{cycle_id}/embryos")
def add_embryo(ctx: ReviewContext, cycle_id: Id) -> Response:
    embryo = review.add_embryo(*ctx.caller, cycle_id, ctx.get_values(fields.EMBRYO))
    return ctx.report_success(f"{embryo.embryo} is added.")


@router.get("/embryos/{embryo_id}")
def show_embryo(ctx: ViewContext, embryo_id: Id) -> Response:
    variables = load_cohort_variables(ctx, review.get_embryo(*ctx.caller, embryo_id).cycle_id)
    variables["confirmations"] = review.list_confirmations(*ctx.caller, embryo_id)
    return ctx.render_page("embryo.html", "Embryo", **variables, embryo_id=embryo_id, events=Event)


@router.post("/embryos/{embryo_id}")
def edit_embryo(ctx: ReviewContext, embryo_id: Id) -> Response:
    values = ctx.get_values([*fields.EMBRYO, *fields.MORPHOLOGY])
    embryo = review.update_embryo(*ctx.caller, embryo_id, ctx.version, values, ctx.reason)
    return ctx.report_success(f"{embryo.embryo} is saved.")


@router.post("/embryos/{embryo_id}/remove")
def remove_embryo(ctx: ReviewContext, embryo_id: Id) -> Response:
    cycle_id = corrections.remove_embryo(*ctx.caller, embryo_id, ctx.version, ctx.reason)
    return ctx.report_success("The embryo is removed.", f"/cycles/{cycle_id}")


@router.post("/embryos/{embryo_id}/confirm")
def confirm_values(ctx: ReviewContext, embryo_id: Id) -> Response:
    """Confirm a grade or event time. An empty value is accepted only if `blank` is set."""
    values = ctx.get_values(fields.CONFIRMED)
    if ctx.get_text("blank"):
        values = dict.fromkeys(values, "")
    elif empty_names := [name for name, text in values.items() if not text.strip()]:
        message = "is empty. Type it, or press X if it cannot be seen."
        raise InvalidFields(dict.fromkeys(empty_names, message))
    arguments = (*ctx.caller, embryo_id, ctx.version, values)
    proposal_id, blind = ctx.get_optional_integer("proposal_id"), bool(ctx.get_text("blind"))
    embryo = review.confirm_values(*arguments, proposal_id=proposal_id, blind=blind)
    stored = {"grade": embryo.grade, **embryo.events}
    parts = (f"{name} {format_input_value(stored.get(name)) or 'left blank'}" for name in values)
    return ctx.report_success(f"{embryo.embryo}: {', '.join(parts)}. Saved.")


@router.post("/embryos/{embryo_id}/accept")
def accept_times(ctx: ReviewContext, embryo_id: Id) -> Response:
    proposal_id, items = ctx.get_integer("proposal_id"), ctx.get_texts("item")
    embryo = review.accept_proposal(*ctx.caller, embryo_id, ctx.version, proposal_id, items)
    return ctx.report_success(f"{embryo.embryo}: the proposed times are confirmed.")
