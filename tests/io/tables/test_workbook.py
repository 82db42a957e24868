"""Workbook features that fastexcel does not expose."""

import re
import zipfile
from datetime import date

import pytest
import xlsxwriter

from ivfkit.domain.columns import STANDARD, Column
from ivfkit.io.tables.reader import BadCellsError, read_table

PATIENT, EMBRYO = STANDARD["patient"], STANDARD["embryo"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "embryos.xlsx"


def replace_in_sheet(path, pattern, replacement):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    sheet_part = "xl/worksheets/sheet1.xml"
    parts[sheet_part], count = re.subn(pattern, replacement, parts[sheet_part])
    assert count
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def test_merged_cell_applies_to_each_of_its_used_rows(path):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.merge_range("B1:C1", "Embryos of March")
        sheet.write_row("B2", ["patient", "embryo"])
        sheet.merge_range("B3:B5", "Anna")
        sheet.merge_range("B6:B9", "")
        sheet.write_number("B6", 12, book.add_format({"num_format": "0000"}))
        sheet.write_column("C3", ["E1", "E2", None, "E1", "E2"])
    assert read_table(path, [PATIENT, EMBRYO]).frame.rows() == [
        ("Anna", "E1"),
        ("Anna", "E2"),
        ("0012", "E1"),
        ("0012", "E2"),
    ]


@pytest.mark.parametrize(
    ("number_format", "expected"),
    [
        ("0000000", "0000123"),
        ("00", "123"),
        ('"P"0000', "P0123"),
        ("\\P\\-0", "P-123"),
        ("000\\-000", "000-123"),
        ("00-000", "00-123"),
        ('"IVF "General', "IVF 123"),
        ("#,##0", "123"),
        ("0.00", "123"),
    ],
)
def test_identifier_is_read_as_displayed_and_number_as_stored(path, number_format, expected):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["patient", "count"])
        sheet.write_row("A2", [123, 123], book.add_format({"num_format": number_format}))
    assert read_table(path, [PATIENT, Column("count")]).frame.rows() == [(expected, 123)]


@pytest.mark.parametrize("kind", ["number", "text", "label", "flag", "category", "date"])
@pytest.mark.parametrize(
    "formula",
    [
        b"<f>A2</f>",
        b'<f t="shared" ref="B2:B3" si="0">A2</f>',
        b'<f t="shared" si="0"/>',
        b'<f t="shared" si="0" /><v />',
        b'<f t="array" ref="B2">A2</f><v></v>',
    ],
)
def test_formula_without_cached_value_is_a_bad_cell(path, kind, formula):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["embryo", "value"])
        sheet.write_column("A2", [1, 2])
        sheet.write_formula("B2", "=A2")
        sheet.write_formula("B3", "=A3")
    replace_in_sheet(path, rb"<f>A\d</f><v>0</v>", formula)
    with pytest.raises(BadCellsError) as raised:
        read_table(path, [EMBRYO, Column("value", kind)])
    assert [(cell.row, cell.column) for cell in raised.value.cells] == [(2, "value"), (3, "value")]


def test_formula_that_gave_empty_text_is_blank(path):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["embryo", "pgt"])
        sheet.write("A2", "E1")
        sheet.write_formula("B2", '=""', value="x")
    replace_in_sheet(path, rb"<v>x</v>", b"<v></v>")
    assert read_table(path, [STANDARD["pgt"]]).frame.rows() == [(None,)]


@pytest.mark.parametrize("uses_1904", [False, True])
@pytest.mark.parametrize("number_format", ["[h]:mm", "[h]:mm:ss", "hh:mm"])
def test_durations_and_dates_are_equal_in_both_date_systems(path, uses_1904, number_format):
    with xlsxwriter.Workbook(path, {"date_1904": uses_1904}) as book:
        sheet, duration = book.add_worksheet(), book.add_format({"num_format": number_format})
        sheet.write_row("A1", ["tPNf", "t2", "tB", "date"])
        sheet.write_row("A2", [22.5 / 24, 25.5 / 24, 108.25 / 24], duration)
        sheet.write("D2", date(2024, 1, 31), book.add_format({"num_format": "yyyy-mm-dd"}))
    columns = [*(STANDARD[name] for name in ("tPNf", "t2", "tB")), Column("date", "date")]
    assert read_table(path, columns).frame.rows() == [(22.5, 25.5, 108.25, date(2024, 1, 31))]
