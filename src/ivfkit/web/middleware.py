"""Host and Origin checks, security headers, and the handling of unexpected exceptions."""

import asyncio
import re
from contextlib import ExitStack
from dataclasses import dataclass

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ivfkit.clinic.errors import log_unexpected_error
from ivfkit.web.errors import build_error_response
from ivfkit.web.state import get_app_state

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_HOST_PATTERN = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::\d{1,5})?")


@dataclass
class SecurityMiddleware:
    """Also provides `request.state.cleanup`, an `ExitStack` that closes after the response."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, response_started = Request(scope), False

        async def send_with_headers(message: Message) -> None:
            nonlocal response_started
            if message["type"] == "http.response.start":
                response_started, headers = True, MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                is_static = scope["path"].startswith("/static/")
                headers["Cache-Control"] = "no-cache" if is_static else "no-store"
            await send(message)

        if rejection := _check_host_and_origin(request):
            return await rejection(scope, receive, send_with_headers)
        request.state.cleanup = cleanup = ExitStack()
        try:
            await self.app(scope, receive, send_with_headers)
        except ClientDisconnect:
            pass
        except Exception as error:
            message = log_unexpected_error(error, "A request")
            if not response_started:
                await build_error_response(request, 500, message)(scope, receive, send_with_headers)
        finally:
            if "content-length" in request.headers or "transfer-encoding" in request.headers:
                await asyncio.shield(run_in_threadpool(cleanup.close))  # may delete many files
            else:
                cleanup.close()


def _check_host_and_origin(request: Request) -> PlainTextResponse | None:
    host = request.headers.get("host", "").lower()
    match = _HOST_PATTERN.fullmatch(host)
    # The allowlist prevents DNS rebinding, which would make another site same-origin.
    if not match or (match["ipv6"] or match["name"]) not in get_app_state(request).allowed_hosts:
        return PlainTextResponse("Unknown host. Use the address that ivfkit serve printed.", 400)
    origin = f"{request.scope['scheme']}://{host}"
    if request.method not in ("GET", "HEAD") and request.headers.get("origin", origin) != origin:
        return PlainTextResponse("The request was sent from another site and was rejected.", 403)
    return None
