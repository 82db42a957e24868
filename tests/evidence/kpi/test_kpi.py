from datetime import date

import numpy as np
import pytest
from scipy import stats

import ivfkit
from ivfkit.synthetic.tables.laboratory import simulate_cycles

TABLE = """Date,Embryologist,Age,Method,Inseminated,2PN,Blastocysts,Stage,\
Embryos transferred,Sacs,Warmed,Survived
2024-01-15,Kim,30,ICSI,10,8,4,blastocyst,1,1,,
2024-01-20,kim,35,ICSI,10,6,,blastocyst,2,pending,,
2024-02-14,Lee,39,IVF,8,0,0,,0,,,
2024-02-21,Lee,31,IVF,12,9,3,cleavage,2,0,,
2024-02-22,Lee,40,ICSI,10,1,0,blastocyst,1,0,4,3
"""


@pytest.fixture
def table(tmp_path):
    (path := tmp_path / "lab.csv").write_text(TABLE)
    return path


def index_by_name(result):
    return {indicator.name: indicator for indicator in result.indicators}


def test_counts_use_the_reference_population_and_exclude_missing_values(cli, table):
    actual = cli("kpi", table, "--json").json["indicators"]
    assert {k["name"]: (k["numerator"], k["denominator"], k["verdict"]) for k in actual} == {
        "icsi_fertilisation": (14, 20, "competent"),
        "ivf_fertilisation": (9, 20, "below"),
        "failed_fertilisation": (1, 2, "below"),
        "blastocyst_development": (7, 17, "competent"),
        "cryosurvival": (3, 4, "below"),
        "implantation_cleavage": (0, 2, "below"),
        "implantation_blastocyst": (1, 1, "benchmark"),
    }
    assert [(p["label"], p["denominator"]) for p in actual[0]["by_operator"]] == [("Kim", 20)]
    assert index_by_name(ivfkit.kpi(table, all_cycles=True))["icsi_fertilisation"].denominator == 30


def test_targets_can_be_replaced(cli, table):
    actual = cli("kpi", table, "--target", "icsi_fertilisation=75/85", "--json").json
    assert actual["indicators"][0]["verdict"] == "below"
    for target in ("icsi=1/2", "cleavage=99/95", "cleavage"):
        assert cli("kpi", table, "--target", target).status == 2


def test_count_above_its_total_is_reported_by_row(cli, table):
    table.write_text(TABLE.replace("ICSI,10,8", "ICSI,10,18"))
    assert 'row 2, 2PN: "18" is more than the 10 injected' in cli("kpi", table).err
    assert ivfkit.kpi(table, skip_bad_rows=True).indicators[0].numerator == 6


def test_one_oocyte_a_cycle_gives_wilsons_interval_and_binomial_limits():
    rows = {"injected": [1] * 200, "damaged": [1, 0, 0, 0] * 50, "date": ["2024-01-15"] * 200}
    (kpi,) = ivfkit.kpi(rows).indicators
    expected = stats.binomtest(50, 200).proportion_ci(method="wilson")
    assert (kpi.rate.low, kpi.rate.high) == pytest.approx(tuple(expected), abs=3e-4)
    limits = [200 * limit for limit in (kpi.by_month[0].lower_limit, kpi.by_month[0].upper_limit)]
    assert limits == pytest.approx(stats.binom.ppf([0.00135, 0.99865], 200, 0.25), abs=1)


def test_intervals_keep_nominal_coverage_under_overdispersion():
    rng, covered, signal_count = np.random.default_rng(0), 0, 0
    days = [date(2024, 1 + n % 6, 1) for n in range(180)]
    for _ in range(100):
        oocytes = rng.poisson(9, 180) + 1
        rows = {
            "injected": oocytes,
            "icsi_2pn": rng.binomial(oocytes, rng.beta(2.8, 1.2, 180)),
            "date": days,
        }
        (kpi,) = ivfkit.kpi(rows).indicators
        covered += kpi.rate.low <= 0.7 <= kpi.rate.high
        signal_count += sum(bool(month.signal) for month in kpi.by_month)
    assert covered >= 90
    assert signal_count <= 6


def test_simulated_outlier_month_is_signalled_and_plotted(cli, tmp_path):
    simulate_cycles(900, date(2025, 6, 30), 730, 0).write_csv(path := tmp_path / "lab.csv")
    months = index_by_name(ivfkit.kpi(path))["icsi_fertilisation"].by_month
    assert [month.label for month in months if month.signal == "worse"] == ["2025-03"]
    assert cli("kpi", path, "-o", tmp_path / "k.html").status == 0
    assert "ICSI fertilisation by month" in (tmp_path / "k.html").read_text()
    assert cli("kpi", path, "-o", tmp_path / "k.csv").status == 0


DAYS = ["2024-01-20", "2024-04-20"]
TRANSFERS = {"embryos_transferred": [1, 1], "sacs": [0, 1]}


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"cycle": ["1", "1"], "transfer date": DAYS, **TRANSFERS}, (8, 10)),
        ({"cycle": ["1", "1"], "warmed": [None, 1], "survived": [None, 1], **TRANSFERS}, (8, 10)),
        ({"cycle": ["1", "1"], "operator": ["A", "B"], "sacs": [None, 1]}, (8, 10)),
        ({"cycle": ["1", "1"], "icsi": [True, None], **TRANSFERS}, (8, 10)),
        ({"cycle": ["fresh", "fresh"], "date": DAYS, **TRANSFERS}, (16, 20)),
        ({"date": DAYS[:1] * 2, "operator": ["A", "B"]}, (16, 20)),
    ],
)
def test_a_cycles_oocytes_count_once_however_its_rows_differ(columns, expected):
    table = {"patient": ["P", "P"], "injected": [10, 10], "fertilised": [8, 8]} | columns
    (indicator,) = (k for k in ivfkit.kpi(table).indicators if k.name == "icsi_fertilisation")
    assert (indicator.numerator, indicator.denominator) == expected


def test_an_even_split_between_methods_and_each_transfers_warming_all_count():
    table = {
        "patient": ["P"] * 4,
        "cycle": ["1"] * 4,
        "method": ["IVF", "ICSI", None, None],
        "inseminated": [5, 5, None, None],
        "fertilised": [3, 3, None, None],
        "warmed": [None, None, 1, 1],
        "survived": [None, None, 1, 1],
    }
    actual = {k.name: (k.numerator, k.denominator) for k in ivfkit.kpi(table).indicators}
    assert actual["icsi_fertilisation"] == actual["ivf_fertilisation"] == (3, 5)
    assert actual["cryosurvival"] == (2, 2)
