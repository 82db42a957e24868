"""Rendering of one synthetic image with its ground truth."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ivfkit.domain.embryo import Disc, Stage
from ivfkit.domain.typing import FloatArray
from ivfkit.synthetic.embryos import dish, early_stages
from ivfkit.synthetic.embryos.blastocyst import add_blastocyst
from ivfkit.synthetic.embryos.optics import compute_transmission
from ivfkit.synthetic.embryos.parameters import EmbryoParameters
from ivfkit.synthetic.embryos.specimen import Specimen

STAGE_RENDERERS = {
    Stage.ZYGOTE: early_stages.add_zygote,
    Stage.CLEAVAGE: early_stages.add_blastomeres,
    Stage.MORULA: early_stages.add_morula,
    Stage.BLASTOCYST: add_blastocyst,
}


@dataclass(frozen=True)
class RenderedEmbryo:
    """An 8-bit grey image, the `Region` of each pixel, and cell centres as `x + yj`."""

    image: FloatArray
    regions: FloatArray
    te_cells: tuple[complex, ...]
    blastomeres: tuple[Disc, ...]
    pronuclei: tuple[complex, ...]


def render_embryo(
    params: EmbryoParameters | None,
    rng: Generator,
    *,
    size: int = 500,
    radius: float = 140,
    well: bool = True,
    relief: bool = True,
) -> RenderedEmbryo:
    """Return a `size`-pixel image of an embryo of `radius` pixels; `None` gives an empty dish."""
    centre = complex(*(size / 2 + rng.normal(0, size * 0.02, 2)))
    specimen = Specimen(rng, size, centre, radius)
    if params and params.zona:
        early_stages.add_zona(specimen, params)
    if params and params.stage:
        STAGE_RENDERERS[params.stage](specimen, params)
        if params.zona:
            early_stages.add_fragments(specimen, params)
    dish.add_debris(specimen)
    illuminate = dish.render_well_illumination if well else dish.render_drop_illumination
    field, glare = illuminate(specimen)
    light = compute_transmission(specimen, relief=relief)
    exposure = (field * light + glare * light ** rng.uniform(0.3, 1)) * rng.uniform(95, 165)
    exposure += rng.standard_normal(exposure.shape, dtype=np.float32) * rng.uniform(0.3, 1.8)
    image = np.clip(exposure, 0, 255).astype(np.uint8)
    if well and rng.random() < 0.4:
        dish.add_stamps(image, rng)
    return RenderedEmbryo(
        image,
        specimen.regions,
        tuple(map(specimen.to_pixels, specimen.te_cells)),
        tuple(Disc(specimen.to_pixels(point), r * radius) for point, r in specimen.blastomeres),
        tuple(map(specimen.to_pixels, specimen.pronuclei)),
    )
