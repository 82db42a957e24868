"""Embryo outcome models, on simulated cohorts whose effects are known."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import ivfkit
from ivfkit.io.model_file import ModelFile, read_model, write_model
from ivfkit.ranking.outcomes.regression import compute_cumulative_probability, estimate_patient_sd
from ivfkit.ranking.outcomes.serialization import TASK
from ivfkit.synthetic.tables.embryos import EFFECTS, RECEPTIVITY, simulate_embryos

BASE_COLUMNS = ["patient", "embryo", "age", "grade", "day", "movement", "transfer", "sacs"]


def simulate_cohort(patients, seed, planted=(), **options):
    return simulate_embryos(patients, seed, planted, **options).drop("true_chance", "blastocyst")


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "sacs.ivfkit"
    table = simulate_cohort(1000, 0, ("age", "morphology", "movement"), doubles=0.6)[BASE_COLUMNS]
    return path, ivfkit.train_outcome(table, "sacs", output=path)


def create_patient_rows(*embryos):
    defaults = {"patient": "P", "age": 35, "grade": "4BB", "day": 5, "movement": 1.0}
    return [defaults | {"embryo": f"E{n}"} | overrides for n, overrides in enumerate(embryos)]


@pytest.mark.parametrize("planted", [EFFECTS[::3], EFFECTS[1::3], EFFECTS[2::3], ()])
def test_ablations_recover_only_planted_effects(planted):
    report = ivfkit.train_outcome(simulate_cohort(600, 1, planted, strength=1.0), "sacs")
    aucs = {item.inputs: item.auc.estimate for item in report.alone if item.inputs in EFFECTS}
    assert set(aucs) == set(EFFECTS)
    assert {kind for kind, auc in aucs.items() if auc > 0.56} == set(planted)
    assert report.orders_embryos == bool(planted)
    assert planted or report.auc.low < 0.5


def test_partial_double_transfers_recover_true_probabilities(fitted):
    path, report = fitted
    test_table = simulate_embryos(300, 5, ("age", "morphology", "movement")).filter(
        pl.col("age").is_between(26, 44)
    )
    probabilities = [row.probability for row in ivfkit.predict(path, test_table)]
    estimate, low, high = np.array([(c.estimate, c.low, c.high) for c in probabilities]).T
    truth = test_table["true_chance"].to_numpy()
    assert report.shared_outcomes > 500
    assert report.receptivity == pytest.approx(RECEPTIVITY, abs=0.06)
    assert np.abs(estimate - truth).mean() < 0.025
    assert ((low < truth) & (truth < high)).mean() > 0.85


def test_report_has_within_cohort_concordance_and_baselines(fitted):
    _, report = fitted
    age = next(item for item in report.alone if item.inputs == "age")
    assert (age.auc.low > 0.55, age.within_cohort.concordance.estimate) == (True, 0.5)
    assert report.within_cohort.concordance.low > 0.6
    assert report.auc.estimate > max(report.age_alone_auc.high, report.morphology_alone_auc.high)
    assert report.held_out.rows == report.data.cycles < report.embryos


@pytest.mark.parametrize(
    "marked", [{"transferred": "no"}, {"fate": "discarded"}, {"fate": "frozen"}, {"transfer": None}]
)
def test_untransferred_embryos_are_excluded(marked):
    table = simulate_cohort(100, 2, ["morphology"])[BASE_COLUMNS].to_dicts()
    untransferred = [
        row | {"embryo": f"x{row['embryo']}", "grade": "3CC", "sacs": 0} | marked for row in table
    ]
    report = ivfkit.train_outcome(table + untransferred, "sacs")
    assert report.data.excluded_rows == {"not transferred": 400}
    assert report.auc == ivfkit.train_outcome(table, "sacs").auc


def test_binary_double_transfer_outcome_is_not_a_count():
    table = simulate_cohort(400, 3, ["movement"], doubles=0.7)[BASE_COLUMNS].with_columns(
        sacs=pl.col("sacs") > 0
    )
    report = ivfkit.train_outcome(table, "sacs")
    assert report.receptivity is None
    assert report.held_out.calibration.observed_expected.estimate == pytest.approx(1, abs=0.06)
    assert "as a whole" in report.data.notes[0]


@pytest.mark.parametrize("hours", [44, 68])
def test_values_after_cutoff_do_not_change_model(tmp_path, hours):
    table = simulate_embryos(100, 4, ["timings"]).drop("true_chance", "sacs", "transfer")
    formed = pl.col("blastocyst")
    later = [
        pl.when(pl.col(t) <= hours).then(t).when(formed).then(200).alias(t)
        for t in table.columns
        if t[0] == "t"
    ]
    leaky_table = table.with_columns(
        *later,
        *(
            formed.cast(float).alias(name)
            for name in ("diameter_um", "expansion_rate", "embedding_0")
        ),
        grade=pl.when(formed).then(pl.lit("5AA")).otherwise(pl.lit("4 cells")),
        day=pl.when(formed).then(5).otherwise(2),
        pgt=pl.when(formed).then(pl.lit("euploid")),
        viable=formed,
        score=formed.cast(int) + pl.col("movement"),
        area_90h=formed.cast(int) + pl.col("movement"),
    )
    for name, rows in (("plain", table), ("telling", leaky_table)):
        report = ivfkit.train_outcome(rows, "blastocyst", as_of=hours, output=tmp_path / name)
    assert (tmp_path / "plain").read_bytes() == (tmp_path / "telling").read_bytes()
    assert {"grade", "tB", "score", "area_90h"} <= {item.column for item in report.data.left_out}
    # The notes differ, as they name each table's unread columns.
    expected, actual = (
        [replace(prediction, notes=()) for prediction in ivfkit.predict(tmp_path / "plain", rows)]
        for rows in (table, leaky_table)
    )
    assert actual == expected


def test_blastocyst_cutoff_defaults_to_day_3():
    table = simulate_embryos(100, 4).select("patient", "embryo", "t2", "tB", "grade", "blastocyst")
    assert list(ivfkit.train_outcome(table, "blastocyst").inputs) == ["t2"]
    with pytest.raises(ivfkit.InputError, match="may have formed"):
        ivfkit.train_outcome(table, "blastocyst", as_of=120)


def test_pgt_label_column_is_not_a_feature():
    table = simulate_embryos(150, 6, ["age"]).select(
        *BASE_COLUMNS[:4],
        pgt=pl.when(pl.col("embryo") != "E1").then(
            pl.col("blastocyst").replace_strict([True, False], ["euploid", "aneuploid"])
        ),
    )
    report = ivfkit.train_outcome(table, "pgt")
    assert (report.target, report.embryos, report.orders_embryos) == ("euploid", 450, False)
    assert "pgt" not in report.inputs
    assert report.auc.low > 0.6


def test_pgt_precedes_model_order_and_disagreements_are_reported(fitted):
    embryos = create_patient_rows(
        {"grade": "4AB", "movement": 0.7},
        {"movement": 1.4},
        {"grade": "3CC", "pgt": "euploid"},
        {"pn": 3},
    )
    rows = ivfkit.rank(embryos, model=fitted[0])
    assert [(r.embryo, r.rank, r.policy_rank) for r in rows] == [
        ("E2", 1, 1),
        ("E1", 2, 3),
        ("E0", 3, 2),
        ("E3", None, None),
    ]
    assert rows[1].disagreement == "The model puts it above E0, and the policy below."
    assert rows[0].disagreement is None
    assert rows[0].cumulative.estimate == pytest.approx(rows[0].chance.estimate, abs=1e-3)
    independent = 1 - np.prod([1 - row.chance.estimate for row in rows[:3]])
    assert rows[1].cumulative.estimate < rows[2].cumulative.estimate < independent


def test_rank_is_monotonic_in_grade_and_missingness(fitted):
    grades = [{"grade": f"{e}{icm}{te}"} for e in "35" for icm in "AC" for te in "AC"]
    embryos = create_patient_rows(
        *grades, {"movement": None}, {"movement": 0.6}, {"grade": "4"}, {"grade": "4CC"}
    )
    rank = [row.rank for row in sorted(ivfkit.rank(embryos, model=fitted[0]), key=lambda r: r.row)]
    for better, worse in [(4, 0), (5, 1), (7, 3), (0, 1), (0, 2), (1, 3), (2, 3), (9, 8), (11, 10)]:
        assert rank[better] <= rank[worse]


def test_out_of_range_age_falls_back_to_policy_order(fitted):
    embryos = create_patient_rows(
        {"age": 55, "grade": "4AB", "movement": 0.7}, {"age": 55, "movement": 1.4}
    )
    rows = ivfkit.rank(embryos, model=fitted[0])
    assert [(row.embryo, row.chance) for row in rows] == [("E0", None), ("E1", None)]
    assert "needs an age" in rows[0].reason


def test_uninformative_model_falls_back_to_policy_order(tmp_path):
    ivfkit.train_outcome(
        simulate_cohort(200, 7, ["age"])[BASE_COLUMNS], "sacs", output=tmp_path / "m"
    )
    rows = ivfkit.rank(
        create_patient_rows({"grade": "4CC"}, {"grade": "4AA"}), model=tmp_path / "m"
    )
    assert [(row.embryo, row.rank) for row in rows] == [("E1", 1), ("E0", 2)]


def test_untied_top_rank_is_stable_under_bootstrap(tmp_path):
    planted = ("morphology", "movement")
    table, test_table = (
        simulate_cohort(150, 8, planted)[BASE_COLUMNS],
        simulate_cohort(60, 9, planted)[BASE_COLUMNS].drop("age", "transfer", "sacs"),
    )

    def find_top_embryos(rows, seed):
        ivfkit.train_outcome(rows, "sacs", output=tmp_path / "m", seed=seed, ignore="age")
        result = pl.DataFrame(
            [
                (r.patient, r.embryo)
                for r in ivfkit.rank(test_table, model=tmp_path / "m")
                if r.rank == 1
            ],
            orient="row",
        )
        return {
            patient: set(names)
            for patient, names in result.group_by("column_0").agg("column_1").rows()
        }

    untied = {
        patient: names for patient, names in find_top_embryos(table, 0).items() if len(names) == 1
    }
    patients, is_retained = table.partition_by("patient"), []
    for seed in range(1, 9):
        indices = np.random.default_rng(seed).integers(len(patients), size=len(patients))
        refit = find_top_embryos(
            pl.concat(patients[index].with_columns(patient=n) for n, index in enumerate(indices)),
            seed,
        )
        is_retained.append([names <= refit[patient] for patient, names in untied.items()])
    assert len(untied) > 15
    assert np.mean(is_retained, axis=0).min() >= 0.9


def test_naive_bayes_model_ranks_embryos(tmp_path):
    report = ivfkit.train_outcome(
        simulate_cohort(150, 10, ["movement"], strength=1.5)[BASE_COLUMNS],
        "sacs",
        method="naive-bayes",
        output=tmp_path / "m",
    )
    rows = ivfkit.rank(
        create_patient_rows({"movement": 0.7}, {"movement": 1.4}), model=tmp_path / "m"
    )
    assert (report.method, rows[0].embryo, rows[1].rank) == ("naive-bayes", "E1", 2)


def test_transfer_uses_two_top_ranked_embryos(cli, fitted, tmp_path):
    embryos = create_patient_rows(
        {"grade": "4CC"}, {"grade": "4AA"}, {"grade": "4BB"}, {"patient": "Q"}
    )
    pl.DataFrame(embryos).write_csv(table := tmp_path / "embryos.csv")
    pair, single = cli("transfer", table, "--model", fitted[0], "--json").json
    first, second = 1 / (1 + np.exp(-0.8 * 2 / np.sqrt(4 / 3))), 0.5
    assert pair["embryos"] == ["E1", "E2"]
    assert pair["one"]["birth"]["estimate"] == pytest.approx(RECEPTIVITY * first, abs=0.05)
    assert pair["two"]["multiple"]["estimate"] == pytest.approx(
        RECEPTIVITY * first * second, abs=0.05
    )
    assert pair["two_in_turn"]["multiple"]["estimate"] < 0.02
    assert (single["embryos"], single["two"]) == (["E3"], None)
    assert "E1, then E2" in cli("transfer", table, "--model", fitted[0]).out
    assert (
        "Cumulative chance of implantation from the 3 embryos"
        in cli("rank", table, "--model", fitted[0]).out
    )


def test_cumulative_probability_and_patient_sd_match_simulation():
    rng = np.random.default_rng(0)
    patient_probability = 1 / (1 + np.exp(0.5 - rng.normal(size=(20_000, 1))))
    success, probability = (
        rng.random((20_000, 3)) < patient_probability,
        np.full(3, patient_probability.mean()),
    )
    expected = np.maximum.accumulate(success, axis=1).mean(0)
    assert compute_cumulative_probability(probability, np.zeros(3, int), 1.0, 1.0) == pytest.approx(
        expected, abs=0.01
    )
    spread = estimate_patient_sd(
        np.tile(probability, 2000), success[:2000].ravel(), np.arange(6000) // 3
    )
    assert spread.estimate == pytest.approx(1, abs=0.21)


def test_command_trains_on_embryos_and_prints_report(cli, tmp_path):
    simulate_cohort(80, 11, ["morphology"], doubles=0.5)[BASE_COLUMNS].write_csv(
        table := tmp_path / "embryos.csv"
    )
    run = cli(
        "train",
        "outcome",
        table,
        "--outcome",
        "sacs",
        "-o",
        tmp_path / "m",
        "--json",
        "--report",
        tmp_path / "r.csv",
    )
    assert (run.status, run.json["method"]) == (0, "embryo-uterus")
    assert (
        "Morphology alone"
        in cli("train", "outcome", table, "--outcome", "sacs", "-o", tmp_path / "m").out
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"transferred": pl.col("embryo") != "E1"}, "was not transferred"),
        ({"embryos_transferred": 2}, "not as stated"),
        ({"sacs": pl.col("sacs") + (pl.col("embryo") == "E1")}, "differs within one transfer"),
    ],
)
def test_inconsistent_transfer_outcomes_raise(change, cause):
    with pytest.raises(ivfkit.InputError, match=cause):
        ivfkit.train_outcome(
            simulate_cohort(60, 12, doubles=0.5)[BASE_COLUMNS].with_columns(**change), "sacs"
        )


def test_corrupt_model_raises_input_error(fitted, tmp_path):
    stored = read_model(fitted[0], TASK)
    write_model(ModelFile(stored.card, {**stored.arrays, "root": np.zeros(3)}), tmp_path / "m")
    with pytest.raises(ivfkit.InputError, match="damaged"):
        ivfkit.rank(create_patient_rows({}), model=tmp_path / "m")


def test_k_means_finds_planted_profiles_and_compares_their_outcomes(cli, tmp_path):
    table = simulate_cohort(100, 13).select(
        "patient", "embryo", "age", "t2", "t3", "t5", "t8", "sacs"
    )
    slow = pl.col("embryo").is_in(["E1", "E2"])
    table = table.with_columns(pl.col("^t\\d$") + 20 * slow)
    assert ivfkit.profiles(table, "sacs").p > 0.05
    table.with_columns(sacs=pl.col("sacs") * (pl.col("embryo") != "E1")).write_csv(
        path := tmp_path / "t.csv"
    )
    result = cli("profiles", path, "--outcome", "sacs", "--json", "-o", tmp_path / "p.html").json
    assert [member["cluster"] for member in result["members"]] == [2, 2, 1, 1] * 100
    rate = table.filter(~slow)["sacs"].mean()
    assert result["clusters"][0]["rate"]["estimate"] == pytest.approx(rate)
    assert max(result["p"], result["p_given_age"]) < 0.01


def test_naive_bayes_rank_is_monotonic_in_grade(tmp_path):
    table = simulate_cohort(150, 11, ["movement", "morphology"], strength=1.5)[BASE_COLUMNS]
    reversed_grade = pl.col("grade").str.replace_many({"A": "C", "C": "A"})
    path = tmp_path / "m"
    ivfkit.train_outcome(
        table.with_columns(reversed_grade), "sacs", method="naive-bayes", output=path
    )
    chain = ["4", "4CC", "4BC", "4BB", "4AB", "4AA", "5AA"]
    siblings = [{"movement": movement} for movement in (0.7, 0.85, 1.0, 1.2, 1.4)]
    rows = [
        row | {"patient": f"P{index}"}
        for index, grade in enumerate(chain)
        for row in create_patient_rows({"grade": grade}, *siblings)
    ]
    entries = [row for row in ivfkit.rank(rows, model=path) if row.embryo == "E0"]
    assert entries[1].chance.estimate > entries[5].chance.estimate + 0.1
    assert [row.rank for row in entries] == sorted((row.rank for row in entries), reverse=True)


def test_blastocyst_model_ranks_morula_last_without_probability(fitted):
    embryos = create_patient_rows(
        {"grade": "MOR", "movement": 1.5}, {"grade": "3CC", "movement": 0.9}
    )
    blastocyst, morula = ivfkit.rank(embryos, model=fitted[0])
    assert (blastocyst.embryo, morula.rank, morula.chance) == ("E1", 2, None)
    assert "no embryo at this stage" in morula.reason


def test_cleavage_model_falls_back_to_policy_for_blastocyst_cohort(tmp_path):
    table = simulate_cohort(150, 10, ["movement"], strength=1.5)[BASE_COLUMNS]
    table = table.with_columns(grade=pl.lit("8A"), day=3)
    assert ivfkit.train_outcome(table, "sacs", output=tmp_path / "m").orders_embryos
    embryos = create_patient_rows({"grade": "8A", "day": 3, "movement": 1.4}, {"grade": "4AA"})
    first, second = ivfkit.rank(embryos, model=tmp_path / "m")
    assert (first.embryo, first.chance, second.rank) == ("E1", None, 2)


def test_age_is_filled_within_cohort(fitted):
    rows = ivfkit.rank(
        create_patient_rows({}, {"age": None}, {"patient": "Q", "age": None}), model=fitted[0]
    )
    assert rows[0].chance == rows[1].chance is not None
    assert rows[2].chance is None
