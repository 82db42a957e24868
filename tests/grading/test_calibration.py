import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from ivfkit.grading.models.calibration import GardnerCalibration, compute_score

CALIBRATION = GardnerCalibration(
    slopes=(1, 1, 2, 1),
    thresholds=((-6, -3, 1), (0,), (-4, 0), (-4, 0)),
    noise=(0.2,) * 4,
    letter_cuts=((-2, 1), (-4, 0)),
)
LATENTS = st.lists(st.floats(-12, 12), min_size=4, max_size=4).map(np.array)


def test_probabilities_follow_the_cumulative_logit_model():
    expansion, icm, _ = CALIBRATION.compute_probabilities(np.array([2.0, -1, 0.5, 0]))
    assert expansion[3:].tolist() == pytest.approx([expit(1) * expit(1), expit(1) * expit(-1), 0])
    assert icm.tolist() == pytest.approx([expit(-5), expit(5) - expit(1), expit(1)])


def test_an_expanded_embryo_without_a_zona_is_hatched():
    assert CALIBRATION.select_grade(np.array([5.0, -3, 2, 2]), hatched=True) == (5, 2, 2)


def test_an_early_blastocyst_has_no_letters():
    assert CALIBRATION.select_grade(np.array([-4.5, 0, 9, 9])) == (1,)


def test_letters_follow_their_own_cuts():
    assert CALIBRATION.select_grade(np.array([5.0, -3, 0.5, 0.5])) == (3, 1, 2)


@given(latents=LATENTS, index=st.integers(0, 3), gain=st.floats(0, 5))
def test_a_better_part_never_lowers_the_score(latents, index, gain):
    better = latents + gain * np.eye(4)[index]
    low, high = (compute_score(CALIBRATION.compute_probabilities(z)) for z in (latents, better))
    assert 0 <= low <= high + 1e-12 <= 1


def test_only_a_latent_near_a_threshold_makes_the_grade_uncertain():
    assert CALIBRATION.is_grade_uncertain(np.array([5, -3, 2, 0.1]), 1)
    assert not CALIBRATION.is_grade_uncertain(np.array([5, -3, 2, 2.0]), 1)
