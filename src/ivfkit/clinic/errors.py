"""Errors of the records layer. Each is an `InputError` with a user-facing message."""

import logging
import traceback
from collections.abc import Mapping

from ivfkit.domain.errors import InputError


class Unauthenticated(InputError):
    """A wrong password, or a session or token that is unknown or has expired."""


class Throttled(InputError):
    def __init__(self, cause: str, seconds: int) -> None:
        self.seconds = seconds
        super().__init__(f"{cause} Try again in {seconds} seconds.")


class Forbidden(InputError):
    """The user's role lacks the required permission."""


class NotFound(InputError):
    """The requested record does not exist."""


class Conflict(InputError):
    """The record has a newer version, or its state rules out the call. Nothing was saved."""


class WrongPatient(Conflict):
    """The file is already on the record of the patient with `patient_id`."""

    def __init__(self, message: str, patient_id: int) -> None:
        self.patient_id = patient_id
        super().__init__(message)


class TooLarge(InputError):
    """An input exceeds a size limit."""


class InvalidFields(InputError):
    """Validation failed; `problems` maps each field name to its message."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        self.problems = dict(problems)
        super().__init__("\n".join(f"{name}: {text}" for name, text in problems.items()))


class StorageError(InputError):
    """The disk or the database failed. The message contains no patient data."""


DISK_FULL = "The disk is full, so nothing was saved. Free some space and try again."


def log_unexpected_error(error: Exception, operation: str) -> str:
    """Log the traceback without the message, which may hold patient data; return a safe one."""
    error_type, stack = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger(__name__).error("%s failed with %s:\n%s", operation, error_type, stack)
    return f"It failed with an unexpected {error_type}. The log has the traceback."
