"""Size-limited parsing of request bodies.

FastAPI's `Form` and `UploadFile` are not used: they read the body before authentication, and
spool uploads to the system temporary directory, outside the data directory. Starlette's body
limit is not used either: it responds in plain text, and the API's errors are JSON.
"""

import os
import shutil
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from python_multipart.exceptions import FileError, FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from ivfkit.clinic.db.database import translate_storage_errors
from ivfkit.clinic.errors import DISK_FULL, StorageError, TooLarge
from ivfkit.clinic.media.uploads import MAX_FILES
from ivfkit.domain.errors import InputError
from ivfkit.web.state import get_app_state

MAX_FORM_BYTES = 1 << 20
MAX_TABLE_BYTES = 32 << 20  # reading a table takes up to 25 times its size in memory
MAX_MODEL_BYTES = 256 << 20
MAX_FIELDS = 1_000
_RESERVED_DISK_BYTES = 64 << 20  # left free by uploads, so that edits can still be saved


@dataclass
class RequestBody:
    """A parsed body: form `fields`, `files` as (file name, temporary path), or `raw` JSON."""

    fields: dict[str, list[str]] = field(default_factory=dict)
    files: list[tuple[str, Path]] = field(default_factory=list)
    raw: bytes = b""


async def read_body(request: Request, max_upload_bytes: int = 0) -> RequestBody:
    """Return the parsed body. Multipart is parsed only if `max_upload_bytes` is above 0."""
    media_type, options = parse_options_header(request.headers.get("content-type", ""))
    if max_upload_bytes and media_type == b"multipart/form-data":
        return await _read_multipart(request, options.get(b"boundary"), max_upload_bytes)
    raw = b"".join([chunk async for chunk in _stream_body(request, MAX_FORM_BYTES)])
    if media_type != b"application/x-www-form-urlencoded":
        return RequestBody(raw=raw)
    if raw.count(b"&") >= MAX_FIELDS:
        raise TooLarge(f"The form has more than {MAX_FIELDS:,} fields, so nothing was saved.")
    return RequestBody(parse_qs(_decode_text(raw), keep_blank_values=True), raw=raw)


def _check_size(size: int, max_bytes: int) -> int:
    if size > max_bytes:
        raise TooLarge(f"The request exceeds {max_bytes >> 20:,} MiB, so nothing was saved.")
    return size


async def _stream_body(request: Request, max_bytes: int) -> AsyncIterator[bytes]:
    _check_size(int(request.headers.get("content-length", 0)), max_bytes)
    size = 0
    async for chunk in request.stream():
        size = _check_size(size + len(chunk), max_bytes)
        yield chunk


async def _read_multipart(request: Request, boundary: bytes | None, max_bytes: int) -> RequestBody:
    size = _check_size(int(request.headers.get("content-length", 0)), max_bytes)
    body, blobs = RequestBody(), get_app_state(request).clinic.blobs
    directory = request.state.cleanup.enter_context(blobs.create_temp_directory())
    if shutil.disk_usage(directory).free < 2 * size + _RESERVED_DISK_BYTES:  # storing copies it
        raise StorageError(DISK_FULL)

    def add_field(part: Field) -> None:
        body.fields.setdefault(_decode_text(part.field_name), []).append(_decode_text(part.value))

    def add_file(part: File) -> None:
        if part.in_memory:
            part.flush_to_disk()
        part.close()
        if len(body.files) >= MAX_FILES:
            raise TooLarge(f"The upload has more than {MAX_FILES:,} files.")
        if part.file_name and (path := part.actual_file_name):  # an empty input has no file name
            body.files.append((_decode_text(part.file_name), Path(os.fsdecode(path))))

    config: dict[str, Any] = {"UPLOAD_DIR": str(directory), "UPLOAD_DELETE_TMP": False}
    config |= {"MAX_FIELDS": MAX_FIELDS, "MAX_FIELD_SIZE": MAX_FORM_BYTES >> 4}
    end_events: list[bool] = []
    callbacks = (add_field, add_file, partial(end_events.append, True))
    try:
        parser = FormParser("multipart/form-data", *callbacks, boundary, None, config)
        async for chunk in _stream_body(request, max_bytes):
            with translate_storage_errors():
                await run_in_threadpool(parser.write, chunk)
    except FileError:
        raise StorageError(DISK_FULL) from None
    except FormParserError:
        end_events.clear()
    if not end_events:
        raise InputError("The upload is corrupt or truncated, so nothing was saved. Send it again.")
    return body


def _decode_text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")
