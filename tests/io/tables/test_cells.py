"""Cells as people type them."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivfkit.domain.columns import OUTCOME, STANDARD, Column
from ivfkit.domain.errors import InputError
from ivfkit.io.tables.reader import BadCellsError, open_table, read_table

NUMBER, COUNT, DATE = Column("x"), Column("x", "count"), Column("x", "date")


@pytest.fixture
def read(tmp_path):
    def cells(column, *values, header="x", **settings):
        path = tmp_path / "a.csv"
        path.write_text(f"id;{header}\n" + "".join(f"a;{v}\n" for v in values), "utf-8")
        data = read_table(path, [column.at(header)], columns={header: settings})
        return data.frame[column.name].to_list()

    return cells


@pytest.mark.parametrize(
    ("column", "cells", "values"),
    [
        (NUMBER, ["1,5", "2,125", "0,250"], [1.5, 2.125, 0.25]),
        (NUMBER, ["1.234", "2"], [1.234, 2]),
        (NUMBER, ["1,234.5", "2,345"], [1234.5, 2345]),
        (NUMBER, ["1.234,5", "2.345"], [1234.5, 2345]),
        (NUMBER, ["1 234,5", "−2", "1e-3", "１２"], [1234.5, -2, 0.001, 12]),
        (NUMBER, ["45%", "7,5 %"], [0.45, 0.075]),
        (NUMBER, ["NA", "n/a", "-", "", "3"], [None, None, None, None, 3]),
        (COUNT, ["1,234", "12"], [1234, 12]),
        (COUNT, ["1.000", "12.000"], [1, 12]),
        (STANDARD["amh"], ["14.28 pmol/L", "1.5 ng/ml"], [2, 1.5]),
        (STANDARD["pn"], ["2PN", "1"], [2, 1]),
    ],
)
def test_numbers_are_read_in_the_light_of_their_column(read, column, cells, values):
    assert read(column, *cells) == pytest.approx(values)


@pytest.mark.parametrize(
    ("column", "cells", "cause"),
    [
        (NUMBER, ["1,234", "2"], "could be 1.234 or 1234"),
        (NUMBER, ["1,5", "1.234"], "could be"),
        (COUNT, ["1.000", "12"], "could be 1 or 1000"),
        (COUNT, ["2.5"], "not a whole number"),
        (NUMBER, ["45%", "50"], "percentage among plain numbers"),
        (NUMBER, ["<0.1"], "is a limit"),
        (NUMBER, ["10+1"], "not a number"),
        (NUMBER, ["1,2,3"], "not a number"),
        (NUMBER, ["inf"], "not a number"),
        (STANDARD["age"], ["31%"], "not a number"),
        (STANDARD["age"].filled(), ["31", ""], "row 3, x: the cell is blank"),
        (OUTCOME, ["-1"], "not yes or no"),
        (OUTCOME, ["0.1"], "not yes or no"),
        (OUTCOME, ["yes?"], "not yes or no"),
        (STANDARD["stage"], ["morula"], "not one of cleavage, blastocyst"),
        (STANDARD["grade"], ["#REF!"], "formula"),
        (DATE, ["01/02/2024"], "could be 2024-01-02 or 2024-02-01"),
        (DATE, ["13/02/2024", "02/13/2024", "03/04/2024"], "row 4, x"),
        (DATE, ["2024-02-30"], "not a date"),
    ],
)
def test_a_doubtful_cell_is_refused_with_its_cause(read, column, cells, cause):
    with pytest.raises(BadCellsError, match=cause):
        read(column, *cells)


def test_the_column_map_settles_what_is_ambiguous(read):
    assert read(NUMBER, "1,234", decimal=",") == [1.234]
    assert read(NUMBER, "1,234", decimal=".") == [1234]
    assert read(DATE, "01/02/2024", dates="month-first") == [date(2024, 1, 2)]


def test_dates_are_read_in_their_usual_forms(read):
    cells = ["2024-02-01 09:30:00", "01/02/2024", "1 Feb 2024", "February 1, 2024", "13/02/24"]
    assert read(DATE, *cells) == [date(2024, 2, 1)] * 4 + [date(2024, 2, 13)]


def test_a_unit_in_the_header_is_converted_before_the_range_is_checked(read):
    assert read(STANDARD["amh"], 71.4, header="AMH (pmol/L)") == pytest.approx([10])
    assert read(STANDARD["endometrium"], "0,9", header="Endo [cm]") == pytest.approx([9])


def test_amh_without_a_unit_is_refused_when_it_looks_like_pmol(read):
    with pytest.raises(InputError, match=r"AMH \(pmol/L\)"):
        read(STANDARD["amh"], 12, 25, 18, 7, 31, header="AMH")


def test_unknown_and_negative_outcomes_stay_apart(read):
    cells = ["Yes", "NEG", "pending", "Not transferred", "", "0"]
    assert read(OUTCOME, *cells) == [True, False, None, None, None, False]


def test_categories_and_ids_ignore_letter_case(read):
    assert read(STANDARD["pgt"], "EUPLOID", "No result", "untested") == [
        "euploid",
        "no_result",
        None,
    ]
    assert read(STANDARD["patient"], "P1", "p1", "P2") == ["P1", "P1", "P2"]


def test_a_column_that_may_be_absent_reads_as_blank_unless_it_was_named():
    data = read_table({"age": [30]}, [STANDARD["bmi"].optional()])
    assert (data.frame["bmi"].to_list(), data.headers) == ([None], {})
    with pytest.raises(InputError, match="no column"):
        read_table({"age": [30]}, [STANDARD["bmi"].optional().at("weight")])


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1,5", "2", "n/a"], "number"),
        (["1.5", "2", "oops"], "number"),
        (["Jän.26", "10.Sep", "2"], "number"),
        (["0", "1", "2", ">5"], "category"),
        (["4AB", "3BB"], "category"),
        (["F", "M"], "category"),
        (["Yes", "no"], "flag"),
        (["2024-01-05", "2024-03-01"], "date"),
    ],
)
def test_a_columns_kind_is_inferred(cells, kind):
    assert open_table({"x": cells}).infer_column("x").kind == kind


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5))
def test_any_number_that_python_writes_is_read_back(values):
    assert read_table({"x": list(map(repr, values))}, [NUMBER]).frame["x"].to_list() == values


@given(st.lists(st.text("019.,-+ e%/:<x", max_size=7), min_size=1, max_size=6))
def test_any_cell_gives_a_value_or_a_reason(cells):
    for column in (NUMBER, COUNT, DATE, OUTCOME.at("x")):
        try:
            assert read_table({"x": cells}, [column]).frame.height == len(cells)
        except BadCellsError as error:
            assert all(cell.problem.endswith(".") for cell in error.cells)  # noqa: PT017
