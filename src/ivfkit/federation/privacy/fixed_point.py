"""Fixed-point encoding of sums as three integer limbs.

Flower quantizes a value to 25 bits here, which is too coarse for a likelihood. IntArray pass
unchanged, so a total is accurate to 1e-9 and reproducible.
"""

import numpy as np

from ivfkit.domain.errors import InputError
from ivfkit.domain.typing import FloatArray

# Flower's modulus is at most 2**32, and must hold the sum of the limbs of 100 clinics.
MAX_LIMB, MODULUS = 2**24, 2**32
_LIMB_WEIGHTS = np.array([2.0**16, 2.0**-8, 2.0**-32])


def encode_limbs(values: FloatArray) -> FloatArray:
    """Return the limbs of `values` along a new first axis."""
    if not (np.abs(values) < MAX_LIMB * _LIMB_WEIGHTS[0]).all():
        raise InputError("The clinic's sums are too large for secure aggregation.")
    limbs, remainder = [], np.asarray(values, float)
    for weight in _LIMB_WEIGHTS:
        limbs.append(np.round(remainder / weight))
        remainder = remainder - limbs[-1] * weight
    return np.stack(limbs)


def decode_total(mean: FloatArray, clinic_count: int) -> FloatArray:
    """Return the total from the `mean` limbs. Non-integer limbs mean that masks did not cancel."""
    limbs = np.round(mean * clinic_count)
    if not (np.abs(mean * clinic_count - limbs) < 1e-3).all():
        raise InputError("The masks do not cancel. Install the same ivfkit[federated] everywhere.")
    return np.tensordot(_LIMB_WEIGHTS, limbs, 1)
