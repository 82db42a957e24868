"""Files as people save them."""

import gzip
import io
import zipfile
from datetime import date
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from ivfkit.domain.columns import OUTCOME, STANDARD, Column
from ivfkit.domain.errors import InputError
from ivfkit.io.files import decode_text
from ivfkit.io.tables import errors
from ivfkit.io.tables.reader import BadCellsError, open_table, read_table
from ivfkit.io.tables.writer import encode_table

WANTED = [STANDARD["patient"], STANDARD["age"], STANDARD["amh"], OUTCOME.at("LB")]
CLEAN = "Patient,Age,AMH (ng/mL),LB\nMüller,31,1.25,yes\nP2,38,0.5,no\nP3,42,,no\n"
ROWS = [("Müller", 31, 1.25, True), ("P2", 38, 0.5, False), ("P3", 42, None, False)]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def create_zip(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in members.items():
            archive.writestr(name + ".csv", text)
    return content.getvalue()


def write_workbook(path, sheets, corner=(0, 0), hidden=()):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd.mm.yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            if name in hidden:
                sheet.hide()
            for r, row in enumerate(rows):
                for c, cell in enumerate(row):
                    if isinstance(cell, tuple):
                        sheet.write_formula(corner[0] + r, corner[1] + c, cell[0], None, cell[1])
                    else:
                        sheet.write(corner[0] + r, corner[1] + c, cell)
    return path


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "cycles.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "latin-1, semicolons and decimal commas": GERMAN.encode("latin-1"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "title": "Cycles of 2024\n\n" + CLEAN,
    "title with a comma": "Cycles, exported today\n" + GERMAN,
    "settings above": "Clinic,Leeds\nYear,2024\n\n" + CLEAN,
    "pasted from a message": f"```csv\n{CLEAN}```\n",
    "sep line": "sep=;\n" + GERMAN,
    "empty rows": CLEAN.replace("\n", "\n,,,\n\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",yes", ', "yes"'),
    "decomposed accent": CLEAN.replace("ü", "u\u0308"),
    "synonyms": CLEAN.replace("Patient,Age,AMH (ng/mL),LB", "patient_id,MATERNAL AGE,amh_ng_ml,lb"),
    "other words": CLEAN.replace("yes", "1.0").replace("no\n", "FALSE\n").replace(",,", ",n/a,"),
    "gzip": gzip.compress(CLEAN.encode()),
    "zip": create_zip(cycles=CLEAN, **{"__MACOSX/._cycles": "x"}),
    "xls": (Path(__file__).parents[1] / "synthetic_cycles.xls").read_bytes(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_gives_the_same_rows(saved, form):
    assert read_table(saved(FORMS[form]), WANTED).frame.rows() == ROWS


def test_parquet_frames_and_dicts_give_the_same_rows(tmp_path):
    frame = pl.DataFrame(ROWS, schema=["patient", "age", "amh", "LB"], orient="row")
    frame.write_parquet(tmp_path / "a.parquet")
    for source in (tmp_path / "a.parquet", frame, frame.to_dict(as_series=False), frame.to_dicts()):
        assert read_table(source, WANTED).frame.rows() == ROWS


@given(st.text("aé≥胚Ж😀µ", min_size=1, max_size=6), st.sampled_from(["utf-8", "utf-16"]))
def test_short_unicode_text_is_never_garbled(word, encoding):
    assert decode_text(f"1;{word}\n".encode(encoding)) == f"1;{word}\n"


def test_an_inch_mark_does_not_swallow_rows(saved):
    path = saved('age,note\n31,a 5" catheter\n32,"two\nlines, and ""this"""\n33,6" one\n')
    data = read_table(path, [STANDARD["age"], Column("note", "text")])
    assert data.frame["age"].to_list() == [31, 32, 33]
    assert data.frame["note"][1] == 'two\nlines, and "this"'
    assert data.rows.to_list() == [2, 3, 4]


def test_all_bad_cells_are_listed_by_the_files_own_rows(saved):
    path = saved("Title\n\nage;AMH;Endometrium\n31;Jän.26;9\n\n310;2;77\n33;1;8\n")
    wanted = [STANDARD[name] for name in ("age", "amh", "endometrium")]
    with pytest.raises(BadCellsError) as error:
        read_table(path, wanted)
    assert [(cell.row, cell.column, cell.value) for cell in error.value.cells] == [
        (4, "AMH", "Jän.26"),
        (6, "age", "310"),
        (6, "Endometrium", "77"),
    ]
    assert 'row 4, AMH: "Jän.26" looks like a number that a spreadsheet' in str(error.value)
    kept = read_table(path, wanted, skip_bad_rows=True)
    assert (kept.frame.rows(), kept.rows.to_list(), kept.skipped) == ([(33, 1, 8)], [7], 2)
    assert "2 of 3 rows were left out" in kept.notes[-1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        ("patient,age\n", "no rows"),
        (CLEAN + "P4,35,1,5,yes\n", "row 5 has more cells than the header"),
        (CLEAN.replace("no\n", "\n") + "P4,1.5,no\n", "row 5 has fewer cells"),
        (CLEAN + "P4,35,1,no\n" * 20 + "P5,35,1", "row 25 has fewer cells"),
        (CLEAN + "Total,37,1,1\n", "row 5 is a total"),
        (CLEAN + "\nExported by the lab\n", "row 6 is a note"),
        (CLEAN + CLEAN, "row 5 repeats the header"),
        (CLEAN + 'P4,"35,1,no\nP5,35,1,no\n', "row 5 has a quotation mark"),
        (CLEAN.replace("Age", "Agee"), 'is it "Agee"'),
        (CLEAN.replace("Age", "Age (partner)"), "not clear that"),
        (CLEAN.replace("ng/mL", "nmol/L"), "not a known unit"),
        ("patient,age,age,amh,LB\nP1,30,31,1,no\n", "2 columns could be age"),
        (create_zip(a=CLEAN, b=CLEAN), "must hold one table"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "cannot be opened as a workbook"),
        (FORMS["xls"][:4265], "cannot be opened as a workbook"),
        (b"PAR1\x00\x00\x00\x00PAR1", "damaged Parquet"),
        (b"\x89PNG\r\n\x1a\n\x00\x00", "not a table"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_what_cannot_be_read_is_refused_with_its_cause(saved, content, cause):
    with pytest.raises(InputError, match=cause):
        read_table(saved(content), WANTED)


def test_a_file_that_unpacks_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(errors, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="too large"):
        open_table(saved(gzip.compress(b"1\n" * 1000)))


def test_a_stray_cell_in_the_far_corner_is_refused_before_it_takes_all_memory(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "age")
        sheet.write("XFD1048576", 1)
    with pytest.raises(InputError, match="too large"):
        open_table(tmp_path / "a.xlsx")


def test_a_workbook_lists_dates_and_failed_formulas_at_their_own_rows(tmp_path):
    rows = [["id", "amh"], ["a", date(2026, 1, 2)], ["b", ("=1/0", "#DIV/0!")], ["c", ("=1+1", "")]]
    path = write_workbook(tmp_path / "a.xlsx", {"s": [*rows, ["d", ("=1+1", 2)]]}, corner=(3, 2))
    data = read_table(path, [STANDARD["amh"]], skip_bad_rows=True)
    assert [(cell.row, cell.value) for cell in data.bad_cells] == [
        (5, "2026-01-02 00:00:00"),
        (6, "#DIV/0!"),
        (7, "#FORMULA!"),
    ]
    assert data.frame["amh"].to_list() == [2]


def test_a_workbook_keeps_small_numbers_and_leading_zeros(tmp_path):
    rows = [["patient", "p"], ["007", 1 / 3], ["7", 2e-12]]
    path = write_workbook(tmp_path / "a.xlsx", {"s": rows})
    frame = read_table(path, [STANDARD["patient"], Column("p")]).frame
    assert frame["patient"].to_list() == ["007", "7"]
    assert frame["p"].to_list() == pytest.approx([1 / 3, 2e-12], rel=1e-14, abs=0)


def test_the_sheet_is_found_by_its_columns_and_never_guessed(tmp_path):
    sheets = {
        "Key": [["code", "meaning"], [1, "birth"]],
        "2023": [["id", "age"], [1, 30]],
        "2024": [["id", "age"], [1, 40]],
    }
    both = write_workbook(tmp_path / "both.xlsx", sheets)
    one = write_workbook(tmp_path / "one.xlsx", sheets, hidden=["2023"])

    def age(path, sheet=None):
        return read_table(path, [STANDARD["age"]], sheet=sheet).frame["age"].item()

    assert [age(one), age(one, "2023"), age(both, 2), age(both, "2024")] == [40, 30, 30, 40]
    with pytest.raises(InputError, match="Choose one with --sheet"):
        age(both)
    with pytest.raises(InputError, match='no sheet "2025"'):
        age(both, "2025")


def test_a_column_map_gives_names_units_and_words(saved, tmp_path):
    path = saved("Nr;Alter;Hormon;Ergebnis\n1;31;14,28;Geburt\n2;38;7,14;offen\n3;40;;Abort\n")
    (tmp_path / "map.toml").write_text(
        'age = "Alter"\namh = { column = "Hormon", unit = "pmol/L" }\n'
        '[LB]\ncolumn = "Ergebnis"\nvalues = { Geburt = "yes", Abort = 0, offen = "" }\n'
    )
    frame = read_table(path, WANTED[1:], columns=tmp_path / "map.toml").frame
    assert frame["amh"].to_list() == [pytest.approx(2), pytest.approx(1), None]
    assert frame["outcome"].to_list() == [True, None, False]
    assert read_table(path, WANTED[:2], columns="patient=Nr,age=alter").frame.row(0) == ("1", 31)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"age": "Alter"}, 'no column "Alter"'),
        ({"age": {"colum": "Age"}}, "unknown setting colum"),
        ({"amh": {"unit": "furlongs"}}, "unit"),
        ("absent.toml", "cannot be read"),
    ],
)
def test_a_wrong_column_map_is_refused(saved, columns, cause):
    with pytest.raises(InputError, match=cause):
        read_table(saved(CLEAN), WANTED, columns=columns)


def test_kromps_dates_are_all_listed_and_none_is_repaired(data):
    path = data / "tables/kromp/Clincial_annotations.csv"
    lines = [line.split(";") for line in path.read_text("latin-1").splitlines()]
    mangled = {
        (row, lines[0][place], cells[place])
        for row, cells in enumerate(lines[1:], start=2)
        for place in (6, 8)
        if any(letter.isalpha() for letter in cells[place])
    }
    found = read_table(path, [STANDARD["amh"], STANDARD["endometrium"]], skip_bad_rows=True)
    dates = {(c.row, c.column, c.value) for c in found.bad_cells if "into a date" in c.problem}
    assert len(mangled) > 500
    assert dates == mangled
    assert found.skipped + found.frame.height == 754


def test_mccoys_embryos_are_found_on_the_second_sheet_beside_a_legend(data):
    wanted = [STANDARD["patient"], STANDARD["age"], Column("aneuploidy category", "count")]
    frame = read_table(data / "tables/mccoy/obo_deid.xlsx", wanted).frame
    assert (frame.height, frame["patient"].n_unique()) == (909, 125)


def test_a_legend_to_the_right_of_a_csv_file_is_not_a_shifted_row(saved):
    assert read_table(saved(CLEAN.replace("yes", "yes,,,,key")), WANTED).frame.rows() == ROWS


def test_a_patients_id_is_preferred_to_her_name():
    table = {"Patient Name": ["Smith", "Smith"], "Patient ID": [1, 2]}
    assert read_table(table, [STANDARD["patient"]]).frame["patient"].to_list() == ["1", "2"]


def test_blank_cells_may_be_left_off_the_ends_of_typed_rows(saved):
    frame = read_table(saved("age,amh\n30,1\n31\n"), WANTED[1:3]).frame
    assert frame.rows() == [(30, 1), (31, None)]


def test_a_header_is_never_taken_for_a_pattern(saved):
    wanted = [Column("a", header="*"), Column("b", header="^b$")]
    for source in (saved("*,^b$\n1,2\n"), {"*": ["1"], "^b$": ["2"]}):
        assert read_table(source, wanted).frame.rows() == [(1, 2)]


@pytest.mark.parametrize("units", [",years,(pmol/l),", ",-,-,"])
def test_a_row_of_units_is_not_a_patient(saved, units):
    with pytest.raises(InputError, match="row 2 holds units"):
        read_table(saved(CLEAN.replace("\n", f"\n{units}\n", 1)), WANTED)


def test_a_workbooks_durations_are_hours(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["tPB2", "t2"])
        sheet.write_row("A2", [3.25 / 24, 25.5 / 24], book.add_format({"num_format": "[h]:mm"}))
    assert read_table(path, [STANDARD["tPB2"], STANDARD["t2"]]).frame.rows() == [(3.25, 25.5)]


def test_a_name_is_never_a_pattern_for_other_files(tmp_path):
    for name, age in (("a1.parquet", 30), ("a[12].parquet", 40)):
        pl.DataFrame({"age": [age]}).write_parquet(content := io.BytesIO())
        (tmp_path / name).write_bytes(content.getvalue())
    assert read_table(tmp_path / "a[12].parquet", [STANDARD["age"]]).frame.item() == 40
    with pytest.raises(InputError, match="cannot be read"):
        open_table(tmp_path / "*.parquet")


def test_ids_come_back_as_they_were_written_out(saved):
    ids = pl.DataFrame({"patient": ["-A1", "=B", "Ann\u00a0Lee", "Ann Lee"]})
    frame = read_table(saved(encode_table(ids, ".csv")), [STANDARD["patient"]]).frame
    assert frame["patient"].to_list() == ["-A1", "=B", "Ann Lee", "Ann Lee"]
