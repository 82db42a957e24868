"""The paper's method: a genetic search over small networks on the named features.

The paper chose its networks on the test images. Here the search sees the validation images only.
"""

from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np
from threadpoolctl import threadpool_limits

from ivfkit.domain.typing import FloatArray
from ivfkit.grading.models.perceptron import OPTIMISERS, TRANSFERS, Perceptron, PerceptronDesign
from ivfkit.grading.training.folds import SEED_COUNT, FittedEnsemble, GradingDataset, HeldOutScores
from ivfkit.model_selection.genetic_search import Genome, run_genetic_search

SPLIT_SHARES = (0.70, 0.15, 0.15)
NEURONS = (4, 8, 12, 16, 24, 32, 48, 64)
LEARNING_RATES = (0.001, 0.002, 0.005, 0.01, 0.02)
WEIGHT_DECAYS = (0.003, 0.01, 0.03, 0.1)
MAX_LAYERS = 3
MAX_EPOCHS = 120
KEPT_DESIGN_COUNT = 5  # the best of thousands is selected largely on noise
_VALIDATION_INTERVAL, _EARLY_STOPPING_CHECKS = 5, 5
_GENES: tuple[Sequence[object], ...] = (
    LEARNING_RATES,
    tuple(TRANSFERS),
    OPTIMISERS,
    WEIGHT_DECAYS,
    range(MAX_LAYERS),
    *[NEURONS] * MAX_LAYERS,
)


def decode_genome(genome: Genome) -> PerceptronDesign:
    rate, transfer, optimiser, decay, layers, *widths = genome
    return PerceptronDesign(
        tuple(NEURONS[width] for width in widths[: layers + 1]),
        LEARNING_RATES[rate],
        tuple(TRANSFERS)[transfer],
        OPTIMISERS[optimiser],
        WEIGHT_DECAYS[decay],
    )


@threadpool_limits.wrap(limits=1)  # type: ignore[untyped-decorator]
def fit_ann_ga(
    dataset: GradingDataset,
    *,
    population: int,
    generations: int,
    seed: int,
    progress: Callable[[int, int], None],
) -> FittedEnsemble:
    parts = dataset.split_groups(SPLIT_SHARES, seed)
    results: dict[PerceptronDesign, tuple[float, int]] = {}
    generation = iter(range(1, generations + 1))

    def compute_fitness(genomes: list[Genome]) -> list[float]:
        designs = [decode_genome(genome) for genome in genomes]
        for design in designs:
            if design not in results:
                results[design] = _validate_design(design, dataset, parts == 0, parts == 1, seed)
        progress(next(generation), generations)
        return [-results[design][0] for design in designs]

    choices = [len(gene) for gene in _GENES]
    search = run_genetic_search(
        choices, compute_fitness, population=population, generations=generations, seed=seed
    )
    fittest = {
        design: results[design][1]
        for design in sorted(results, key=results.__getitem__)[:KEPT_DESIGN_COUNT]
    }

    test, trials = parts == 2, []
    for rerun in range(SEED_COUNT):
        networks, scores = _cross_fit_designs(fittest, dataset, ~test, seed + rerun)
        test_scores = np.mean([network(dataset.features[test]) for network in networks], axis=0)
        trials.append(
            HeldOutScores(
                np.flatnonzero(test), test_scores[..., None], dataset.links(scores, ~test)
            )
        )
    all_rows = np.ones(len(test), bool)
    networks, scores = _cross_fit_designs(fittest, dataset, all_rows, seed)
    counts = np.bincount(parts)
    return FittedEnsemble(
        arrays={f"perceptron{index}": network.flat for index, network in enumerate(networks)},
        links=dataset.links(scores, all_rows),
        scores=scores,
        embeddings=dataset.features,
        trials=(trials[0],),
        reruns=tuple(trials[1:]),
        evaluation=(
            f"The search trained {len(results):,} networks on {counts[0]:,} images and judged them "
            f"on {counts[1]:,}. The {len(fittest)} fittest were tested once, on {counts[2]:,} "
            "images of other groups, and then trained again on all."
        ),
        designs=tuple(network.design for network in networks),
        search=tuple(-value for value in search.history),
    )


def _validate_design(
    design: PerceptronDesign,
    dataset: GradingDataset,
    train: FloatArray,
    validation: FloatArray,
    seed: int,
) -> tuple[float, int]:
    """Return the lowest mean squared error on `validation`, and the epoch that reached it."""
    targets = dataset.targets
    network = Perceptron(design, dataset.features.shape[1], targets.shape[1])
    epochs = network.train(dataset.features[train], targets[train], np.random.default_rng(seed))
    inputs, expected, best = (
        dataset.features[validation],
        targets[validation],
        (np.inf, _VALIDATION_INTERVAL),
    )
    known = ~np.isnan(expected)
    for epoch in islice(epochs, _VALIDATION_INTERVAL - 1, MAX_EPOCHS, _VALIDATION_INTERVAL):
        best = min(best, (float(np.mean((network(inputs) - expected)[known] ** 2)), epoch))
        if epoch - best[1] >= _EARLY_STOPPING_CHECKS * _VALIDATION_INTERVAL:
            break
    return best


def _cross_fit_designs(
    epochs: dict[PerceptronDesign, int], dataset: GradingDataset, rows: FloatArray, seed: int
) -> tuple[list[Perceptron], FloatArray]:
    """Return each design trained on all folds but one, in turn, and the out-of-fold scores."""
    folds, targets, rng = dataset.folds(seed, rows), dataset.targets, np.random.default_rng(seed)
    networks, scores = [], np.zeros(targets.shape)
    for fold in range(folds.max() + 1):
        is_test, is_training = folds == fold, rows & (folds != fold)
        for design, count in epochs.items():
            networks.append(Perceptron(design, dataset.features.shape[1], targets.shape[1]))
            list(
                islice(
                    networks[-1].train(dataset.features[is_training], targets[is_training], rng),
                    count,
                )
            )
            scores[is_test] += networks[-1](dataset.features[is_test]) / len(epochs)
    return networks, scores[..., None]
