"""Routes for setup, sessions, passwords, users, API tokens and backups."""

import hmac
import re
from collections import defaultdict
from datetime import date
from typing import Annotated

from fastapi import APIRouter, Depends
from starlette.requests import Request
from starlette.responses import FileResponse, RedirectResponse, Response

from ivfkit.clinic import sessions, users
from ivfkit.clinic.access import Role
from ivfkit.clinic.errors import Forbidden, InvalidFields, Unauthenticated
from ivfkit.clinic.exchange import backup
from ivfkit.web.dependencies import (
    AdminContext,
    Id,
    RequestContext,
    ViewContext,
    build_success_response,
)
from ivfkit.web.rendering import render_page
from ivfkit.web.request_body import read_body
from ivfkit.web.state import get_app_state

router = APIRouter()


async def _read_anonymous_form(request: Request) -> defaultdict[str, str]:
    fields = (await read_body(request)).fields
    return defaultdict(str, {name: values[-1] for name, values in fields.items()})


AnonymousForm = Annotated[dict[str, str], Depends(_read_anonymous_form)]


def _confirm_password(password: str, confirmation: str) -> str:
    if password != confirmation:
        raise InvalidFields({"again": "does not match the password above it."})
    return password


@router.get("/setup")
def show_setup_form(request: Request, code: str = "") -> Response:
    if not users.needs_first_administrator(get_app_state(request).clinic):
        return RedirectResponse("/sign-in", 303)
    return render_page(request, "setup.html", title="Welcome to ivfkit", code=code)


@router.post("/setup")
def add_first_administrator(request: Request, form: AnonymousForm) -> Response:
    state = get_app_state(request)
    if not hmac.compare_digest(form["code"].strip().encode(), state.setup_code.encode()):
        raise Forbidden("The setup code is wrong. Open the link that ivfkit serve printed.")
    password = _confirm_password(form["password"], form["again"])
    users.add_first_administrator(state.clinic, form["name"], password)
    return _start_session(request, form["name"], password, "/users")


@router.get("/sign-in")
def show_sign_in_form(request: Request, next: str = "/") -> Response:
    if users.needs_first_administrator(get_app_state(request).clinic):
        return RedirectResponse("/setup", 303)
    return render_page(request, "sign_in.html", title="Sign in", next_url=next)


@router.post("/sign-in")
def sign_in(request: Request, form: AnonymousForm) -> Response:
    next_url = form["next"] if re.fullmatch(r"(/[a-z0-9-]+)+", form["next"]) else "/"
    return _start_session(request, form["name"], form["password"], next_url)


def _start_session(request: Request, name: str, password: str, next_url: str) -> Response:
    state, address = get_app_state(request), request.client.host if request.client else ""
    secret = sessions.sign_in(state.clinic, name, password, address=address).secret
    response = build_success_response(request, "", next_url)
    max_age, secure = int(sessions.MAX_SESSION_AGE.total_seconds()), request.url.is_secure
    response.set_cookie(
        state.cookie_name, secret, max_age, secure=secure, httponly=True, samesite="strict"
    )
    return response


@router.post("/sign-out")
def sign_out(ctx: ViewContext) -> Response:
    sessions.sign_out(*ctx.caller, ctx.session_secret)
    response = ctx.report_success("", "/sign-in")
    response.delete_cookie(ctx.state.cookie_name, secure=ctx.request.url.is_secure)
    return response


@router.get("/session")
def check_session(ctx: ViewContext) -> Response:
    """Return 204 while the session is valid. Pages poll it, and reload once it expires."""
    return Response(status_code=204)


@router.get("/account")
def show_account(ctx: ViewContext) -> Response:
    return ctx.render_page("account.html", "Your account")


@router.post("/account")
def change_password(ctx: ViewContext) -> Response:
    password = _confirm_password(ctx.get_text("password"), ctx.get_text("again"))
    try:
        sessions.change_password(*ctx.caller, ctx.get_text("old"), password)
    except Unauthenticated:
        raise InvalidFields({"old": "is wrong."}) from None
    return ctx.report_success("Your password is changed. Sign in with the new one.", "/sign-in")


@router.get("/users")
def list_users(ctx: AdminContext) -> Response:
    accounts, tokens = users.list_users(*ctx.caller), sessions.list_tokens(*ctx.caller)
    return ctx.render_page(
        "users.html", "Administration", users=accounts, tokens=tokens, roles=Role
    )


def _parse_role(ctx: RequestContext) -> Role:
    if ctx.get_text("role") not in list(Role):
        raise InvalidFields({"role": f"must be one of {', '.join(Role)}."})
    return Role(ctx.get_text("role"))


@router.post("/users")
def add_user(ctx: AdminContext) -> Response:
    name, password = ctx.get_text("name"), ctx.get_text("password")
    user = users.add_user(*ctx.caller, name, _parse_role(ctx), password)
    return ctx.report_success(f"{user.name} can now sign in.")


@router.post("/users/{user_id}")
def edit_user(ctx: AdminContext, user_id: Id) -> Response:
    active = ctx.get_text("active") == "yes"
    user = users.update_user(*ctx.caller, user_id, role=_parse_role(ctx), active=active)
    return ctx.report_success(f"{user.name} is saved.")


@router.post("/users/{user_id}/password")
def reset_password(ctx: AdminContext, user_id: Id) -> Response:
    users.reset_password(*ctx.caller, user_id, ctx.get_text("password"))
    return ctx.report_success("The password is set.")


@router.post("/tokens")
def add_token(ctx: AdminContext) -> Response:
    user_id, days = ctx.get_integer("user"), ctx.get_integer("days")
    credential = sessions.add_token(*ctx.caller, user_id, ctx.get_text("label"), days)
    return ctx.render_page("token.html", "", credential=credential)


@router.post("/tokens/{token_id}/revoke")
def revoke_token(ctx: AdminContext, token_id: Id) -> Response:
    sessions.revoke_token(*ctx.caller, token_id)
    return ctx.report_success("The token is revoked.")


@router.post("/backup")
def download_backup(ctx: AdminContext) -> Response:
    directory = ctx.state.clinic.blobs.create_temp_directory()
    path = ctx.request.state.cleanup.enter_context(directory) / "backup.zip"
    backup.write_backup(*ctx.caller, path)
    return FileResponse(path, filename=f"ivfkit-backup-{date.today()}.zip")
