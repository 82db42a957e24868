"""One command's output as the next one's input, on the command line and in Python."""

import runpy
from pathlib import Path

import polars as pl
import pytest

import ivfkit
from ivfkit import InputError

SCRIPT = Path(__file__).parents[2] / "examples" / "one_patient.py"


def embryos(*grades, patient="P1", **columns):
    names = [f"E{n}" for n in range(1, len(grades) + 1)]
    return {"patient": [patient] * len(grades), "embryo": names, "grade": grades, **columns}


@pytest.mark.usefixtures("examples")
def test_the_command_line_and_python_take_a_patient_to_the_same_end(cli):
    python = runpy.run_path(str(SCRIPT))
    for call in (
        "annotate slide --interval 15 --start 1 -o events.csv",
        "grade images -o proposed.xlsx",
        "rank proposed.xlsx events.csv embryos.csv pgt.csv -o ranked.xlsx",
        "counsel cycles.xlsx -o predicted.csv",
    ):
        assert cli(*call.split()).status == 0, call

    # Euploid; untested 3BB, 2 and morula; mosaic; aneuploid.
    order = ["E2", "E1", "E4", "E3", "E5", "E6"]
    assert [row.embryo for row in python["ranked"]] == order
    assert pl.read_excel("ranked.xlsx")["embryo"].to_list() == order

    her = {"age": 36, "previous_cycles": 0, "previous_births": 0, "icsi": True}
    (typed,) = ivfkit.transfer(**her, stage="blastocyst", embryos_available=4)
    advice = cli("transfer", "patients.csv", "--ranking", "ranked.xlsx", "--json").json
    assert advice[0]["two"]["multiple"]["estimate"] == typed.two.multiple.estimate
    assert python["advice"][0].two == typed.two
    assert "stage" in advice[1]["missing"]

    call = "validate cycles.xlsx --scores predicted.csv --score live_birth --outcome live_birth"
    auc = cli(*call.split(), "--json").json["auc"]["estimate"]
    cycles = pl.read_excel("cycles.xlsx").with_columns(p=pl.read_csv("predicted.csv")["live_birth"])
    assert auc == python["validation"].auc.estimate
    assert auc == ivfkit.validate(cycles, "p", "live_birth").auc.estimate


@pytest.mark.parametrize(
    ("cohort", "typed"),
    [
        (embryos("4AA", "3BB", "MOR"), {"stage": "blastocyst", "embryos_available": 2}),
        (embryos("8 cells", day=[3]), {"stage": "cleavage", "embryos_available": 1}),
        (embryos("4AA", pgt=["aneuploid"]), {"embryos_available": 0}),
        (embryos("4AA", None), {}),
        (embryos("MOR", "MOR"), {}),
        (embryos("4AA", "4BB", cycle=["1", "2"]), {}),
        (
            embryos("4AA", "4BB", cycle=["1", "2"], fate=["transferred", None]),
            {"stage": "blastocyst", "embryos_available": 1},
        ),
    ],
)
def test_a_ranking_gives_transfer_only_what_it_settles(cohort, typed):
    (found,) = ivfkit.transfer(age=36, ranking=ivfkit.rank(cohort))
    (expected,) = ivfkit.transfer(age=36, **typed)
    assert (found.one, found.two, found.reason) == (expected.one, expected.two, expected.reason)


def test_a_model_of_graded_transfers_gets_the_first_two_grades(examples):
    ivfkit.train_transfer("transfers.xlsx", output="graded.ivfkit")
    her = {"age": 36, "model": "graded.ivfkit", "stage": "blastocyst", "embryos_available": 3}
    (found,) = ivfkit.transfer(**her, ranking=ivfkit.rank(embryos("4BC", "4BA", "4BB")))
    assert found.two == ivfkit.transfer(**her, grade="4BA", second_grade="4BB")[0].two
    assert found.two != ivfkit.transfer(**her)[0].two


def test_what_was_typed_wins_over_the_ranking():
    ranking = ivfkit.rank(embryos("4AA", "3BB"))
    (found,) = ivfkit.transfer(age=36, embryos_available=5, ranking=ranking)
    assert found.two == ivfkit.transfer(age=36, embryos_available=5, stage="blastocyst")[0].two


def test_embryos_of_day_3_are_not_counted_as_blastocysts():
    ranking = ivfkit.rank(embryos("8A", "8B", "7B", day=[3] * 3))
    (found,) = ivfkit.transfer(age=36, stage="blastocyst", ranking=ranking)
    assert "embryos_available" in found.missing


def test_a_donors_eggs_may_give_more_embryos_than_her_own_count():
    her = {"age": 44, "oocytes": 0, "donor_eggs": True}
    (found,) = ivfkit.transfer(**her, ranking=ivfkit.rank(embryos("4AA", "3BB")))
    assert found.two == ivfkit.transfer(**her, stage="blastocyst", embryos_available=2)[0].two


@pytest.mark.parametrize(
    ("patients", "cause"),
    [
        ({"age": [30, 40]}, "no ids to match"),
        ({"patient": ["P2"], "age": [30]}, "None of these patients"),
        ({"patient": ["P1", "p1"], "age": [30, 31]}, "several rows"),
        ({"patient": ["P1"], "age": [30], "oocytes": [0]}, "P1 has more embryos"),
    ],
)
def test_a_ranking_is_never_given_to_another_patient_or_cycle(patients, cause):
    with pytest.raises(InputError, match=cause):
        ivfkit.transfer(patients, ranking=ivfkit.rank(embryos("4AA")))


@pytest.mark.usefixtures("examples")
def test_scores_are_matched_by_their_ids_and_not_by_their_order():
    history = pl.read_excel("history.xlsx")
    scores = history.select(pl.col("patient").str.to_uppercase(), "embryo", "vendor").reverse()
    apart = ivfkit.validate(history.drop("vendor"), "vendor", "live_birth", scores=scores)
    assert apart.auc == ivfkit.validate(history, "vendor", "live_birth").auc
    ranks = ivfkit.to_frame(ivfkit.rank(history)).rename(str.upper)
    assert ivfkit.validate(history, "rank", "live_birth", scores=ranks).auc.low > 0.5
    with pytest.raises(InputError, match="several rows for one patient"):
        ivfkit.validate(history, "vendor", "live_birth", scores=scores.drop("embryo"))


@pytest.mark.usefixtures("examples")
def test_a_table_that_was_sorted_since_it_was_scored_is_refused():
    cycles = pl.read_excel("cycles.xlsx")
    with pytest.raises(InputError, match="as it is now"):
        ivfkit.validate(cycles.reverse(), "live_birth", "live_birth", scores=ivfkit.counsel(cycles))


def two_cycles_each():
    """Ids start again in the second cycle, and only the best embryo of a woman gives a birth."""
    hers = [("1", "1", "4BB", 0), ("1", "2", "3CC", 0), ("2", "1", "4BC", 0), ("2", "2", "4AA", 1)]
    rows = [(f"P{n}", *embryo, 5) for n in range(20) for embryo in hers]
    names = ["patient", "cycle", "embryo", "grade", "live_birth", "day"]
    return pl.DataFrame(rows, names, orient="row")


def test_ranks_find_their_embryos_where_ids_start_again():
    history = two_cycles_each()
    result = ivfkit.validate(history, "rank", "live_birth", scores=ivfkit.rank(history))
    assert (result.flow.analysed, result.auc.estimate) == (80, 1)


def test_a_rank_is_best_low_as_a_rival_score_too():
    history = two_cycles_each()
    scores = ivfkit.to_frame(ivfkit.rank(history)).with_columns(vendor=pl.int_range(80) % 7)
    result = ivfkit.validate(history, "vendor", "live_birth", scores=scores, compare="rank")
    assert result.comparisons[0].auc.estimate == 1


def test_one_cycles_score_is_not_given_to_another():
    history = two_cycles_each()
    scores = history.filter(cycle="1").select("patient", "embryo", vendor=pl.int_range(40))
    with pytest.raises(InputError, match="several rows for one patient and embryo"):
        ivfkit.validate(history, "vendor", "live_birth", scores=scores)


def test_a_history_marked_as_transferred_is_told_why_it_has_no_ranks():
    history = two_cycles_each().with_columns(fate=pl.lit("transferred"))
    with pytest.raises(InputError, match="without its fate"):
        ivfkit.validate(history, "rank", "live_birth", scores=ivfkit.rank(history))


def test_save_keeps_the_table_that_was_read(tmp_path):
    (table := tmp_path / "hers.csv").write_text("age\n36\n")
    answers = ivfkit.counsel(table)
    with pytest.raises(InputError, match="overwrite=True"):
        ivfkit.save(answers, table)
    assert table.read_text() == "age\n36\n"
    ivfkit.save(answers, table, overwrite=True)
    assert "live_birth" in table.read_text()


def test_save_refuses_a_part_of_a_ranking_which_has_lost_its_policy(tmp_path):
    with pytest.raises(InputError, match="returned"):
        ivfkit.save(ivfkit.rank(embryos("4AA", "3BB"))[:1], tmp_path / "cohort.html")


@pytest.mark.parametrize("suffix", ["csv", "json", "html"])
@pytest.mark.parametrize("call", ["transfer patients.csv", "rank embryos.csv"])
def test_save_writes_what_the_command_writes(cli, examples, call, suffix):
    command, table = call.split()
    cli(command, table, "-o", f"a.{suffix}")
    ivfkit.save(getattr(ivfkit, command)(table), f"b.{suffix}")
    assert (examples / f"a.{suffix}").read_bytes() == (examples / f"b.{suffix}").read_bytes()


@pytest.mark.parametrize("part", [0, slice(1)])
def test_save_refuses_a_part_of_the_answers(tmp_path, part):
    with pytest.raises(InputError, match="returned"):
        ivfkit.save(ivfkit.counsel(age=36)[part], tmp_path / "handout.pdf")
