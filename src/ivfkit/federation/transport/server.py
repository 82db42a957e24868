"""Flower's SuperLink in the coordinator's process, with only its Fleet API exposed.

The stock `flower-superlink` also serves its Control API on the same port. That API requires no
credentials, and lets a caller admit a node or start a run.
"""

import socket
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import uvicorn
from flwr.app import Message
from flwr.app.message.message import remove_content_from_message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import InMemoryGrid
from flwr.superlink.main import create_app
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ivfkit.domain.errors import InputError
from ivfkit.federation import credentials
from ivfkit.federation.protocol import StepRequest
from ivfkit.federation.transport import messages

_TASK_HEARTBEAT_SECONDS = 10


@dataclass(frozen=True)
class NodeFailure:
    cause: str = "It dropped out."
    is_refusal: bool = False


class FleetGrid(InMemoryGrid):
    """The messages of one run. `failures` has each clinic that did not reply, by name."""

    def __init__(self, state_factory: LinkStateFactory, keys: Mapping[str, bytes]) -> None:
        super().__init__(state_factory, pull_interval=0.01)
        self.failures: dict[str, NodeFailure] = {}
        owner = NOOP_FLWR_AID, NOOP_ACCOUNT_NAME
        self.node_ids = {name: self.state.create_node(*owner, key, 0) for name, key in keys.items()}
        self._names = {node_id: name for name, node_id in self.node_ids.items()}
        run_id = self.state.create_run(
            None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        self.set_run(self.state.get_run(run_ids=[run_id])[0])
        self.task_id = self.run.primary_task_id or 0
        self.state.claim_task(self.task_id)
        self.state.activate_task(self.task_id)
        TaskIdentity.run_id, TaskIdentity.task_id = run_id, self.task_id
        TaskIdentity.node_id = SUPERLINK_NODE_ID

    def list_online(self) -> set[str]:
        return {self._names[node_id] for node_id in self.get_node_ids()}

    def send_queries(self, requests: Mapping[str, StepRequest], timeout: float) -> dict[str, Any]:
        """Return the JSON reply of each clinic in `requests` that answers in `timeout` seconds."""
        queries = [messages.create_query(r, self.node_ids[name]) for name, r in requests.items()]
        return {
            self._names[reply.metadata.src_node_id]: msgspec.json.decode(messages.get_body(reply))
            for reply in self.send_and_receive(queries, timeout=timeout)
        }

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        pending = {self._push_message(m): self._names[m.metadata.dst_node_id] for m in messages}
        replies, started_at = [], time.monotonic()
        while pending and (timeout is None or time.monotonic() - started_at < timeout):
            time.sleep(self.pull_interval)
            online = self.list_online()  # read first: a node may reply and then disconnect
            headers = {
                (h.metadata.reply_to_message_id, self._names[h.metadata.src_node_id]): h
                for h in self.state.get_messages(dst_node_id=SUPERLINK_NODE_ID)
            }
            for message_id, name in list(pending.items()):
                header = headers.get((message_id, name))
                if header is not None and header.has_error():
                    self.failures[name] = _read_failure(header)
                elif header is not None and (reply := self._load_reply(header)) is not None:
                    replies.append(reply)
                elif name not in online:
                    self.failures[name] = NodeFailure()
                else:
                    continue
                del pending[message_id]
        # Flower delivers a message again and again until it is acknowledged or cancelled.
        self.state.cancel_messages(run_id=self.run.run_id)
        timed_out = NodeFailure(f"It gave no answer in {timeout or 0:g} seconds.")
        self.failures |= dict.fromkeys(pending.values(), timed_out)
        return replies

    def _push_message(self, message: Message) -> str:
        message_id, store = messages.assign_message_id(message), self.state.object_store
        store.preregister(self.run.run_id, objects.get_object_tree(message))
        for object_id, nested in objects.get_all_nested_objects(message).items():
            store.put(object_id, nested.deflate())
        self.state.store_messages([remove_content_from_message(message)])
        return message_id

    def _load_reply(self, header: Message) -> Message | None:
        store = self.state.object_store
        tree = objects.iterate_object_tree(store.get_object_tree(header.metadata.message_id))
        contents = {node.object_id: store.get(node.object_id) or b"" for node in tree}
        return messages.inflate_message(header, contents)


def _read_failure(header: Message) -> NodeFailure:
    if header.error.code == messages.REFUSED_CODE:
        return NodeFailure(f"It refused: {header.error.reason:.1000}", is_refusal=True)
    return NodeFailure()


@contextmanager
def serve_fleet(directory: Path, listen: str | None) -> Iterator[FleetGrid]:
    """Yield a grid of the admitted clinics, served over TLS at `listen` or the invited address."""
    keys = credentials.read_admitted_keys(directory)
    address = listen or credentials.read_invitation(directory).address
    app = create_app()
    app.state.enable_supernode_auth = True
    grid = FleetGrid(app.state.linkstate_factory, keys)

    async def route_request(scope: Scope, receive: Receive, send: Send) -> None:
        is_fleet = scope["path"].startswith("/v1/fleet/")
        await (app if is_fleet else Response(status_code=404))(scope, receive, send)

    config = uvicorn.Config(
        route_request,
        ssl_certfile=directory / credentials.CERTIFICATE_FILE,
        ssl_keyfile=directory / credentials.KEY_FILE,
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_config=None,
        timeout_graceful_shutdown=2,
    )
    try:
        config.load()
        host, port = credentials.parse_address(address)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(f"The coordinator cannot listen at {address}: {error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)

    def send_heartbeats() -> None:
        while thread.is_alive():
            grid.state.acknowledge_task_heartbeat(grid.task_id)
            thread.join(_TASK_HEARTBEAT_SECONDS)

    thread.start()
    threading.Thread(target=send_heartbeats, daemon=True).start()
    with listener:
        try:
            yield grid
        finally:
            server.should_exit = True
            thread.join()
