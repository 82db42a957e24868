"""Disk-backed collections, which keep the client's memory independent of the archive's size."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice

from ivfkit.domain.errors import InputError

MAX_IN_MEMORY_PAIRS = 1000


@contextmanager
def open_temporary_table(columns: str) -> Iterator[sqlite3.Connection]:
    """Yield an anonymous on-disk database whose table `entries` has the SQL `columns`."""
    try:
        # Polars reads from its own thread.
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            database.executescript(f"PRAGMA cache_size = -500; CREATE TABLE entries ({columns})")
            yield database
    except sqlite3.OperationalError as error:
        raise InputError(f"The temporary directory cannot be used: {error}.") from error


def sort_pairs(pairs: Iterable[tuple[bytes, bytes]]) -> Iterator[tuple[bytes, bytes]]:
    """Yield `pairs` in ascending order, sorting on disk from `MAX_IN_MEMORY_PAIRS` on."""
    remaining = iter(pairs)
    if len(head := list(islice(remaining, MAX_IN_MEMORY_PAIRS))) < MAX_IN_MEMORY_PAIRS:
        yield from sorted(head)
        return
    with open_temporary_table("key, value") as database:
        database.executemany("INSERT INTO entries VALUES (?, ?)", chain(head, remaining))
        yield from database.execute("SELECT key, value FROM entries ORDER BY key, value")
