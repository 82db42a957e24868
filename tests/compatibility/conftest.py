"""Snapshots of the public interface, and files that release 0.1.0 stored. All data is synthetic.

A snapshot is a lower bound: results may gain keys, but may not lose or change one. Run with
`IVFKIT_RECORD_SNAPSHOTS=1` to write the snapshot of a new test. An existing one is never replaced.
"""

import json
import math
import os
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

FIXTURES = Path(__file__).parent / "fixtures"
SNAPSHOTS = Path(__file__).parent / "snapshots"
ANY = "<any>"
PROSE_KEYS = {
    *("reason", "notes", "note", "cautions", "flags", "summary", "description", "title", "label"),
    *("disagreement", "verdict", "message"),
}
PROSE_OR_PATH = re.compile(r"(\S+\s+){3}\S|\w\.$|^/")


def mask_prose(value, masked_keys):
    """Return `value` with sentences, absolute paths and `masked_keys` replaced by `ANY`."""
    match value:
        case dict():
            return {
                key: ANY if key in masked_keys else mask_prose(item, masked_keys)
                for key, item in value.items()
            }
        case list():
            return [mask_prose(item, masked_keys) for item in value]
        case str() if PROSE_OR_PATH.search(value):
            return ANY
    return value


def find_differences(expected, actual, tolerance, path="$"):
    """Yield a line for each value of `expected` that `actual` lacks or has changed."""
    match expected, actual:
        case dict(), dict():
            for key, item in expected.items():
                if key in actual:
                    yield from find_differences(item, actual[key], tolerance, f"{path}.{key}")
                else:
                    yield f"{path}.{key} is missing"
        case list(), list() if len(expected) == len(actual):
            for index, pair in enumerate(zip(expected, actual, strict=True)):
                yield from find_differences(*pair, tolerance, f"{path}[{index}]")
        case float(), float() | int() if math.isclose(
            expected, actual, rel_tol=tolerance, abs_tol=tolerance
        ):
            pass
        case _ if expected not in (ANY, actual):
            yield f"{path}: expected {expected!r:.200}, got {actual!r:.200}"


def collect_keys(value, keys=None):
    """Return the tree of keys in `value`, merged over the items of each list."""
    keys = {} if keys is None else keys
    if isinstance(value, dict):
        for key, item in value.items():
            collect_keys(item, keys.setdefault(key, {}))
    elif isinstance(value, list):
        for item in value:
            collect_keys(item, keys)
    return keys


class Snapshot:
    """The recorded result of one test, in `snapshots/MODULE/TEST.json`."""

    collect_keys = staticmethod(collect_keys)

    def __init__(self, path):
        self.path = path

    def compare(self, actual, *, tolerance=1e-4, masked_keys=PROSE_KEYS):
        """Return the differences from the snapshot. `tolerance` is relative and absolute."""
        if os.environ.get("IVFKIT_RECORD_SNAPSHOTS") and not self.path.exists():
            self.path.parent.mkdir(exist_ok=True)
            masked = mask_prose(actual, masked_keys)
            self.path.write_text(json.dumps(masked, separators=(",", ":")) + "\n")
        return list(find_differences(json.loads(self.path.read_text()), actual, tolerance))


@pytest.fixture
def snapshot(request):
    case = getattr(request.node, "callspec", None)
    name = case.id if case else request.node.name.removeprefix("test_")
    return Snapshot(SNAPSHOTS / request.path.stem.removeprefix("test_") / f"{name}.json")


@pytest.fixture
def stored_files(tmp_path, monkeypatch):
    """Work in a copy of `fixtures/inputs`, with links to the other fixtures."""
    directory = shutil.copytree(FIXTURES / "inputs", tmp_path / "inputs")
    for path in (*FIXTURES.glob("models/*"), *FIXTURES.glob("*.zip")):
        (directory / path.name).symlink_to(path)
    monkeypatch.chdir(directory)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("IVFKIT_DATA", raising=False)
    return directory


@pytest.fixture
def stored_grader(request, stored_files):
    """Return the path of the grader named `request.param`, rebuilt from its `.delta` fixture.

    A grader repeats the segmenter's arrays, whole or fine-tuned. To keep the fixture small, each
    such array is stored as its XOR with the segmenter's. In `grader-deep`, the fine-tuned arrays
    over 40 kB were reset to the segmenter's before release 0.1.0 gave the recorded answers.
    """
    path = stored_files / f"{request.param}.ivfkit"
    with (
        zipfile.ZipFile("segmenter.ivfkit") as segmenter,
        zipfile.ZipFile(path.with_suffix(".delta")) as delta,
        zipfile.ZipFile(path, "w") as grader,
    ):
        for name in delta.namelist():
            content = np.frombuffer(delta.read(name), np.uint8)
            if name.endswith(".xor"):
                name = name.removesuffix(".xor")
                base = segmenter.read(f"network/{name.partition('/')[2]}")
                content = content ^ np.frombuffer(base, np.uint8)
            grader.writestr(name, content.tobytes())
    return path
