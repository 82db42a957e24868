"""Inputs that could reverse a ranking, through the command line and Python. All are invented."""

from pathlib import Path

import polars as pl
import pytest

import ivfkit
from ivfkit.io.tables.reader import BadCellsError
from ivfkit.io.unread_columns import UnreadColumnError
from ivfkit.ranking.inputs.joins import UnmatchedRowError

CASES = Path(__file__).parent / "cases"
INELIGIBLE = "ineligible"


def get_ranks(*sources, **options):
    return [(row.embryo, row.rank or row.status) for row in ivfkit.rank(*sources, **options)]


def make_table(header, values, **columns):
    """Return embryos E1, E2, ... in falling order of grade, with `values` under `header`."""
    grades = ["4AA", "4BB", "4CC"][: len(values)]
    return {"embryo": ["E1", "E2", "E3"][: len(values)], "grade": grades, header: values, **columns}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("grades.csv pgt_zero_padded.csv", [("2", 1), ("1", INELIGIBLE)]),
        ("pgt_prefixed.csv grades.csv", [("2", 1), ("1", INELIGIBLE)]),
        ("formatted_ids.xlsx pgt_for_formatted_ids.csv", [("E2", 1), ("E1", INELIGIBLE)]),
        ("pgt_m.csv", [("E2", 1), ("E1", INELIGIBLE)]),
        ("genetics.csv", [("E2", 1), ("E1", INELIGIBLE)]),
        ("mosaic_level.csv", [("2", 1), ("1", 2), ("3", 3)]),
        ("lab_values.csv", [("2", 1), ("3", 2), ("1", INELIGIBLE), ("4", INELIGIBLE)]),
        ("decision.csv", [("3", 1), ("1", INELIGIBLE), ("2", INELIGIBLE)]),
        ("not_survived.csv", [("E2", 1), ("E1", INELIGIBLE)]),
        ("day_6_column.csv", [("E2", 1), ("E1", INELIGIBLE)]),
        ("two_patients.csv", [("E1", 1), ("E2", 2), ("E3", 1)]),
        ("blank_pronuclei.csv", [("A", 1), ("B", 2), ("C", 3)]),
        ("blank_day.csv", [("E1", 1), ("E2", 2)]),
    ],
)
def test_case_is_ranked_correctly(cli, files, expected):
    paths = [CASES / name for name in files.split()]
    assert get_ranks(*paths) == expected
    rows = cli("rank", *paths, "--json").json
    assert [(row["embryo"], row["rank"] or row["status"]) for row in rows] == expected


@pytest.mark.parametrize(
    ("files", "error_type", "value"),
    [
        ("grades.csv pgt_mistyped_patient.csv", UnmatchedRowError, 'id is "A"'),
        ("rounded_ids.csv", BadCellsError, "6.93217E+12"),
    ],
)
def test_case_is_refused(cli, files, error_type, value):
    paths = [CASES / name for name in files.split()]
    with pytest.raises(error_type):
        ivfkit.rank(*paths)
    run = cli("rank", *paths)
    assert run.status == 2
    assert value in run.err


@pytest.mark.parametrize(
    ("name", "index", "text"),
    [
        ("mosaic_level.csv", 1, "low mosaic"),
        ("mosaic_level.csv", 2, "high mosaic"),
        ("lab_values.csv", 0, "46,XX"),
        ("lab_values.csv", 1, "counsel"),
        ("lab_values.csv", 2, "+21"),
        ("lab_values.csv", 3, "GV"),
        ("blank_pronuclei.csv", 0, "missing pronuclei"),
        ("blank_day.csv", 0, "missing day"),
    ],
)
def test_reason_shows_the_deciding_value(name, index, text):
    assert text in ivfkit.rank(CASES / name)[index].reason


def test_skipped_rows_stay_unassessed(cli, tmp_path):
    expected = [("E1", 1), ("E2", "unassessed"), ("E3", "unassessed")]
    assert get_ranks(CASES / "bad_rows.csv", skip_bad_rows=True) == expected
    output = tmp_path / "ranked.csv"
    assert cli("rank", CASES / "bad_rows.csv", "--skip-bad-rows", "-o", output).status == 1
    assert pl.read_csv(output)["status"].to_list() == ["ranked", "unassessed", "unassessed"]
    assert "Only one embryo" not in cli("transfer", "--age", 36, "--ranking", output).out


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("PGT-SR", ["Unbalanced", "Normal/balanced"]),
        ("PGT-M result", ["High risk", "Unaffected carrier"]),
        ("PGT result", ["Euploid, affected", "Euploid, unaffected"]),
        ("Karyotype", ["47,XY,+21", "46,XX"]),
        ("PGT-A", ["Segmental aneuploid del(5p)", "Low-level mosaic (+16)"]),
        ("Thaw result", ["Lysed", "Intact"]),
        ("Status", ["ET 01/03/2026", "Frozen D5"]),
        ("PN", [">3PN", "2PN 2PB"]),
        ("D6 grade", ["discarded", "4BB frozen"]),
        ("Resultado PGT-A", ["Aneuploide", "Mosaico de bajo grado"]),
        ("PGT-A", ["auffällig", "Negative for aneuploidy"]),
        ("PGT-A", ["Mosaic/Aneuploid", "Failed QC"]),
        ("PGT-SR", ["Balanced, trisomy 21", "Normal or balanced"]),
        ("PGT-M", ["Unaffected, trisomy 21", "Carrier (maternal)"]),
        ("Fate", ["Thawed and transferred", "Biopsied & vitrified"]),
        ("Fate", ["Discarded - poor quality", "Biopsy/Freeze"]),
        ("Devenir", ["Détruit", "Congelé"]),
        ("Transferred", ["2026-03-01", None]),
        ("Survival", ["0%", "100%"]),
        ("Day 6", ["Discarded", None]),
        ("Tag 6", ["DEG", "4BB"]),
    ],
)
def test_other_spellings_exclude_the_first_embryo(header, values):
    assert get_ranks(make_table(header, values)) == [("E2", 1), ("E1", INELIGIBLE)]


@pytest.mark.parametrize(
    ("header", "values", "risk"),
    [
        ("NGS", ["x", "y"], "pgt"),
        ("Result", ["Abnormal", "Normal"], "pgt"),
        ("CFTR", ["affected", "carrier"], "pgt"),
        ("Aneuploid?", ["yes", "no"], "pgt"),
        ("Comments", ["lab phoned: trisomy 21", None], "pgt"),
        ("Notes", ["did not survive the thaw", None], "warming_survival"),
        ("Post-thaw intact %", [0, 100], "warming_survival"),
        ("Action", ["Discard", "Freeze"], "fate"),
        ("Suitable for transfer", ["N", "Y"], "fate"),
        ("Discard date", ["2026-03-01", None], "fate"),
        ("Fert", ["3PN", "2PN"], "pn"),
        ("Chart #", [7, 8], "patient"),
        ("Paciente", ["A", "B"], "patient"),
        ("Ref", [1001, 1001, 1002], "patient"),
        ("Cognome", ["Rossi", "Bianchi"], "patient"),
        ("患者", ["王", "李"], "patient"),
        ("PGT result (male/female)", ["Abnormal male", "Normal female"], "pgt"),
        ("Maternal mutation", ["Affected", "Unaffected"], "pgt"),
        ("Polar body result", ["Aneuploid", "Aneuploid"], "pgt"),
        ("HD", ["High risk", "Low risk"], "pgt"),
        ("PGT结果", ["A", "B"], "pgt"),
        ("Outcome", ["ET", "Cryo"], "fate"),
        ("In storage", ["No", "Yes"], "fate"),
        ("ET #", [1, None], "fate"),
        ("Not suitable for transfer", ["Y", "Y"], "fate"),
        ("Notes", ["embryo was discarded", None], "fate"),
        ("Warming", ["Failed", "OK"], "warming_survival"),
        ("Überlebt", ["nein", "ja"], "warming_survival"),
        ("Regrade", ["4CC", "4AA"], "grade"),
        ("Fert check", [3, 2], "pn"),
    ],
)
def test_risky_unread_column_stops_until_it_is_ignored(header, values, risk):
    table = make_table(header, values)
    with pytest.raises(UnreadColumnError) as error:
        ivfkit.rank(table)
    assert (error.value.header, error.value.risk) == (header, risk)
    assert ivfkit.rank(table, columns={header: "ignore"})[0].unread_columns == (header,)


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("Incubator No", [3, 3, 4]),
        ("Embryologist", ["Smith, Anna", "Jones, Ben"]),
        ("Straw ID", [1, 1, 2]),
        ("PGT lab", ["Lab A", "Lab B"]),
        ("Biopsy date", ["2026-03-01", None]),
        ("Zona", ["abnormal", "normal"]),
        ("Sperm source", ["donor", "donor"]),
        ("Comments", ["transferred to a new dish", "one degenerate cell"]),
        ("Sex", ["XX", "XY"]),
        ("Day 5", ["2026-03-01", "2026-03-01"]),
        ("Maternal karyotype", ["46,XX", "46,XX"]),
        ("Embryologist initials", ["ET", "CD"]),
        ("Indication", ["Recurrent aneuploidy"] * 2),
        ("OHSS", ["High risk"] * 2),
        ("Suitable for transfer", ["Y", "Y"]),
        ("Utilisation", ["Frozen", "Frozen"]),
        ("Viable cells", [6, 5]),
        ("Cycle type", ["FET", "FET"]),
    ],
)
def test_harmless_unread_column_is_only_named(header, values):
    assert ivfkit.rank(make_table(header, values))[0].unread_columns == (header,)


def test_unread_column_that_repeats_a_read_result_is_harmless():
    table = make_table("Summary", ["Abnormal", "Normal"], pgt=["aneuploid", "euploid"])
    assert get_ranks(table) == [("E2", 1), ("E1", INELIGIBLE)]


def test_namesakes_with_different_birth_dates_are_refused():
    table = make_table("DOB", ["1990-01-01", "1985-02-02"], **{"Patient name": ["A B", "A B"]})
    with pytest.raises(UnreadColumnError):
        ivfkit.rank(table)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".json", ".html"])
def test_output_file_names_the_unread_column(tmp_path, suffix):
    output = tmp_path / f"ranked{suffix}"
    ivfkit.save(ivfkit.rank(make_table("Incubator", [3, 4])), output)
    text = pl.read_excel(output).write_csv() if suffix == ".xlsx" else output.read_text()
    assert "Incubator" in text


def test_document_names_the_unread_column(cli, tmp_path):
    pl.DataFrame(make_table("Incubator", [3, 4])).write_csv(table := tmp_path / "embryos.csv")
    assert "Incubator" in cli("rank", table).out


@pytest.mark.parametrize(
    ("patient", "embryo"), [("p-17", "Emb 01"), ("17", "#1"), ("P0017", "P17_E1"), ("P17", "17-1")]
)
def test_result_joins_across_id_spellings(patient, embryo):
    grades = {"patient": ["P17"] * 2, "embryo": [1, 2], "grade": ["4AA", "4BB"]}
    results = [{"patient": patient, "embryo": embryo, "pgt": "aneuploid"}]
    assert get_ranks(grades, results) == [("2", 1), ("1", INELIGIBLE)]


@pytest.mark.parametrize("result", [{"pgt": "aneuploid"}, {"pgt": "aneuploid", "grade": "4AA"}])
def test_unmatched_result_names_the_nearest_embryo(result):
    with pytest.raises(UnmatchedRowError) as error:
        ivfkit.rank(make_table("day", [5, 5]), [{"embryo": "E1b", **result}])
    assert error.value.nearest == "E1"


@pytest.mark.parametrize("ids", [["0123", "123"], ["6932170000000", "6932170000000"]])
def test_split_or_rounded_patient_ids_are_refused(ids):
    with pytest.raises(ivfkit.InputError, match=ids[0]):
        ivfkit.rank(make_table("patient", ids))


def test_daily_grades_give_the_latest_grade_and_the_day_of_blastulation():
    table = {
        "embryo": ["E1", "E2", "E3"],
        "Day 3": ["8", "8/2/1", "7B"],
        "Day 5": ["MOR", "3BB", None],
        "Day 6": ["4AA", "4BB", None],
    }
    summaries = [row.reason.split(", a")[0] for row in ivfkit.rank(table)]
    assert summaries[:2] == ["Expanded blastocyst (4BB), day 5", "Expanded blastocyst (4AA), day 6"]


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("pgt", ["mosaic 70%", "Mosaic (30%)"]),
        ("pgt", ["Mosaic 60.5%", "Mosaic 30.9%"]),
        ("pgt", ["Mosaic >50%", "Mosaic <50%"]),
        ("pgt", ["High mosaic", "Mosaic 30%"]),
        ("pgt", ["Mosaic 70%", "Mosaic-L"]),
        ("Mosaicism %", [70, 30]),
        ("Mosaic level", [0.7, 0.3]),
    ],
)
def test_lower_mosaic_level_ranks_first(header, values):
    assert get_ranks(make_table(header, values)) == [("E2", 1), ("E1", 2)]


def test_transfer_date_that_contradicts_the_fate_is_refused():
    with pytest.raises(UnreadColumnError):
        ivfkit.rank(make_table("ET date", ["2026-03-01", None], fate=["frozen", "frozen"]))


def test_transfer_date_shared_with_a_transferred_sibling_is_harmless():
    dates, fates = ["2026-03-01", "2026-03-01", None], ["transferred", "frozen", "frozen"]
    assert get_ranks(make_table("ET date", dates, fate=fates))[0] == ("E2", 1)


def test_balanced_pgt_sr_result_explains_a_translocation_but_not_a_trisomy():
    results = {"pgt": ["euploid"], "pgt_sr": ["balanced"]}
    assert get_ranks(make_table("karyotype", ["45,XX,rob(13;14)"], **results)) == [("E1", 1)]
    with pytest.raises(BadCellsError):
        ivfkit.rank(make_table("karyotype", ["47,XX,+21"], **results))


def test_embryo_without_a_pgt_m_result_follows_an_unaffected_one():
    assert get_ranks(make_table("PGT-M", [None, "unaffected"])) == [("E2", 1), ("E1", 2)]
