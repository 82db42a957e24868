"""Conversion between requests, replies and Flower's messages."""

import logging
from collections.abc import Mapping
from typing import Any, Literal

import msgspec
import numpy as np
from flwr.app import ConfigRecord, Error, Message, MessageType, RecordDict
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents

from ivfkit.federation.journal import RECORD_NAME
from ivfkit.federation.protocol import StepRequest
from ivfkit.io.json_encoding import to_json

REFUSED_CODE, RESTARTED_CODE = 100, 101  # Flower does not use these error codes

logging.getLogger("flwr").setLevel(logging.CRITICAL)


class _EncodedRequest(msgspec.Struct, rename={"parameters": "facts", "participants": "company"}):
    step: str
    parameters: dict[str, Any]
    arrays: dict[str, tuple[Literal["<f4", "<f8"], list[int], bytes]]
    participants: tuple[str, ...]


def encode_request(request: StepRequest) -> bytes:
    arrays: Any = {name: (a.dtype.str, a.shape, a.tobytes()) for name, a in request.arrays.items()}
    encoded = _EncodedRequest(request.step, dict(request.parameters), arrays, request.participants)
    return msgspec.msgpack.encode(encoded)


def decode_request(content: bytes) -> StepRequest:
    encoded = msgspec.msgpack.decode(content, type=_EncodedRequest)
    arrays = {
        name: np.frombuffer(data, dtype).reshape(shape)
        for name, (dtype, shape, data) in encoded.arrays.items()
    }
    return StepRequest(encoded.step, encoded.parameters, arrays, encoded.participants)


def create_query(request: StepRequest, node_id: int) -> Message:
    return Message(_wrap_body(encode_request(request)), node_id, MessageType.QUERY)


def read_query(message: Message) -> StepRequest:
    return decode_request(get_body(message))


def create_reply(message: Message, body: Mapping[str, Any]) -> Message:
    return Message(_wrap_body(to_json(body).decode()), reply_to=message)


def create_error_reply(message: Message, refusal: str | None) -> Message:
    """Return a reply with the text `refusal`, or if that is None, a notice of a restart."""
    error = Error(RESTARTED_CODE) if refusal is None else Error(REFUSED_CODE, refusal)
    return Message(error, reply_to=message)


def is_aggregation_stage(message: Message) -> bool:
    return bool(message.metadata.message_type == MessageType.TRAIN)


def get_body(message: Message) -> Any:
    return message.content.config_records[RECORD_NAME]["body"]


def get_records(reply: Message) -> dict[str, dict[str, Any]]:
    """Return the whole content of `reply`, for the journal."""
    if reply.has_error():
        return {RECORD_NAME: {"body": reply.error.reason}} if reply.error.reason else {}
    return {name: dict(record) for name, record in reply.content.items()}


def assign_message_id(message: Message) -> str:
    """Set the ID of `message` to its content hash, as the object store expects, and return it."""
    message_id: str = message.object_id
    vars(message.metadata)["_message_id"] = message_id
    return message_id


def inflate_message(header: Message, objects: dict[str, bytes]) -> Message | None:
    """Return the message of `header` from its `objects` by ID, or None if any is empty."""
    if not all(objects.values()):
        return None
    message = inflate_object_from_contents(header.metadata.message_id, objects)
    assert isinstance(message, Message)
    vars(message)["_metadata"] = header.metadata  # only the header's sender is authenticated
    return message


def _wrap_body(body: bytes | str) -> RecordDict:
    return RecordDict({RECORD_NAME: ConfigRecord({"body": body})})
