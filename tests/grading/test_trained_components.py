from itertools import islice
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from scipy.special import expit

from ivfkit.domain.scale import GradingScale
from ivfkit.grading.models import texture
from ivfkit.grading.models.ensemble import create_gardner_grade, select_labels
from ivfkit.grading.models.novelty import fit_novelty_detector
from ivfkit.grading.models.ordinal import ABSTAINED, OrdinalLink, fit_ordinal_link
from ivfkit.grading.models.perceptron import OPTIMISERS, Perceptron, PerceptronDesign
from ivfkit.grading.quality_checks import QualityIssue
from ivfkit.grading.training.dataset import ScaleLabels, find_common_issues
from ivfkit.grading.training.evaluation import compute_seed_stability, evaluate_scale
from ivfkit.grading.training.folds import GradingDataset

SCALE = GradingScale("grade", ("a", "b"), True)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_glcm_of_stripes_matches_the_hand_calculation():
    stripes = np.tile(np.float32([0, 255]), (200, 100))
    contrast, homogeneity, _, correlation, _ = texture.compute_glcm_properties(
        stripes, np.ones((1, 200, 200)), 1
    )[0]
    # Three directions in four cross a stripe, from level 0 to level 31.
    assert contrast == pytest.approx(0.75 * 31**2, rel=0.01)
    assert homogeneity == pytest.approx(0.25 + 0.75 / (1 + 31**2), rel=0.01)
    assert correlation == pytest.approx(-0.5, abs=0.01)


def test_gabor_answers_a_grating_at_its_period_and_angle():
    grating = np.tile(100 * np.cos(np.arange(64, dtype=np.float32) * np.pi / 4), (64, 1))
    strength = texture.compute_gabor_responses(grating).mean(axis=(2, 3))
    assert np.unravel_index(strength.argmax(), strength.shape) == (1, 0)
    assert strength.max() == pytest.approx(50, rel=0.01)


def test_hough_finds_a_drawn_circle():
    image = cv2.circle(np.full((129, 129), 200, np.float32), (66, 63), 54, 40, cv2.FILLED)
    centre, radius = texture.find_hough_circle(image, 56.5)
    assert abs(centre - (2 - 1j)) < 1.6
    assert radius == pytest.approx(54, abs=1.5)


def test_noise_does_not_make_the_circle_jump_between_the_zonas_edges(rng):
    ring = cv2.circle(np.full((129, 129), 200, np.float32), (64, 64), 55, 120, 6)
    noisy = (ring + rng.normal(0, 4, ring.shape).astype(np.float32) for _ in range(20))
    found = np.array([texture.find_hough_circle(image, 56.5) for image in noisy])
    assert found.std(axis=0).max() < 0.5


def test_quality_issues_keep_the_values_that_released_graders_store():
    assert QualityIssue("not_blastocyst: morula") is QualityIssue.MORULA
    stored = "poor_image: It may be a blastocyst whose cavity is not clear in this image"
    assert QualityIssue(stored) is QualityIssue.UNCLEAR_CAVITY
    stored = "poor_image: The embryo is cut off by the edge of the image"
    assert QualityIssue(stored) is QualityIssue.TRUNCATED


def test_one_blurred_training_image_does_not_switch_the_check_off():
    sharp, blurred = (SimpleNamespace(issue=issue, view=0) for issue in (None, "blur"))
    assert find_common_issues([sharp] * 50 + [blurred]) == ()
    assert find_common_issues([sharp] * 50 + [blurred] * 2) == ("blur",)


def test_one_percent_saturates_at_each_end(rng):
    grey = texture.stretch_contrast(rng.normal(size=(100, 100)), np.ones((100, 100), bool))
    assert [(grey == 0).mean(), (grey == 255).mean()] == pytest.approx([0.01, 0.01], abs=0.001)


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_a_perceptron_learns_a_curve_despite_missing_targets(rng, optimiser):
    inputs = rng.normal(size=(200, 2)).astype(np.float32)
    expected = np.abs(inputs) - 0.8
    targets = np.where(rng.random(expected.shape) < 0.3, np.nan, expected)
    network = Perceptron(PerceptronDesign((16, 8), 0.02, "relu", optimiser, 0), 2, 2)
    list(islice(network.train(inputs, targets, rng), 200))
    assert np.mean((network(inputs) - expected) ** 2) < 0.1 * expected.var()


def test_the_link_recovers_a_planted_model_and_ignores_a_useless_head(rng):
    scores = rng.normal(size=(4000, 2))
    labels = (rng.random((4000, 1)) > expit([-1, 1.5] - 2 * scores[:, :1])).sum(axis=1)
    link = fit_ordinal_link(scores, labels, np.eye(3)[labels])
    assert link.weights == pytest.approx([2, 0], abs=0.15)
    assert link.cuts == pytest.approx([-1, 1.5], abs=0.15)


def test_only_uncertainty_on_every_scale_is_an_abstention():
    links = (OrdinalLink(np.ones(1), np.zeros(1), 0.6),) * 2
    certain, uncertain = np.array([0.1, 0.9]), np.array([0.55, 0.45])
    assert select_labels((certain, uncertain), links).tolist() == [1, 0]
    assert select_labels((uncertain, uncertain), links).tolist() == [ABSTAINED] * 2


def test_an_uncertain_part_of_a_grade_is_a_range_only_on_request():
    scales = (
        GradingScale("expansion", ("5", "4", "3"), True),
        *[GradingScale("icm", tuple("ABC"), True)] * 2,
    )
    probabilities = np.array([[0.1, 0.5, 0.4], [0.9, 0.1, 0], [0.05, 0.4, 0.55]])
    parts = list(zip(scales, probabilities, strict=True))
    assert create_gardner_grade(parts, ranges=True).text == "3-4 A B/C"
    assert create_gardner_grade(parts, ranges=False).text == "4AC"


def test_novelty_passes_like_points_and_refuses_a_broken_correlation(rng):
    def draw_points(count):
        return rng.normal(size=(count, 1)) * 5 + rng.normal(size=(count, 20))

    novelty, is_novel = fit_novelty_detector(draw_points(300), np.arange(300) % 5)
    assert is_novel.mean() < 0.01
    assert (novelty.compute_distance(draw_points(1000)) > novelty.limit).mean() < 0.01
    assert novelty.compute_distance(np.tile([5.0, -5.0], 10)) > novelty.limit


def test_split_keeps_groups_whole_and_matches_the_shares(rng):
    groups, agreed = rng.integers(80, size=400), rng.integers(2, size=400)
    dataset = GradingDataset(
        None, None, (ScaleLabels(SCALE, agreed, np.eye(2)[agreed], {}),), groups
    )
    parts = dataset.split_groups((0.7, 0.15, 0.15), seed=1)
    assert all(len(set(parts[groups == group])) == 1 for group in set(groups))
    assert np.bincount(parts) / 400 == pytest.approx([0.7, 0.15, 0.15], abs=0.02)


def test_an_abstention_counts_as_wrong():
    agreed, predicted = np.array([0, 0, 1, 1, -1]), np.array([0, ABSTAINED, 1, 1, 0])
    labels = ScaleLabels(SCALE, agreed, np.eye(2)[agreed], {})
    result = evaluate_scale(labels, np.arange(5), np.full((5, 2), 0.5), predicted)
    assert result.accuracy.estimate == 0.75
    assert result.confusion == ((1, 0, 1), (0, 2, 0))
    assert result.kappa.estimate == pytest.approx((0.75 - 0.375) / (1 - 0.375))


def test_kendalls_w_is_one_for_the_same_order_and_zero_for_opposite_ones():
    order, answers = np.arange(9.0), [np.zeros(9)] * 2
    same, opposite = (
        compute_seed_stability([order, other], answers) for other in (order**2, -order)
    )
    assert (same.kendall_w, same.same_first_choice) == (pytest.approx(1), 1)
    assert (opposite.kendall_w, opposite.same_first_choice) == (0, 0)
