"""Rendering of the embryo's surroundings: the well, debris, a pipette and incubator stamps."""

import cv2
import numpy as np
from numpy.random import Generator

from ivfkit.domain.typing import FloatArray
from ivfkit.synthetic.embryos.specimen import Specimen, sample_smooth_noise


def add_debris(specimen: Specimen) -> None:
    """Add particles, cumulus cells, oil drops and a holding pipette to `specimen`."""
    rng = specimen.rng
    mask = specimen.regions <= 1
    for _ in range(int(rng.exponential(6))):
        centre = specimen.sample_direction() * rng.uniform(1.05, 2)
        specimen.add_ball(centre, rng.uniform(0.015, 0.06), depth=rng.normal(0, 0.5), mask=mask)
    for _ in range(rng.poisson(0.45)):
        cluster_centre = specimen.sample_direction() * rng.uniform(1.1, 1.8)
        spread = rng.uniform(0.04, 0.14)
        for _ in range(rng.integers(3, 26)):
            centre = cluster_centre + complex(*rng.normal(0, spread, 2))
            specimen.add_ball(centre, rng.uniform(0.03, 0.065), depth=rng.normal(0, 0.3), mask=mask)
    if rng.random() < 0.1:
        size = rng.uniform(0.1, 0.8)
        min_distance = 1.1 + size if specimen.regions.any() else 0
        centre = specimen.sample_direction() * (min_distance + rng.random() * 0.5)
        specimen.add_ball(
            centre, size, density=rng.uniform(0.6, 4), granules=0, mask=mask, ellipticity=0
        )
    if rng.random() < 0.08:
        pipette_plane = specimen.plane / specimen.sample_direction()
        width = rng.uniform(0.15, 0.55)
        tip = np.maximum(1 + width - pipette_plane.real, 0)
        glass = np.sqrt(np.maximum(width**2 - pipette_plane.imag**2 - tip**2, 0))
        bore = np.sqrt(np.maximum((width * 0.35) ** 2 - pipette_plane.imag**2, 0))
        pipette = np.maximum(glass - bore, 0) * mask
        specimen.thickness[rng.integers(1, 4)] += pipette * specimen.radius * rng.uniform(0.6, 2.5)


def render_well_illumination(specimen: Specimen) -> tuple[FloatArray, FloatArray]:
    """Return the illumination field of a micro-well, and the glare of its rim."""
    rng = specimen.rng
    size = rng.uniform(1.0, 1.8)
    well_offset = (size - 0.8) * min(rng.uniform(0, 1.25), 1)
    offset = (specimen.plane - well_offset * specimen.sample_direction()) / size
    r = np.abs(offset)
    facing = (offset * 1j * np.exp(1j * rng.normal(0, 0.35))).real / np.maximum(r, 1e-3)
    edge_width = rng.uniform(0.008, 0.035)
    floor = 0.5 - 0.5 * np.tanh((r - 1 - 0.04 * facing) / edge_width)
    lighting = np.clip(facing + rng.uniform(0, 0.7), 0, 1)
    rim = np.exp(-(((r - 1) / (rng.uniform(0.015, 0.08) * (0.3 + lighting))) ** 4))
    grooves = np.interp(r, np.linspace(1, 3, 90), rng.normal(0, 1, 90)).astype(np.float32)
    wall = 0.03 + lighting**2 * rng.uniform(0.3, 0.9) * (
        1 + 0.16 * grooves * (1 + specimen.sample_noise(0.3))
    )
    shade = 1 + rng.uniform(0, 0.55) * r**2 * (facing - 0.4)
    return floor * shade + (1 - floor) * wall, rim * (0.1 + lighting) * rng.uniform(0.3, 1.8)


def render_drop_illumination(specimen: Specimen) -> tuple[FloatArray, FloatArray]:
    """Return the uneven illumination field of a microscope, with sensor dust, and zero glare."""
    rng = specimen.rng
    slope = (specimen.plane * specimen.sample_direction()).real * rng.uniform(0, 0.15)
    dust = np.maximum(sample_smooth_noise(rng, specimen.size, rng.uniform(4, 12)) - 2.2, 0)
    field = 1 + slope + 0.03 * specimen.sample_noise(1.2) - dust * rng.uniform(0, 0.5)
    return field, np.zeros_like(field)


def add_stamps(image: FloatArray, rng: Generator) -> None:
    """Draw a random well number and time in the bottom corners of `image`, in place."""
    size = len(image)
    for x, text in ((0.02, f"Well {rng.integers(1, 17)}"), (0.84, f"{rng.uniform(0, 140):.1f} h")):
        origin = round(x * size), round(0.97 * size)
        cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, size / 900, 255, 1, cv2.LINE_AA)
