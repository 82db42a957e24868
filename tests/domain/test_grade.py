import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivfkit import InputError
from ivfkit.domain.embryo import Stage
from ivfkit.domain.grade import parse_grade


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("4AB", "4AB"),
        ("4ab", "4AB"),
        (" 4 A B ", "4AB"),
        ("4-A-B", "4AB"),
        ("BL4AB", "4AB"),
        ("3A-A-", "3AA"),
        ("1-2B-C", "1-2 B C"),
        ("2-3B-/CB", "2-3 B/C B"),
        ("3–4 A/B B", "3-4 A/B B"),
        ("5DC", "5DC"),
        ("2", "2"),
    ],
)
def test_grades_are_read_as_labs_write_them(written, meant):
    assert parse_grade(written).text == meant


def test_the_worse_end_of_a_written_range_counts():
    grade = parse_grade("2-3B-/CB")
    assert (grade.expansion.likeliest, grade.icm.likeliest) == ("2", "C")


def test_a_morula_is_a_stage():
    assert parse_grade("mor") is Stage.MORULA


@pytest.mark.parametrize("text", ["", "7AA", "4A", "4AE", "4ABC", "4A/B", "44AB", "good", "0"])
def test_anything_else_is_refused(text):
    with pytest.raises(InputError, match="not a grade"):
        parse_grade(text)


@given(st.text("1234567ABCDab-+/ ", max_size=10))
def test_a_grade_reads_back_from_its_own_text(text):
    with contextlib.suppress(InputError):
        grade = parse_grade(text)
        assert parse_grade(grade.text) == grade
