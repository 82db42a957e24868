"""Exception handlers, which respond with an HTML page or with JSON."""

from urllib.parse import urlencode

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from ivfkit.clinic import errors
from ivfkit.domain.errors import InputError
from ivfkit.web.labels import format_option_name
from ivfkit.web.rendering import render_page
from ivfkit.web.state import get_app_state

API_PREFIX = "/api/v1"
_STATUS_CODES = {
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.Throttled: 429,
    errors.StorageError: 507,
}
_TITLES = {403: "Not allowed", 404: "Not found", 500: "Server error"}


def is_api_request(request: Request) -> bool:
    return bool(request.scope["path"].startswith(f"{API_PREFIX}/"))


def accepts_json(request: Request) -> bool:
    return is_api_request(request) or request.headers.get("accept") == "application/json"


def build_error_response(
    request: Request, status: int, message: str, field_errors: dict[str, str] | None = None
) -> Response:
    if accepts_json(request):
        return JSONResponse({"error": message, "problems": field_errors or {}}, status)
    if status == 401 and request.method == "GET":
        return RedirectResponse(f"/sign-in?{urlencode({'next': request.scope['path']})}", 303)
    title = _TITLES.get(status, "Request rejected")
    return render_page(request, "error.html", status, title=title, message=message)


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(InputError)
    def handle_input_error(request: Request, error: InputError) -> Response:
        status = next((code for cls, code in _STATUS_CODES.items() if isinstance(error, cls)), 422)
        message = error.format_message(str if is_api_request(request) else format_option_name)
        message = get_app_state(request).clinic.redact_paths(message)
        response = build_error_response(request, status, message, getattr(error, "problems", None))
        if isinstance(error, errors.Throttled):
            response.headers["Retry-After"] = str(error.seconds)
        if status == 401 and is_api_request(request):
            response.headers["WWW-Authenticate"] = "Bearer"
        return response

    @app.exception_handler(RequestValidationError)
    def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        if any(detail["loc"][0] == "path" for detail in error.errors()):
            return handle_http_error(request, HTTPException(404))
        field_errors = {str(detail["loc"][-1]): detail["msg"] for detail in error.errors()}
        return handle_input_error(request, errors.InvalidFields(field_errors))

    @app.exception_handler(HTTPException)
    def handle_http_error(request: Request, error: HTTPException) -> Response:
        return build_error_response(request, error.status_code, "There is no such page.")
