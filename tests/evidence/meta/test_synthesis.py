import pytest

import ivfkit
from ivfkit import InputError

MEASURES = ("sensitivity", "specificity", "ppv", "npv", "dor", "oe_positive_calls", "sroc_auc")


def build_studies(*rows, names=("TP", "FP", "FN", "TN")):
    return [{"study": f"s{i}", **dict(zip(names, row, strict=True))} for i, row in enumerate(rows)]


@pytest.mark.parametrize(
    ("rows", "defined"),
    [
        ([(10, 0, 5, 0), (20, 0, 8, 0), (30, 0, 3, 0)], {"sensitivity"}),
        ([(0, 10, 0, 50), (0, 20, 0, 80), (0, 3, 0, 30)], {"specificity"}),
        ([(0, 0, 10, 50), (0, 0, 20, 180), (0, 0, 30, 30)], {"sensitivity", "specificity", "npv"}),
        (
            [(10, 50, 0, 0), (20, 180, 0, 0), (30, 30, 0, 0)],
            {"sensitivity", "specificity", "ppv", "oe_positive_calls"},
        ),
    ],
)
def test_a_measure_that_the_counts_cannot_give_is_undefined_with_its_reason(rows, defined):
    result = ivfkit.meta(build_studies(*rows))
    assert {key for key in MEASURES if getattr(result, key)} == defined
    assert result.bivariate is None
    assert sum("is undefined: " in note for note in result.notes) == len(MEASURES) - len(defined)


def test_study_without_predicted_positives_is_excluded_from_dor():
    rows = [(10, 5, 4, 50), (20, 30, 9, 180)]
    assert (
        ivfkit.meta(build_studies(*rows, (0, 0, 30, 30))).dor
        == ivfkit.meta(build_studies(*rows)).dor
    )


def test_unbounded_posterior_falls_back_to_frequentist_estimate():
    result = ivfkit.meta(build_studies((15, 15, 10), (28, 28, 20), (30, 29, 20), names="NOE"))
    assert result.measures["oe"].bayesian is None
    assert 28 / 20 - 0.02 < result.oe.estimate < 15 / 10


def test_c_statistic_without_variance_is_undefined():
    result = ivfkit.meta(build_studies((0.6,), (0.7,), names=["AUC"]))
    assert result.c_statistic is None
    assert "standard error" in result.notes[0]


def test_expected_proportion_is_rejected_as_a_count():
    with pytest.raises(InputError, match=r"row 1, E.*looks like a share"):
        ivfkit.meta(build_studies((500, 150, 0.31), names="NOE"))
