"""The embryo-uterus model: implantation needs both a receptive uterus and a viable embryo.

Embryos transferred together share the receptivity and have independent viabilities, so twins are
more frequent than two independent transfers would predict. All arguments are probabilities.
"""

from collections.abc import Iterable

import numpy as np

from ivfkit.stats.arrays import Floats, Integers


def _compute_count_distribution(viabilities: Iterable[Floats], max_count: int) -> list[Floats]:
    """Return the probability that exactly 0, 1, ... `max_count` of the embryos are viable."""
    distribution: list[Floats] = [np.ones(()), *[np.zeros(())] * max_count]
    for viability in viabilities:
        complement = 1 - viability
        for count in range(max_count, 0, -1):
            distribution[count] = (
                distribution[count] * complement + distribution[count - 1] * viability
            )
        distribution[0] = distribution[0] * complement
    return distribution


def compute_birth_probabilities(
    receptivity: Floats, viabilities: Iterable[Floats], splitting: Floats
) -> Floats:
    """Return the stacked probabilities of no birth, a singleton and a multiple birth.

    `viabilities` has an item for each embryo of the transfer. `splitting` is the probability that
    one embryo gives monozygotic twins.
    """
    none_viable, one_viable = _compute_count_distribution(viabilities, max_count=1)
    birth = receptivity * (1 - none_viable)
    singleton = receptivity * one_viable * (1 - splitting)
    return np.stack([1 - birth, singleton, birth - singleton])


def combine_sequential_transfers(first: Floats, second: Floats) -> Floats:
    """Return the birth probabilities when `second` follows only if `first` gives no birth."""
    return np.concatenate([first[:1] * second[:1], first[1:] + first[0] * second[1:]])


def compute_log_likelihood(
    receptivity: Floats, viabilities: Floats, min_counts: Integers, max_counts: Integers
) -> tuple[Floats, Floats, Floats]:
    """Return each transfer's log-likelihood and its gradients in the embryo and uterus log-odds.

    `viabilities` and the embryo gradient have shape (transfers, embryos); 0 pads a smaller
    transfer. Between `min_counts` and `max_counts` embryos implanted, both included.
    """

    def sum_in_range(embryos: Floats, offset: int) -> Floats:
        distribution = _compute_count_distribution(embryos.T, embryos.shape[1])
        total = np.zeros(len(embryos))
        for count, probability in enumerate(distribution, start=offset):
            total += probability * ((min_counts <= count) & (count <= max_counts))
        return total

    if_receptive, if_unreceptive = sum_in_range(viabilities, 0), min_counts == 0
    likelihood = receptivity * if_receptive + (1 - receptivity) * if_unreceptive
    indices = range(viabilities.shape[1])
    if_viable = np.array([sum_in_range(np.delete(viabilities, i, axis=1), 1) for i in indices])
    embryo_gradient = receptivity * viabilities.T * (if_viable - if_receptive) / likelihood
    uterus_gradient = receptivity * (1 - receptivity) * (if_receptive - if_unreceptive) / likelihood
    return np.log(likelihood), embryo_gradient.T, uterus_gradient
