"""The model-labelled outlines of real images, as masks.

Each line of outlines.jsonl names an image and gives polygons in its pixels: the zona's two edges,
`body` where the cells do not fill the zona, `lumen` (all that the trophectoderm encloses), `icm`
and `hernia`, and the points `te_cells`.
"""

import json
from pathlib import Path

import cv2
import numpy as np

from ivfkit.domain.embryo import Region
from ivfkit.domain.typing import FloatArray

_LAYERS = {
    "zona_outer": Region.ZONA,
    "hernia": Region.HERNIA,
    "zona_inner": Region.PERIVITELLINE,
    "body": Region.CELLS,
    "lumen": Region.CAVITY,
    "icm": Region.ICM,
}


def read_outlines() -> list[dict]:
    lines = Path(__file__).with_name("outlines.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def paint(record: dict, shape: tuple[int, ...], scale: float = 1.0) -> FloatArray:
    """A `Region` for each pixel of the image, resized by `scale`."""
    regions = np.zeros(shape[:2], np.uint8)
    polygons = {"body": record["zona_inner"]} | record
    for name, region in _LAYERS.items():
        if name in polygons:
            points = (np.array(polygons[name]) + 0.5) * scale - 0.5
            cv2.fillPoly(regions, [np.round(points * 16).astype(np.int32)], int(region), shift=4)
    return regions
