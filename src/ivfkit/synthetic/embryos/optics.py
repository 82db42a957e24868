"""Conversion of optical thickness to intensity, for Hoffman relief and bright field."""

import cv2
import numpy as np

from ivfkit.domain.typing import FloatArray
from ivfkit.synthetic.embryos.specimen import DEPTHS, Specimen


def compute_transmission(specimen: Specimen, *, relief: bool) -> FloatArray:
    """Return the transmitted fraction of light at each pixel; 1 is the background.

    With `relief`, intensity follows the thickness gradient along one axis. In both modes steep
    edges are dark, and defocused layers are blurred and have a halo.
    """
    rng, unit = specimen.rng, specimen.radius / 80
    focus, defocus = rng.normal(0, 0.11), rng.uniform(1.2, 6.5)
    anisotropy = rng.uniform(1, 1.7) if relief else 1
    fine, coarse = rng.uniform(0.2, 0.75), rng.uniform(0.03, 0.55)
    min_blur = rng.uniform(0.4, 0.8)
    phase = np.zeros_like(specimen.pigment)
    halo = np.zeros_like(phase)
    for depth, thickness, granules in zip(
        DEPTHS, specimen.thickness, specimen.granules, strict=True
    ):
        fine_noise = specimen.sample_noise(rng.uniform(0.014, 0.03))
        grain = fine * fine_noise + coarse * specimen.sample_noise(0.055)
        amplitude = unit * np.sqrt(np.maximum(granules, 0))
        layer: FloatArray = thickness + amplitude * grain * np.minimum(granules * 2, 1)
        blur = unit * np.hypot(min_blur, defocus * (depth - focus))
        layer = cv2.GaussianBlur(
            layer, (0, 0), sigmaX=blur * anisotropy, sigmaY=blur / anisotropy**0.5
        )
        phase += layer
        halo += layer * float(depth - focus + rng.normal(0, 0.12))
    gradient_x, gradient_y = (
        cv2.Sobel(phase, -1, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1))
    )
    curvature = cv2.Laplacian(halo, -1) * unit
    light = 1 + np.tanh(curvature * rng.uniform(0.5, 4)) * rng.uniform(0.1, 0.5)
    contrast = rng.uniform(0.35, 0.9) if relief else rng.uniform(0, 0.2)
    # The aperture attenuates low spatial frequencies.
    mean_gradient = cv2.blur(gradient_y, (round(30 * unit),) * 2)
    local_gradient = gradient_y - rng.uniform(0.2, 0.95) * mean_gradient
    light -= contrast * np.tanh(local_gradient * rng.uniform(0.5, 1.6))
    speckle = specimen.sample_noise(rng.uniform(0.015, 0.035)) * rng.uniform(0, 0.13)
    light *= 1 + speckle * np.minimum(specimen.granules[1:4].sum(axis=0), 1.3)
    steepness = gradient_x**2 + gradient_y**2
    light *= 1 - rng.uniform(0.3, 0.85) * steepness / (steepness + rng.uniform(1.5, 7))
    absorption = rng.uniform(0, 0.22) if relief else rng.uniform(0.1, 0.7)
    shadow = cv2.GaussianBlur(specimen.pigment, (0, 0), unit)
    result: FloatArray = np.maximum(light, 0.03) * np.exp(-absorption * shadow)
    return result
