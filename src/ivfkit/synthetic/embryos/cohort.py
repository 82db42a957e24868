"""A synthetic day-5 cohort for the demonstration."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ivfkit.domain.embryo import Stage
from ivfkit.domain.typing import FloatArray
from ivfkit.synthetic.embryos.parameters import EmbryoParameters
from ivfkit.synthetic.embryos.rendering import render_embryo

PIXEL_SIZE_UM = 0.58
_create_blastocyst = partial(EmbryoParameters, stage=Stage.BLASTOCYST)
# (radius in pixels, params)
_COHORT = (
    (140, _create_blastocyst(zona=0.17, cells=10, wall=0.12, icm=0.26, icm_scatter=0.4)),
    (168, _create_blastocyst(zona=0.06, cells=19, wall=0.1, icm=0.33)),
    (132, EmbryoParameters(stage=Stage.MORULA, zona=0.21, fill=0.93, cells=22, fragments=4)),
    (134, _create_blastocyst(zona=0.21, cells=6, wall=0.22, lopsided=0.55, icm=0.2)),
    (160, _create_blastocyst(zona=0.075, cells=9, wall=0.11, icm=0.2, icm_scatter=0.8)),
    (166, _create_blastocyst(zona=0.06, cells=18, wall=0.1, icm=0.3, hernia=0.24)),
)


def render_cohort(seed: int) -> Iterator[FloatArray]:
    """Yield the grey images of six day-5 embryos."""
    for index, (radius, params) in enumerate(_COHORT):
        yield render_embryo(params, np.random.default_rng([seed, index]), radius=radius).image
