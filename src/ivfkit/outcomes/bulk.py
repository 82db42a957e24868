"""Allocation and JSON encoding of large result lists.

The public functions return a list of dataclasses, so a DataFrame cannot replace it.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from ivfkit.io.json_encoding import to_json

JSON_CHUNK_ROWS = 500


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable cyclic garbage collection, which would repeatedly scan the acyclic new results."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class ChunkedJsonList[Result](list[Result]):
    """A list that is JSON-encoded in chunks, since one encoder call would buffer all the output."""

    def json_chunks(self) -> Iterator[bytes]:
        for start in range(0, len(self), JSON_CHUNK_ROWS):
            yield (b"," if start else b"[") + to_json(self[start : start + JSON_CHUNK_ROWS])[1:-1]
        yield b"]" if self else b"[]"
