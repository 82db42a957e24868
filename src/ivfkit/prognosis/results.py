"""A columnar sequence of per-patient results, and the row deduplication that feeds it."""

import codecs
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, overload

import msgspec
import numpy as np
import polars as pl

from ivfkit.io.patients import PatientRows
from ivfkit.io.tables.writer import encode_table
from ivfkit.outcomes.bulk import pause_garbage_collection
from ivfkit.stats.arrays import Floats, Integers

_CHUNK_SIZE = 20_000
_ITERATION_CHUNK_SIZE = 4000
_MAX_SHARED_OBJECTS = 200_000
"""Up to this many distinct results, iteration builds each once and shares it between rows."""
_SAMPLE_SIZE = 40_000


def deduplicate_rows(frame: pl.DataFrame) -> tuple[pl.DataFrame, Integers]:
    """Return the distinct rows in order of appearance, and each row's index among them.

    A large frame whose first `_SAMPLE_SIZE` rows are almost all distinct is returned unchanged.
    """
    sample = frame.head(_SAMPLE_SIZE)
    if frame.height > 5 * _SAMPLE_SIZE and sample.n_unique() > 0.995 * _SAMPLE_SIZE:
        return frame, np.arange(frame.height)
    keys = [column.name for column in frame if column.null_count() < len(column)]
    if not keys:
        return frame.head(1), np.zeros(frame.height, np.int64)
    first = frame.with_row_index("_").select(pl.col("_").min().over(keys)).to_series().to_numpy()
    is_first = first == np.arange(frame.height)
    return frame.filter(is_first), (np.cumsum(is_first) - 1)[first]


@dataclass(frozen=True)
class ResultTexts:
    """The distinct combinations of text fields, and each distinct result's index into them."""

    frame: pl.DataFrame
    indices: Integers

    @classmethod
    def from_keys(
        cls, keys: pl.DataFrame, describe: Callable[[dict[str, Any]], Mapping[str, Any]]
    ) -> ResultTexts:
        """Call `describe` once per distinct row of `keys`; its values are text, lists or `None`."""
        unique, indices = deduplicate_rows(keys)
        rows = [describe(key) for key in unique.iter_rows(named=True)]
        schema = {k: pl.List(str) if isinstance(v, list) else pl.String for k, v in rows[0].items()}
        return cls(pl.DataFrame(rows, schema), indices)


class PatientResults[T](Sequence[T]):
    """One frozen `result_type` per row of `patients`, in order, built on access.

    It is not a list because a million result objects exceed the time and memory of the whole
    prediction. `indices` maps each row to its row of `values`.
    """

    def __init__(
        self,
        result_type: type[T],
        patients: PatientRows,
        values: pl.DataFrame,
        texts: ResultTexts,
        indices: Integers,
    ) -> None:
        self.patients = patients
        unread = pl.lit(list(patients.unread_headers), pl.List(pl.String))
        self._texts = replace(texts, frame=texts.frame.with_columns(unread_columns=unread))
        self._values, self._indices = values, indices
        self._decoder = msgspec.json.Decoder(result_type)

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return self._build_objects(self._indices[index])
        return self._build_objects(self._indices[[index]])[0]

    def __iter__(self) -> Iterator[T]:
        if self._values.height <= _MAX_SHARED_OBJECTS:
            return iter(self[:])
        starts = range(0, len(self), _ITERATION_CHUNK_SIZE)
        return chain.from_iterable(self[i : i + _ITERATION_CHUNK_SIZE] for i in starts)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __repr__(self) -> str:
        suffix = f" and {len(self) - 3:,} more" if len(self) > 3 else ""
        return f"{self[:3]}{suffix}"

    def tolist(self) -> list[T]:
        return self[:]

    def json_chunks(self) -> Iterator[bytes]:
        """Yield the JSON array in chunks, because it may not fit in memory."""
        yield b"["
        for start in range(0, len(self), _CHUNK_SIZE):
            chunk = self._indices[start : start + _CHUNK_SIZE]
            unique, inverse = np.unique(chunk, return_inverse=True)
            if start:
                yield b","
            yield b",".join(map(self._encode_rows(unique).__getitem__, inverse.tolist()))
        yield b"]"

    def csv_chunks(self) -> Iterator[bytes]:
        """Yield `to_frame()` as CSV in chunks, after a BOM if any cell can be non-ASCII."""
        has_non_ascii_id = self.patients.frame["patient"].str.contains(r"[^\x00-\x7f]").any()
        if has_non_ascii_id or not "".join(self.patients.unread_headers).isascii():
            yield codecs.BOM_UTF8
        for start in range(0, len(self), _CHUNK_SIZE):
            text = encode_table(self._build_frame(slice(start, start + _CHUNK_SIZE)), ".csv")
            yield text.partition(b"\n")[2] if start else text.removeprefix(codecs.BOM_UTF8)

    def to_frame(self) -> pl.DataFrame:
        """Return the results as flat columns, after the row number and the patient id."""
        return self._build_frame(slice(None))

    def _build_frame(self, rows: slice) -> pl.DataFrame:
        source, indices = self.patients.frame, self._indices[rows]
        names = ["row", *(["patient"] if source["patient"].count() else [])]
        values = [flat for column in self._values[indices] for flat in _flatten_struct(column)]
        texts = self._texts.frame.with_columns(pl.col(pl.List(str)).list.join(" / "))
        return source[rows, names].hstack(values).hstack(texts[self._texts.indices[indices]])

    def _encode_rows(self, indices: Integers) -> list[bytes]:
        frame = self._values[indices].hstack(self._texts.frame[self._texts.indices[indices]])
        encoded = frame.select(pl.struct(pl.all()).struct.json_encode().cast(pl.Binary))
        return encoded.to_series().to_list()

    @pause_garbage_collection()
    def _build_objects(self, indices: Integers) -> list[T]:
        unique, inverse = np.unique(indices, return_inverse=True)
        objects: list[T] = []
        for i in range(0, len(unique), _CHUNK_SIZE):
            objects += map(self._decoder.decode, self._encode_rows(unique[i : i + _CHUNK_SIZE]))
        return list(map(objects.__getitem__, inverse.tolist()))


def _flatten_struct(column: pl.Series) -> Iterator[pl.Series]:
    if column.dtype == pl.Struct:
        for field in column.struct.unnest():
            suffix = "" if field.name == "estimate" else f"_{field.name}"
            yield from _flatten_struct(field.alias(column.name + suffix))
    elif column.dtype != pl.List:
        yield column


def to_estimate_series(name: str, values: Floats) -> pl.Series:
    """Return `values`, shape (3, rows), as a struct column of `Estimate`; NaN becomes null."""
    keys = ("estimate", "low", "high")
    frame = pl.DataFrame(dict(zip(keys, values, strict=True)), nan_to_null=True)
    struct = pl.when(pl.col("estimate").is_not_null()).then(pl.struct(keys))
    return frame.select(struct.alias(name)).to_series()
