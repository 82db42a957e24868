"""Routes for blind grading exercises."""

from fastapi import APIRouter
from starlette.responses import Response

from ivfkit.clinic.access import Permission
from ivfkit.clinic.errors import Conflict
from ivfkit.clinic.quality import exercises
from ivfkit.evidence.agreement.report import build_agreement_document
from ivfkit.web.dependencies import Id, QualityContext, ReviewContext
from ivfkit.web.rendering import build_jpeg_response

router = APIRouter()


@router.get("/exercises")
def list_exercises(ctx: ReviewContext) -> Response:
    exercise_list = exercises.list_exercises(*ctx.caller)
    return ctx.render_page("exercises.html", "Blind grading", exercises=exercise_list)


@router.post("/exercises")
def start_exercise(ctx: QualityContext) -> Response:
    exercise = exercises.start_exercise(*ctx.caller, ctx.get_text("title"), ctx.get_integer("size"))
    return ctx.report_success("The exercise is open to all graders.", f"/exercises/{exercise.id}")


@router.get("/exercises/{exercise_id}")
def show_exercise(ctx: ReviewContext, exercise_id: Id) -> Response:
    exercise, results, caution = exercises.get_exercise(*ctx.caller, exercise_id), {}, ""
    if exercise.closed and ctx.actor.has_permission(Permission.QUALITY):
        try:
            results = exercises.compute_exercise_results(*ctx.caller, exercise_id)
        except Conflict as error:
            caution = str(error)
    documents = {part: build_agreement_document(result) for part, result in results.items()}
    variables = {"exercise": exercise, "results": results, "documents": documents}
    return ctx.render_page("exercise.html", "Blind grading", **variables, caution=caution)


@router.post("/exercises/{exercise_id}/close")
def close_exercise(ctx: QualityContext, exercise_id: Id) -> Response:
    exercises.close_exercise(*ctx.caller, exercise_id)
    return ctx.report_success("The exercise is closed.")


@router.get("/exercise-items/{item_id}")
def get_item_image(ctx: ReviewContext, item_id: Id) -> Response:
    return build_jpeg_response(exercises.get_item_image_path(*ctx.caller, item_id).read_bytes())


@router.post("/exercise-items/{item_id}")
def submit_grade(ctx: ReviewContext, item_id: Id) -> Response:
    exercises.submit_answer(*ctx.caller, item_id, ctx.get_text("grade"))
    return ctx.report_success("Your answer is saved.")
