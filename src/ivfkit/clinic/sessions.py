"""Authentication, sessions and API tokens. Only hashes of their secrets are stored."""

import hashlib
import math
import secrets
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import sqlalchemy as sa

from ivfkit.clinic.access import SYSTEM, Actor, Permission
from ivfkit.clinic.db import schema
from ivfkit.clinic.db.schema import attempts, credentials, users
from ivfkit.clinic.errors import Conflict, InvalidFields, StorageError, Throttled, Unauthenticated
from ivfkit.clinic.fields import find_text_error, normalize_key, validate_text
from ivfkit.clinic.store import Clinic, Row, Transaction
from ivfkit.clinic.users import build_user, store_password, verify_password

IDLE_TIMEOUT, MAX_SESSION_AGE = timedelta(minutes=30), timedelta(hours=12)
MAX_FAILURES_BY_NAME, MAX_FAILURES_BY_ADDRESS = 5, 50
MAX_TOKEN_DAYS = 730
_MIN_BACKOFF = timedelta(seconds=30)
_MAX_BACKOFF = timedelta(minutes=15)
_ATTEMPT_TTL = timedelta(1)
_TOUCH_INTERVAL = timedelta(minutes=1)


@dataclass(frozen=True)
class Credential:
    """A new session or token. `secret` is not stored and cannot be retrieved later."""

    id: int
    actor: Actor
    expires: datetime
    secret: str = field(repr=False)


@dataclass(frozen=True)
class Token:
    id: int
    user: str
    label: str
    used: datetime
    expires: datetime


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def sign_in(clinic: Clinic, name: str, password: str, *, address: str = "") -> Credential:
    """Return a new session. Failures are throttled by `name` and by client `address`."""
    actor = _authenticate_user(clinic, name, password, address)
    with clinic.begin_write(actor, Permission.VIEW) as tx:
        tx.delete_rows(credentials, credentials.c.expires < schema.get_utc_now())
        tx.write_audit("sign in", f"user {actor.id}")
        return _issue_credential(tx, actor, "session", "", MAX_SESSION_AGE)


def _authenticate_user(clinic: Clinic, name: str, password: str, address: str) -> Actor:
    keys = {_hash_text(f"name {normalize_key(name)}"): MAX_FAILURES_BY_NAME}
    if address:
        keys[_hash_text(f"address {address}")] = MAX_FAILURES_BY_ADDRESS
    # Count the attempt before verifying it, or concurrent attempts would bypass the limit.
    with clinic.begin_write(SYSTEM, Permission.VIEW) as tx:
        tx.lock_table(attempts)
        tx.delete_rows(attempts, attempts.c.last < schema.get_utc_now() - _ATTEMPT_TTL)
        for key, max_failures in keys.items():
            _record_attempt(tx, key, max_failures)
        query = users.select().where(users.c.key == normalize_key(name), users.c.active)
        row = None if find_text_error(name) else tx.fetch_first(query)
    is_valid = verify_password(row["password_hash"] if row else None, password)
    with clinic.begin_write(SYSTEM, Permission.VIEW) as tx:
        if row and is_valid:
            tx.delete_rows(attempts, attempts.c.key.in_(keys))
            return build_user(row).actor
        # An unknown name is not recorded: it is often a password in the wrong field.
        tx.write_audit("failed sign-in", f"user {row['id']}" if row else "")
    raise Unauthenticated("The name or the password is wrong.")


def _record_attempt(tx: Transaction, key: str, max_failures: int) -> None:
    now, row = schema.get_utc_now(), tx.find_row(attempts, attempts.c.key == key)
    if row is None:
        tx.insert_row(attempts, key=key, failures=1, last=now)
        return
    if row["failures"] >= max_failures:
        backoff = min(_MIN_BACKOFF * 2 ** min(row["failures"] - max_failures, 10), _MAX_BACKOFF)
        if (remaining_seconds := (row["last"] + backoff - now).total_seconds()) > 0:
            raise Throttled("Too many failed sign-ins.", math.ceil(remaining_seconds))
    tx.update_row(attempts, row["id"], failures=row["failures"] + 1, last=now)


def _issue_credential(
    tx: Transaction, actor: Actor, kind: str, label: str, lifetime: timedelta
) -> Credential:
    secret, now = secrets.token_urlsafe(32), schema.get_utc_now()
    values = {"digest": _hash_text(secret), "kind": kind, "label": label, "expires": now + lifetime}
    return Credential(
        tx.insert_row(credentials, user_id=actor.id, used=now, **values),
        actor,
        now + lifetime,
        secret,
    )


def _resolve_credential(clinic: Clinic, secret: str, kind: str, touch: bool) -> Row:
    c = credentials.c
    query = (
        sa.select(users, c.id.label("credential"), c.used, c.expires)
        .join_from(credentials, users)
        .where(
            credentials.c.digest == _hash_text(secret), credentials.c.kind == kind, users.c.active
        )
    )
    with clinic.begin_read(SYSTEM) as tx:
        row, now = tx.fetch_first(query), schema.get_utc_now()
    if (
        row is None
        or now >= row["expires"]
        or (kind == "session" and now - row["used"] >= IDLE_TIMEOUT)
    ):
        remedy = "Sign in again" if kind == "session" else "An administrator can make a new one"
        raise Unauthenticated(f"The {kind} is unknown or has expired. {remedy}.")
    if touch and now - row["used"] > _TOUCH_INTERVAL:
        try:
            with clinic.begin_write(SYSTEM, Permission.VIEW, wait=False) as tx:
                tx.update_row(credentials, row["credential"], used=now)
        except StorageError:  # a full disk or a long import must not block reads
            pass
    return row


def authenticate_session(clinic: Clinic, secret: str, *, touch: bool = True) -> Actor:
    """Return the session's user. Polling passes `touch=False`, so idle sessions expire."""
    return build_user(_resolve_credential(clinic, secret, "session", touch)).actor


def authenticate_token(clinic: Clinic, secret: str) -> Actor:
    return build_user(_resolve_credential(clinic, secret, "token", True)).actor


def sign_out(clinic: Clinic, actor: Actor, secret: str) -> None:
    with clinic.begin_write(actor, Permission.VIEW) as tx:
        tx.delete_rows(credentials, credentials.c.digest == _hash_text(secret))
        tx.write_audit("sign out", f"user {actor.id}")


def change_password(clinic: Clinic, actor: Actor, old: str, new: str) -> None:
    """Change the actor's own password, and revoke their sessions and tokens."""
    user_id = _authenticate_user(clinic, actor.name, old, "").id
    assert user_id is not None
    store_password(clinic, actor, user_id, new)


def add_token(
    clinic: Clinic, actor: Actor, user_id: int, label: str, days: int = 365
) -> Credential:
    """Return a new API token that has the role of `user_id` and expires after `days`."""
    with clinic.begin_write(actor, Permission.ADMINISTER) as tx:
        if not 1 <= days <= MAX_TOKEN_DAYS:
            raise InvalidFields({"days": f"must be from 1 to {MAX_TOKEN_DAYS}."})
        user = build_user(tx.get_row(users, user_id))
        if not user.active:
            raise Conflict("That account is switched off. Let it sign in first.")
        credential = _issue_credential(
            tx, user.actor, "token", validate_text("label", label), timedelta(days)
        )
        tx.write_audit(
            "add token", f"token {credential.id}", changes={"user": user.name, "label": label}
        )
        return credential


def list_tokens(clinic: Clinic, actor: Actor) -> tuple[Token, ...]:
    c = credentials.c
    query = sa.select(c.id, users.c.name, c.label, c.used, c.expires).join_from(credentials, users)
    with clinic.begin_read(actor, Permission.ADMINISTER) as tx:
        rows = tx.connection.execute(query.where(c.kind == "token").order_by(c.id))
        return tuple(Token(*row) for row in rows)


def revoke_token(clinic: Clinic, actor: Actor, token_id: int) -> None:
    with clinic.begin_write(actor, Permission.ADMINISTER) as tx:
        tx.get_row(credentials, token_id)
        tx.delete_rows(credentials, credentials.c.id == token_id)
        tx.write_audit("revoke token", f"token {token_id}")
