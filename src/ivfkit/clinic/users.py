"""User accounts. There is no default account: the first administrator is created at setup."""

import re
import threading
import unicodedata
from dataclasses import dataclass

import argon2
import sqlalchemy as sa

from ivfkit.clinic.access import SYSTEM, Actor, Permission, Role
from ivfkit.clinic.db.schema import credentials, users
from ivfkit.clinic.errors import Conflict, Forbidden, InvalidFields
from ivfkit.clinic.fields import normalize_key
from ivfkit.clinic.store import Clinic, Row, Transaction

PASSWORD_LENGTH_RANGE = (12, 256)
_HASHER = argon2.PasswordHasher()
_HASH_SEMAPHORE = threading.Semaphore(2)  # each hash takes 64 MiB


@dataclass(frozen=True)
class User:
    id: int
    name: str
    role: Role
    active: bool

    @property
    def actor(self) -> Actor:
        return Actor(self.id, self.name, self.role)


def build_user(row: Row) -> User:
    return User(row["id"], row["name"], Role(row["role"]), row["active"])


def _encode_password(password: str) -> bytes:
    """Return `password` as NFKC bytes; keyboards compose accented letters differently."""
    return unicodedata.normalize("NFKC", password).encode(errors="replace")


def hash_password(password: str) -> str:
    min_length, max_length = PASSWORD_LENGTH_RANGE
    if not min_length <= len(password) <= max_length or len(set(password)) < 5:
        raise InvalidFields(
            {"password": f"needs {min_length} to {max_length} characters, 5 of them different."}
        )
    with _HASH_SEMAPHORE:
        return _HASHER.hash(_encode_password(password))


def verify_password(password_hash: str | None, password: str) -> bool:
    """Return whether `password` matches. A `None` hash costs the same, against timing attacks."""
    with _HASH_SEMAPHORE:
        if password_hash is None:
            _HASHER.hash(_encode_password(password))
            return False
        try:
            return _HASHER.verify(password_hash, _encode_password(password))
        except argon2.exceptions.VerificationError:
            return False


def needs_first_administrator(clinic: Clinic) -> bool:
    with clinic.begin_read(SYSTEM) as tx:
        return tx.fetch_first(users.select().limit(1)) is None


def add_first_administrator(clinic: Clinic, name: str, password: str) -> User:
    password_hash = hash_password(password)
    with clinic.begin_write(SYSTEM, Permission.ADMINISTER) as tx:
        tx.lock_table(users)
        if tx.fetch_first(users.select().limit(1)):
            raise Forbidden("The first administrator has already been made. Sign in.")
        return _insert_user(tx, name, Role.ADMINISTRATOR, password_hash)


def add_user(clinic: Clinic, actor: Actor, name: str, role: Role, password: str) -> User:
    actor.require_permission(Permission.ADMINISTER)
    password_hash = hash_password(password)
    with clinic.begin_write(actor, Permission.ADMINISTER) as tx:
        return _insert_user(tx, name, role, password_hash)


def _insert_user(tx: Transaction, name: str, role: Role, password_hash: str) -> User:
    name = " ".join(name.split())
    if not re.fullmatch(r"\w[\w .'@-]{0,63}", name):
        raise InvalidFields({"name": "needs 1 to 64 letters, digits, spaces or . ' @ -"})
    if tx.find_row(users, users.c.key == normalize_key(name)):
        raise Conflict("There is already a user of that name.")
    id = tx.insert_row(
        users, key=normalize_key(name), name=name, role=Role(role), password_hash=password_hash
    )
    tx.write_audit("add user", f"user {id}", changes={"name": name, "role": role})
    return User(id, name, Role(role), True)


def list_users(clinic: Clinic, actor: Actor) -> tuple[User, ...]:
    with clinic.begin_read(actor, Permission.ADMINISTER) as tx:
        return tuple(map(build_user, tx.fetch_all(users.select().order_by(users.c.key))))


def update_user(clinic: Clinic, actor: Actor, user_id: int, *, role: Role, active: bool) -> User:
    """Set `role` and `active`. Accounts are never deleted, since audit entries name them."""
    with clinic.begin_write(actor, Permission.ADMINISTER) as tx:
        tx.lock_table(users)
        old = tx.get_row(users, user_id)
        tx.update_row(users, user_id, role=Role(role), active=active)
        administrators = sa.and_(users.c.active, users.c.role == Role.ADMINISTRATOR)
        if old["role"] == Role.ADMINISTRATOR and not tx.find_row(users, administrators):
            raise Conflict("This is the last administrator. Make another one first.")
        if not active:
            tx.delete_rows(credentials, credentials.c.user_id == user_id)
        changes = {"role": (old["role"], role), "active": (old["active"], active)}
        tx.write_audit("edit user", f"user {user_id}", changes=changes)
        return build_user(tx.get_row(users, user_id))


def reset_password(clinic: Clinic, actor: Actor, user_id: int, password: str) -> None:
    """Set a user's password as an administrator, and revoke their sessions and tokens."""
    actor.require_permission(Permission.ADMINISTER)
    store_password(clinic, actor, user_id, password)


def store_password(clinic: Clinic, actor: Actor, user_id: int, password: str) -> None:
    password_hash = hash_password(password)
    permission = Permission.VIEW if actor.id == user_id else Permission.ADMINISTER
    with clinic.begin_write(actor, permission) as tx:
        tx.get_row(users, user_id)
        tx.update_row(users, user_id, password_hash=password_hash)
        tx.delete_rows(credentials, credentials.c.user_id == user_id)
        tx.write_audit("set password", f"user {user_id}")
