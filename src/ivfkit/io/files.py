"""Path normalization, text decoding and atomic writes."""

import codecs
import json
import os
import re
import tempfile
import tomllib
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from ivfkit.domain.errors import InputError

MAX_SETTINGS_BYTES = 100_000
_MAX_DOTS = 200
_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp1254")
_CP1252_PRIOR_ODDS = 2.5  # without it, a lone Hélène or Ibáñez is decoded as Windows-1250
_MAX_SAMPLED_WORDS = 2000


def escape_surrogates(name: object) -> str:
    """Return `name` as encodable text, with each byte that is not UTF-8 as a hex escape."""
    return re.sub(r"[\ud800-\udfff]", lambda byte: f"\\x{ord(byte[0]) & 0xFF:02x}", str(name))


def make_absolute(path: Path) -> Path:
    """Return `path` absolute and normalized, without resolving symbolic links."""
    return Path(os.path.normpath(path.absolute()))


def decode_text(content: bytes) -> str:
    """Return `content` decoded by its byte-order mark, as UTF-8, or in a Windows code page."""
    try:
        return content.decode(
            json.detect_encoding(content) if content.startswith(_BOMS) else "utf-8"
        )
    except UnicodeDecodeError:
        content = content.removeprefix(codecs.BOM_UTF8)
        return content.decode(_detect_code_page(content), "backslashreplace")


def _detect_code_page(content: bytes) -> str:
    import chardet

    # Headers and numbers would outweigh a few names, so only words with a high byte are scored.
    runs = islice(re.finditer(rb"[\x80-\xff]+", content), _MAX_SAMPLED_WORDS)
    sample = b" ".join(content[max(0, run.start() - 20) : run.end() + 20] for run in runs)
    words = {word for word in re.findall(rb"[A-Za-z\x80-\xff]+", sample) if not word.isascii()}
    candidates = chardet.detect_all(
        b" %s " % b" ".join(sorted(words)), ignore_threshold=True, include_encodings=_CODE_PAGES
    )
    scores = {
        codecs.lookup(candidate["encoding"]).name: candidate["confidence"]
        for candidate in candidates
        if candidate["encoding"]
    }
    scores["cp1252"] = _CP1252_PRIOR_ODDS * scores.get("cp1252", 0)
    return max(scores, key=scores.__getitem__)


def read_settings_text(path: Path, kind: str) -> str:
    """Return the decoded text of a settings file; `kind`, such as `policy`, names it in errors."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SETTINGS_BYTES + 1)
    except OSError as error:
        raise InputError(f"The {kind} {path} cannot be read: {error.strerror}.") from error
    if len(content) > MAX_SETTINGS_BYTES:
        raise InputError(f"{path} is past the limit for a {kind}, {MAX_SETTINGS_BYTES:,} bytes.")
    return decode_text(content)


def parse_toml(text: str) -> dict[str, Any]:
    """Return the parsed `text`; raise `ValueError` if it is invalid TOML or exceeds a limit."""
    # The library's memory grows with the square of the dots in a key.
    if any(line.count(".") > _MAX_DOTS for line in text.split("\n")):
        raise ValueError(f"a line has over {_MAX_DOTS} dots")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Replace `path` atomically with `content`, in mode 0600 because it may hold patient data."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".ivfkit-") as temporary_directory:
            temporary_file = Path(temporary_directory, "draft")
            temporary_file.touch(mode=0o600)
            with temporary_file.open("wb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)
                file.flush()
                os.fsync(file.fileno())
            temporary_file.replace(path)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error


def make_private_directory(path: Path) -> Path:
    """Return `path`, creating it in mode 0700 if it does not exist."""
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The folder {path} cannot be made: {error.strerror}.") from error
    return path
