"""Roles and permissions. Every transaction calls `Actor.require_permission`."""

import getpass
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from ivfkit.clinic.errors import Forbidden


class Role(StrEnum):
    EMBRYOLOGIST = "embryologist"
    DOCTOR = "doctor"
    DIRECTOR = "director"
    ADMINISTRATOR = "administrator"


class Permission(StrEnum):
    """Each value completes the message "The <role> role may not ..."."""

    VIEW = "see the records"
    EDIT = "edit patients, cycles, transfers and outcomes"
    REVIEW = "upload, grade or rank embryos"
    COUNSEL = "counsel patients"
    QUALITY = "run the laboratory's quality checks"
    MODELS = "train or change models"
    EXCHANGE = "import or export records"
    MERGE = "merge patients"
    AUDIT = "read the audit trail"
    ADMINISTER = "manage users, tokens and backups"


_BASE_PERMISSIONS = frozenset({Permission.VIEW, Permission.EDIT})
PERMISSIONS: Mapping[Role, frozenset[Permission]] = {
    Role.EMBRYOLOGIST: _BASE_PERMISSIONS | {Permission.REVIEW},
    Role.DOCTOR: _BASE_PERMISSIONS | {Permission.COUNSEL},
    Role.DIRECTOR: frozenset(Permission) - {Permission.ADMINISTER, Permission.COUNSEL},
    Role.ADMINISTRATOR: frozenset(Permission),
}


@dataclass(frozen=True)
class Actor:
    """The acting user. `id` is `None` for the command line and for the job queue."""

    id: int | None
    name: str
    role: Role

    def has_permission(self, permission: Permission) -> bool:
        return permission in PERMISSIONS[self.role]

    def require_permission(self, permission: Permission) -> None:
        if not self.has_permission(permission):
            raise Forbidden(f"The {self.role} role may not {permission}.")


# Brackets are not allowed in users' names, so no account can share these names.
SYSTEM = Actor(None, "(ivfkit)", Role.ADMINISTRATOR)


def folder_owner() -> Actor:
    """Return the command-line user as an administrator: they can read the data directory."""
    return Actor(None, f"(command line: {getpass.getuser()})", Role.ADMINISTRATOR)
