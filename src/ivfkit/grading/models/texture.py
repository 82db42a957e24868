"""The texture features of the blastocyst-grading paper.

Every statistic is weighted by `regions[region, row, column]`, so it is continuous in the outline.
"""

from functools import cache

import cv2
import numpy as np

from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.transforms import get_pixel_offsets

GREY_LEVELS = 32
GLCM_PROPERTIES = ("contrast", "homogeneity", "energy", "correlation", "entropy")
GABOR_PERIODS_PX = {"fine": 4.0, "medium": 8.0, "coarse": 16.0}
GABOR_ANGLES = np.arange(4) * np.pi / 4

_DIRECTIONS = ((0, 1), (1, 1), (1, 0), (1, -1))
_EPSILON = 1e-6
_CIRCLE_POINT_COUNT = 96
_VOTE_EXPONENT = 32  # a circle with 2% fewer votes than the best counts half as much


def stretch_contrast(view: FloatArray, inside: FloatArray) -> FloatArray:
    """Return `view` on 0-255, with the darkest and the lightest 1% of `inside` saturated."""
    low, high = np.quantile(view[inside], [0.01, 0.99])
    return np.asarray(np.clip((view - low) * (255 / (high - low + _EPSILON)), 0, 255), np.float32)


def find_hough_circle(grey: FloatArray, radius: float) -> tuple[complex, float]:
    """Return the centre offset and the radius of the Hough circle near `radius`.

    A zona's two edges get nearly equal votes, so the maximum is unstable under noise. The
    candidates are averaged by their votes instead.
    """
    centres, sizes, pixels = _get_candidate_circles(len(grey), radius)
    edges = np.hypot(*np.gradient(cv2.GaussianBlur(grey, (0, 0), 1)))
    votes = edges.ravel()[pixels].mean(axis=1) + _EPSILON
    weights = (votes / votes.max()) ** _VOTE_EXPONENT
    weights /= weights.sum()
    return complex(weights @ centres), float(weights @ sizes)


@cache
def _get_candidate_circles(size: int, radius: float) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each candidate's centre, its radius and the flat indices of pixels along it."""
    shifts = get_pixel_offsets(2 * int(max_shift := 0.08 * radius) + 1).ravel()
    lengths = np.arange(round(0.9 * radius), round(1.06 * radius) + 1)
    centres, sizes = (
        each.ravel() for each in np.meshgrid(shifts[abs(shifts) < max_shift], lengths)
    )
    directions = np.exp(2j * np.pi * (np.arange(_CIRCLE_POINT_COUNT) + 0.5) / _CIRCLE_POINT_COUNT)
    points = (size - 1) / 2 * (1 + 1j) + centres[:, None] + sizes[:, None] * directions
    rows, columns = np.round([points.imag, points.real]).clip(0, size - 1).astype(np.intp)
    return centres, sizes, rows * size + columns


def create_soft_disc(size: int, centre: complex, radius: float) -> FloatArray:
    """Return a disc mask whose edge falls to 0 over a tenth of `radius`."""
    inside: FloatArray = np.clip(
        (radius - np.abs(get_pixel_offsets(size) - centre)) / (0.1 * radius), 0, 1
    )
    return inside


def compute_region_means(regions: FloatArray, values: FloatArray) -> FloatArray:
    """Return each region's weighted mean of `values`, which tends to 0 as the region vanishes."""
    flat = regions.reshape(len(regions), -1)
    mean: FloatArray = flat @ values.ravel() / (flat.sum(axis=1) + 1)
    return mean


def compute_glcm_properties(grey: FloatArray, regions: FloatArray, distance: int) -> FloatArray:
    """Return `GLCM_PROPERTIES` by region, from symmetric co-occurrences in four directions."""
    levels, size = (grey * (GREY_LEVELS / 256)).astype(np.intp), len(grey)
    counts = np.zeros((len(regions), GREY_LEVELS**2))
    for dy, dx in np.multiply(_DIRECTIONS, distance):
        first = np.s_[..., : size - dy, max(0, -dx) : size - max(0, dx)]
        second = np.s_[..., dy:, max(0, dx) : size - max(0, -dx)]
        pairs = (levels[first] * GREY_LEVELS + levels[second]).ravel()
        for count, weight in zip(counts, regions[first] * regions[second], strict=True):
            count += np.bincount(pairs, weight.ravel(), GREY_LEVELS**2)
    square = counts.reshape(-1, GREY_LEVELS, GREY_LEVELS)
    p = (square + square.transpose(0, 2, 1)).reshape(len(regions), -1)
    p /= p.sum(axis=1, keepdims=True) + _EPSILON
    i, j = np.indices((GREY_LEVELS, GREY_LEVELS)).reshape(2, -1)
    mean, squared_difference = p @ i, (i - j) ** 2
    correlation = (p @ (i * j) - mean**2) / (p @ (i * i) - mean**2 + _EPSILON)
    entropy = -(p * np.log(p + 1e-12)).sum(axis=1)
    energy = np.sqrt((p * p).sum(axis=1))
    return np.stack(
        [p @ squared_difference, p @ (1 / (1 + squared_difference)), energy, correlation, entropy],
        axis=1,
    )


def compute_gabor_responses(grey: FloatArray) -> FloatArray:
    """Return the response magnitudes as `[period, angle, row, column]`."""
    spectrum = cv2.dft(grey - grey.mean(), flags=cv2.DFT_COMPLEX_OUTPUT)
    bank = _get_gabor_bank(len(grey))
    responses = [
        np.abs(cv2.idft(spectrum * gain, flags=cv2.DFT_SCALE).view(np.complex64)) for gain in bank
    ]
    return np.reshape(responses, (len(GABOR_PERIODS_PX), len(GABOR_ANGLES), *grey.shape))


@cache
def _get_gabor_bank(size: int) -> list[FloatArray]:
    """Return the Gaussian spectra of Gabor filters with a bandwidth of one octave."""
    frequency = np.fft.fftfreq(size) + 1j * np.fft.fftfreq(size)[:, None]
    gains = (
        np.exp(-2 * (np.pi * 0.562 * np.abs(frequency * period - np.exp(1j * angle))) ** 2)
        for period in GABOR_PERIODS_PX.values()
        for angle in GABOR_ANGLES
    )
    return [np.dstack([gain, gain]).astype(np.float32) for gain in gains]


def compute_watershed_areas(grey: FloatArray) -> FloatArray:
    """Return the area of each pixel's basin, flooded from local minima; 0 on a ridge."""
    smooth = cv2.GaussianBlur(grey, (0, 0), 1.2)
    minima = (smooth == cv2.erode(smooth, np.ones((5, 5)))).astype(np.uint8)
    _, markers = cv2.connectedComponents(minima)
    basins = cv2.watershed(cv2.cvtColor(smooth.astype(np.uint8), cv2.COLOR_GRAY2BGR), markers)
    areas = np.bincount(np.maximum(basins, 0).ravel())
    areas[0] = 0
    return np.asarray(areas[np.maximum(basins, 0)].astype(np.float32))
