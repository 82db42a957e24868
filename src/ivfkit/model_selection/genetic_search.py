"""Genetic search over fixed-length integer genomes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

Genome = tuple[int, ...]
ELITE_FRACTION = 0.1
TOURNAMENT_SIZE = 3


@dataclass(frozen=True)
class GeneticSearchResult:
    """`history` is the best fitness after each generation; `evaluated` counts distinct genomes."""

    genome: Genome
    fitness: float
    history: tuple[float, ...]
    evaluated: int


def run_genetic_search(
    allele_counts: Sequence[int],
    compute_fitness: Callable[[list[Genome]], Sequence[float]],
    *,
    population: int,
    generations: int,
    seed: int,
    initial_genomes: Sequence[Genome] = (),
) -> GeneticSearchResult:
    """Return the genome of highest fitness; gene `i` is an integer below `allele_counts[i]`.

    `compute_fitness` receives each generation's unevaluated genomes as one batch and must use
    validation data, not test data. NaN ranks last. The search uses tournament selection, uniform
    crossover, about one mutation per child, and elitism of `ELITE_FRACTION`.
    """
    rng = np.random.default_rng(seed)
    shape = (population, len(allele_counts))
    genes = rng.integers(allele_counts, size=shape)
    for index, genome in enumerate(initial_genomes):
        genes[index] = genome
    elite_count = max(1, round(ELITE_FRACTION * population))
    fitness_cache: dict[Genome, float] = {}
    history = []
    for _ in range(generations):
        genomes = [tuple(row) for row in genes.tolist()]
        if unevaluated := [
            genome for genome in dict.fromkeys(genomes) if genome not in fitness_cache
        ]:
            scores = (
                -np.inf if np.isnan(score) else float(score)
                for score in compute_fitness(unevaluated)
            )
            fitness_cache.update(zip(unevaluated, scores, strict=True))
        ranked = genes[np.argsort([-fitness_cache[genome] for genome in genomes], kind="stable")]
        history.append(max(fitness_cache.values()))
        first_parents, second_parents = ranked[
            rng.integers(population, size=(TOURNAMENT_SIZE, 2, population)).min(0)
        ]
        genes = np.where(rng.random(shape) < 0.5, first_parents, second_parents)
        mutated = rng.random(shape) < 1 / len(allele_counts)
        genes = np.where(mutated, rng.integers(allele_counts, size=shape), genes)
        genes[:elite_count] = ranked[:elite_count]
    best = max(fitness_cache, key=fitness_cache.__getitem__)
    return GeneticSearchResult(best, fitness_cache[best], tuple(history), len(fitness_cache))
