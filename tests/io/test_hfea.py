import polars as pl
import pytest

from ivfkit.domain.errors import InputError
from ivfkit.io import hfea
from ivfkit.io.tables.reader import open_table

ROW = {
    "Patient age at treatment": "18-34",
    "Total number of previous IVF cycles": ">5",
    "Total number of previous live births - IVF or DI": None,
    "Causes of infertility - tubal disease": "1",
    "Main reason for producing embroys storing eggs": "Treatment - IVF",
    "Type of treatment - IVF or DI": "IVF",
    "Specific treatment type": "ICSI:IVF",
    "Egg source": "Patient",
    "Egg donor age at registration": None,
    "Fresh cycle": "1.0",
    "Fresh eggs collected": "6-10",
    "Embryos transferred": "2.0",
    "Embryos stored for use by patient": "1-5",
    "Date of embryo transfer": "5.0",
    "Live birth occurrence": None,
    "Early outcome": "Miscarriage",
}


def parse_row(**changes):
    row = ROW | {next(h for h in ROW if h.startswith(k)): v for k, v in changes.items()}
    return hfea.parse_register(pl.DataFrame([row], dict.fromkeys(row, pl.String))).rows.row(
        0, named=True
    )


def test_bands_become_midpoints_and_blank_counts_become_zero():
    expected = {"age": 31, "previous_cycles": 6, "previous_births": 0, "oocytes": 8, "icsi": True}
    expected |= {"embryos_available": 5, "stage": "blastocyst", "live_birth": False, "tubal": True}
    assert parse_row().items() >= expected.items()
    assert parse_row(Patient="38-39")["age"] == 38.5


def test_an_absent_column_is_null_rather_than_zero():
    assert parse_row()["previous_pregnancies"] is None


def test_no_leaking_column_is_parsed():
    declared = {*hfea.BEFORE_TREATMENT, *hfea.AFTER_RETRIEVAL, *hfea.AT_TRANSFER, *hfea.OUTCOMES}
    assert parse_row().keys() == declared | {"year", "excluded"}


def test_a_recipient_has_a_null_oocyte_count():
    row = parse_row(**{"Egg source": "Donor", "Egg donor": "Between 26 and 30", "Fresh eggs": "0"})
    assert (row["donor_eggs"], row["donor_age"], row["oocytes"]) == (True, 28, None)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"Type of": "DI"}, "insemination"),
        ({"Fresh cycle": "0.0"}, "frozen"),
        ({"Main": "Embryo storage"}, "storage"),
        ({"Patient": "999"}, "age unknown"),
    ],
)
def test_other_kinds_of_row_are_excluded_with_the_reason(changes, reason):
    assert reason in parse_row(**changes)["excluded"]


def test_a_band_that_a_spreadsheet_made_a_date_is_rejected_by_column():
    with pytest.raises(InputError, match=r'Fresh eggs collected: "06-oct"'):
        parse_row(**{"Fresh eggs": "06-Oct"})


def test_a_clinic_table_is_not_detected_as_the_register():
    assert not hfea.is_register(["Patient age at treatment", "Fresh eggs collected"])


def test_both_real_layouts_give_the_counts_in_the_files(data):
    earlier, later = (
        hfea.parse_register(open_table(data / "tables/hfea" / name).cells)
        for name in ("fresh-2015-2016.zip", "register-2017.csv.gz")
    )
    assert (earlier.cycles.height, earlier.cycles["live_birth"].sum()) == (86_169, 23_046)
    assert later.cycles.height + sum(later.exclusions.values()) == 84_398
    assert later.exclusions["donor insemination"] == 5_619
    assert later.exclusions["frozen embryo cycle"] == 23_784
