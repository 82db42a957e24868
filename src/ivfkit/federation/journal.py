"""A node's append-only log of every message, written before the message is sent."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from ivfkit.domain.errors import InputError
from ivfkit.io.files import make_private_directory
from ivfkit.io.json_encoding import to_json

_DIRECTORY_NAME = "sent"
RECORD_NAME = "ivfkit"  # the record of a message that holds its unmasked body


@dataclass(frozen=True)
class _JournalEntry:
    """One stored line. `sent` is the message's whole content, with bytes in Base64."""

    at: str
    step: str
    sent: dict[str, dict[str, Any]]
    before_masking: dict[str, Any] | None
    format_version: Literal[1] = 1


@dataclass(frozen=True)
class SentMessage:
    """One message: `readable` is its unmasked body, and `masked` the size of each masked sum."""

    at: str
    step: str
    readable: str | None
    masked: dict[str, int]


@dataclass(frozen=True)
class JournalSummary:
    journal: Path
    messages: tuple[SentMessage, ...]


class Journal:
    def __init__(self, directory: Path) -> None:
        name = f"{datetime.now(UTC):%Y-%m-%d-%H%M%S-%f}.jsonl"
        self.file = make_private_directory(directory / _DIRECTORY_NAME) / name

    def append_entry(self, step: str, sent: dict[str, Any], sums: dict[str, Any] | None) -> None:
        line = _JournalEntry(datetime.now(UTC).isoformat(timespec="seconds"), step, sent, sums)
        try:
            self.file.touch(mode=0o600)
            with self.file.open("ab") as file:
                file.write(to_json(line) + b"\n")
        except OSError as error:
            raise InputError(f"{self.file} cannot be written: {error.strerror}.") from error


def read_journal(path: Path) -> JournalSummary:
    """Return the messages of the journal `path`, or of the latest one if it is a directory."""
    file = max((path / _DIRECTORY_NAME).glob("*.jsonl"), default=None) if path.is_dir() else path
    if file is None:
        raise InputError(f"Nothing has been sent from {path}.")
    try:
        with file.open("rb") as lines:
            messages = tuple(map(_summarise_line, lines))
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{file} cannot be read as a clinic's journal: {error}") from error
    return JournalSummary(file, messages)


def _summarise_line(text: bytes) -> SentMessage:
    line = msgspec.json.decode(text, type=_JournalEntry)
    sizes = {name: int(np.size(values)) for name, values in (line.before_masking or {}).items()}
    return SentMessage(line.at, line.step, line.sent.get(RECORD_NAME, {}).get("body"), sizes)
