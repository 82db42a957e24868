import polars as pl
import pytest
from sklearn.metrics import cohen_kappa_score

import ivfkit
from ivfkit import InputError

WIDE = {
    "image": list("abcdef"),
    "Anna": [1, 2, 3, 1, 2, 3],
    "Ben": [1, 2, 3, 2, 2, 1],
    "Cara": [1, 3, 3, 1, None, 3],
}


def test_the_three_layouts_give_the_same_result(tmp_path):
    wide = pl.DataFrame(WIDE)
    long = wide.unpivot(index="image", variable_name="rater", value_name="grade").drop_nulls()
    files = [tmp_path / f"{name}.csv" for name in wide.columns[1:]]
    for seed, path in enumerate(files):
        wide.select("image", path.stem).drop_nulls().sample(
            fraction=1, shuffle=True, seed=seed
        ).write_csv(path)
    expected = ivfkit.agreement(wide)
    for result in (
        ivfkit.agreement(long),
        ivfkit.agreement(*files),
        ivfkit.agreement(wide[:, [1, 2, 0, 3]]),
    ):
        assert result.pairs == expected.pairs
        assert result.fleiss.low == pytest.approx(expected.fleiss.low)


def test_repeat_readings_are_not_other_raters(cli, tmp_path):
    second_reading = [1, 2, 2, 1, 2, 3]
    pl.DataFrame(WIDE | {"later": second_reading}).write_csv(tmp_path / "a.csv")
    result = cli("agreement", tmp_path / "a.csv", "--repeat", "A=Anna,later", "--json").json
    assert result["fleiss"]["estimate"] == pytest.approx(ivfkit.agreement(WIDE).fleiss.estimate)
    (repeat,) = result["repeats"]
    assert repeat["kappa"]["estimate"] == pytest.approx(
        cohen_kappa_score(WIDE["Anna"], second_reading)
    )


def test_single_rater_with_repeats_gives_intra_rater_kappa():
    table = {"image": list("abab"), "rater": ["Anna"] * 4, "grade": list("ABAB")}
    result = ivfkit.agreement(table)
    assert (result.fleiss, result.repeats[0].kappa.estimate) == (None, 1)


def test_a_code_for_not_rated_is_missing():
    coded = WIDE | {"Cara": [1, 3, 3, 1, -1, 3]}
    assert ivfkit.agreement(coded, missing=["-1"]) == ivfkit.agreement(WIDE)


@pytest.mark.parametrize(
    ("change", "options", "pattern"),
    [
        ({"image": list("abcdea")}, {}, "row 6, image"),
        ({"image": [1, 1, 1, 1, 2, 2]}, {}, "not the subjects' id"),
        ({"slide": range(101, 107)}, {}, "values in slide"),
        ({"Ben": [1, 2, 3, 2, 2, "02-Mar"]}, {}, "turned into a date"),
        ({}, {"levels": ["1", "2"]}, "row 3, Anna"),
        ({}, {"raters": ["Anna"]}, "at least two raters"),
    ],
)
def test_invalid_table_raises_input_error(change, options, pattern):
    with pytest.raises(InputError, match=pattern):
        ivfkit.agreement(WIDE | change, **options)


def test_missing_header_row_is_detected(tmp_path):
    pl.DataFrame(WIDE).write_csv(path := tmp_path / "a.csv", include_header=False)
    with pytest.raises(InputError) as error:
        ivfkit.agreement(path)
    assert error.value.parameter == "no_header"
    assert ivfkit.agreement(path, header=False).fleiss == ivfkit.agreement(WIDE).fleiss


def test_the_command_prints_and_writes_the_result(cli, tmp_path):
    pl.DataFrame(WIDE).write_csv(path := tmp_path / "a.csv")
    expected = cohen_kappa_score(WIDE["Anna"], WIDE["Ben"])
    assert f"{expected:.3f}" in cli("agreement", path, "--model", "Cara").out
    cli("agreement", path, "-o", tmp_path / "r.csv")
    rows = pl.read_csv(tmp_path / "r.csv").filter(statistic="cohen", of="Anna and Ben")
    assert rows["estimate"].item() == pytest.approx(expected)
    assert cli("agreement", path, "-o", path).status == 2


def test_the_bovine_sets_grade_and_batch_are_not_raters(data):
    path = data / "blastocysts/bovine/labels.csv"
    result, table = ivfkit.agreement(path), pl.read_csv(path)
    assert (result.raters, result.subjects) == (("rater_MFA", "rater_TGA", "rater_BLC"), 362)
    expected = cohen_kappa_score(table["rater_MFA"], table["rater_TGA"])
    assert result.pairs[0].kappa.estimate == pytest.approx(expected)


def test_kromp_rater_files_are_joined_and_reversed_scale_is_reported(data):
    files = sorted((data / "tables/kromp/raters").glob("[AG]*.csv"))
    result = ivfkit.agreement(*files, rating="2", header=False)
    first, second = (pl.read_csv(f, has_header=False)[:, :2].drop_nulls() for f in files[:2])
    joined = first.join(second, on=first.columns[0])
    assert (len(result.raters), result.subjects) == (12, 300)
    assert result.pairs[0].kappa.estimate == pytest.approx(
        cohen_kappa_score(joined[:, 1], joined[:, 2])
    )
    assert "Annotator_4 rates opposite" in result.notes[0]


@pytest.mark.parametrize("code", [-1, "ND", "2?", 22])
def test_off_scale_code_is_rejected_unless_listed_in_levels(code):
    coded = WIDE | {"Cara": [1, 3, 3, 1, code, 3]}
    with pytest.raises(InputError, match=r"row 5, Cara.*off the scale"):
        ivfkit.agreement(coded)
    assert str(code) in ivfkit.agreement(coded, levels=["1", "2", "3", str(code)]).levels


def test_in_range_rating_of_one_rater_is_a_category():
    assert ivfkit.agreement(WIDE | {"Cara": [1, 3, 3, 1, 5, 3]}).levels == ("1", "2", "3", "5")


@pytest.mark.parametrize("header", ["Majority vote", "gold standard", "Final grade"])
def test_consensus_column_is_not_a_rater(header):
    result = ivfkit.agreement(WIDE | {header: WIDE["Anna"]})
    assert result.raters == ("Anna", "Ben", "Cara")


def test_icm_and_te_columns_are_not_pooled():
    names = ("anna_icm", "ben_icm", "anna_te", "ben_te")
    table = {"image": list("abc")} | dict.fromkeys(names, ("A", "B", "C"))
    with pytest.raises(InputError, check=lambda error: error.parameter == "raters"):
        ivfkit.agreement(table)
    assert ivfkit.agreement(table, raters=names[:2]).fleiss.estimate == 1


def test_continuous_ratings_are_rejected():
    hours = [25 + i / 10 for i in range(50)]
    with pytest.raises(InputError, check=lambda error: error.parameter == "levels"):
        ivfkit.agreement({"embryo": range(50), "Anna": hours, "Ben": [hours[0], *hours[:-1]]})
