"""JSON encoding of results."""

from collections.abc import Iterable

import msgspec

from ivfkit.io.files import escape_surrogates


class JsonExcluded:
    """Base class of values, such as images, that are encoded as `null`. Not for dataclasses."""


def to_json(result: object) -> bytes:
    """Return `result` as JSON: dataclasses become objects, and non-finite numbers `null`."""
    return msgspec.json.encode(result, enc_hook=_convert_to_builtin)


def iter_json_chunks(result: object) -> Iterable[bytes]:
    """Return the JSON of `result` in chunks, using its `json_chunks` method if it has one."""
    return result.json_chunks() if hasattr(result, "json_chunks") else [to_json(result)]


def _convert_to_builtin(value: object) -> object:
    """Return NumPy values as lists and numbers, and any other `value`, such as a path, as text."""
    if isinstance(value, JsonExcluded):
        return None
    return value.tolist() if hasattr(value, "tolist") else escape_surrogates(value)
