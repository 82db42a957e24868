"""The context of an authenticated request. A route's context type declares its permission."""

import hmac
import re
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Annotated, Any

import msgspec
from fastapi import Depends, Query
from fastapi import Path as PathParameter
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from ivfkit.clinic import sessions
from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.errors import Forbidden, InvalidFields, Throttled
from ivfkit.clinic.fields import find_text_error, parse_fields
from ivfkit.clinic.media.uploads import MAX_BYTES
from ivfkit.clinic.store import MAX_ID, Clinic
from ivfkit.domain.columns import Column
from ivfkit.domain.errors import InputError
from ivfkit.web.errors import accepts_json, is_api_request
from ivfkit.web.rendering import render_page
from ivfkit.web.request_body import MAX_MODEL_BYTES, MAX_TABLE_BYTES, RequestBody, read_body
from ivfkit.web.state import AppState, get_app_state

_SLOT_TIMEOUT_SECONDS = 5
Id = Annotated[int, PathParameter(ge=0, le=MAX_ID)]
OptionalId = Annotated[int | None, Query(ge=0, le=MAX_ID)]


@dataclass
class RequestContext:
    request: Request
    state: AppState
    actor: Actor
    session_secret: str
    body: RequestBody = field(default_factory=RequestBody)

    @property
    def caller(self) -> tuple[Clinic, Actor]:
        """The clinic and the actor: the first two arguments of the `ivfkit.clinic` functions."""
        return self.state.clinic, self.actor

    @property
    def csrf_token(self) -> str:
        return hmac.digest(self.session_secret.encode(), b"form", "sha256").hex()

    @property
    def version(self) -> int:
        """The record version that the form was rendered from, for optimistic locking."""
        return self.get_integer("version")

    @property
    def reason(self) -> str:
        return self.get_text("reason")

    def get_texts(self, name: str) -> list[str]:
        return self.body.fields.get(name, [])

    def get_text(self, name: str) -> str:
        return next(iter(self.get_texts(name)), "")

    def get_boolean(self, name: str) -> bool:
        return bool(parse_fields({name: Column(name, "flag")}, {name: self.get_text(name)})[name])

    def get_integers(self, name: str) -> list[int]:
        if not all(re.fullmatch(r"[0-9]{1,9}", text) for text in self.get_texts(name)):
            raise InvalidFields({name: "must be a whole number."})
        return [int(text) for text in self.get_texts(name)]

    def get_optional_integer(self, name: str) -> int | None:
        return next(iter(self.get_integers(name)), None)

    def get_integer(self, name: str) -> int:
        if (value := self.get_optional_integer(name)) is None:
            raise InvalidFields({name: "is required."})
        return value

    def get_values(self, names: Iterable[str]) -> dict[str, str]:
        """Return the submitted fields among `names`, with `amh_unit` appended to a bare `amh`."""
        values = {name: self.get_text(name) for name in names if name in self.body.fields}
        if re.fullmatch(r"[\s<>]*[\d.,]+\s*", values.get("amh", "")):
            if not (unit := self.get_text("amh_unit")):
                raise InvalidFields({"amh": "needs its unit: ng/mL or pmol/L."})
            values["amh"] += f" {unit}"
        return values

    def decode_json[T](self, body_type: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body.raw, type=body_type)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InputError(f"The request body is invalid: {error}") from None

    def iter_files(self) -> Generator[tuple[str, IO[bytes]]]:
        """Yield the name and stream of each uploaded file, with one stream open at a time."""
        for name, path in self.body.files:
            with path.open("rb") as file:
                yield name, file

    def prepare_upload(self) -> Path:
        """Return the path of the only upload, renamed to its file name for error messages."""
        if len(self.body.files) != 1:
            raise InvalidFields({"file": "is required. Choose exactly one."})
        ((name, path),) = self.body.files
        name = re.sub(r"[\\/:]", "_", name).lstrip(".")
        if not name or find_text_error(name) or len(name.encode()) > 200:
            raise InvalidFields({"file": "has an invalid name. Rename it."})
        self.acquire_large_request_slot()
        return path.replace(path.with_name(name))

    def acquire_large_request_slot(self) -> None:
        """Hold a slot until the response is sent, to bound the memory of concurrent requests."""
        if not self.state.large_request_slots.acquire(timeout=_SLOT_TIMEOUT_SECONDS):
            raise Throttled("The server is busy with other large requests.", _SLOT_TIMEOUT_SECONDS)
        self.request.state.cleanup.callback(self.state.large_request_slots.release)

    def record_view(self, patient_id: int) -> None:
        self.state.access_log.record_view(self.actor, patient_id)

    def render_page(self, template: str, title: str, /, **variables: Any) -> Response:
        """Return the rendered `template`. A `patient` variable is audited as a view."""
        if patient := variables.get("patient"):
            self.record_view(patient.id)
        return render_page(self.request, template, title=title, **variables)

    def report_success(self, message: str, next_url: str | None = None) -> Response:
        return build_success_response(self.request, message, next_url)


def build_success_response(request: Request, message: str, next_url: str | None) -> Response:
    """Return the response to a saved form. Without `next_url`, the current page refreshes."""
    if accepts_json(request):
        return JSONResponse({"message": message, "next": next_url})
    return RedirectResponse(next_url or "/", 303)


def _require_permission(permission: Permission, max_upload_bytes: int = 0) -> Any:
    """Return a dependency that checks `permission` before it reads the request body."""

    async def create_context(request: Request) -> RequestContext:
        ctx: RequestContext = await run_in_threadpool(_authenticate_request, request)
        request.state.context = ctx
        ctx.actor.require_permission(permission)
        if request.method not in ("GET", "HEAD"):
            ctx.body = await read_body(request, max_upload_bytes)
            is_valid = hmac.compare_digest(ctx.get_text("csrf").encode(), ctx.csrf_token.encode())
            if not (is_valid or is_api_request(request)):
                raise Forbidden("This form is from an earlier session. Reload the page.")
        return ctx

    return Depends(create_context)


def _authenticate_request(request: Request) -> RequestContext:
    state = get_app_state(request)
    if is_api_request(request):  # The API ignores cookies, so it needs no CSRF token.
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        token = token if scheme.lower() == "bearer" else ""
        return RequestContext(request, state, sessions.authenticate_token(state.clinic, token), "")
    secret, is_poll = request.cookies.get(state.cookie_name, ""), "x-unattended" in request.headers
    actor = sessions.authenticate_session(state.clinic, secret, touch=not is_poll)
    return RequestContext(request, state, actor, secret)


ViewContext = Annotated[RequestContext, _require_permission(Permission.VIEW)]
EditContext = Annotated[RequestContext, _require_permission(Permission.EDIT)]
ReviewContext = Annotated[RequestContext, _require_permission(Permission.REVIEW)]
UploadContext = Annotated[RequestContext, _require_permission(Permission.REVIEW, MAX_BYTES)]
CounselContext = Annotated[RequestContext, _require_permission(Permission.COUNSEL)]
QualityContext = Annotated[RequestContext, _require_permission(Permission.QUALITY, MAX_TABLE_BYTES)]
ModelContext = Annotated[RequestContext, _require_permission(Permission.MODELS, MAX_MODEL_BYTES)]
ExchangeContext = Annotated[
    RequestContext, _require_permission(Permission.EXCHANGE, MAX_TABLE_BYTES)
]
MergeContext = Annotated[RequestContext, _require_permission(Permission.MERGE)]
AuditContext = Annotated[RequestContext, _require_permission(Permission.AUDIT)]
AdminContext = Annotated[RequestContext, _require_permission(Permission.ADMINISTER)]
