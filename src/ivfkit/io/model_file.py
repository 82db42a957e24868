"""The file format of every model: a zip of a JSON card and NumPy arrays."""

import io
import math
import os
import tokenize
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ivfkit.domain.errors import InputError
from ivfkit.domain.options import AnyPath
from ivfkit.io import zip_archives
from ivfkit.io.files import write_atomically
from ivfkit.io.json_encoding import to_json

ModelArrays = Mapping[str, NDArray[Any]]
_MAX_MAGNITUDE = 1e8


class MalformedModelError(ValueError):
    """A model file's content is invalid. The loader converts this to an `InputError`."""


def require_array(arrays: ModelArrays, name: str, *shape: int | None) -> NDArray[np.float32]:
    """Return `arrays[name]` as finite float32 values of `shape`, in which `None` is any length."""
    array = arrays.get(name)
    if array is None or array.dtype.kind not in "fiu" or array.ndim != len(shape):
        raise MalformedModelError(f"it lacks the array {name}")
    if any(
        expected not in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    ):
        raise MalformedModelError(f"its array {name} has the wrong shape")
    with np.errstate(over="ignore"):
        values = array.astype(np.float32)
    if not (np.abs(values) < _MAX_MAGNITUDE).all():
        raise MalformedModelError(f"its array {name} has non-finite or out-of-range values")
    return values


def check_model_destination(output: AnyPath | None, *input_paths: AnyPath | None) -> None:
    """Raise `InputError` unless a model can be written to `output`.

    It may replace an earlier model, but no other file and none of `input_paths`.
    """
    if output is None:
        return
    path = Path(output)
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"{path} cannot be written: name a file in a writable directory.")
    if not path.exists():
        return
    if path.stat().st_size and not _is_model_file(path):
        raise InputError(f"{path} is not a model, and would be lost. Give the model another name.")
    if any(other and Path(other).exists() and path.samefile(other) for other in input_paths):
        raise InputError(f"{path} is an input too, and would be lost. Write to another file.")


def _is_model_file(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return "card.json" in archive.namelist()
    except OSError, zipfile.BadZipFile:
        return False


FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 512 << 20
MAX_CARD_BYTES = 16 << 20  # parsed, JSON takes up to 30 times its size
MAX_MEMBERS = 10_000
SHIPPED_MODEL_DIRECTORY = Path(__file__).parent.parent / "models"


@dataclass(frozen=True, kw_only=True)
class ModelInput:
    """One input of a model, with its unit and its range in the training data."""

    name: str
    unit: str | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    """A model's task, training data and held-out results.

    The task defines `preprocessing` and `parameters`. A model with `holds_training_data` is as
    confidential as the patient records.
    """

    task: str
    description: str
    inputs: tuple[ModelInput, ...] = ()
    preprocessing: dict[str, Any] = field(default_factory=dict)
    parameters: dict[str, Any] = field(default_factory=dict)
    data_hash: str | None = None
    counts: dict[str, int] = field(default_factory=dict)
    held_out: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    holds_training_data: bool = False
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class ModelFile:
    """A model's card and arrays. Nothing in it is pickled."""

    card: ModelCard
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)


def write_model(model: ModelFile, path: Path) -> None:
    """Write `model` to `path`; equal models give identical bytes."""
    members = {"card.json": msgspec.json.format(to_json(model.card))}
    for name, array in model.arrays.items():
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        members[f"{name}.npy"] = buffer.getvalue()
    archive_bytes = io.BytesIO()
    with zipfile.ZipFile(archive_bytes, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    write_atomically(path, archive_bytes.getvalue())


def read_model(path: Path, *tasks: str) -> ModelFile:
    """Return the file at `path`.

    Raises `InputError` if it is damaged, too large, of another format version or for none of
    `tasks`.
    """
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a file. Give a model that `ivfkit train` wrote.")
    try:
        _check_size(path, size=path.stat().st_size)
        with zipfile.ZipFile(path) as archive:
            names, read = archive.namelist(), partial(zip_archives.read_member, archive)
            card_size = archive.getinfo("card.json").file_size
            _check_size(path, zip_archives.get_uncompressed_size(archive), len(names), card_size)
            card = _read_card(read("card.json"), path, tasks)
            arrays = {n[:-4]: _read_array(read(n)) for n in names if n.endswith(".npy")}
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}.") from error
    except zip_archives.ZIP_ERRORS as error:
        raise InputError(f"{path} is not an ivfkit model, or is damaged: {error}") from error
    return ModelFile(card, arrays)


def load_model[Model](path: Path, schemas: Mapping[str, Callable[[ModelFile], Model]]) -> Model:
    """Return the model at `path`, deserialized by the entry of `schemas` for its task.

    A `KeyError`, `TypeError` or `ValueError` from the deserializer becomes an `InputError`.
    """
    file = read_model(path, *schemas)
    try:
        return schemas[file.card.task](file)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is a damaged {file.card.task} model: {error}") from error


def _check_size(path: Path, size: int, members: int = 0, card_size: int = 0) -> None:
    if size > MAX_UNPACKED_BYTES or members > MAX_MEMBERS or card_size > MAX_CARD_BYTES:
        raise InputError(
            f"{path} is past the limit for a model: {MAX_UNPACKED_BYTES >> 20} MB unpacked, in "
            f"{MAX_MEMBERS:,} parts, with a card of {MAX_CARD_BYTES >> 20} MB."
        )


def _read_card(text: bytes, path: Path, tasks: tuple[str, ...]) -> ModelCard:
    version = msgspec.json.decode(text, type=dict[str, Any])["format_version"]
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has model format {version}, and this ivfkit reads format {FORMAT_VERSION}. "
            "Upgrade ivfkit."
        )
    card = msgspec.json.decode(text, type=ModelCard)
    if card.task not in tasks:
        raise InputError(f"{path} is a model for {card.task}; this needs {' or '.join(tasks)}.")
    return card


def _read_array(content: bytes) -> NDArray[Any]:
    """Return a view of `content`; `np.load` would allocate whatever size the header declares."""
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    try:
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    except (SyntaxError, TypeError, IndexError, tokenize.TokenError) as error:
        raise ValueError("an array has no header") from error
    if dtype.kind not in "biuf":
        raise ValueError("an array has a non-numeric dtype")
    if min(shape, default=0) < 0 or math.prod(shape) > len(content):
        raise ValueError("an array is shorter than its declared shape")
    flat = np.frombuffer(content, dtype, math.prod(shape), stream.tell())
    return flat.reshape(shape, order="F" if fortran else "C")
