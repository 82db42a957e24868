"""Composite samples made from parts of other samples.

Nearly every real training image is a blastocyst. Without composites, the network could infer the
stage from real texture, and memorize each embryo by its background.
"""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from ivfkit.domain.embryo import Disc, Region, Stage
from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.training.samples import SegmentationSample, encode_regions
from ivfkit.synthetic.embryos.specimen import sample_smooth_noise

INSIDE = encode_regions(*Region) & ~encode_regions(Region.BACKGROUND, Region.ZONA, Region.HERNIA)
SOLID = encode_regions(Region.CELLS, Region.ICM, Region.NUCLEUS)


def select_pixels(sample: SegmentationSample, label: int) -> FloatArray:
    """Return the mask of pixels whose allowed regions are a subset of `label`."""
    return (sample.allowed | label) == label


def _fit_disc(mask: FloatArray) -> tuple[complex, float]:
    rows, columns = np.nonzero(mask)
    return complex(columns.mean(), rows.mean()), float(np.sqrt(len(rows) / np.pi))


def _build_pixel_grid(sample: SegmentationSample) -> FloatArray:
    rows, columns = np.indices(sample.image.shape, dtype=np.float32)
    return columns + 1j * rows


def _remap_sample(sample: SegmentationSample, source: FloatArray) -> tuple[FloatArray, FloatArray]:
    x, y = source.real.astype(np.float32), source.imag.astype(np.float32)
    image = cv2.remap(sample.image, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    return image, cv2.remap(sample.allowed, x, y, cv2.INTER_NEAREST, borderValue=1)


def _blend_images(
    background: FloatArray, foreground: FloatArray, mask: FloatArray, feather_sigma: float = 1.0
) -> FloatArray:
    alpha = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), feather_sigma)
    return np.clip(background * (1 - alpha) + foreground * alpha, 0, 255).astype(np.uint8)


def _match_contrast(
    image: FloatArray, mask: FloatArray, reference: FloatArray, rng: Generator
) -> FloatArray:
    """Return `image` with the mean and about the contrast of `reference` within `mask`."""
    gain = (reference.std() / (image[mask].std() + 1)) ** 0.7 * rng.uniform(0.85, 1.15)
    return (image - image[mask].mean()) * gain + reference.mean()


def bend(sample: SegmentationSample, rng: Generator) -> SegmentationSample:
    """Return `sample` with a smooth interior deformation and a random zona thickness."""
    grid, size = _build_pixel_grid(sample), max(sample.image.shape)
    r = np.abs(grid - sample.centre) / sample.radius + 1e-6
    inner = _fit_disc(select_pixels(sample, INSIDE))[1] / sample.radius
    new_inner = 1 - (1 - inner) * np.exp(rng.normal(0, 0.18))
    control_radius = new_inner * 0.7 * np.exp(rng.normal(0, 0.07))
    stretch = (
        np.interp(r, [0, control_radius, new_inner, 1, 99], [0, inner * 0.7, inner, 1, 99]) / r
    )
    flow = sample_smooth_noise(rng, size, 55) + 1j * sample_smooth_noise(rng, size, 55)
    flow = flow[: r.shape[0], : r.shape[1]] * np.interp(r, [0.4, 0.85], [7, 1.3]) * rng.random()
    source = sample.centre + (grid - sample.centre) * stretch + flow
    image, allowed = _remap_sample(sample, source)
    return replace(
        sample,
        image=image,
        allowed=allowed,
        **_remap_cell_points(sample, grid, source, new_inner / inner),
    )


def _remap_cell_points(
    sample: SegmentationSample, grid: FloatArray, source: FloatArray, growth: float
) -> dict:
    """Return the cell coordinates of `sample` after remapping from `source` to `grid`."""

    def remap_point(point: complex) -> complex:
        return complex(grid.flat[np.abs(source - point).argmin()])

    cells = sample.blastomeres
    return {
        "te_cells": sample.te_cells and tuple(map(remap_point, sample.te_cells)),
        "blastomeres": cells
        and tuple(Disc(remap_point(centre), radius * growth) for centre, radius in cells),
        "pronuclei": sample.pronuclei and tuple(map(remap_point, sample.pronuclei)),
    }


def transplant(
    host: SegmentationSample, donor: SegmentationSample, rng: Generator
) -> SegmentationSample:
    """Return `host` with the interior of its zona replaced by that of `donor`."""
    host_interior, cells = select_pixels(host, INSIDE), select_pixels(donor, INSIDE)
    (centre, radius), (origin, donor_radius) = _fit_disc(host_interior), _fit_disc(cells)
    # Scale each ray so that the donor's boundary maps onto the host's.
    offset = (_build_pixel_grid(host) - centre) * (
        rotation := np.exp(1j * rng.uniform(0, 2 * np.pi))
    )
    angles = np.linspace(-np.pi, np.pi, 73)
    ratio = _measure_boundary(cells, origin, donor_radius, angles) / _measure_boundary(
        host_interior, centre, radius, angles - np.angle(rotation)
    )
    source = origin + offset * np.interp(np.angle(offset), angles, ratio)
    image, allowed = _remap_sample(donor, source)
    zona = encode_regions(Region.ZONA)
    gain = np.median(host.image[select_pixels(host, zona)]) / (
        np.median(donor.image[select_pixels(donor, zona)]) + 1
    )
    image = _blend_images(
        host.image, image * gain, cv2.dilate(host_interior.astype(np.uint8), None, iterations=2)
    )
    cell_points = _remap_cell_points(donor, _build_pixel_grid(host), source, radius / donor_radius)
    allowed = np.where(host_interior, np.where(allowed & INSIDE, allowed, INSIDE), host.allowed)
    return replace(host, image=image, allowed=allowed, stage=donor.stage, **cell_points)


def _measure_boundary(
    mask: FloatArray, centre: complex, radius: float, angles: FloatArray
) -> FloatArray:
    rays = centre + np.exp(1j * angles)[:, None] * np.arange(0, radius * 1.4, 0.5)
    x, y = rays.real.astype(np.float32), rays.imag.astype(np.float32)
    lengths = cv2.remap(mask.astype(np.float32), x, y, cv2.INTER_LINEAR).sum(axis=1) / 2
    return np.maximum(lengths, radius * 0.7)


def fill_cavity(
    host: SegmentationSample, donors: list[SegmentationSample], rng: Generator
) -> SegmentationSample:
    """Return a morula: `host` with its cavity covered by solid tissue from `donors`."""
    image, grid = host.image, _build_pixel_grid(host)
    body = select_pixels(host, SOLID | encode_regions(Region.CAVITY))
    hole = (
        cv2.dilate(
            select_pixels(host, encode_regions(Region.CAVITY)).astype(np.uint8), None, iterations=3
        )
        > 0
    )
    interior = cv2.erode(body.astype(np.uint8), None, iterations=4) > 0
    hole &= interior
    while hole.sum() > 20:
        donor = donors[rng.integers(len(donors))]
        depth = cv2.distanceTransform(select_pixels(donor, SOLID).astype(np.uint8), cv2.DIST_L2, 3)
        origin = rng.choice(_build_pixel_grid(donor)[depth > depth.max() * 0.55])
        patch_radius, centre = depth[int(origin.imag), int(origin.real)], rng.choice(grid[hole])
        patch = (np.abs(grid - centre) < patch_radius) & interior
        tissue, _ = _remap_sample(donor, origin + (grid - centre) * np.exp(1j * rng.normal(0, 0.3)))
        image = _blend_images(
            image, _match_contrast(tissue, patch, host.image[body], rng), patch, 2.0
        )
        hole &= np.abs(grid - centre) > patch_radius * 0.85
    allowed = np.where(body, encode_regions(Region.CELLS), host.allowed).astype(np.uint16)
    return replace(host, image=image, allowed=allowed, stage=Stage.MORULA, te_cells=())


def move_icm(
    host: SegmentationSample, donor: SegmentationSample, rng: Generator
) -> SegmentationSample:
    """Return `host` with its inner cell mass erased and that of `donor` at a random position."""
    icm, cavity = encode_regions(Region.ICM), encode_regions(Region.CAVITY)
    image, grid, lumen = host.image, _build_pixel_grid(host), select_pixels(host, icm | cavity)
    old_icm = (
        cv2.dilate(select_pixels(host, icm).astype(np.uint8), None, iterations=4) > 0
    ) & lumen
    lumen_centre, radius = _fit_disc(lumen)
    if old_icm.any():
        depth = cv2.distanceTransform(select_pixels(host, cavity).astype(np.uint8), cv2.DIST_L2, 3)
        centre, size = _fit_disc(old_icm)
        shrink = min(1, depth.max() / size / 1.2)
        cavity_patch, _ = _remap_sample(host, grid.flat[depth.argmax()] + (grid - centre) * shrink)
        gain = np.median(image[lumen]) / (cavity_patch[old_icm].mean() + 1)
        image = _blend_images(image, cavity_patch * gain, old_icm, 2.0)
    origin, size = _fit_disc(select_pixels(donor, icm))
    zoom = rng.uniform(0.65, 1.15)
    centre = lumen_centre + (radius - size * zoom * 0.7) * rng.random() ** 0.35 * np.exp(
        7j * rng.random()
    )
    tissue, labels = _remap_sample(
        donor, origin + (grid - centre) / zoom * np.exp(1j * rng.normal(0, 0.5))
    )
    new_icm = (labels == icm) & lumen
    gain = np.median(image[lumen]) / np.median(donor.image[select_pixels(donor, icm | cavity)])
    image = _blend_images(
        image, tissue * gain, cv2.dilate(new_icm.astype(np.uint8), None, iterations=2), 1.5
    )
    allowed = np.where(new_icm, icm, np.where(lumen, cavity, host.allowed)).astype(np.uint16)
    return replace(host, image=image, allowed=allowed)


def regrain(
    sample: SegmentationSample, donor: SegmentationSample, rng: Generator
) -> SegmentationSample:
    """Return `sample` with the texture of `donor` applied to its solid regions."""
    depth = cv2.distanceTransform(select_pixels(donor, SOLID).astype(np.uint8), cv2.DIST_L2, 3)
    row, column = np.unravel_index(depth.argmax(), depth.shape)
    half_width = max(int(depth.max() * 0.75), 6)
    patch = (
        donor.image[
            max(row - half_width, 0) : row + half_width,
            max(column - half_width, 0) : column + half_width,
        ]
        + 8.0
    )
    texture = patch / cv2.GaussianBlur(patch, (0, 0), rng.uniform(1.5, 4)) - 1
    offset = _build_pixel_grid(sample) * rng.uniform(0.9, 1.5) + 30 * rng.random()
    size = len(sample.image)
    offset += 5 * (sample_smooth_noise(rng, size, 30) + 1j * sample_smooth_noise(rng, size, 30))
    x, y = offset.real.astype(np.float32), offset.imag.astype(np.float32)
    texture = cv2.remap(
        texture.astype(np.float32), x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT
    )
    textured = sample.image * (1 + texture * rng.uniform(0.25, 0.9))
    return replace(
        sample,
        image=_blend_images(
            sample.image,
            textured,
            select_pixels(sample, SOLID & ~encode_regions(Region.NUCLEUS)),
            1.5,
        ),
    )


def roughen_fragments(
    sample: SegmentationSample, donor: SegmentationSample, rng: Generator
) -> SegmentationSample:
    """Return `sample` with its fragments textured from `donor`, as a hard negative for a morula."""
    fragments = select_pixels(sample, encode_regions(Region.FRAGMENT)).astype(np.uint8)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (19, 19))
    cluster = cv2.medianBlur(cv2.morphologyEx(fragments, cv2.MORPH_CLOSE, kernel), 11) > 0
    if cluster.sum() < 200:
        return sample
    depth = cv2.distanceTransform(select_pixels(donor, SOLID).astype(np.uint8), cv2.DIST_L2, 3)
    origin = rng.choice(_build_pixel_grid(donor)[depth > depth.max() * 0.6])
    offset = (_build_pixel_grid(sample) - _fit_disc(cluster)[0]) * rng.uniform(1.2, 2)
    tissue = _remap_sample(donor, origin + offset)[0].astype(np.float32)
    texture = tissue / (cv2.GaussianBlur(tissue, (0, 0), 5) + 8)
    texture = (texture - texture[cluster].mean()) / (texture[cluster].std() + 1e-3)
    smoothed = cv2.GaussianBlur(sample.image, (0, 0), rng.uniform(0.5, 3))
    spread = sample.image[select_pixels(sample, INSIDE)].std() * rng.uniform(0.6, 1.5)
    return replace(
        sample, image=_blend_images(sample.image, smoothed + spread * texture, cluster, 2.0)
    )


def crowd(
    host: SegmentationSample, guest: SegmentationSample, rng: Generator
) -> SegmentationSample:
    """Return `host` with the embryo of `guest` beside it, often touching."""
    pad = int(host.radius * 2)
    image = cv2.copyMakeBorder(host.image, *[pad] * 4, cv2.BORDER_REPLICATE)
    allowed = cv2.copyMakeBorder(host.allowed, *[pad] * 4, cv2.BORDER_CONSTANT, value=1)
    host = replace(host, image=image, allowed=allowed, centre=host.centre + pad * (1 + 1j))
    size = host.radius * rng.uniform(0.8, 1.15)
    centre = host.centre + (host.radius + size) * (0.98 + rng.exponential(0.12)) * np.exp(
        7j * rng.random()
    )
    tissue, labels = _remap_sample(
        guest, guest.centre + (_build_pixel_grid(host) - centre) * guest.radius / size
    )
    guest_mask = (labels > 1) & (allowed == 1)
    gain = np.median(image) / (np.median(guest.image) + 1)
    image = _blend_images(image, tissue * gain, guest_mask)
    allowed = np.where(guest_mask, labels, allowed)
    return replace(
        host, image=image, allowed=allowed, te_cells=None, blastomeres=None, pronuclei=None
    )


def empty(host: SegmentationSample, rng: Generator) -> SegmentationSample:
    """Return `host` with its embryo removed by inpainting."""
    hole = cv2.dilate((host.allowed > 1).astype(np.uint8), None, iterations=5)
    small = cv2.resize(host.image, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    small = cv2.inpaint(small, cv2.resize(hole, small.shape[::-1]), 3, cv2.INPAINT_TELEA)
    smooth = cv2.resize(cv2.GaussianBlur(small, (0, 0), 2), host.image.shape[::-1])
    image = _blend_images(host.image, smooth + rng.normal(0, 0.7, smooth.shape), hole, 2.0)
    radius = host.radius * rng.uniform(0.8, 1.8)
    return SegmentationSample(image, np.ones_like(host.allowed), host.centre, radius, None, ())
