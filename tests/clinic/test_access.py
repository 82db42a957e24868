import inspect
from annotationlib import Format
from datetime import timedelta
from importlib import import_module
from pkgutil import walk_packages

import pytest

import ivfkit.clinic
from ivfkit.clinic import audit, sessions, users
from ivfkit.clinic.access import Actor, Role
from ivfkit.clinic.db import schema
from ivfkit.clinic.errors import Conflict, Forbidden, InvalidFields, Throttled, Unauthenticated
from ivfkit.clinic.exchange import exporter
from ivfkit.clinic.records import patients, review
from ivfkit.clinic.store import Clinic

PASSWORD = "correct horse battery"


@pytest.fixture
def admin(clinic, fast_password_hasher):
    return users.add_first_administrator(clinic, "Ann", PASSWORD).actor


@pytest.fixture
def advance_time(monkeypatch):
    def advance_clock(**span):
        moment = schema.get_utc_now() + timedelta(**span)
        monkeypatch.setattr(schema, "get_utc_now", lambda: moment)

    return advance_clock


def test_passwords_are_stored_with_argon2id_at_the_librarys_full_cost():
    assert users.hash_password(PASSWORD).startswith("$argon2id$v=19$m=65536,t=3")
    for weak in ("short", "a" * 20):
        with pytest.raises(InvalidFields):
            users.hash_password(weak)


def test_setup_runs_once_and_the_last_administrator_cannot_be_demoted(clinic, admin):
    assert not users.needs_first_administrator(clinic)
    with pytest.raises(Forbidden):
        users.add_first_administrator(clinic, "Bob", PASSWORD)
    with pytest.raises(Conflict, match="last administrator"):
        users.update_user(clinic, admin, admin.id, role=Role.DOCTOR, active=True)


def test_a_session_ends_when_idle_or_old_or_signed_out(clinic, admin, advance_time):
    idle, busy, left = (sessions.sign_in(clinic, "ann", PASSWORD).secret for _ in range(3))
    sessions.sign_out(clinic, admin, left)
    with pytest.raises(Unauthenticated):
        sessions.authenticate_session(clinic, left)
    for step in range(28):
        advance_time(minutes=25)
        assert sessions.authenticate_session(clinic, busy) == admin
        if step == 0:
            assert sessions.authenticate_session(clinic, idle, touch=False) == admin
        if step == 1:
            with pytest.raises(Unauthenticated):
                sessions.authenticate_session(clinic, idle)
    advance_time(minutes=25)
    with pytest.raises(Unauthenticated):
        sessions.authenticate_session(clinic, busy)


def test_sign_in_is_throttled_alike_for_known_and_unknown_names(clinic, admin, advance_time):
    for name in ("Ann", "Nobody"):
        for _ in range(5):
            with pytest.raises(Unauthenticated):
                sessions.sign_in(clinic, name, "wrong")
        with pytest.raises(Throttled):
            sessions.sign_in(clinic, name, PASSWORD)
    advance_time(seconds=31)
    assert sessions.sign_in(clinic, "Ann", PASSWORD).actor == admin
    assert "Nobody" not in str(audit.list_entries(clinic, admin))


def test_a_token_is_stored_hashed_and_follows_its_user(clinic, admin):
    user = users.add_user(clinic, admin, "Records", Role.DOCTOR, PASSWORD)
    token, other = (sessions.add_token(clinic, admin, user.id, "bridge") for _ in range(2))
    with clinic.begin_read(admin) as tx:
        assert token.secret not in str(tx.fetch_all(schema.credentials.select()))
    assert sessions.authenticate_token(clinic, token.secret).role is Role.DOCTOR
    sessions.revoke_token(clinic, admin, other.id)
    assert [t.id for t in sessions.list_tokens(clinic, admin)] == [token.id]
    with pytest.raises(Unauthenticated):
        sessions.authenticate_session(clinic, token.secret)
    users.update_user(clinic, admin, user.id, role=Role.DOCTOR, active=False)
    with pytest.raises(Unauthenticated):
        sessions.authenticate_token(clinic, token.secret)


def test_a_new_password_ends_the_old_sessions(clinic, admin):
    secret = sessions.sign_in(clinic, "Ann", PASSWORD).secret
    with pytest.raises(Unauthenticated):
        sessions.change_password(clinic, admin, "wrong", "another long one")
    sessions.change_password(clinic, admin, PASSWORD, "another long one")
    with pytest.raises(Unauthenticated):
        sessions.authenticate_session(clinic, secret)
    assert sessions.sign_in(clinic, "Ann", "another long one").actor == admin


def test_each_role_is_denied_the_calls_it_lacks_permission_for(tmp_path):
    calls = {
        "search": lambda c, a: patients.search_patients(c, a, "x"),
        "grade": lambda c, a: review.confirm_values(c, a, 1, 1, {}),
        "export": exporter.export_table,
        "audit": audit.list_entries,
        "users": users.list_users,
    }
    raised = {role: set() for role in Role}
    with Clinic(tmp_path, create=True) as clinic:
        for role in Role:
            for name, call in calls.items():
                try:
                    call(clinic, Actor(None, "x", role))
                except ivfkit.InputError as error:
                    raised[role] |= {name} if isinstance(error, Forbidden) else set()
    assert raised == {
        Role.EMBRYOLOGIST: {"export", "audit", "users"},
        Role.DOCTOR: {"grade", "export", "audit", "users"},
        Role.DIRECTOR: {"users"},
        Role.ADMINISTRATOR: set(),
    }


def test_every_call_checks_its_actor_before_anything_else(tmp_path, fast_password_hasher):
    class Nobody(Actor):
        def has_permission(self, permission):
            return False

    checked = 0
    with Clinic(tmp_path, create=True) as clinic:
        for info in walk_packages(ivfkit.clinic.__path__, "ivfkit.clinic."):
            if "migrations" in info.name:
                continue
            module = import_module(info.name)
            for name, function in inspect.getmembers(module, inspect.isfunction):
                parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
                if "actor" in parameters and not name.startswith("_") and name != "change_password":
                    given = dict.fromkeys(parameters, 1) | {
                        "clinic": clinic,
                        "text": "",
                        "password": PASSWORD,
                    }
                    given |= dict.fromkeys(("day", "start", "end", "by", "kind"))
                    given["actor"] = Nobody(7, "x", Role.DOCTOR)
                    with pytest.raises(Forbidden):
                        function(**{key: given[key] for key in parameters if key != "tasks"})
                    checked += 1
    assert checked > 50
