"""Routes for model training, activation and rollback, and for the ranking policy."""

from fastapi import APIRouter
from starlette.responses import Response

from ivfkit.api.clinic.advice import TASKS
from ivfkit.clinic import settings
from ivfkit.clinic.fields import validate_text
from ivfkit.clinic.jobs import job_queue
from ivfkit.clinic.models import registry, training_data
from ivfkit.ranking.policy import BUILT_IN_POLICIES
from ivfkit.web.dependencies import Id, ModelContext
from ivfkit.web.pages.cohort import UNFINISHED_JOB_STATES

router = APIRouter()


@router.get("/models")
def list_models(ctx: ModelContext) -> Response:
    jobs = job_queue.list_jobs(*ctx.caller, kind=job_queue.JobKind.TRAIN)
    return ctx.render_page(
        "models.html",
        "Models",
        models=registry.list_models(*ctx.caller),
        tasks=TASKS,
        jobs=[job for job in jobs if job.state in UNFINISHED_JOB_STATES],
        min_examples=training_data.MIN_EXAMPLES,
        settings=settings.get_settings(*ctx.caller),
        policies=BUILT_IN_POLICIES,
    )


@router.post("/models")
def register_model(ctx: ModelContext) -> Response:
    with ctx.prepare_upload().open("rb") as file:
        model = registry.register_model(*ctx.caller, file, *TASKS)
    return ctx.report_success(f"The model is registered as {model.name}, and is not active.")


@router.post("/training")
def start_training(ctx: ModelContext) -> Response:
    training_data.start_training(*ctx.caller, ctx.get_text("method"))
    ctx.state.worker.notify_threads()
    return ctx.report_success("Training is queued.")


@router.post("/models/{model_id}/activate")
def activate_model(ctx: ModelContext, model_id: Id) -> Response:
    model = registry.activate_model(*ctx.caller, model_id, ctx.reason)
    return ctx.report_success(f"New results will come from {model.name}.")


@router.post("/roll-back")
def roll_back_model(ctx: ModelContext) -> Response:
    task = validate_text("task", ctx.get_text("task"))
    model = registry.roll_back_model(*ctx.caller, task, ctx.reason)
    name = model.name if model else "the built-in default"
    return ctx.report_success(f"New results will come from {name}.")


@router.post("/policy")
def set_policy(ctx: ModelContext) -> Response:
    scale = [label.strip() for label in ctx.get_text("scale").split(",") if label.strip()]
    policy = ctx.get_text("policy") or ctx.get_text("own")
    settings.update_settings(*ctx.caller, policy=policy, scale=scale)
    return ctx.report_success("The policy is saved, and applies at each cohort's next change.")
