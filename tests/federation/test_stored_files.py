"""A participant record and a journal in the format of release 0.1.0 are still read."""

from types import SimpleNamespace

import pytest

import ivfkit
from ivfkit.federation.privacy.participant_sets import ParticipantSetGuard
from ivfkit.federation.protocol import TEST_STEP, Handshake, StepRequest


def test_stored_participant_record_refuses_another_set(tmp_path):
    record = '{"size":300,"clinics":{"reserved fifth":["east","north"]},"format_version":1}'
    (tmp_path / "company-counsel.json").write_text(record)
    handshake = Handshake("counsel", {})
    task = SimpleNamespace(handshake=handshake, size=300, min_size=100, unit="patients")
    guard = ParticipantSetGuard(tmp_path, task)
    guard.check_request(StepRequest(TEST_STEP, participants=("east", "north")))
    with pytest.raises(ivfkit.InputError):
        guard.check_request(StepRequest(TEST_STEP, participants=("east", "west")))


def test_stored_journal_is_listed(cli, tmp_path):
    (tmp_path / "run.jsonl").write_text(
        '{"at":"2027-01-09T12:00:00+00:00","step":"test","sent":{"ivfkit":{"body":"{}"}},'
        '"before_masking":{"n":[1,2,3]},"format_version":1}\n'
    )
    assert cli("federate", "sent", tmp_path / "run.jsonl", "--json").json["messages"] == [
        {"at": "2027-01-09T12:00:00+00:00", "step": "test", "readable": "{}", "masked": {"n": 3}}
    ]
