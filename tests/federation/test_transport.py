"""Authentication, the node's safety checks, and each assumption about Flower's internals."""

import re
import ssl
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import httpx
import numpy as np
import pytest

import ivfkit
from ivfkit.federation.privacy import fixed_point
from ivfkit.federation.protocol import Handshake, StepRequest, find_mismatches
from ivfkit.federation.transport import messages
from ivfkit.federation.transport.client import connect_node
from ivfkit.federation.transport.secure_aggregation import MaskingClient
from ivfkit.federation.transport.server import serve_fleet


def test_a_clinic_that_was_not_admitted_is_refused(create_federation, tmp_path):
    federation = create_federation("member")
    ivfkit.federate_enrol(tmp_path / "newcomer", federation.invitation, "newcomer")
    with serve_fleet(federation.hub, None) as grid:
        with (
            pytest.raises(ivfkit.InputError, match="not been admitted"),
            connect_node(tmp_path / "newcomer", 60),
        ):
            pass
        with connect_node(tmp_path / "member", 60):
            assert grid.list_online() == {"member"}


def test_a_clinic_refuses_another_coordinator_at_the_same_address(create_federation, tmp_path):
    federation = create_federation("member")
    ivfkit.federate_init(tmp_path / "other", federation.address)
    ivfkit.federate_admit(tmp_path / "other", tmp_path / "member" / "request.json")
    with (
        serve_fleet(tmp_path / "other", None),
        pytest.raises(ivfkit.InputError, match="not the coordinator of this clinic's invitation"),
        connect_node(tmp_path / "member", 60),
    ):
        pass


def test_coordinator_serves_only_the_fleet_api(create_federation):
    federation = create_federation("member")
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls_context.load_verify_locations(federation.hub / "cert.pem")
    address, headers = f"https://{federation.address}", {"content-type": "application/protobuf"}
    with (
        serve_fleet(federation.hub, None),
        httpx.Client(base_url=address, verify=tls_context, timeout=60, trust_env=False) as client,
    ):
        assert client.post("/v1/control/list-runs", headers=headers).status_code == 404
        assert client.get("/docs").status_code == 404
        assert client.post("/v1/fleet/pull-messages", headers=headers).status_code == 401


def test_run_without_a_quorum_names_the_absent_and_writes_no_model(
    create_federation, cli, tmp_path
):
    federation = create_federation("north", "south")
    run = cli("federate", "counsel", federation.hub, "-o", tmp_path / "m.ivfkit", "--wait", 0)
    assert run.status == 2
    assert "north, south: It did not connect." in run.err
    assert not (tmp_path / "m.ivfkit").exists()


def test_setting_up_never_overwrites_a_key_or_another_clinic(create_federation, cli, tmp_path):
    federation = create_federation("north")
    key = (federation.hub / "key.pem").read_bytes()
    assert "would be lost" in cli("federate", "init", federation.hub, "--address", "a.test:1").err
    assert (federation.hub / "key.pem").read_bytes() == key
    assert (federation.hub / "key.pem").stat().st_mode & 0o077 == 0
    enrol = (
        "federate",
        "enrol",
        tmp_path / "duplicate",
        "--invitation",
        federation.invitation,
        "--name",
    )
    assert cli(*enrol, "../north").status == 2
    request = cli(*enrol, "NORTH", "--json").json[1]["file"]
    assert "name or the key of north" in cli("federate", "admit", federation.hub, request).err
    assert (
        "not a federation's request"
        in cli("federate", "admit", federation.hub, federation.invitation).err
    )


def test_a_node_with_another_version_or_unit_is_refused_with_the_cause():
    reference = Handshake("counsel", {"model": "1"}, {"age": "years"})
    offered = {
        "a": reference,
        "b": reference,
        "old": replace(reference, versions={"model": "0"}),
        "months": replace(reference, columns={"age": "months"}),
        "more": replace(reference, columns={"age": "years", "tubal": "flag"}),
    }
    assert find_mismatches(Handshake("counsel", {"model": "1"}), offered) == {
        "old": "Its model version is 0, and this run's is 1.",
        "months": "Its age is in months, and the others' in years.",
        "more": "It has tubal, which the others lack.",
    }


@pytest.mark.parametrize(
    "config",
    [
        {"stage": "setup", "sample_num": 1, "threshold": 1, "mod_range": 2**32},
        {"stage": "setup", "sample_num": 5, "threshold": 2, "mod_range": 2**32},
        {"stage": "setup", "sample_num": 3, "threshold": 2, "mod_range": 2**32 - 2**16 + 1},
        {"stage": "collect_masked_vectors", "srcs": [7]},
        {"stage": "unmask", "dead_nids": [7]},
    ],
)
def test_node_refuses_a_stage_that_would_unmask_one_clinic(config):
    client = MaskingClient(None, None)
    client.check_stage({"stage": "setup", "sample_num": 3, "threshold": 2, "mod_range": 2**32})
    with pytest.raises(ivfkit.InputError, match="unmask"):
        client.check_stage(config)


def test_flowers_masks_use_the_whole_of_their_seed():
    from flwr.client.mod import secaggplus_mod

    masks = secaggplus_mod.__globals__["pseudo_rand_gen"]
    # Flower's own generator gives these two the same masks.
    a, b = (masks(seed, fixed_point.MODULUS, [(50,)])[0] for seed in (bytes(32), b"\1\0\0\0" * 8))
    assert (a != b).all()


@pytest.mark.parametrize(
    "module_name",
    [
        "flwr.client.mod.secure_aggregation.secaggplus_mod",
        "flwr.server.workflow.secure_aggregation.secaggplus_workflow",
    ],
)
def test_unpatched_mask_generator_stops_the_run(create_federation, monkeypatch, module_name):
    from flwr.common.secure_aggregation.secaggplus_utils import pseudo_rand_gen

    monkeypatch.setattr(import_module(module_name), "pseudo_rand_gen", pseudo_rand_gen)
    federation, clinics = (
        create_federation("north", "south"),
        {"north": (100, 1), "south": (100, 2)},
    )
    run, nodes = federation.run_job(
        clinics, lambda clinics: clinics.aggregate_sums(StepRequest("test"))
    )
    assert all("does not mask sums" in str(item.exception()) for item in (run, *nodes.values()))
    if "client" in module_name:
        assert not any(m.masked for m in ivfkit.federate_sent(federation.root / "north").messages)


def test_masks_that_do_not_cancel_give_no_total():
    with pytest.raises(ivfkit.InputError, match="do not cancel"):
        fixed_point.decode_total(
            np.random.default_rng(0).uniform(0, fixed_point.MAX_LIMB, (3, 5)), 3
        )


def test_fixed_point_encoding_preserves_large_and_small_sums():
    item = np.array([[-123456789.125, 3e-8, 0], [7.3, -1e-8, 0], [2e11, 5e-8, 1]])
    mean = np.mean([fixed_point.encode_limbs(values) for values in item], axis=0)
    assert fixed_point.decode_total(mean, 3) == pytest.approx(item.sum(axis=0), rel=1e-15, abs=1e-9)


def test_only_the_transport_package_imports_flower():
    root = Path(ivfkit.__file__).parent
    pattern = re.compile(r"^\s*(from|import) flwr", re.M)
    importers = {path.parent for path in root.rglob("*.py") if pattern.search(path.read_text())}
    assert importers == {root / "federation" / "transport"}


def test_flowers_telemetry_is_disabled():
    assert import_module("flwr.supercore.telemetry").FLWR_TELEMETRY_ENABLED == "0"


def test_query_is_delivered_once_and_leaves_nothing_in_the_store(create_federation, tmp_path):
    with (
        serve_fleet(create_federation("north").hub, None) as grid,
        connect_node(tmp_path / "north", 60) as connection,
        ThreadPoolExecutor(1) as pool,
    ):
        for step in ("first", "second"):
            future = pool.submit(grid.send_queries, {"north": StepRequest(step)}, 60)
            query = connection.receive_message()
            body = {"step": messages.read_query(query).step}
            connection.send_reply(messages.create_reply(query, body))
            assert future.result() == {"north": {"step": step}}
        assert len(grid.state.object_store) == 0


def test_query_that_timed_out_is_not_delivered_later(create_federation, tmp_path):
    with (
        serve_fleet(create_federation("north").hub, None) as grid,
        connect_node(tmp_path / "north", 60) as connection,
    ):
        assert grid.send_queries({"north": StepRequest("expired")}, 0) == {}
        assert list(grid.failures) == ["north"]
        grid._push_message(messages.create_query(StepRequest("current"), grid.node_ids["north"]))
        assert messages.read_query(connection.receive_message()).step == "current"


def test_node_ignores_a_message_from_another_node(create_federation, tmp_path):
    with (
        serve_fleet(create_federation("north", "south").hub, None) as grid,
        connect_node(tmp_path / "north", 60) as north,
        connect_node(tmp_path / "south", 60) as south,
    ):
        north_id = grid.node_ids["north"]
        relayed = messages.create_query(StepRequest("from south"), north_id)
        vars(relayed.metadata)["_src_node_id"] = grid.node_ids["south"]
        south.send_reply(relayed)
        assert len(grid.state.get_messages(dst_node_id=north_id)) == 1, "Flower relays it"
        grid._push_message(messages.create_query(StepRequest("from the coordinator"), north_id))
        assert messages.read_query(north.receive_message()).step == "from the coordinator"


def test_reply_is_accepted_only_from_the_queried_node(create_federation, tmp_path):
    with (
        serve_fleet(create_federation("north", "south").hub, None) as grid,
        connect_node(tmp_path / "north", 60) as north,
        connect_node(tmp_path / "south", 60) as south,
        ThreadPoolExecutor(1) as pool,
    ):
        future = pool.submit(grid.send_queries, {"north": StepRequest("step")}, 60)
        query = north.receive_message()
        misdirected = messages.create_reply(query, {"from": "south"})
        vars(misdirected.metadata)["_src_node_id"] = grid.node_ids["south"]
        south.send_reply(misdirected)
        north.send_reply(messages.create_reply(query, {"from": "north"}))
        assert future.result() == {"north": {"from": "north"}}
