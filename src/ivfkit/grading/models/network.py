"""The grader's network at inference: regions, stage, image defects and grade latents."""

import json
from dataclasses import dataclass

import cv2
import numpy as np

from ivfkit.domain.typing import FloatArray, ImageArray
from ivfkit.imaging.inference import OnnxSession, requested_provider
from ivfkit.imaging.network import RegionOutput
from ivfkit.imaging.transforms import (
    CropFrame,
    extract_prefiltered_crop,
    standardize_contrast,
)
from ivfkit.io.model_file import (
    SHIPPED_MODEL_DIRECTORY,
    MalformedModelError,
    ModelArrays,
    ModelFile,
)

GRADER_PREPROCESSING = {"network": "grader-1"}  # marks a model file that holds this network
# The graph lists the shapes of its weights and holds none. Conversely
# a model file has no graph: a foreign graph could name files to read.
GRAPH_PATH = SHIPPED_MODEL_DIRECTORY / "grader.onnx"
_CORNER_PX = 24  # three JPEG blocks; camera noise is never constant over so many
_PADDING_TOLERANCE = 3  # grey levels of JPEG noise


@dataclass(frozen=True)
class GraderOutput(RegionOutput):
    """`negative_logit` is the log-odds that the view is inverted.

    `latents` are uncalibrated logits of expansion, hatching, ICM and TE; higher is better.
    """

    negative_logit: float
    latents: FloatArray


class GraderNetwork:
    """Runs in 32-bit floats, so that its grades do not depend on the processor.

    Its images come from `mask_padding`.
    """

    detection_sizes_px = (64, 288)

    def __init__(self, weights: ModelArrays) -> None:
        floats = {name: np.ascontiguousarray(w, np.float32) for name, w in weights.items()}
        shapes = json.dumps({name: w.shape for name, w in sorted(floats.items())}).encode()
        graph = GRAPH_PATH.read_bytes()
        if shapes not in graph or not all(np.isfinite(w).all() for w in floats.values()):
            raise MalformedModelError("its network's weights do not have the expected shapes")
        self._session = OnnxSession(graph, requested_provider.get(), floats)

    @staticmethod
    def extract_view(grey: FloatArray, frame: CropFrame) -> FloatArray:
        is_inside = frame.sample_image(grey, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT) > 0
        coverage = cv2.erode(is_inside.view(np.uint8), np.ones((3, 3)))
        return standardize_contrast(extract_prefiltered_crop(grey, frame), coverage)

    def predict(self, view: FloatArray) -> GraderOutput:
        outputs = (output[0] for output in self._session(view[None]))
        regions, te_density, stage, defects, latents = outputs
        # A view is exactly 0 outside the image, and elsewhere only in a featureless patch.
        nonzero = cv2.resize((view != 0).astype(np.float32), te_density.shape)
        coverage = (nonzero > 0.5).view(np.uint8)
        logit = float(np.log((defects[0] + 1e-9) / (1 - defects[0] + 1e-9)))
        maps = regions * coverage, te_density * coverage
        return GraderOutput(*maps, stage, logit, latents, coverage=coverage)


def has_grader_network(model: ModelFile) -> bool:
    """Return whether the network in `model` has the shipped grader's layers, not a segmenter's."""
    return GRADER_PREPROCESSING.items() <= model.card.preprocessing.items()


def mask_padding(grey: ImageArray) -> ImageArray:
    """Return `grey` with 0 for padding that reaches a corner, and nowhere else.

    Rotated exports and screenshots have such padding: black, white or any one exact grey level.
    """
    unmasked, (rows, columns) = np.maximum(grey, 1), grey.shape
    result = unmasked
    for x, y in ((0, 0), (columns - 1, 0), (0, rows - 1), (columns - 1, rows - 1)):
        patch = grey[
            max(0, y - _CORNER_PX) : y + _CORNER_PX, max(0, x - _CORNER_PX) : x + _CORNER_PX
        ]
        is_saturated = min(grey[y, x], 255 - grey[y, x]) <= 1
        if result[y, x] and (is_saturated or patch.min() == patch.max()):
            tolerance, flags = (
                (_PADDING_TOLERANCE * int(is_saturated),),
                4 | cv2.FLOODFILL_FIXED_RANGE,
            )
            result = result.copy()
            cv2.floodFill(result, None, (x, y), (0,), tolerance, tolerance, flags)
    return result if result is not unmasked and _is_polygon(result > 0) else unmasked


def _is_polygon(mask: ImageArray) -> bool:
    """Return whether `mask` is a rectangle, perhaps clipped. A well's wall is curved."""
    opened = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5)))
    contours, _ = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return False
    outline = max(contours, key=cv2.contourArea)
    corners = cv2.approxPolyDP(outline, 0.004 * cv2.arcLength(outline, True), True)
    return len(corners) <= 8 and cv2.isContourConvex(corners)
