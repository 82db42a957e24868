"""The morphology parameters of a rendered embryo."""

from dataclasses import dataclass

from numpy.random import Generator

from ivfkit.domain.embryo import Stage


@dataclass(frozen=True, kw_only=True)
class EmbryoParameters:
    """Lengths are fractions of the zona's outer radius.

    `zona` is 0 for a hatched blastocyst, and `stage` is `None` for an empty zona. `fill` is the
    cell mass's radius divided by the zona's inner radius. `cells` counts blastomeres or, in a
    blastocyst, trophectoderm cells at the equator. `lopsided` thickens the wall on one side, as in
    an early blastocyst.
    """

    stage: Stage | None
    zona: float = 0.2
    fill: float = 1.0
    cells: int = 1
    pronuclei: int = 0
    fragments: int = 0
    unevenness: float = 0.15
    wall: float = 0.12
    lopsided: float = 0.0
    icm: float = 0.3
    icm_scatter: float = 0.0
    hernia: float = 0.0


def sample_embryo_parameters(rng: Generator, stage: Stage | None) -> EmbryoParameters:
    """Return random parameters for an embryo at `stage`."""
    if stage is Stage.BLASTOCYST:
        return _sample_blastocyst_parameters(rng)
    cells = {
        Stage.CLEAVAGE: rng.choice(
            [2, 2, 3, 3, 4, 4, 4, 5, 5, 6, 6, 7, 7, 8, 8, 8, 9, 10, 12, 14, 16, 20, 28]
        ),
        Stage.MORULA: rng.integers(14, 36),
    }
    mean_scattered_count = 1.5 if stage is Stage.ZYGOTE else 5
    clustered_count = (
        int(rng.integers(10, 60)) if stage is not Stage.ZYGOTE and rng.random() < 0.4 else 0
    )
    return EmbryoParameters(
        stage=stage,
        zona=rng.uniform(0.14, 0.3) if stage else rng.uniform(0.05, 0.25),
        fill=rng.uniform(0.84, 1.0) if stage is Stage.MORULA else rng.uniform(0.86, 0.98),
        cells=int(cells.get(stage, 1)) if stage else 0,
        pronuclei=int(rng.choice(4, p=[0.33, 0.14, 0.42, 0.11])) if stage is Stage.ZYGOTE else 0,
        fragments=int(rng.exponential(mean_scattered_count)) + clustered_count if stage else 0,
        unevenness=rng.uniform(0.02, 0.24),
    )


def _sample_blastocyst_parameters(rng: Generator) -> EmbryoParameters:
    growth = rng.random() ** 0.8
    early = max(0.0, 1 - growth / 0.45)
    zona = (0.24 - 0.215 * max(0.0, growth - 0.25) / 0.75) * rng.uniform(0.75, 1.2)
    wall = (0.27 - 0.19 * growth) * rng.uniform(0.65, 1.3)
    lopsided = early * rng.uniform(0.1, 1.0)
    fill = 1.0 if rng.random() < 0.8 - 0.3 * early else rng.uniform(0.92, 1.0)
    if growth > 0.55 and rng.random() < 0.16:  # collapsed
        fill, wall, lopsided = rng.uniform(0.55, 0.88), rng.uniform(0.2, 0.5), rng.uniform(0, 0.8)
    hatched = growth > 0.8 and rng.random() < 0.3
    hatching = growth > 0.45 and not hatched and rng.random() < 0.25
    return EmbryoParameters(
        stage=Stage.BLASTOCYST,
        zona=0.0 if hatched else zona,
        fill=1.0 if hatched else fill,
        cells=int(rng.uniform(4, 8 + 17 * growth)) + 1,
        fragments=int(rng.exponential(2)) if rng.random() < 0.4 and not hatched else 0,
        unevenness=rng.uniform(0.05, 0.45),
        wall=wall,
        lopsided=lopsided,
        icm=0.0 if rng.random() < 0.06 + 0.5 * lopsided else rng.uniform(0.17, 0.42),
        icm_scatter=rng.random() ** 2,
        hernia=rng.uniform(0.12, 0.45) * rng.choice([1, 1, 1.8]) if hatching else 0.0,
    )
