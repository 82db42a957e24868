import csv
import io
import zipfile

import polars as pl
import pytest

from ivfkit.domain.errors import InputError
from ivfkit.io.tables.reader import open_table
from ivfkit.io.tables.writer import encode_table

TEXTS = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "{=A1}", "https://example.org", "Müller"]


def test_text_in_a_csv_file_cannot_start_a_formula():
    content = encode_table(pl.DataFrame({"=name": TEXTS, "x": [-1.5] * 8}), ".csv")
    rows = list(csv.reader(io.StringIO(content.decode("utf-8-sig"))))
    assert [row[0] for row in rows] == ["'=name", *("'" + t for t in TEXTS[:5]), *TEXTS[5:]]
    assert rows[1][1] == "-1.5"


def test_text_is_quoted_where_a_semicolon_would_start_a_new_cell():
    assert encode_table(pl.DataFrame({"a": ["x;=1+1"]}), ".csv") == b'a\n"x;=1+1"\n'


def test_text_in_a_workbook_is_unchanged_and_is_neither_formula_nor_link(tmp_path):
    content = encode_table(pl.DataFrame({"=name": TEXTS, "x": range(8)}), ".xlsx")
    sheet = zipfile.ZipFile(io.BytesIO(content)).read("xl/worksheets/sheet1.xml")
    assert b"<f" not in sheet
    assert b"hyperlink" not in sheet
    (tmp_path / "a.xlsx").write_bytes(content)
    assert open_table(tmp_path / "a.xlsx").cells["=name"].to_list() == [t.strip() for t in TEXTS]


def test_lists_are_joined_and_nan_is_blank():
    frame = pl.DataFrame({"why": [["a", "b"]], "x": [float("nan")], "y": [None]})
    assert encode_table(frame, ".csv") == b'why,x,y\n"a; b",,\n'


def test_more_rows_than_a_sheet_holds_are_refused_not_cut():
    with pytest.raises(InputError, match="CSV"):
        encode_table(pl.DataFrame({"x": pl.int_range(2**20, eager=True)}), ".xlsx")
