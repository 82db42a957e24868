"""Drift-corrected differences between frames, computed without the network."""

from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import cv2
import numpy as np

from ivfkit.domain.embryo import Disc
from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.transforms import CropFrame, get_pixel_offsets

_PATCH_SIZE_PX, _RADIUS_PX = 104, 48
_MAX_SHIFT_PX = 6  # in pixels of the coarse patch: a quarter of the radius
_MIN_CORRELATION = 0.45  # a weaker match may be another cell's border
_DARK_LEVEL = 10  # grey levels
_CELL_MASK = (np.abs(get_pixel_offsets(_PATCH_SIZE_PX // 2)) < 0.8 * _RADIUS_PX / 2).astype(
    np.float32
)
_CORE_WINDOW = slice(18, _PATCH_SIZE_PX - 18)  # the support of the core's filters and optical flow
_CORE_WEIGHTS = (
    np.abs(get_pixel_offsets(_PATCH_SIZE_PX)[_CORE_WINDOW, _CORE_WINDOW]) < 0.45 * _RADIUS_PX
).astype(np.float32)
_CORE_WEIGHTS /= _CORE_WEIGHTS.sum()
_FLOW_GRID = (np.argwhere(_CORE_WEIGHTS[::9, ::9]) * 9).astype(np.float32)
_LOG_TABLE = np.log(np.arange(256, dtype=np.float32) + _DARK_LEVEL)


def mask_stamps(grey: FloatArray) -> FloatArray:
    """Return `grey` with the bottom corners filled, where incubators print the well and time."""
    rows, columns = max(1, len(grey) // 14), max(1, grey.shape[1] // 5)
    masked = grey.copy()
    for corner in (np.s_[:columns], np.s_[-columns:]):
        masked[-rows:, corner] = grey[max(-rows - 1, -len(grey)), corner]
    return masked


def is_blank(grey: FloatArray) -> bool:
    """Return whether `grey` is nearly uniform, as after a lamp failure or overexposure."""
    low, high, _, _ = cv2.minMaxLoc(cv2.blur(grey[::12, ::12], (3, 3)))
    return high - low < _DARK_LEVEL


@dataclass(frozen=True)
class Patch:
    """Band-pass crops of the embryo at `disc`: `fine` keeps granules, `coarse` cell borders.

    `texture` is the contrast at the centre, which is low in an empty well.
    """

    disc: Disc
    fine: FloatArray
    coarse: FloatArray
    texture: float


class PatchSampler:
    """Extracts patches from one frame, for an embryo of about `radius` pixels."""

    def __init__(self, grey: FloatArray, radius: float) -> None:
        self._downscale = 1
        while radius / self._downscale > 2 * _RADIUS_PX and min(grey.shape) > 8:
            grey, self._downscale = cv2.pyrDown(grey), 2 * self._downscale
        self._grey = grey

    def extract_patch(self, disc: Disc) -> Patch:
        log_image = self._sample_log_image(disc)
        fine = _filter_band_pass(log_image[_CORE_WINDOW, _CORE_WINDOW], 1, 3)
        coarse = _filter_band_pass(cv2.pyrDown(log_image), 0.8, 3)
        return Patch(disc, fine, coarse, _compute_shared_contrast(fine, fine))

    def track_patch(self, previous: Patch, initial_centre: complex) -> Patch:
        """Return the patch near `initial_centre` that aligns best with `previous`."""
        radius = previous.disc.radius
        log_image = self._sample_log_image(Disc(initial_centre, radius))
        search_image = _filter_band_pass(cv2.pyrDown(log_image), 0.8, 3)
        template = previous.coarse[_MAX_SHIFT_PX:-_MAX_SHIFT_PX, _MAX_SHIFT_PX:-_MAX_SHIFT_PX]
        match = cv2.matchTemplate(search_image, template, cv2.TM_CCOEFF_NORMED)
        _, correlation, _, (x, y) = cv2.minMaxLoc(match)
        peak = complex(_interpolate_peak(match[y], x), _interpolate_peak(match[:, x], y))
        shift = peak if correlation > _MIN_CORRELATION else 0
        return self.extract_patch(Disc(initial_centre + shift * 2 * radius / _RADIUS_PX, radius))

    def _sample_log_image(self, disc: Disc) -> FloatArray:
        """Return the log intensity at `disc`, in which illumination is an additive offset."""
        step = disc.radius / _RADIUS_PX / self._downscale
        frame = CropFrame(disc.centre / self._downscale, step, step * 1j, _PATCH_SIZE_PX)
        return cv2.LUT(frame.sample_image(self._grey), _LOG_TABLE)


def _filter_band_pass(image: FloatArray, low_sigma: float, high_sigma: float) -> FloatArray:
    background = cv2.GaussianBlur(image, (15, 15), high_sigma)
    return cv2.GaussianBlur(image, (5, 5), low_sigma) - background


def _interpolate_peak(profile: FloatArray, index: int) -> float:
    """Return the subpixel offset of the peak at `index` from the centre of `profile`."""
    if not 0 < index < len(profile) - 1:
        return index - _MAX_SHIFT_PX
    left, top, right = profile[index - 1 : index + 2].tolist()
    return float(index - _MAX_SHIFT_PX + (right - left) / (2 * (2 * top - left - right) + 1e-9))


def _compute_weighted_dot(a: FloatArray, b: FloatArray, weight: FloatArray) -> float:
    return float(np.vdot(a * weight, b))


def _compute_shared_contrast(a: FloatArray, b: FloatArray) -> float:
    return sqrt(max(_compute_weighted_dot(a, b, _CORE_WEIGHTS), 0))


def _compute_dissimilarity(a: FloatArray, b: FloatArray) -> float:
    norm = sqrt(_compute_weighted_dot(a, a, _CELL_MASK) * _compute_weighted_dot(b, b, _CELL_MASK))
    return min(max(1 - _compute_weighted_dot(a, b, _CELL_MASK) / (norm + 1e-9), 0), 1)


class FrameDifference(NamedTuple):
    """A frame compared with its predecessors. NaN means unknown.

    `change` and `two_frame_change` compare cell borders with one and two frames earlier, from 0
    (identical) to 1. `stable_contrast` is the central contrast shared with the previous frame:
    granules move, and pronuclei do not. `flow` is the cytoplasm's displacement in diameters.
    """

    change: float = np.nan
    two_frame_change: float = np.nan
    stable_contrast: float = np.nan
    flow: float = np.nan


def compare_patches(
    current: Patch, previous: Patch, second_previous: Patch | None, *, flow: bool
) -> FrameDifference:
    return FrameDifference(
        _compute_dissimilarity(current.coarse, previous.coarse),
        _compute_dissimilarity(current.coarse, second_previous.coarse)
        if second_previous
        else np.nan,
        _compute_shared_contrast(current.fine, previous.fine),
        _compute_flow(previous, current) if flow else np.nan,
    )


def _compute_flow(previous: Patch, current: Patch) -> float:
    gain = 40 / (current.texture + 1e-6)
    first, second = (
        cv2.addWeighted(p.fine, gain, p.fine, 0, 128, dtype=cv2.CV_8U) for p in (previous, current)
    )
    tracked_points, is_tracked, _ = cv2.calcOpticalFlowPyrLK(
        first, second, _FLOW_GRID, _FLOW_GRID.copy(), winSize=(13, 13), maxLevel=0
    )
    distances = np.hypot(*(tracked_points - _FLOW_GRID).T)[is_tracked.ravel() > 0]
    return float(distances.mean()) / (2 * _RADIUS_PX) if len(distances) else np.nan
