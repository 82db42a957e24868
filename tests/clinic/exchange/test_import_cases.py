"""An imported table ranks in the workbench as it does in `rank`. All patients are invented."""

import random
from datetime import date
from pathlib import Path

import polars as pl
import pytest

import ivfkit
from ivfkit.clinic.access import SYSTEM
from ivfkit.clinic.db import schema
from ivfkit.clinic.errors import Conflict, InvalidFields
from ivfkit.clinic.exchange.exporter import export_table
from ivfkit.clinic.exchange.importer import ImportCounts, import_table
from ivfkit.clinic.quality.indicators import compute_clinic_kpis
from ivfkit.clinic.records import cohorts, review, transfers
from ivfkit.clinic.store import Clinic
from ivfkit.io.tables.reader import BadCellsError, open_table
from ivfkit.io.unread_columns import UnreadColumnError

CASES = Path(__file__).with_name("cases")


@pytest.fixture
def clinic(tmp_path):
    with Clinic(tmp_path / "clinic", create=True) as opened:
        yield opened


def import_rows(clinic, rows, **options):
    return import_table(clinic, SYSTEM, open_table(rows), **options)


def import_case(clinic, name, **options):
    """Import the file `name`, adding the patient column that `rank` does not need."""
    table = open_table(CASES / name)
    if table.headers[0] == "embryo":
        table = open_table(table.cells.with_columns(patient=pl.lit("A")))
    return import_table(clinic, SYSTEM, table, **options)


def get_ranks(clinic, cycle_id=1):
    entries = cohorts.get_cohort(clinic, SYSTEM, cycle_id).ranking.places
    return {entry.embryo: entry.rank or entry.status.value for entry in entries}


def fetch_rows(clinic, table):
    with clinic.begin_read(SYSTEM) as tx:
        return tx.fetch_all(table.select().order_by(table.c.id))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("grades.csv pgt_zero_padded.csv", {"2": 1, "1": "ineligible"}),
        ("grades.csv pgt_prefixed.csv", {"2": 1, "1": "ineligible"}),
        ("formatted_ids.xlsx pgt_for_formatted_ids.csv", {"E2": 1, "E1": "ineligible"}),
        ("pgt_m.csv", {"E2": 1, "E1": "ineligible"}),
        ("genetics.csv", {"E2": 1, "E1": "ineligible"}),
        ("mosaic_level.csv", {"2": 1, "1": 2, "3": 3}),
        ("lab_values.csv", {"2": 1, "3": 2, "1": "ineligible", "4": "ineligible"}),
        ("decision.csv", {"3": 1, "1": "ineligible", "2": "ineligible"}),
        ("not_survived.csv", {"E2": 1, "E1": "ineligible"}),
        ("day_6_column.csv", {"E2": 1, "E1": "ineligible"}),
        ("blank_pronuclei.csv", {"A": 1, "B": 2, "C": 3}),
        ("blank_day.csv", {"E1": 1, "E2": 2}),
        ("status_and_biopsy.csv", {"3": 1, "1": "ineligible", "2": "ineligible"}),
    ],
)
def test_an_imported_case_ranks_correctly(clinic, names, expected):
    for name in names.split():
        import_case(clinic, name)
    assert get_ranks(clinic) == expected
    assert len(fetch_rows(clinic, schema.patients)) == 1
    assert import_case(clinic, name).embryos == ImportCounts(0, 0, len(expected))


def test_two_case_numbers_are_two_patients(clinic):
    import_case(clinic, "two_patients.csv")
    assert [get_ranks(clinic, id) for id in (1, 2)] == [{"E1": 1, "E2": 2}, {"E3": 1}]


@pytest.mark.parametrize(("name", "rows"), [("rounded_ids.csv", {2, 3}), ("bad_rows.csv", {4})])
def test_unusable_cells_stop_the_import(clinic, name, rows):
    with pytest.raises(BadCellsError) as raised:
        import_case(clinic, name)
    assert {cell.row for cell in raised.value.cells} >= rows
    assert fetch_rows(clinic, schema.embryos) == []


@pytest.mark.parametrize(
    ("source", "column", "nearest"),
    [
        (CASES / "pgt_mistyped_patient.csv", "patient", '"A"'),
        ({"patient": ["A"], "embryo": ["1b"], "pgt": ["aneuploid"]}, "embryo", '"1"'),
        ({"patient": ["A"], "embryo": ["12"], "fate": ["discarded"]}, "embryo", "nearest"),
    ],
)
def test_an_unmatched_result_is_rejected_with_the_nearest_id(clinic, source, column, nearest):
    import_case(clinic, "grades.csv")
    with pytest.raises(BadCellsError) as raised:
        import_rows(clinic, source)
    assert raised.value.cells[0].column == column
    assert nearest in raised.value.cells[0].problem


def test_an_undated_result_needs_exactly_one_cycle_with_its_embryos(clinic):
    dates = ["2024-01-20", "2024-06-20", "2024-06-20"]
    import_rows(clinic, {"patient": ["A"] * 3, "date": dates, "embryo": ["1", "1", "2"]})
    with pytest.raises(BadCellsError):
        import_rows(clinic, {"patient": ["A"], "embryo": ["1"], "pgt": ["aneuploid"]})
    import_rows(clinic, {"patient": ["A"] * 2, "embryo": ["1", "2"], "pgt": ["aneuploid"] * 2})
    assert [row["pgt"] for row in fetch_rows(clinic, schema.embryos)] == [None, *["aneuploid"] * 2]


def test_only_an_unread_column_that_could_reverse_the_ranking_stops_the_import(clinic):
    rows = {"patient": ["A", "A"], "embryo": ["1", "2"], "grade": ["4AA", "4BB"]}
    with pytest.raises(UnreadColumnError) as raised:
        import_rows(clinic, rows | {"Lab says": ["aneuploid", "euploid"]})
    assert raised.value.header == "Lab says"
    assert import_rows(clinic, rows | {"Incubator": ["3", "4"]}).ignored_columns == ("Incubator",)


def test_survived_is_a_cycle_count_or_an_embryo_flag_by_its_values(clinic):
    rows = {"date": ["2024-01-20"] * 2, "embryo": ["1", "2"], "grade": ["4AA", "4BB"]}
    import_rows(clinic, rows | {"patient": ["A"] * 2, "warmed": [3, 3], "survived": [2, 2]})
    import_rows(clinic, rows | {"patient": ["B"] * 2, "survived": [0, None]})
    assert [row["survived"] for row in fetch_rows(clinic, schema.cycles)] == [2, None]
    assert get_ranks(clinic, 2) == {"2": 1, "1": "ineligible"}


def test_an_identified_export_keeps_every_embryo_value(clinic, tmp_path):
    for name in ("lab_values.csv", "pgt_m.csv"):
        import_case(clinic, name)
    exported = export_table(clinic, SYSTEM, identified=True)
    assert exported["karyotype"].drop_nulls().to_list() == ["Aneuploid +21", "Euploid (46,XX)"]
    with Clinic(tmp_path / "copy", create=True) as copy:
        import_rows(copy, exported)
        assert export_table(copy, SYSTEM, identified=True).equals(exported)
    assert "karyotype" not in export_table(clinic, SYSTEM)


def test_a_corrected_transfer_date_updates_the_transfer(clinic):
    import_case(clinic, "transfer.csv")
    with pytest.raises(BadCellsError):
        import_case(clinic, "transfer_date_corrected.csv")
    import_case(clinic, "transfer_date_corrected.csv", update=True)
    (transfer,) = fetch_rows(clinic, schema.transfers)
    assert transfer["transfer_date"] == date(2018, 3, 10)


def test_a_later_frozen_transfer_does_not_replace_the_fresh_one(clinic):
    import_case(clinic, "transfer.csv")
    later = {"patient": ["A"], "cycle": ["1"], "transfer_date": ["2020-05-20"], "live_birth": ["y"]}
    assert import_rows(clinic, later, update=True).transfers == ImportCounts(1, 0, 0)


def test_a_corrected_retrieval_date_does_not_add_a_cycle(clinic):
    import_rows(clinic, {"patient": ["A"], "date": ["2024-01-20"]})
    corrected = {"patient": ["A"], "date": ["2024-01-21"]}
    with pytest.raises(BadCellsError):
        import_rows(clinic, corrected, update=True)
    result = import_rows(clinic, corrected | {"cycle": ["2024-01-20"]}, update=True)
    assert result.cycles == ImportCounts(0, 1, 0)


def test_a_negative_pregnancy_test_counts_as_no_sac(clinic):
    import_case(clinic, "blank_sacs.csv")
    (indicator,) = compute_clinic_kpis(clinic, SYSTEM).indicators
    assert (indicator.numerator, indicator.denominator) == (1, 5)


def test_there_is_no_implantation_rate_if_sacs_are_never_counted(clinic):
    import_rows(
        clinic,
        open_table(CASES / "blank_sacs.csv")
        .cells.drop("sacs")
        .with_columns(injected=pl.lit("9"), icsi_2pn=pl.lit("7")),
    )
    assert [item.name for item in compute_clinic_kpis(clinic, SYSTEM).indicators] == [
        "icsi_fertilisation"
    ]


def test_a_new_pgt_result_replaces_the_details_of_the_old_one(clinic):
    import_case(clinic, "mosaic_level.csv")
    import_rows(clinic, {"patient": ["A"], "embryo": ["3"], "pgt": ["euploid"]}, update=True)
    assert review.get_embryo(clinic, SYSTEM, 3).pgt_label == "euploid"


@pytest.mark.parametrize(
    ("values", "field", "expected"),
    [
        ({"pgt": "low mosaic"}, "pgt_label", "low mosaic"),
        ({"pgt": "Euploid (46,XX)"}, "karyotype", "Euploid (46,XX)"),
        ({"pgt": "euploid", "pgt_m": "Carrier"}, "pgt_label", "euploid, PGT-M carrier"),
        ({"pn": "2.1PN"}, "pn_label", "2.1"),
        ({"pn": "GV"}, "fate", "non_viable"),
        ({"fate": "Vitrified"}, "fate", "frozen"),
        ({"cells": "8"}, "morphology", {"cells": 8}),
    ],
)
def test_a_form_accepts_the_spellings_of_a_table(clinic, values, field, expected):
    import_case(clinic, "grades.csv")
    assert getattr(review.update_embryo(clinic, SYSTEM, 1, 1, values), field) == expected


def test_a_form_rejects_contradictory_genetic_results(clinic):
    import_case(clinic, "grades.csv")
    with pytest.raises(InvalidFields) as raised:
        review.update_embryo(clinic, SYSTEM, 1, 1, {"pgt": "euploid", "karyotype": "47,XY,+21"})
    assert set(raised.value.problems) == {"karyotype"}


@pytest.mark.parametrize(
    ("name", "error_type"), [("pgt_m.csv", InvalidFields), ("not_survived.csv", Conflict)]
)
def test_an_excluded_embryo_is_not_transferred_by_default(clinic, name, error_type):
    import_case(clinic, name)
    with pytest.raises(error_type):
        transfers.record_transfer(clinic, SYSTEM, 1, {1: 1}, {"transfer_date": "2026-03-01"})


SPELLINGS = {
    "PN": ["2PN", "2PN", "2", "1PN", "0PN", "3PN", "2.1PN", "GV"],
    "PGT-A result": [
        "Euploid (46,XX)",
        "normal",
        "low mosaic",
        "HLM",
        "Aneuploid +21",
        "no result",
    ],
    "PGT-M": ["unaffected", "carrier", "affected"],
    "PGT-SR": ["balanced", "balanced", "unbalanced"],
    "Status": ["frozen", "vitrified", "available", "in culture", "discarded", "donated", "used"],
    "Survived": ["yes", "yes", "no"],
    "Day 7": ["5BB", "6AB", "DEG"],
    "fragmentation": ["5", "20", "40"],
    "multinucleated": ["yes", "no"],
    "tB": ["101", "108", "121"],
}
STAGES = [
    *(
        (grade, day)
        for grade in ("4AA", "4ab", "3BB", "5BC", "2", "MOR")
        for day in ("5", "D6", None)
    ),
    *(("8A", "3"), ("4A", "2"), ("6 cells", "3"), ("DEG", "5"), (None, None)),
]


@pytest.mark.parametrize("seed", range(4))
def test_rank_and_the_workbench_agree_on_a_random_table(clinic, seed):
    rng = random.Random(seed)
    headers = rng.sample(list(SPELLINGS), 7)
    rows = [
        {"Patient ID": f"P{patient}", "Embryo": f"E{embryo}"}
        | dict(zip(("Grade", "Day"), rng.choice(STAGES), strict=True))
        | {h: rng.choice(SPELLINGS[h]) if rng.random() < 0.3 else None for h in headers}
        for patient in range(1, 9)
        for embryo in range(1, rng.randint(3, 8))
    ]
    expected = {(r.patient, r.embryo): (r.status, r.rank) for r in ivfkit.rank(rows)}
    import_rows(clinic, rows)
    imported = [cohorts.get_cohort(clinic, SYSTEM, id) for id in range(1, 9)]
    assert expected == {
        (cohort.patient.patient, entry.embryo): (entry.status, entry.rank)
        for cohort in imported
        for entry in cohort.ranking.places
    }
