"""Routes for uploads, their analysis jobs, and the resulting images and frames."""

from fastapi import APIRouter
from starlette.responses import Response

from ivfkit.clinic.jobs import job_queue
from ivfkit.clinic.media import proposals, uploads
from ivfkit.web import forms
from ivfkit.web.dependencies import Id, ReviewContext, UploadContext, ViewContext
from ivfkit.web.rendering import build_jpeg_response, build_json_response

router = APIRouter()


@router.get("/proposals/{proposal_id}/frames/{index}/{plane}")
def get_frame(ctx: ViewContext, proposal_id: Id, index: Id, plane: Id) -> Response:
    jpeg = ctx.state.frame_cache.read_frame_jpeg(ctx.actor, proposal_id, index, plane)
    return build_jpeg_response(jpeg)


@router.get("/proposals/{proposal_id}/reel")
def get_frame_index(ctx: ViewContext, proposal_id: Id) -> Response:
    return build_json_response(ctx.state.frame_cache.get_frame_index(ctx.actor, proposal_id))


@router.get("/proposals/{proposal_id}/picture")
def get_image(ctx: ViewContext, proposal_id: Id, overlay: bool = False) -> Response:
    path = proposals.get_image_path(*ctx.caller, proposal_id, overlay=overlay)
    return build_jpeg_response(path.read_bytes())


@router.post("/cycles/{cycle_id}/uploads")
def upload_files(ctx: UploadContext, cycle_id: Id) -> Response:
    forms.store_upload(ctx, cycle_id)
    return ctx.report_success("The files are saved, and their analysis is queued.")


@router.post("/uploads/{upload_id}/rerun")
def rerun_analysis(ctx: ReviewContext, upload_id: Id) -> Response:
    job = uploads.rerun_analysis(*ctx.caller, upload_id, forms.parse_upload_options(ctx))
    ctx.state.worker.notify_threads()
    return ctx.report_success("Analysis queued. Confirmations are kept.", f"/cycles/{job.cycle_id}")


@router.post("/uploads/{upload_id}/withdraw")
def withdraw_upload(ctx: ReviewContext, upload_id: Id) -> Response:
    uploads.withdraw_upload(*ctx.caller, upload_id, ctx.reason)
    return ctx.report_success("The upload is withdrawn.")


@router.get("/jobs/{job_id}")
def get_job(ctx: ViewContext, job_id: Id) -> Response:
    return build_json_response(job_queue.get_job(*ctx.caller, job_id))


@router.post("/jobs/{job_id}/retry")
def retry_job(ctx: ReviewContext, job_id: Id) -> Response:
    job_queue.retry_job(*ctx.caller, job_id)
    ctx.state.worker.notify_threads()
    return ctx.report_success("The job is queued again.")


@router.post("/jobs/{job_id}/dismiss")
def dismiss_job(ctx: ReviewContext, job_id: Id) -> Response:
    job_queue.dismiss_job(*ctx.caller, job_id)
    return ctx.report_success("The job is removed from the worklist.")
