"""Augmented training examples for the grader's network."""

from dataclasses import replace
from pathlib import Path

import collages
import cv2
import numpy as np
from clutter import clutter
from kromp import GradedSample
from mixture import Mixture, rendered
from numpy.random import Generator
from outlines import read_outlines
from real import real_scenes

from ivfkit.domain.embryo import Region, Stage
from ivfkit.imaging.training.augmentation import degrade_image, draw_density_map
from ivfkit.imaging.training.samples import UNKNOWN, SegmentationSample, encode_regions
from ivfkit.imaging.transforms import (
    CropFrame,
    extract_prefiltered_crop,
    get_pixel_offsets,
    standardize_contrast,
)
from ivfkit.synthetic.embryos.dish import render_well_illumination
from ivfkit.synthetic.embryos.specimen import Specimen

DETECTION_PX = 96
VIEW_LEVELS = 42  # views lie within ±3 and are stored as int8
UNGRADED = (-1, -1, -1)
_EARLY_STAGES = [Stage.ZYGOTE, *3 * [Stage.CLEAVAGE], Stage.MORULA]
_NOT_EMBRYO = encode_regions(Region.BACKGROUND, Region.HERNIA)


class ExampleSource:
    """Draws graded images, and rendered and composite samples of every stage and of no embryo."""

    def __init__(self, data: Path, graded: list[GradedSample], rng: Generator) -> None:
        outlines = read_outlines()
        self._rng, self._graded = rng, graded
        self._mixture = Mixture(data, outlines, rng)
        self._early = [one for one in graded if one.grade[0] < 2 and one.completed]
        self._whole = [one for one in graded if one.completed]
        samples = [sample for embryo in real_scenes(data, outlines, "human") for sample in embryo]
        self._cleavage = [sample for sample in samples if sample.stage is Stage.CLEAVAGE]
        self._rendered: list[SegmentationSample] = []

    def _choose(self, items: list):
        return items[self._rng.integers(len(items))]

    def _draw_early_embryo(self) -> SegmentationSample:
        rng = self._rng
        if rng.random() < 0.2:
            return collages.bend(self._choose(self._cleavage), rng)
        if len(self._rendered) < 10 or rng.random() < 0.2:
            self._rendered = [*self._rendered[-300:], rendered(rng, self._choose(_EARLY_STAGES))]
        return self._choose(self._rendered)

    def draw_sample(self) -> tuple[SegmentationSample, tuple[int, int, int]]:
        """Return a random sample and its grade."""
        rng, kind = self._rng, self._rng.random()
        if kind < 0.7:
            one = self._choose(self._graded)
            sample = one.completed if one.completed and rng.random() < 0.5 else one.sample
            if sample is one.completed and rng.random() < 0.6:
                sample = _add_well(sample, rng)
            return sample, one.grade
        if kind < 0.76:  # earlier stages, in the zona and with the grain of the graded camera
            host = self._choose(self._early)
            sample = collages.transplant(host.completed, self._draw_early_embryo(), rng)
            if rng.random() < 0.6:
                sample = collages.regrain(sample, host.completed, rng)
            return (_add_well(sample, rng) if rng.random() < 0.4 else sample, UNGRADED)
        if kind < 0.77:
            host = self._choose(self._whole)
            if rng.random() < 0.4:
                sample = collages.empty(_add_well(host.completed, rng), rng)
            else:
                sample = collages.crowd(host.completed, host.completed, rng)
            return sample, UNGRADED
        return clutter(rng) if kind < 0.81 else self._mixture(rng), UNGRADED

    def draw_example(self, *, detection: bool) -> dict[str, np.ndarray]:
        """Return a crop of one embryo or, for `detection`, a small view of a whole image."""
        rng = self._rng
        sample, grade = self.draw_sample()
        window, centre, visible = _draw_window(sample, rng)
        rows, columns = sample.image.shape
        is_photograph = rows != columns  # as a camera framed it, with the embryo cut by its edges
        if detection and is_photograph and window is None:
            window = CropFrame(complex(columns, rows) / 2, columns / 2, 1j * rows / 2, 2)
        frame = _draw_frame(centre, sample.radius * np.sqrt(visible), window, rng, detection)
        border = int(rng.choice([cv2.BORDER_REPLICATE, cv2.BORDER_CONSTANT], p=[0.9, 0.1]))
        fill = float(rng.choice([0, 255, sample.image.mean()]))
        view = extract_prefiltered_crop(sample.image, frame, border, fill)
        coverage = _compute_window_coverage(window, _map_points(frame))
        if border == cv2.BORDER_REPLICATE and rng.random() < (
            0.5 if detection and not is_photograph else 0.9
        ):
            coverage &= frame.compute_coverage(sample.image.shape) > 0
        is_negative, is_blurred = (rng.random(2) < 0.025) & (sample.stage is not None)
        view = degrade_image(_simulate_optics(255 - view if is_negative else view, rng), rng)
        if is_blurred and not detection:
            view = cv2.GaussianBlur(view, (0, 0), rng.uniform(2.1, 5.5))
            view += rng.standard_normal(view.shape, dtype=np.float32) * rng.exponential(0.4)

        map_frame = frame.resize(frame.size // 2)
        allowed = map_frame.sample_image(sample.allowed, cv2.INTER_NEAREST)
        outside = map_frame.compute_coverage(sample.image.shape) == 0
        background = encode_regions(Region.BACKGROUND)
        allowed[outside] = np.where(allowed == background, background, UNKNOWN)[outside]
        allowed[~_compute_window_coverage(window, _map_points(map_frame))] = UNKNOWN
        is_gradable = not (is_negative or is_blurred)
        stage = [*Stage, None].index(sample.stage)
        return {
            "view": np.round(standardize_contrast(view, coverage) * VIEW_LEVELS).astype(np.int8),
            "allowed": allowed.astype(np.int16),
            "te_density": draw_density_map(sample.te_cells or (), map_frame).astype(np.float16),
            "has_te_density": np.array(sample.te_cells is not None and visible > 0.98),
            "stage": np.array(stage if visible > 0.3 else -1),
            "defects": np.array([is_negative, is_blurred]),
            "grade": np.array(grade if is_gradable and visible > 0.72 else UNGRADED),
        }


def _add_well(sample: SegmentationSample, rng: Generator) -> SegmentationSample:
    field, glare = render_well_illumination(
        Specimen(rng, len(sample.image), sample.centre, sample.radius)
    )
    image = sample.image * field + glare * sample.image.mean()
    return replace(sample, image=np.clip(image, 0, 255).astype(np.uint8))


def _draw_window(
    sample: SegmentationSample, rng: Generator
) -> tuple[CropFrame | None, complex, float]:
    """Return a tighter field of view, and the centroid and share of the embryo inside it.

    The window spans one `x_step` and one `y_step` either side of its centre.
    """
    if rng.random() < 0.55:
        return None, sample.centre, 1.0
    height = sample.radius * rng.uniform(0.7, 1.25) * np.exp(2j * np.pi * rng.random())
    shift = complex(*rng.normal(0, 0.55 if rng.random() < 0.2 else 0.13, 2)) * sample.radius
    window = CropFrame(sample.centre + shift, height * rng.uniform(1, 1.45), height * 1j, 2)
    rows, columns = np.nonzero(sample.allowed[::6, ::6] & _NOT_EMBRYO == 0)
    points = 6 * (columns + 1j * rows)
    points = points[np.abs(points - sample.centre) < 1.3 * sample.radius]
    inside = points[_compute_window_coverage(window, points)]
    if len(inside) < 30:
        return window if sample.stage is None else None, sample.centre, 1.0
    return window, sample.centre + inside.mean() - points.mean(), len(inside) / len(points)


def _compute_window_coverage(window: CropFrame | None, points: np.ndarray) -> np.ndarray:
    if window is None:
        return np.ones(points.shape, bool)
    aligned = (points - window.centre) * (abs(window.x_step) / window.x_step)
    return (np.abs(aligned.real) < abs(window.x_step)) & (np.abs(aligned.imag) < abs(window.y_step))


def _map_points(frame: CropFrame) -> np.ndarray:
    return frame.centre + frame.map_offset(get_pixel_offsets(frame.size))


def _draw_frame(
    centre: complex, radius: float, window: CropFrame | None, rng: Generator, detection: bool
) -> CropFrame:
    rotation, mirror = np.exp(2j * np.pi * rng.random()), int(rng.choice([-1, 1]))
    if detection and window:
        step = 2 * window.x_step / DETECTION_PX
        return CropFrame(window.centre, step, step * 1j * mirror, DETECTION_PX)
    if detection:
        radius_px = np.exp(rng.uniform(np.log(6), np.log(52)))
        shift = complex(*rng.uniform(-0.8, 0.8, 2)) * max(DETECTION_PX / 2 - 0.8 * radius_px, 4)
        step = radius / radius_px * (rotation if rng.random() < 0.5 else 1)
        return CropFrame(centre + shift * step, step, step * 1j * mirror, DETECTION_PX)
    jitter = 3 if rng.random() < 0.12 else 1
    centre += complex(*rng.normal(0, 0.035 * jitter, 2)) * radius
    radius *= np.exp(rng.normal(0, 0.05 * jitter))
    frame = CropFrame.from_disc(centre, radius, rotation, mirror)
    x_shear, y_shear = (1 + complex(*rng.normal(0, 0.025, 2)) for _ in range(2))
    return replace(frame, x_step=frame.x_step * x_shear, y_step=frame.y_step * y_shear)


def _simulate_optics(view: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `view` with another relief direction and, sometimes, a lower resolution."""
    if rng.random() < 0.4:
        smooth = cv2.GaussianBlur(view, (0, 0), rng.uniform(1, 4))
        y_gradient, x_gradient = np.gradient(smooth)
        x_gain, y_gain = rng.normal(0, 1.3, 2).tolist()
        view = view + x_gain * x_gradient + y_gain * y_gradient
    if rng.random() < 0.3:
        scale = rng.uniform(0.6, 0.95)
        small = cv2.resize(view, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        view = cv2.resize(small, view.shape)
    return view
