"""Procedural negative samples, most with a round distractor at the centre."""

import cv2
import numpy as np
from numpy.random import Generator

from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.training.samples import SegmentationSample
from ivfkit.synthetic.embryos.specimen import sample_smooth_noise

SIZE = 272


def clutter(rng: Generator) -> SegmentationSample:
    """Return a sample without an embryo."""
    image, radius = _render_texture(rng), rng.uniform(60, 110)
    if rng.random() < 0.7:
        centre, disc = (SIZE // 2, SIZE // 2), np.zeros((SIZE, SIZE), np.uint8)
        axes = int(radius), int(radius * rng.uniform(0.75, 1))
        cv2.ellipse(disc, centre, axes, 0, 0, 360, 1, -1)
        image = np.where(disc, _render_texture(rng), image)
        for _ in range(rng.integers(0, 4)):
            ring = tuple(int(a * (shrink := rng.uniform(0.7, 1))) for a in axes)
            cv2.ellipse(
                image, centre, ring, 0, 0, 360, _sample_grey_level(rng), int(1 + 14 * (1 - shrink))
            )
    image = cv2.GaussianBlur(image, (0, 0), 0.3 + rng.exponential(0.8))
    return SegmentationSample(
        image, np.ones(image.shape, np.uint16), SIZE * (0.5 + 0.5j), radius, None, ()
    )


def _sample_grey_level(rng: Generator) -> int:
    return int(rng.integers(256))


def _render_texture(rng: Generator) -> FloatArray:
    """Return random shapes, lines and text with multi-scale noise added."""
    slope = rng.uniform(-0.3, 1.2)
    noise = sum(sample_smooth_noise(rng, SIZE, grain) * grain**slope for grain in (1, 3, 8, 25, 70))
    noise *= rng.choice([0.5, 8, 25, 50]) / noise.std()
    image = np.full((SIZE, SIZE), _sample_grey_level(rng), np.uint8)
    kinds = rng.choice(4, rng.integers(1, 4))
    for _ in range(rng.choice([0, 0, 5, 30, 200])):
        start, end = rng.integers(0, SIZE, (2, 2)).tolist()
        size, thickness = int(min(4 / rng.random() ** 0.8, 90)), int(rng.choice([-1, -1, 1, 3]))
        match rng.choice(kinds):
            case 0:
                cv2.circle(image, start, size, _sample_grey_level(rng), thickness, cv2.LINE_AA)
            case 1:
                cv2.rectangle(
                    image,
                    start,
                    (start[0] + size * 2, start[1] + size),
                    _sample_grey_level(rng),
                    thickness,
                )
            case 2:
                cv2.line(image, start, end, _sample_grey_level(rng), abs(thickness), cv2.LINE_AA)
            case _:
                text = "".join(map(chr, rng.integers(48, 123, 12)))
                cv2.putText(
                    image,
                    text,
                    start,
                    0,
                    rng.uniform(0.3, 1),
                    _sample_grey_level(rng),
                    1,
                    cv2.LINE_AA,
                )
    return np.clip(image + noise, 0, 255).astype(np.uint8)
