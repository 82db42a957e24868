"""The weighted mixture of real, rendered and composite training samples."""

from collections.abc import Callable
from pathlib import Path

import collages
import numpy as np
from clutter import clutter
from numpy.random import Generator
from real import real_scenes

from ivfkit.domain.embryo import Region, Stage
from ivfkit.imaging.training.samples import SegmentationSample, encode_region_map, encode_regions
from ivfkit.synthetic.embryos.parameters import sample_embryo_parameters
from ivfkit.synthetic.embryos.rendering import render_embryo

REUSE_COUNT = 5  # mean uses of a sample, since generating one costs more than training on it
POOL_SIZE = 600


def rendered(rng: Generator, stage: Stage | None, *, zona: bool = True) -> SegmentationSample:
    """Return a rendered sample at `stage`; `None` gives an empty zona, or without `zona` a dish."""
    parameters = sample_embryo_parameters(rng, stage) if stage or zona else None
    well = rng.random() < 0.6
    embryo = render_embryo(
        parameters, rng, size=288, radius=84, well=well, relief=well or rng.random() < 0.65
    )
    rows, columns = np.nonzero((embryo.regions > 0) & (embryo.regions != Region.HERNIA))
    centre = complex(columns.mean(), rows.mean()) if parameters else 144 + 144j
    radius = 84 if parameters else rng.uniform(50, 150)
    pronuclei = embryo.pronuclei if stage is Stage.ZYGOTE else None
    truth = stage, embryo.te_cells, embryo.blastomeres, pronuclei
    return SegmentationSample(
        embryo.image, encode_region_map(embryo.regions), centre, radius, *truth
    )


def _compute_area_fraction(sample: SegmentationSample, *regions: Region) -> float:
    return collages.select_pixels(sample, encode_regions(*regions)).sum() / (
        np.pi * sample.radius**2
    )


class Mixture:
    """A callable sampler. Each generator has a pool of samples that is renewed during training."""

    def __init__(self, data: Path, outlines: list[dict], rng: Generator) -> None:
        human, bovine = (real_scenes(data, outlines, species) for species in ("human", "bovine"))

        def create_sampler(
            predicate: Callable[[SegmentationSample], bool], embryos: list = human
        ) -> Callable[[], SegmentationSample]:
            """Return a sampler that is uniform over embryos, whatever their image counts."""
            groups = [
                matches for samples in embryos if (matches := list(filter(predicate, samples)))
            ]
            return lambda: (samples := groups[rng.integers(len(groups))])[
                rng.integers(len(samples))
            ]

        draw_human = create_sampler(lambda _: True)
        draw_bovine = create_sampler(lambda _: True, bovine)
        draw_early = create_sampler(lambda s: s.stage is not Stage.BLASTOCYST)
        draw_thick_zona = create_sampler(lambda s: _compute_area_fraction(s, Region.ZONA) > 0.3)
        draw_solid = create_sampler(
            lambda s: s.stage is Stage.MORULA or 0 < _compute_area_fraction(s, Region.CAVITY) < 0.12
        )
        draw_small_cavity = create_sampler(
            lambda s: (
                _compute_area_fraction(s, Region.ZONA) > 0.3
                and 0 < _compute_area_fraction(s, Region.CAVITY) < 0.22
            )
        )
        draw_large_cavity = create_sampler(lambda s: _compute_area_fraction(s, Region.CAVITY) > 0.3)
        draw_large_icm = create_sampler(lambda s: _compute_area_fraction(s, Region.ICM) > 0.03)
        draw_blastocyst = create_sampler(lambda s: s.stage is Stage.BLASTOCYST)

        def draw_rendered(*stages: Stage) -> SegmentationSample:
            sample = rendered(rng, stages[rng.integers(len(stages))])
            if sample.stage is Stage.CLEAVAGE and rng.random() < 0.6:
                sample = collages.roughen_fragments(sample, draw_solid(), rng)
            is_late = sample.stage in (Stage.MORULA, Stage.BLASTOCYST)
            donor = draw_solid() if is_late or rng.random() < 0.4 else draw_early()
            return collages.regrain(sample, donor, rng) if rng.random() < 0.4 else sample

        def deform(sample: SegmentationSample) -> SegmentationSample:
            return collages.bend(sample, rng)

        early_stages = 5 * [Stage.ZYGOTE] + 9 * [Stage.CLEAVAGE] + 2 * [Stage.MORULA]
        self.generators: list[tuple[float, Callable[[], SegmentationSample]]] = [
            (24, lambda: draw_rendered(Stage.BLASTOCYST)),
            (46, lambda: draw_rendered(*early_stages)),
            (4, draw_human),
            (16, lambda: deform(draw_human())),
            (3, lambda: deform(draw_early())),
            (6, lambda: deform(draw_bovine())),
            (5, lambda: collages.transplant(draw_human(), deform(draw_blastocyst()), rng)),
            (
                2,
                lambda: collages.transplant(rendered(rng, Stage.MORULA), deform(draw_human()), rng),
            ),
            (3, lambda: collages.transplant(draw_thick_zona(), deform(draw_early()), rng)),
            (9, lambda: collages.transplant(draw_thick_zona(), draw_rendered(*early_stages), rng)),
            (
                2,
                lambda: collages.fill_cavity(
                    deform(draw_small_cavity()), [draw_solid(), draw_solid()], rng
                ),
            ),
            (9, lambda: deform(collages.move_icm(draw_large_cavity(), draw_large_icm(), rng))),
            (2, lambda: collages.crowd(draw_rendered(*Stage), draw_human(), rng)),
            (2, lambda: rendered(rng, None, zona=rng.random() < 0.3)),
            (1, lambda: collages.empty(draw_human() if rng.random() < 0.7 else draw_bovine(), rng)),
            (5, lambda: clutter(rng)),
        ]
        self.pools: list[list[SegmentationSample]] = [[] for _ in self.generators]
        weights = np.array([weight for weight, _ in self.generators])
        self.probabilities = weights / weights.sum()

    def __call__(self, rng: Generator) -> SegmentationSample:
        index = rng.choice(len(self.generators), p=self.probabilities)
        pool = self.pools[index]
        if len(pool) < 20 or rng.random() < 1 / REUSE_COUNT:
            pool.append(self.generators[index][1]())
            del pool[:-POOL_SIZE]
            return pool[-1]
        return pool[rng.integers(len(pool))]
