"""The state that all requests to one workbench share."""

import secrets
from dataclasses import dataclass, field
from threading import Semaphore

from starlette.requests import Request

from ivfkit.clinic.access_log import AccessLog
from ivfkit.clinic.jobs.worker import JobWorker
from ivfkit.clinic.media.frame_cache import FrameCache
from ivfkit.clinic.store import Clinic

MAX_LARGE_REQUESTS = 2


@dataclass(frozen=True)
class AppState:
    """Shared services. `setup_code` authorizes the creation of the first administrator."""

    clinic: Clinic
    worker: JobWorker
    access_log: AccessLog
    frame_cache: FrameCache
    allowed_hosts: frozenset[str]
    cookie_name: str
    setup_code: str = field(default_factory=lambda: secrets.token_urlsafe(16), repr=False)
    large_request_slots: Semaphore = field(default_factory=lambda: Semaphore(MAX_LARGE_REQUESTS))


def get_app_state(request: Request) -> AppState:
    state: AppState = request.app.state.workbench
    return state
