"""Audit entries for views of a patient's record, written in a background thread."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from typing import Self

from ivfkit.clinic.access import SYSTEM, Actor, Permission
from ivfkit.clinic.db import schema
from ivfkit.clinic.errors import StorageError
from ivfkit.clinic.store import Clinic

DEDUPLICATION_WINDOW = timedelta(minutes=15)


class AccessLog:
    """Writes one audit entry for each user and patient in `DEDUPLICATION_WINDOW`.

    Entries that fail with a `StorageError` are retried with the next write.
    """

    def __init__(self, clinic: Clinic) -> None:
        self._clinic, self._lock, self._executor = clinic, threading.Lock(), ThreadPoolExecutor(1)
        self._last_views: dict[tuple[str, int], datetime] = {}
        self._pending: list[dict[str, object]] = []

    def record_view(self, actor: Actor, patient_id: int) -> None:
        now = schema.get_utc_now()
        with self._lock:
            while (
                self._last_views
                and now - next(iter(self._last_views.values())) >= DEDUPLICATION_WINDOW
            ):
                del self._last_views[next(iter(self._last_views))]
            if (actor.name, patient_id) in self._last_views:
                return
            self._last_views[actor.name, patient_id] = now
            self._pending.append(
                {"at": now, "by": actor.name, "action": "view", "patient_id": patient_id}
                | {"subject": f"patient {patient_id}", "changes": "{}", "reason": ""}
            )
        self._executor.submit(self._write_entries)

    def _write_entries(self) -> None:
        with self._lock:
            entries = list(self._pending)
        if not entries:
            return
        try:
            with self._clinic.begin_write(SYSTEM, Permission.VIEW) as tx:
                tx.execute_many(schema.audit.insert(), entries)
        except StorageError as error:
            logging.getLogger(__name__).error("Audit entries could not be written: %s", error)
            return
        with self._lock:
            del self._pending[: len(entries)]

    def flush(self) -> None:
        self._executor.submit(self._write_entries).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()
        self._executor.shutdown()
