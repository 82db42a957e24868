"""Blank sac counts, repeated warmings and the egg source in a table of cycles."""

from pathlib import Path

import polars as pl
import pytest

import ivfkit
from ivfkit.io.unread_columns import UnreadColumnError

BLANK_SACS = Path(__file__).with_name("blank_sacs.csv")
WARMINGS = Path(__file__).with_name("warmings.csv")
ICSI_COUNTS = {"injected": [10, 10], "fertilised": [8, 2]}


def get_counts(table):
    return {kpi.name: (kpi.numerator, kpi.denominator) for kpi in ivfkit.kpi(table).indicators}


def test_negative_pregnancy_counts_as_zero_sacs():
    assert get_counts(BLANK_SACS) == {"implantation_blastocyst": (1, 5)}


@pytest.mark.parametrize("pregnancy", ["yes", "pending", "biochemical", None])
def test_blank_sacs_without_a_negative_result_are_excluded_and_noted(pregnancy):
    table = pl.read_csv(BLANK_SACS).with_columns(
        pregnancy=pl.Series(["yes", "no", "neg", "no", pregnancy])
    )
    assert get_counts(table) == {"implantation_blastocyst": (1, 4)}
    assert ivfkit.kpi(table).notes[-1].startswith("1 of the rows")


def test_table_without_sacs_has_no_implantation_rate():
    table = pl.read_csv(BLANK_SACS).drop("sacs").with_columns(warmed=1, survived=1)
    assert get_counts(table) == {"cryosurvival": (5, 5)}


def test_each_warming_row_is_counted():
    assert get_counts(WARMINGS) == {"cryosurvival": (2, 4)}


def test_identical_rows_with_only_warming_counts_are_all_counted():
    assert get_counts(pl.read_csv(WARMINGS).with_columns(survived=1)) == {"cryosurvival": (4, 4)}


def test_cycle_warming_total_on_each_transfer_row_is_counted_once():
    table = pl.DataFrame({"patient": ["A", "A"]}).with_columns(
        cycle=1, warmed=3, survived=2, embryos_transferred=1
    )
    assert get_counts(table) == {"cryosurvival": (2, 3)}


def test_egg_source_column_excludes_donor_cycles():
    table = ICSI_COUNTS | {"Egg source": ["Own", "Donor"]}
    assert get_counts(table) == {"icsi_fertilisation": (8, 10)}


def test_unread_column_with_donor_values_raises():
    with pytest.raises(UnreadColumnError) as error:
        ivfkit.kpi(ICSI_COUNTS | {"Programme": ["standard", "donor eggs"]})
    assert error.value.header == "Programme"
