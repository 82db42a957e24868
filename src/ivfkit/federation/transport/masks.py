"""The mask generator of secure aggregation, replacing Flower's.

Flower folds each seed to 32 bits, which allows a brute-force search. It has no setting for that,
so its generator is patched, and each use checks that the patch took effect.
"""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module

import numpy as np
from numpy.typing import NDArray

from ivfkit.domain.errors import InputError

_mask_count = ContextVar("mask count", default=0)


def _generate_masks(
    seed: bytes, modulus: int, shapes: list[tuple[int, ...]]
) -> list[NDArray[np.int64]]:
    """Return an array for each of `shapes`, uniform below `modulus`, which is a power of two."""
    _mask_count.set(_mask_count.get() + 1)
    sizes = [math.prod(shape) for shape in shapes]
    stream = np.frombuffer(hashlib.shake_256(seed).digest(8 * sum(sizes)), "<i8") & (modulus - 1)
    pieces = np.split(stream, np.cumsum(sizes)[:-1])
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]


@contextmanager
def require_strong_masks(get_expected_count: Callable[[], int]) -> Iterator[None]:
    """Raise unless the block generates `get_expected_count()` masks with SHAKE-256."""
    initial_count = _mask_count.get()
    yield
    if _mask_count.get() - initial_count != get_expected_count():
        raise InputError(
            "This Flower does not mask sums as ivfkit requires, so the run stops. "
            "Install ivfkit[federated] again, which brings the right version."
        )


for _module_name in (
    "flwr.client.mod.secure_aggregation.secaggplus_mod",
    "flwr.server.workflow.secure_aggregation.secaggplus_workflow",
):
    vars(import_module(_module_name))["pseudo_rand_gen"] = _generate_masks
