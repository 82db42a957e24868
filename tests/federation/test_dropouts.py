"""No two unmasked totals cover the same patients with different sets of clinics."""

import json
import time
from contextlib import suppress

import httpx
import pytest

import ivfkit
from ivfkit.federation.protocol import (
    INITIAL_STEP,
    LIKELIHOOD_STEP,
    TEST_STEP,
    DropoutError,
    StepRequest,
)
from ivfkit.federation.transport import client

# Each clinic's size and constant sum, so that a total's digits identify its participants.
CLINICS = {"east": (300, 1), "north": (300, 10), "west": (300, 100)}


def run_all_steps(nodes):
    totals = {}
    for step in (INITIAL_STEP, LIKELIHOOD_STEP, TEST_STEP):
        with suppress(DropoutError):
            totals[step] = nodes.aggregate_sums(StepRequest(step))[0][0]
    return totals


def list_unmasked_steps(directory):
    """Return each step for which the node sent unmasking shares, with the number of shares."""
    actual, step = [], None
    for line in map(json.loads, max((directory / "sent").iterdir()).read_text().splitlines()):
        step = line["step"] if line["before_masking"] else step
        if shares := line["sent"].get("secaggplus_configs", {}).get("shares"):
            actual.append((step, len(shares)))
    return actual


@pytest.mark.parametrize(
    ("step", "nth", "totals"),
    [
        ("share_keys", 1, {INITIAL_STEP: 11, LIKELIHOOD_STEP: 11, TEST_STEP: 11}),
        (INITIAL_STEP, 1, {INITIAL_STEP: 11, LIKELIHOOD_STEP: 11, TEST_STEP: 11}),
        ("unmask", 1, {INITIAL_STEP: 111, TEST_STEP: 11}),
        ("setup", 2, {INITIAL_STEP: 111, TEST_STEP: 11}),
        (TEST_STEP, 1, {INITIAL_STEP: 111, LIKELIHOOD_STEP: 111, TEST_STEP: 11}),
        ("unmask", 3, {INITIAL_STEP: 111, LIKELIHOOD_STEP: 111, TEST_STEP: 111}),
    ],
)
def test_dropout_at_any_stage_leaves_no_totals_to_difference(
    create_federation, inject_disconnect, tmp_path, step, nth, totals
):
    inject_disconnect("west", step, nth)
    actual, participants = create_federation(*CLINICS).run_job(CLINICS, run_all_steps)[0].result()
    assert actual == totals
    assert ("west" in participants.left_out) == (totals[INITIAL_STEP] == 11)
    assert ("west" in participants.dropped_out) == (totals[INITIAL_STEP] != totals[TEST_STEP])
    expected = [(step, len(f"{total}")) for step, total in totals.items()]
    assert list_unmasked_steps(tmp_path / "east") == expected
    assert list_unmasked_steps(tmp_path / "north") == expected


@pytest.mark.parametrize(
    ("step", "value"), [(LIKELIHOOD_STEP, 100), ("unmask", 100), ("setup", 101)]
)
def test_restarted_node_rejoins_only_with_the_same_data(
    create_federation, inject_disconnect, step, value
):
    def restart_on_loss(announcement):
        if announcement.startswith("Lost west"):
            federation.start_constant_node("west", 300, value)

    inject_disconnect("west", step, 2 if step == "setup" else 1)
    federation = create_federation(*CLINICS)
    actual, participants = federation.run_job(CLINICS, run_all_steps, 300, restart_on_loss)[
        0
    ].result()
    if value == 100:
        assert (actual, participants.dropped_out) == (
            {INITIAL_STEP: 111, LIKELIHOOD_STEP: 111, TEST_STEP: 111},
            {},
        )
    else:
        assert actual == {INITIAL_STEP: 111, TEST_STEP: 11}
        assert "another table" in participants.dropped_out["west"]


def test_undetected_restart_repeats_the_handshake(create_federation, inject_disconnect):
    def restart_west(nodes):
        nodes.aggregate_sums(StepRequest(INITIAL_STEP))
        nodes._grid.failures.clear()
        federation.start_constant_node("west", 300, 101)
        nodes._wait_until_online(["west"], 300)
        return nodes.aggregate_sums(StepRequest(TEST_STEP))[0][0]

    inject_disconnect("west", "unmask")
    federation = create_federation(*CLINICS)
    assert federation.run_job(CLINICS, restart_west)[0].result()[0] == 11


@pytest.mark.parametrize("call", ["PullObject", "PushMessages", "PushObject"])
def test_outage_longer_than_the_heartbeat_loses_no_sums(create_federation, monkeypatch, call):
    """The first node to make `call` is offline until the coordinator reports it lost."""
    retry_call, lines, offline = client._retry_call, [], []

    def retry_with_outage(method, request, timeout):
        def call_unless_offline(request):
            if method.__name__ == call and "Round 2: likelihood." in lines and not offline:
                offline.append(request.node)
                deactivation = client.fleet.DeactivateNodeRequest(node_id=request.node.node_id)
                method.__self__.DeactivateNode(deactivation)
            if offline[:1] == [getattr(request, "node", 0)] and lines[-1].startswith("Round 2"):
                time.sleep(0.05)
                raise httpx.ConnectError("unreachable")
            return method(request)

        return retry_call(call_unless_offline, request, timeout)

    monkeypatch.setattr(client, "_retry_call", retry_with_outage)
    run, nodes = create_federation(*CLINICS).run_job(CLINICS, run_all_steps, 300, lines.append)
    assert run.result()[0] == {INITIAL_STEP: 111, LIKELIHOOD_STEP: 111, TEST_STEP: 111}
    assert any(line.startswith("Lost") for line in lines)
    assert all(node.result() for node in nodes.values())


def test_refusal_of_a_new_clinic_unmasks_nothing(create_federation, tmp_path):
    federation = create_federation("east", "north", "west")
    (federation.hub / "clinics" / "west.json").unlink()
    federation.run_job({"east": (300, 1), "north": (300, 10)}, run_all_steps)[0].result()
    ivfkit.federate_admit(federation.hub, tmp_path / "west" / "request.json")
    run, _ = federation.run_job(CLINICS | {"east": (400, 1)}, run_all_steps)
    assert "Run with just east, north; or wait" in str(run.exception())
    assert list_unmasked_steps(tmp_path / "east") == list_unmasked_steps(tmp_path / "west") == []


def test_nodes_refuse_a_second_participant_set(create_federation, inject_disconnect, tmp_path):
    def repeat_without_west(nodes):
        nodes.aggregate_sums(StepRequest(INITIAL_STEP))
        nodes._participants_by_partition.clear()
        return nodes.aggregate_sums(StepRequest(LIKELIHOOD_STEP))

    inject_disconnect("west", "unmask")
    run, nodes = create_federation(*CLINICS).run_job(CLINICS, repeat_without_west)
    assert all("by subtraction" in str(x.exception()) for x in (run, nodes["east"], nodes["north"]))
    assert list_unmasked_steps(tmp_path / "east") == [(INITIAL_STEP, 3)]


def test_a_later_run_needs_the_same_clinics_until_the_tables_have_grown(
    create_federation, tmp_path
):
    def run_initial_step(nodes):
        return nodes.aggregate_sums(StepRequest(INITIAL_STEP))[0][0]

    federation = create_federation(*CLINICS)
    assert [federation.run_job(CLINICS, run_initial_step)[0].result()[0] for _ in range(2)] == [
        111,
        111,
    ]
    (federation.hub / "clinics" / "west.json").unlink()
    run, _ = federation.run_job({"east": (399, 1), "north": (399, 10)}, run_initial_step)
    assert "have been in a total of east, north, west" in str(run.exception())
    assert list_unmasked_steps(tmp_path / "east") == []
    assert (
        federation.run_job({"east": (400, 1), "north": (400, 10)}, run_initial_step)[0].result()[0]
        == 11
    )
