import json
from xml.etree import ElementTree

import polars as pl
import pytest
from pytest import approx  # noqa: PT013

import ivfkit

# Synthetic studies.
TABLE = """\
study,TP,FP,FN,TN,group,type,year
Ash,40,15,10,85,video,paper,2012
Birch,70,60,50,120,video,abstract,2016
Cedar,55,30,9,66,still,paper,2019
Dale,90,25,30,150,still,paper,2021
"""
MEASURES = ("sensitivity", "specificity", "ppv", "npv", "dor")


@pytest.fixture
def write_table(tmp_path):
    def write(text=TABLE):
        (tmp_path / "studies.csv").write_text(text, encoding="utf-8")
        return tmp_path / "studies.csv"

    return write


def round_as_published(key, estimate):
    values = [estimate[part] for part in ("estimate", "low", "high")]
    return [round(value, 3) if key == "dor" else round(100 * value, 1) for value in values]


def test_the_defaults_give_the_reviews_live_birth_results(cli, data):
    reference = data / "reference"
    published = json.loads((reference / "review_published.json").read_text())["published"]
    result = cli("meta", reference / "review_livebirth_tables.csv", "--json").json
    for key in MEASURES:
        assert round_as_published(key, result[key]) == published["LB"][key]
        for group, pooled in result["measures"][key]["subgroups"].items():
            assert round_as_published(key, pooled["estimate"]) == published[f"LB_{group}"][key]
        assert set(result["measures"][key]["subgroups"]) == {"SI", "TL"}
    assert round(result["sroc_auc"]["estimate"], 3) == 0.905
    assert round(result["sroc_partial_auc"]["estimate"], 3) == 0.755
    assert result["oe_positive_calls"]["estimate"] == approx(1.12, abs=0.02)
    assert result["oe"] is None


def test_excluding_the_abstracts_gives_the_reviews_sensitivity_analysis(cli, data):
    reference = data / "reference"
    published = json.loads((reference / "review_published.json").read_text())["published"]
    rules = ["--exclude=study=alegre 2020", "--exclude=Study = Meseguer 2019 (time-lapse)"]
    table = reference / "review_livebirth_tables.csv"
    result = cli("meta", table, *rules, "--exclude=group!=TL", "--json").json
    for key in MEASURES[:4]:
        assert round_as_published(key, result[key]) == published["LB_FULLTEXT"][key]
    assert round(result["sroc_auc"]["estimate"], 3) == 0.665
    assert len(result["excluded"]) == 3


def test_validation_table_matches_metamisc(cli, data):
    result = cli("meta", data / "reference/val_framingham.csv", "--json").json
    reference = json.loads((data / "reference/val_framingham.json").read_text())
    for key, reference_key in (("oe", "oe"), ("c_statistic", "cstat")):
        r = reference[reference_key]
        median = r["bayes_default_quadrature"]["pooled"]["median"]
        assert result[key]["estimate"] == approx(median, rel=0.005)
        assert len(result["measures"][key]["studies"]) == r["reml_knha"]["k"]
    assert "Ryckman2015" in result["measures"]["oe"]["lacking"]
    assert result["sensitivity"] is None


def test_single_study_has_no_heterogeneity_or_sroc(cli, write_table):
    path = write_table("TP,FP,FN,TN\n40,15,10,85\n")
    result = cli("meta", path, "--json").json
    assert result["sensitivity"]["estimate"] == approx(0.8)
    assert result["dor"]["estimate"] == approx(40 * 85 / (15 * 10))
    assert result["sroc_auc"] is result["measures"]["dor"]["pooled"]["heterogeneity"] is None
    assert "One study cannot be pooled" in cli("meta", path).out


def test_identical_studies_have_no_sroc_curve(cli, write_table):
    result = cli("meta", write_table("TP,FP,FN,TN\n" + "40,20,10,80\n" * 3), "--json").json
    assert result["sroc_auc"] is None
    assert any("areas are undefined" in note for note in result["notes"])


def test_leaving_one_out_equals_excluding_it(write_table):
    measures = ivfkit.meta(write_table(), leave_one_out=True, resamples=0).measures
    without = ivfkit.meta(write_table(), exclude="study=Birch", resamples=0).measures
    for key, measure in measures.items():
        assert measure.leave_one_out[1].study == "Birch"
        assert measure.leave_one_out[1].pooled == without[key].pooled


def test_the_method_is_printed_with_the_result(cli, write_table):
    assert "binomial GLMM" in cli("meta", write_table()).out
    other = cli("meta", write_table(), "--method", "reml", "--interval", "knapp-hartung").out
    assert "REML, on the logit scale; Knapp-Hartung" in other
    assert "GLMM" not in other


@pytest.mark.parametrize(
    "setting", [{"method": "DerSimonian"}, {"tau_prior": None}, {"resamples": 3}, {"seed": -1}]
)
def test_invalid_setting_is_named_in_the_error(write_table, setting):
    with pytest.raises(ivfkit.InputError, match=next(iter(setting))):
        ivfkit.meta(write_table(), **setting)


def test_the_output_never_replaces_the_table(cli, write_table):
    path = write_table()
    assert cli("meta", path, "-o", path).status == 2
    assert path.read_text() == TABLE


def test_csv_values_match_json(cli, write_table, tmp_path):
    result = cli("meta", write_table(), "--json", "-o", tmp_path / "out.csv").json
    rows = pl.read_csv(tmp_path / "out.csv")
    pooled = rows.filter(kind="pooled", measure="dor").row(0, named=True)
    assert {part: pooled[part] for part in result["dor"]} == approx(result["dor"])
    assert rows.filter(kind="study", measure="sensitivity")["estimate"][0] == approx(0.8)


def test_figures_preserve_special_characters_in_names(cli, write_table, tmp_path):
    text = "study,TP,FP,FN,TN,group,D1,D2,D3,D4\n"
    text += "A&B <$x$>,40,15,10,85,_one,+,+,-,?\nC,70,60,50,120,_one,+,+,+,+\nD,5,0,0,9,,+,+,+,+\n"
    run = cli("meta", write_table(text), "--figures", tmp_path / "svg")
    assert run.status == 0
    texts = {p.stem: set(ElementTree.parse(p).getroot().itertext()) for p in tmp_path.glob("svg/*")}
    # 40 of 50, with the limits of R's binom.test.
    assert {"A&B <$x$>", "40/50", "80.0% (66.3–90.0%)"} <= texts["forest-sensitivity"]
    assert {"_one", "No subgroup", "95% confidence region"} <= texts["sroc"]
    assert {"A&B <$x$>", "?", "−"} <= texts["traffic-light"]


@pytest.mark.parametrize(
    "text",
    [
        "TP,FP,FN,TN\n0,0,5,9\n0,0,3,7\n",
        "TP,FP,FN,TN\n5,0,0,9\n0,0,0,7\n0,4,6,0\n",
        "N,O,E,cstat\n50,0,2.5,\n60,0,1,1\n",
    ],
    ids=["no positive call", "all or none", "no events"],
)
def test_degenerate_studies_still_get_a_report(cli, write_table, tmp_path, text):
    assert cli("meta", write_table(text), "-o", tmp_path / "out.html").status == 0
    page = (tmp_path / "out.html").read_text(encoding="utf-8")
    assert "undefined" in page
    assert "A count is 0" in page


def test_a_long_forest_plot_is_split_into_pages_that_hold_every_study(cli, write_table, tmp_path):
    rows = "".join(f"Clinic {i},{0.6 + i / 500},0.03\n" for i in range(70))
    cli(
        "meta",
        write_table("clinic,AUC,SE\n" + rows),
        "--figures",
        tmp_path,
        "-o",
        tmp_path / "a.pdf",
    )
    pages = [set(ElementTree.parse(page).getroot().itertext()) for page in tmp_path.glob("*.svg")]
    assert len(pages) == 2
    assert {f"Clinic {i}" for i in range(70)} <= pages[0] | pages[1]
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
