"""Content-addressed storage: immutable files named by their SHA-256 digest."""

import hashlib
import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ivfkit.clinic.db.database import translate_storage_errors
from ivfkit.clinic.errors import NotFound, TooLarge

MAX_FILE_BYTES = 8 << 30
_CHUNK_BYTES = 1 << 20
_TEMP_PREFIX = ".draft-"


class BlobStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def get_path(self, digest: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{64}", digest):
            raise NotFound("There is no such file.")
        return self.directory / digest[:2] / digest

    def write_blob(self, content: bytes | IO[bytes], limit: int = MAX_FILE_BYTES) -> str:
        """Write and sync `content`, at most `limit` bytes, and return its digest."""
        with self.stage_blobs() as staged:
            digest = staged.write_blob(content, limit)
            staged.commit()
        return digest

    @contextmanager
    def create_temp_directory(self) -> Iterator[Path]:
        """Yield a private temporary directory on the same file system as the store."""
        with translate_storage_errors():
            self.directory.mkdir(mode=0o700, exist_ok=True)
            temporary = tempfile.TemporaryDirectory(dir=self.directory, prefix=_TEMP_PREFIX)
        with temporary as directory:
            yield Path(directory)

    @contextmanager
    def stage_blobs(self) -> Iterator[StagingArea]:
        with self.create_temp_directory() as directory:
            yield StagingArea(self, directory)

    def remove_temp_directories(self) -> None:
        """Delete those left by a killed process. No upload or training may be running."""
        for directory in self.directory.glob(f"{_TEMP_PREFIX}*"):
            shutil.rmtree(directory, ignore_errors=True)


@dataclass(frozen=True)
class StagingArea:
    """Files that move into `store` on `commit`, and are otherwise deleted."""

    store: BlobStore
    directory: Path

    def write_blob(self, content: bytes | IO[bytes], limit: int = MAX_FILE_BYTES) -> str:
        """Write and sync `content`, at most `limit` bytes, and return its digest."""
        stream = io.BytesIO(content) if isinstance(content, bytes) else content
        temporary, hasher, size = self.directory / "draft", hashlib.sha256(), 0
        with translate_storage_errors():
            temporary.touch(mode=0o600)
            with temporary.open("wb") as file:
                while chunk := stream.read(_CHUNK_BYTES):
                    if (size := size + len(chunk)) > limit:
                        raise TooLarge(f"The upload is past the limit of {limit >> 20:,} MiB.")
                    hasher.update(chunk)
                    file.write(chunk)
                file.flush()
                os.fsync(file.fileno())
            return temporary.replace(self.directory / hasher.hexdigest()).name

    def commit(self) -> None:
        with translate_storage_errors():
            targets = {file: self.store.get_path(file.name) for file in self.directory.iterdir()}
            for file, target in targets.items():
                target.parent.mkdir(mode=0o700, exist_ok=True)
                file.replace(target)
            _sync_directories(
                {self.store.directory, *(target.parent for target in targets.values())}
            )


def _sync_directories(directories: Iterable[Path]) -> None:
    """Make renames in `directories` durable. Windows cannot fsync a directory."""
    for directory in directories if os.name == "posix" else ():
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
