"""A training image with partial labels."""

from dataclasses import dataclass

import numpy as np

from ivfkit.domain.embryo import Disc, Region, Stage
from ivfkit.domain.typing import FloatArray


def encode_regions(*regions: Region) -> int:
    """Return the bit mask that labels a pixel as any one of `regions`."""
    return sum(1 << region for region in regions)


UNKNOWN = encode_regions(*Region)


@dataclass(frozen=True)
class SegmentationSample:
    """`allowed` has an `encode_regions` bit mask for each pixel. Unknown fields are `None`.

    If `stage` is `None` there is no embryo, and `centre` and `radius` mark the closest distractor.
    """

    image: FloatArray
    allowed: FloatArray
    centre: complex
    radius: float
    stage: Stage | None
    te_cells: tuple[complex, ...] | None = None
    blastomeres: tuple[Disc, ...] | None = None
    pronuclei: tuple[complex, ...] | None = None


def encode_region_map(regions: FloatArray) -> FloatArray:
    """Return the bit-mask label of each pixel of a `Region` map."""
    labels: FloatArray = np.uint16(1) << regions.astype(np.uint16)
    return labels
