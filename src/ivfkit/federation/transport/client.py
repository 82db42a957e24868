"""A node's connection to the coordinator, through the client of Flower's SuperNode.

The stock `flower-supernode` downloads an app from the coordinator and executes it with access to
the data. This client receives messages only.
"""

import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from flwr.app import Message
from flwr.app.message.message import remove_content_from_message
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2 as fleet
from flwr.proto import message_pb2
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from ivfkit.domain.errors import InputError
from ivfkit.federation import credentials
from ivfkit.federation.transport.messages import assign_message_id, inflate_message

HEARTBEAT_SECONDS = 15


class NodeConnection:
    """An activated node. Each call is retried for `timeout` seconds, to survive an outage."""

    def __init__(self, client: FleetHttpClient, node: Node, timeout: float) -> None:
        self._client, self._node, self._timeout = client, node, max(timeout, 2 * HEARTBEAT_SECONDS)

    def receive_message(self) -> Message:
        """Return the coordinator's next message, blocking until there is one."""
        client, node, timeout, delay = self._client, self._node, self._timeout, 0.03
        while True:
            pulled = _retry_call(client.PullMessages, fleet.PullMessagesRequest(node=node), timeout)
            if not pulled.messages_list:
                time.sleep(delay)
                delay = min(1.0, delay * 1.5)
                continue
            header, message = message_from_proto(pulled.messages_list[0]), None
            run_id, tree = header.metadata.run_id, pulled.message_object_trees[0]
            # Flower also relays messages between nodes. Only the coordinator's are read.
            if header.metadata.src_node_id == SUPERLINK_NODE_ID:
                contents = {}
                for key in {child.object_id for child in objects.iterate_object_tree(tree)}:
                    pull = message_pb2.PullObjectRequest(node=node, run_id=run_id, object_id=key)
                    contents[key] = _retry_call(client.PullObject, pull, timeout).object_content
                message = inflate_message(header, contents)  # None if it has been cancelled
            receipt = message_pb2.ConfirmMessageReceivedRequest(
                node=node, run_id=run_id, message_object_id=header.metadata.message_id
            )
            _retry_call(client.ConfirmMessageReceived, receipt, timeout)
            if message is not None:
                return message

    def send_reply(self, reply: Message) -> None:
        """Send `reply`. The coordinator ignores it if the request has timed out."""
        assign_message_id(reply)
        header = fleet.PushMessagesRequest(
            node=self._node,
            messages_list=[message_to_proto(remove_content_from_message(reply))],
            message_object_trees=[objects.get_object_tree(reply)],
        )
        session = _retry_call(self._client.PushMessages, header, self._timeout)
        nested = objects.get_all_nested_objects(reply)
        for object_id in session.objects_to_push:
            request = message_pb2.PushObjectRequest(
                node=self._node,
                run_id=reply.metadata.run_id,
                session_id=session.session_id,
                object_id=object_id,
                object_content=nested[object_id].deflate(),
            )
            _retry_call(self._client.PushObject, request, self._timeout)


@contextmanager
def connect_node(directory: Path, timeout: float) -> Iterator[NodeConnection]:
    """Yield a connection with the credentials in `directory`, waiting up to `timeout` seconds."""
    key, invitation = credentials.read_node_key(directory), credentials.read_invitation(directory)
    address, public_key = invitation.address, key.public_key()
    interceptors = [NodeAuthHttpInterceptor(key, public_key)]
    with FleetHttpClient.from_server_address(
        address, False, invitation.certificate.encode(), interceptors=interceptors
    ) as client:
        activation = fleet.ActivateNodeRequest(
            public_key=public_key_to_bytes(public_key), heartbeat_interval=HEARTBEAT_SECONDS
        )
        try:
            node = Node(node_id=_retry_call(client.ActivateNode, activation, timeout).node_id)
        except httpx.HTTPStatusError as error:
            raise InputError(
                f"The coordinator at {address} refused this clinic. It has not been admitted, it "
                "is connected already, or this computer's clock is more than 5 minutes out. If "
                f"its node has just crashed, try again in {2 * HEARTBEAT_SECONDS} seconds."
            ) from error
        except httpx.TransportError as error:
            raise InputError(f"No coordinator answered at {address}: {error}") from error
        stop_event = threading.Event()

        def send_heartbeats() -> None:
            request = SendNodeHeartbeatRequest(node=node, heartbeat_interval=HEARTBEAT_SECONDS)
            while not stop_event.wait(HEARTBEAT_SECONDS / 3):
                with suppress(httpx.HTTPError):
                    client.SendNodeHeartbeat(request)

        heartbeat_thread = threading.Thread(target=send_heartbeats, daemon=True)
        heartbeat_thread.start()
        try:
            yield NodeConnection(client, node, timeout)
        except httpx.HTTPError as error:
            cause = f"The coordinator at {address} was lost, so start `federate join` again"
            raise InputError(f"{cause}: {error}") from error
        finally:
            stop_event.set()
            heartbeat_thread.join()
            with suppress(httpx.HTTPError):
                client.DeactivateNode(fleet.DeactivateNodeRequest(node_id=node.node_id))


def _retry_call[In, Out](call: Callable[[In], Out], request: In, timeout: float) -> Out:
    deadline = time.monotonic() + timeout
    while True:
        try:
            return call(request)
        except httpx.TransportError as error:
            if _is_certificate_error(error):
                raise InputError(
                    f"The server is not the coordinator of this clinic's invitation: {error}"
                ) from error
            if time.monotonic() > deadline:
                raise
            time.sleep(0.25)


def _is_certificate_error(error: BaseException | None) -> bool:
    return error is not None and (
        isinstance(error, ssl.SSLCertVerificationError)
        or _is_certificate_error(error.__cause__ or error.__context__)
    )
