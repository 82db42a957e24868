"""Authorization of every route. The expected permissions come from the manual."""

import re

import pytest

from ivfkit.clinic.access import Role
from ivfkit.web.app import ROUTERS

ALL_ROLES = {"embryologist", "doctor", "director", "administrator"}
LAB_ROLES = {"embryologist", "director", "administrator"}
DOCTORS, DIRECTORS = {"doctor", "administrator"}, {"director", "administrator"}
PUBLIC_ROUTE_PATTERN = r"\w+ /(setup|sign-in)"
ALLOWED_ROLES = {
    r"\w+ /(users|tokens|backup).*": {"administrator"},
    r"\w+ (.*/counsel|/handouts/.*|/scorecard|/transfer)": DOCTORS,
    r"POST /exercises.*": DIRECTORS,
    r"\w+ /(quality|evidence|table-headers|validate|meta|agreement|kpi).*": DIRECTORS,
    r"\w+ /(models|training|roll-back|policy|records|import|export|audit).*": DIRECTORS,
    r"POST /patients/1/merge": DIRECTORS,
    r"\w+ /(exercise.*|cycles/1/fates)": LAB_ROLES,
    r"(POST|PATCH) /(grade-first|embryos/.*|uploads/.*|jobs/.*)": LAB_ROLES,
    r"POST /cycles/1/(uploads|order|embryos)": LAB_ROLES,
    r"\w+ /(patients|cycles|transfers|account|sign-out).*": ALL_ROLES,
    r"GET /(|worklist|session|openapi.json|embryos/1|jobs/1|proposals/.*)": ALL_ROLES,
}
ROUTES = sorted(
    (method, re.sub(r"{\w+}", "1", route.path))
    for router in ROUTERS
    for route in router.routes
    for method in route.methods
    if not re.fullmatch(PUBLIC_ROUTE_PATTERN, f"{method} {route.path}")
)


def get_allowed_roles(method, path):
    line = f"{method} {path.removeprefix('/api/v1')}"
    return next(roles for pattern, roles in ALLOWED_ROLES.items() if re.fullmatch(pattern, line))


@pytest.fixture
def populated_workbench(workbench, stills):
    api = workbench.create_api_client()
    api.post(
        f"/cycles/{workbench.add_cycle().id}/uploads",
        files=[("files", still) for still in stills[:1]],
    )
    workbench.wait_for_jobs()
    return workbench


def test_routes_require_authentication(populated_workbench):
    anonymous, token = (
        populated_workbench.create_client(),
        populated_workbench.create_api_client().headers["Authorization"],
    )
    cookie = "; ".join(
        f"{k}={v}" for k, v in populated_workbench.sign_in("administrator").cookies.items()
    )
    assert len(ROUTES) > 80
    for method, path in ROUTES:
        api = path.startswith("/api/")
        # The API must ignore cookies, and pages must ignore tokens.
        for headers in ({}, {"Cookie": cookie} if api else {"Authorization": token}):
            response = anonymous.request(method, path, headers=headers)
            is_redirected = response.headers.get("location", "").startswith("/sign-in?")
            assert response.status_code == 401 or is_redirected, (method, path)
            assert "Müller" not in response.text


@pytest.mark.parametrize("role", list(Role))
def test_routes_enforce_role_permissions(populated_workbench, role):
    browser, api = populated_workbench.sign_in(role), populated_workbench.create_api_client(role)
    for method, path in sorted(ROUTES, key=lambda route: route[1] == "/sign-out"):
        if path.startswith("/api/"):
            response = api.request(method, populated_workbench.url + path, json={})
        else:
            response = browser.request(method, path, data={"csrf": browser.csrf})
        is_denied = response.status_code in (401, 403)
        assert is_denied == (role not in get_allowed_roles(method, path)), (
            method,
            path,
            response.text,
        )
        assert response.status_code < 500, (method, path)


def test_forms_require_csrf_token_and_same_origin(workbench):
    browser, other = workbench.sign_in("administrator"), workbench.sign_in("doctor")
    for method, path in ROUTES:
        if method == "POST" and not path.startswith("/api/"):
            for fields in ({}, {"csrf": other.csrf}):
                assert browser.post(path, data=fields).status_code == 403, path
    for path in ("/patients", "/sign-in", "/setup"):
        for origin in ("http://example.invalid", "http://127.0.0.1:1", "null"):
            response = browser.post(path, data={"csrf": browser.csrf}, headers={"Origin": origin})
            assert response.status_code == 403
            assert "another site" in response.text
