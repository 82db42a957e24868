"""The FastAPI application factory."""

import mimetypes
from typing import Any

from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

from ivfkit.web.api import analyses, records
from ivfkit.web.errors import add_error_handlers
from ivfkit.web.middleware import SecurityMiddleware
from ivfkit.web.pages import (
    accounts,
    cohort,
    counselling,
    exchange,
    exercises,
    media,
    models,
    patients,
    quality,
    transfers,
)
from ivfkit.web.state import AppState

_CLINICAL_PAGES = (media, patients, cohort, transfers, counselling)
_MANAGEMENT_PAGES = (quality, exercises, models, exchange, accounts)
_API = (records, analyses)
_TELEMETRY_OPTIONS = ("tracing", "metrics", "logs", "operation_spans", "auto_configure")
ROUTERS = tuple(module.router for module in (*_CLINICAL_PAGES, *_MANAGEMENT_PAGES, *_API))


def create_app(state: AppState) -> FastAPI:
    telemetry: Any = dict.fromkeys(_TELEMETRY_OPTIONS, False)
    app = FastAPI(
        telemetry=telemetry,
        openapi_url=None,  # FastAPI's documentation pages load scripts from another host
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.workbench = state
    for router in ROUTERS:
        app.include_router(router, include_in_schema=bool(router.prefix))
    # The Windows registry may map these to text/plain, which browsers reject under `nosniff`.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/css", ".css")
    app.mount("/static", StaticFiles(packages=[("ivfkit.web", "static")]))
    app.add_middleware(SecurityMiddleware)
    add_error_handlers(app)
    return app
