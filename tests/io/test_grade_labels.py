import polars as pl
import pytest

from ivfkit import InputError
from ivfkit.grading.training.label_reader import read_labels
from ivfkit.io.tables.reader import open_table


@pytest.fixture
def read(tmp_path):
    def read(**columns):
        options = {k: columns.pop(k) for k in ("targets", "levels", "best") if k in columns}
        count = len(next(iter(columns.values())))
        for index in range(count):
            (tmp_path / f"E{index}.jpg").touch()
        table = {"image": [f"E{index}.jpg" for index in range(count)]} | columns
        return read_labels(open_table(table), tmp_path, **options)

    return read


@pytest.mark.parametrize(
    ("cells", "options", "labels", "best_first"),
    [
        (["10", "2", "1.0"], {}, ("1", "2", "10"), False),
        (["3", "1", "2"], {"best": "3"}, ("3", "2", "1"), True),
        (["c", "A", "b"], {}, ("A", "B", "C"), True),
        (["Poor", "GOOD", "fair"], {}, ("good", "fair", "poor"), True),
        (["mies", "gut"], {"levels": ["Gut", "Mies"]}, ("Gut", "Mies"), True),
    ],
)
def test_an_own_scale_has_a_better_end_only_if_that_is_plain(
    read, cells, options, labels, best_first
):
    (scale,) = read(grade=cells, **options).scales
    assert (scale.labels, scale.best_first) == (labels, best_first)


def test_words_of_unknown_order_are_not_guessed(read):
    with pytest.raises(InputError, match="--levels"):
        read(grade=["keep", "freeze", "discard"])


def test_a_mistyped_label_is_named_by_row(read):
    with pytest.raises(InputError, match='"god" is not one of good, poor'):
        read(grade=["good", "poor"] * 6 + ["god"])


def test_gardner_reads_the_same_from_one_column_or_three(read):
    one = read(grade=["4ab", "3 B/C A", "2"])
    three = read(Expansion=["4", "3", "2"], ICM=["A", "b/c", None], TE=["B", "A", "ND"])
    for sheet in (one, three):
        assert [{part: set(v) for part, v in row.verdict.items()} for row in sheet.rows] == [
            {"expansion": {"4"}, "icm": {"A"}, "te": {"B"}},
            {"expansion": {"3"}, "icm": {"B", "C"}, "te": {"A"}},
            {"expansion": {"2"}},
        ]


def test_raters_count_only_where_the_grade_is_their_majority(read):
    raters = {"rater_a": [1, 2, 2], "rater_b": [1, 2, 1], "rater_c": [2, 3, 2]}
    assert len(read(grade=[1, 2, 2], **raters).rows[0].votes) == 3
    assert not read(grade=[2, 1, 1], **raters).rows[0].votes
    assert read(targets=["rater_a,rater_c"], **raters).rows[0].votes == {
        "rater_a": {"grade": ("1",)},
        "rater_c": {"grade": ("2",)},
    }


def test_images_are_found_in_any_case_and_missing_ones_are_all_listed(read):
    assert read(grade=[1, 2], image=["e0.JPG", "E1"]).rows[1].files.planes[0].name == "E1.jpg"
    with pytest.raises(InputError, match=r"(?s)x\.jpg.*not an image.*\.\./E1\.jpg"):
        read(grade=[1, 2, 1], image=["E0.jpg", "x.jpg", "../E1.jpg"])


def test_kromps_published_gold_file_is_read_directly(data, tmp_path):
    path = data / "tables" / "kromp" / "Gardner_test_gold_onlyGardnerScores.csv"
    for name in pl.read_csv(path, separator=";", infer_schema=False)["Image"]:
        (tmp_path / name).touch()
    sheet = read_labels(open_table(path), tmp_path)
    first = sheet.rows[0]  # 0004_03.png;2;1;1
    assert (first.group, first.verdict) == ("4", {"expansion": ("3",), "icm": ("B",), "te": ("B",)})
    assert sheet.scales[0].labels == ("5", "4", "3", "2", "1")
