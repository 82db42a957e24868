"""Unread columns, egg source and assay limits in `counsel`, `transfer` and `scorecard`."""

from pathlib import Path

import polars as pl
import pytest

import ivfkit
from ivfkit.prognosis import handout

CASES = Path(__file__).parent / "cases"
COMMANDS = ("counsel", "transfer", "scorecard")


def score_indicator(name, text):
    (result,) = ivfkit.scorecard(**{name: text})
    return next(indicator for indicator in result.indicators if indicator.name == name)


def test_an_egg_source_column_selects_the_donor_submodel(cli):
    donor, own = cli("counsel", CASES / "egg_source.csv", "--json").json
    assert donor["basis"] == "donor_eggs"
    assert donor["live_birth"]["estimate"] > 0.25
    assert own["live_birth"]["estimate"] < 0.05


def test_transfer_reads_the_egg_source():
    donor, own = ivfkit.transfer(CASES / "egg_source.csv")
    assert donor.one == ivfkit.transfer(age=46, donor_eggs=True)[0].one
    assert own.one == ivfkit.transfer(age=46)[0].one


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Treatment", ["IVF", "Egg donation"]),
        ("Recipient", ["no", "yes"]),
        ("PGT-A", [None, "euploid"]),
        ("Lab result", ["Euploid", None]),
        ("Survived thaw", ["yes", "no"]),
    ],
)
def test_an_unread_column_that_could_reverse_the_result_raises(command, header, cells):
    with pytest.raises(ivfkit.InputError, match=f'"{header}=ignore"') as error:
        getattr(ivfkit, command)({"age": [44, 45], header: cells})
    assert error.value.parameter == "columns"


@pytest.mark.parametrize("command", COMMANDS)
def test_an_ignored_column_does_not_raise_and_is_still_named(cli, tmp_path, command):
    (table := tmp_path / "patients.csv").write_text("age,PGT\n42,euploid\n")
    run = cli(command, table, "--columns", "PGT=ignore")
    assert run.status == 0
    assert "not read: PGT" in " ".join(run.out.split())


def test_harmless_unread_columns_are_listed_and_do_not_change_the_result():
    harmless = {
        "Incubator": [3, 4],
        "PGT": ["No", "not tested"],
        "Sperm source": ["Donor", "Partner"],
        "Embryos transferred": [1, 2],
    }
    results = ivfkit.counsel({"age": [35, 36], **harmless})
    assert results[0].unread_columns == tuple(harmless)
    assert results[0].live_birth == ivfkit.counsel(age=35)[0].live_birth


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("suffix", ["csv", "json", "html"])
def test_every_output_names_the_unread_columns(tmp_path, command, suffix):
    results = getattr(ivfkit, command)({"age": [35, 36], "Brutschrank": [3, 4]})
    ivfkit.save(results, path := tmp_path / f"results.{suffix}")
    assert "Brutschrank" in path.read_text()


def test_the_handout_names_the_unread_columns(monkeypatch):
    monkeypatch.setattr(handout, "compile_typst", lambda template, page: page)
    page = handout.render_counsel_handout(ivfkit.counsel({"age": [35], "AMH": [0.2]}))
    assert "AMH" in " ".join(page.footnotes)


def test_training_raises_for_an_unread_egg_source():
    cycles = {"age": [45], "live_birth": [1], "embryos_transferred": [1], "Type": ["Donor eggs"]}
    with pytest.raises(ivfkit.InputError, match='"Type=ignore"'):
        ivfkit.train_counsel(cycles)


def test_assay_limits_within_one_band_score_like_values_in_that_band():
    values = pl.read_csv(CASES / "assay_limits.csv").with_columns(
        afc=pl.Series([3, 25]), amh=pl.Series([0.05, 4.1])
    )
    actual = ivfkit.scorecard(CASES / "assay_limits.csv")
    assert [result.status for result in actual] == ["scored", "scored"]
    assert [result.score for result in actual] == [r.score for r in ivfkit.scorecard(values)]


@pytest.mark.parametrize(
    ("name", "text", "points"),
    [
        ("afc", "<3", 1),
        ("afc", "<=3", None),
        ("afc", ">10", 4),
        ("afc", "≥10", None),
        ("amh", "<0.5", 1),
        ("amh", "<1", None),
        ("amh", "<1 pmol/L", 1),
        ("amh", ">5.18", 4),
        ("amh", ">=5.18", None),
        ("fsh", ">25", 1),
        ("fsh", ">20", None),
    ],
)
def test_a_limit_has_points_only_if_it_lies_within_one_band(name, text, points):
    assert score_indicator(name, text).points == points


def test_a_limit_that_spans_bands_bounds_the_score_by_those_bands():
    others = {"age": 30, "bmi": 22, "fsh": 6, "afc": 15, "oocytes": 12, "endometrium": 12}
    (result,) = ivfkit.scorecard(**others, amh="<1")
    assert result.score is None
    assert result.missing == ("amh",)
    assert (result.score_low, result.score_high) == pytest.approx((4 - 3 * 0.1616, 4 - 2 * 0.1616))


def test_limits_stay_on_their_rows_when_a_row_is_skipped():
    table = {"age": [300, 35, 36], "afc": ["5", "10", ">10"]}
    _, exact, limited = ivfkit.scorecard(table, skip_bad_rows=True)
    assert (exact.indicators[3].limit, exact.indicators[3].points) == (None, 3)
    assert (limited.indicators[3].limit, limited.indicators[3].points) == (">", 4)


def test_a_ranking_with_skipped_rows_gives_no_embryo_count(cli, tmp_path):
    cli("rank", CASES / "bad_rows.csv", "--skip-bad-rows", "-o", tmp_path / "ranked.csv")
    (result,) = cli("transfer", "--age", 36, "--ranking", tmp_path / "ranked.csv", "--json").json
    assert "embryos_available" in result["missing"]
    assert result["notes"] == []


def test_pgt_results_in_a_ranking_are_reported_as_unused():
    results = ivfkit.transfer(age=42, ranking=ivfkit.rank(CASES / "euploid_pair.csv"))
    assert any("PGT" in note for note in results.patients.notes)
