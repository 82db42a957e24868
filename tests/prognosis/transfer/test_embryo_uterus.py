import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivfkit.prognosis.transfer.embryo_uterus import (
    combine_sequential_transfers,
    compute_birth_probabilities,
    compute_log_likelihood,
)

probability = st.floats(0, 1)


@given(probability, st.lists(probability, min_size=1, max_size=3), probability)
def test_birth_probabilities_equal_the_exhaustive_enumeration(uterus, embryos, splitting):
    expected = [1 - uterus, 0, 0]
    branches = [(1 - e, e * (1 - splitting), e * splitting) for e in embryos]
    for babies in itertools.product(range(3), repeat=len(embryos)):
        joint = math.prod(branch[n] for branch, n in zip(branches, babies, strict=True))
        expected[min(sum(babies), 2)] += uterus * joint
    actual = compute_birth_probabilities(
        np.array(uterus), [np.array(e) for e in embryos], np.array(splitting)
    )
    assert actual == pytest.approx(expected, abs=1e-12)


def test_the_second_transfer_is_made_only_after_no_birth():
    joined = combine_sequential_transfers(np.array([0.6, 0.39, 0.01]), np.array([0.7, 0.28, 0.02]))
    assert joined == pytest.approx([0.42, 0.558, 0.022])


@pytest.mark.parametrize(
    ("min_count", "max_count", "expected"),
    [(0, 0, 0.2 + 0.8 * 0.5 * 0.75), (1, 1, 0.8 * 0.5), (2, 2, 0.8 * 0.125), (1, 2, 0.8 * 0.625)],
)
def test_the_likelihood_sums_the_counts_in_range(min_count, max_count, expected):
    counts = np.array([min_count]), np.array([max_count])
    actual = compute_log_likelihood(np.array(0.8), np.array([[0.5, 0.25, 0]]), *counts)[0]
    assert np.exp(actual) == pytest.approx([expected])


@pytest.mark.parametrize("counts", [(0, 0), (1, 1), (1, 3), (3, 3)])
def test_the_gradients_match_finite_differences(counts):
    def evaluate_at(log_odds):
        receptivity, *viabilities = 1 / (1 + np.exp(-log_odds))
        return compute_log_likelihood(receptivity, np.array([viabilities]), *np.c_[list(counts)])

    point = np.array([1.0, -0.5, 0.3, -1.2])
    value, embryo_gradient, uterus_gradient = evaluate_at(point)
    expected = [(evaluate_at(point + 1e-7 * unit)[0] - value)[0] / 1e-7 for unit in np.eye(4)]
    assert [*uterus_gradient, *embryo_gradient[0]] == pytest.approx(expected, abs=1e-5)
