"""Rendering of a synthetic embryo's development as incubator frames."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from ivfkit.domain.embryo import Region
from ivfkit.domain.typing import FloatArray
from ivfkit.io.files import make_private_directory
from ivfkit.synthetic.embryos import dish, early_stages
from ivfkit.synthetic.embryos.optics import compute_transmission
from ivfkit.synthetic.embryos.parameters import EmbryoParameters
from ivfkit.synthetic.embryos.rendering import STAGE_RENDERERS
from ivfkit.synthetic.embryos.specimen import Specimen, sample_smooth_noise
from ivfkit.synthetic.recordings.development import Development

_RADIUS_FRACTION = 0.24  # of the frame size, which allows for expansion


class _WellRenderer:
    """Each component has its own seed, so that it stays constant while the others change."""

    def __init__(self, seed: int, size: int) -> None:
        self._seed, self._size = seed, size
        self._field, self._glare = dish.render_well_illumination(self._create_specimen(1.3))

    def _create_specimen(self, growth: float) -> Specimen:
        centre, radius = self._size * (0.5 + 0.5j), self._size * _RADIUS_FRACTION * growth
        return Specimen(np.random.default_rng([self._seed, 0]), self._size, centre, radius)

    def render_frame(
        self, params: EmbryoParameters | None, growth: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return the intensity image and the mask of moving cytoplasm."""
        specimen = self._create_specimen(growth)
        if params and params.stage:
            for index, add_component in enumerate(
                (early_stages.add_zona, STAGE_RENDERERS[params.stage], early_stages.add_fragments)
            ):
                specimen.rng = np.random.default_rng([self._seed, 1, index])
                add_component(specimen, params)
        specimen.rng = np.random.default_rng([self._seed, 2])
        light = compute_transmission(specimen, relief=True)
        cytoplasm_mask = (specimen.regions == Region.CELLS).astype(np.float32)
        return (130 * light * (self._field + self._glare)).astype(np.float32), cytoplasm_mask


def render_recording(
    development: Development,
    hours: Iterable[float],
    seed: int,
    *,
    size: int = 320,
    empty_from_hours: float = np.inf,
) -> Iterator[FloatArray]:
    """Yield a grey frame at each of `hours`, with drift and deformation.

    The well is empty from `empty_from_hours` on.
    """
    rng, well = np.random.default_rng([seed, 3]), _WellRenderer(seed, size)
    rows, columns = np.indices((size, size), dtype=np.float32)
    drift, deformation = np.zeros(2), np.zeros((2, size, size), np.float32)
    cached_appearance: tuple[EmbryoParameters | None, float] | None = None
    for hour in hours:
        appearance = development.get_appearance(hour) if hour < empty_from_hours else (None, 1.0)
        if appearance != cached_appearance:
            cached_appearance, (light, cytoplasm_mask) = appearance, well.render_frame(*appearance)
        drift = 0.95 * drift + rng.normal(0, size / 300, 2)
        # Cleavage-stage embryos deform more than zygotes.
        step_px = size / (2500 if appearance[0] is None or appearance[0].cells == 1 else 700)
        noise = np.array([sample_smooth_noise(rng, size, size / 7) for _ in "xy"])
        deformation = 0.9 * deformation + step_px * noise
        textured = light * (1 + 0.02 * cytoplasm_mask * sample_smooth_noise(rng, size, size / 130))
        x, y = columns + deformation[0] + float(drift[0]), rows + deformation[1] + float(drift[1])
        warped = cv2.remap(textured, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        image = np.clip(warped + sample_smooth_noise(rng, size, 1.5), 0, 255).astype(np.uint8)
        dish.add_stamps(image, rng)
        yield image


def save_frames(frames: Iterable[FloatArray], directory: Path, well: int = 1) -> None:
    """Write `frames` to `directory` as JPEGs, with EmbryoScope file names."""
    make_private_directory(directory)
    for frame_number, image in enumerate(frames, start=1):
        jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
        (directory / f"SYNTHETIC_WELL{well}_RUN{frame_number}.jpg").write_bytes(jpeg.tobytes())
