"""Random geometric and photometric augmentation of segmentation samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from ivfkit.domain.embryo import MAX_CELLS, Region, Stage
from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.training.samples import UNKNOWN, SegmentationSample, encode_regions
from ivfkit.imaging.transforms import (
    CROP_RADIUS_PX,
    CROP_SIZE_PX,
    OUTPUT_STRIDE,
    CropFrame,
    extract_crop,
    get_pixel_offsets,
    standardize_contrast,
)
from ivfkit.synthetic.embryos.specimen import sample_smooth_noise

IGNORE = -1
WIDE_VIEW_PROBABILITY = 0.17
_OUTPUT_SIZE_PX = CROP_SIZE_PX // OUTPUT_STRIDE
_CELL_SIGMA_PX = 2.0


@dataclass(frozen=True)
class AugmentedCrop:
    """A network input with its targets.

    `classes` has the indices of the stage (`len(Stage)` for no embryo), cell count and pronuclei
    count. `densities` sum to the trophectoderm cell, blastomere and pronuclei counts, where
    `known`. `log_radius` is the log ratio of blastomere to embryo radius, near each centre.
    """

    view: FloatArray
    allowed: FloatArray
    classes: tuple[int, int, int]
    densities: FloatArray
    known: tuple[bool, ...]
    log_radius: FloatArray


def sample_augmented_crop(sample: SegmentationSample, rng: Generator) -> AugmentedCrop:
    """Return a random close-up of `sample`, or a wide view with `WIDE_VIEW_PROBABILITY`.

    Wide views train embryo detection.
    """
    is_wide = rng.random() < WIDE_VIEW_PROBABILITY
    frame = _sample_crop_frame(sample, rng, is_wide)
    borders = [cv2.BORDER_REPLICATE, cv2.BORDER_CONSTANT, cv2.BORDER_REFLECT]
    border = int(rng.choice(borders, p=[0.55, 0.3, 0.15] if is_wide else [0.7, 0.3, 0]))
    fill = float(rng.choice([0, 255, sample.image.mean()]))
    image = degrade_image(extract_crop(sample.image, frame, border, fill), rng)

    output_frame = frame.resize(_OUTPUT_SIZE_PX)
    label_border = border if border == cv2.BORDER_REFLECT else cv2.BORDER_CONSTANT
    allowed = output_frame.sample_image(
        sample.allowed, cv2.INTER_NEAREST, label_border, encode_regions(Region.BACKGROUND)
    )
    if not is_wide:
        max_radius_px = 1.15 * CROP_RADIUS_PX / OUTPUT_STRIDE
        is_near_embryo = np.abs(get_pixel_offsets(_OUTPUT_SIZE_PX)) < max_radius_px
        allowed[is_near_embryo & (output_frame.compute_coverage(sample.image.shape) == 0)] = UNKNOWN

    coverage = _sample_coverage_mask(rng, is_wide)
    if border == cv2.BORDER_REPLICATE and rng.random() < (0.35 if is_wide else 0.8):
        coverage &= frame.compute_coverage(sample.image.shape)
    if is_wide:
        allowed[coverage[::OUTPUT_STRIDE, ::OUTPUT_STRIDE] == 0] = UNKNOWN
    cells = sample.blastomeres or ()
    classes = (
        [*Stage, None].index(sample.stage),
        min(len(cells), MAX_CELLS) - 1 if cells else IGNORE,
        IGNORE if sample.pronuclei is None else len(sample.pronuclei),
    )
    blastomeres = draw_density_map([cell.centre for cell in cells], output_frame)
    log_radii = [np.log(cell.radius / sample.radius) for cell in cells]
    return AugmentedCrop(
        view=standardize_contrast(image, coverage),
        allowed=allowed,
        classes=(IGNORE, IGNORE, IGNORE) if is_wide else classes,
        densities=np.stack(
            [
                draw_density_map(sample.te_cells or (), output_frame),
                blastomeres,
                draw_density_map(sample.pronuclei or (), output_frame),
            ]
        ),
        known=tuple(
            not is_wide and k is not None
            for k in (sample.te_cells, cells or None, sample.pronuclei)
        ),
        log_radius=draw_density_map([cell.centre for cell in cells], output_frame, log_radii)
        / (blastomeres + 1e-9),
    )


def _sample_crop_frame(sample: SegmentationSample, rng: Generator, is_wide: bool) -> CropFrame:
    if is_wide:
        radius_px = np.exp(rng.uniform(np.log(7), np.log(80)))
        shift = complex(*rng.uniform(-1, 1, 2)) * (CROP_SIZE_PX / 2 - radius_px / 2) * 0.8
    else:
        jitter_scale = 3 if rng.random() < 0.15 else 1
        radius_px = CROP_RADIUS_PX * np.exp(rng.normal(0, 0.04 * jitter_scale))
        shift = complex(*rng.normal(0, 2.5 * jitter_scale, 2))
    step = sample.radius / radius_px * np.exp(1j * rng.uniform(0, 2 * np.pi))
    x_step = step * (1 + complex(*rng.normal(0, 0.03, 2)))
    y_step = step * 1j * rng.choice([-1, 1]) * (1 + complex(*rng.normal(0, 0.03, 2)))
    return CropFrame(sample.centre + shift * step, x_step, y_step, CROP_SIZE_PX)


def _sample_coverage_mask(rng: Generator, is_wide: bool) -> FloatArray:
    """Return a mask that simulates the borders of a tightly cropped image."""
    coverage = np.ones((CROP_SIZE_PX, CROP_SIZE_PX), np.uint8)
    if rng.random() < (0.5 if is_wide else 0.2):
        rotation = np.exp(1j * rng.uniform(0, 2 * np.pi) * (not is_wide))
        axis = get_pixel_offsets(CROP_SIZE_PX) * rotation
        min_margin_px = 48 if is_wide or rng.random() < 0.8 else 10
        coverage[
            (axis.real > rng.uniform(min_margin_px, 80)) | (axis.real < -rng.uniform(48, 100))
        ] = 0
        if is_wide:
            coverage[np.abs(axis.imag) > rng.uniform(48, 100)] = 0
    return coverage


def degrade_image(image: FloatArray, rng: Generator) -> FloatArray:
    """Return `image` with random gamma, sharpness, shading, overlays, noise and JPEG artefacts."""
    size = len(image)
    image = (np.maximum(image, 0) / 255) ** np.float32(np.exp(rng.normal(0, 0.25)))
    if rng.random() < 0.5:  # rescale the high frequencies
        blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.8, 3))
        image = blurred + (image - blurred) * rng.uniform(0.45, 1.7)
    if rng.random() < 0.3:
        image = cv2.GaussianBlur(image, (0, 0), 0.3 + rng.exponential(0.55))
    image *= 1 + rng.uniform(0, 0.14) * sample_smooth_noise(rng, size, rng.uniform(35, 90))
    reference_level = float(np.quantile(image[::4, ::4], 0.8)) + 1e-3
    image = image * (rng.uniform(50, 200) / reference_level) + rng.uniform(-10, 45)
    if rng.random() < 0.08:  # scale bars, arrows and captions
        start, end = rng.integers(0, size, (2, 2)).tolist()
        colour = float(rng.choice([0, 255]))
        cv2.line(image, start, end, colour, 1, cv2.LINE_AA)
        cv2.putText(image := _to_uint8(image), "50 um", end, 0, 0.35, colour, 1, cv2.LINE_AA)
    noise = rng.standard_normal(image.shape, dtype=np.float32) * rng.exponential(0.012)
    image = _to_uint8(image + noise * image.mean())
    if rng.random() < 0.25:
        encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 95))])
        image = np.asarray(cv2.imdecode(encoded[1], cv2.IMREAD_GRAYSCALE))
    return image.astype(np.float32)


def _to_uint8(image: FloatArray) -> FloatArray:
    return np.asarray(np.clip(image + 0.5, 0, 255), np.uint8)


def draw_density_map(
    centres: Sequence[complex], output_frame: CropFrame, weights: ArrayLike = 1
) -> FloatArray:
    """Return a map in `output_frame` with a Gaussian of mass `weights` at each of `centres`."""
    points = np.array([[c.real for c in centres], [c.imag for c in centres], [1.0] * len(centres)])
    x, y = cv2.invertAffineTransform(output_frame.matrix) @ points
    coordinates = np.arange(output_frame.size)[:, None]
    x_kernel, y_kernel = (
        np.exp(-0.5 * ((coordinates - position) / _CELL_SIGMA_PX) ** 2) for position in (x, y)
    )
    density: FloatArray = (y_kernel * weights) @ x_kernel.T / (2 * np.pi * _CELL_SIGMA_PX**2)
    return density.astype(np.float32)
