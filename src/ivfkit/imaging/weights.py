"""Named weight arrays, as model files store them."""

import hashlib

from ivfkit.domain.typing import FloatArray
from ivfkit.io.model_file import ModelArrays

NETWORK_PREFIX = "network/"


def select_prefix(prefix: str, arrays: ModelArrays) -> dict[str, FloatArray]:
    """Return the arrays whose names start with `prefix`, with that prefix removed."""
    return {n.removeprefix(prefix): values for n, values in arrays.items() if n.startswith(prefix)}


def add_prefix(prefix: str, arrays: ModelArrays) -> dict[str, FloatArray]:
    return {prefix + name: values for name, values in arrays.items()}


def compute_weights_digest(arrays: ModelArrays) -> str:
    """Return the first eight hexadecimal digits of the SHA-256 of `arrays`."""
    return hashlib.sha256(b"".join(values.tobytes() for values in arrays.values())).hexdigest()[:8]
