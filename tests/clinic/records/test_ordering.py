"""Whatever is on record, a cohort has an order and can still be edited."""

import random
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

import ivfkit
from ivfkit import InputError
from ivfkit.clinic.fields import Fate
from ivfkit.clinic.models import registry
from ivfkit.clinic.records import cohorts, ordering, patients, review
from ivfkit.clinic.records.embryos import Embryo, Proposal, decode_json
from ivfkit.clinic.settings import LabSettings
from ivfkit.clinic.store import Clinic
from ivfkit.domain.estimate import Estimate
from ivfkit.domain.grade import parse_grade
from ivfkit.grading.results import GradingResult, GradingStatus, ScalePosition
from ivfkit.io.json_encoding import to_json
from ivfkit.synthetic.tables.embryos import simulate_embryos

BY_DAY = """name = "own"
description = "Day 5 before day 6."
needs = ["day"]
[[step]]
column = "day"
order = [5, 6]
"""


@pytest.fixture
def rank_cohort(monkeypatch):
    def entries(embryos, **lab_settings):
        monkeypatch.setattr(ordering, "read_settings", lambda _: LabSettings(**lab_settings))
        monkeypatch.setattr(ordering, "find_active_model", lambda *_: None)
        return {entry.embryo: entry for entry in ordering.compute_ranking(None, embryos)[0]}

    return entries


def build_embryo(id, **values):
    blank = Embryo(
        id, 1, f"E{id}", Fate.CULTURE, None, None, None, None, {}, None, 1, None, None, ()
    )
    return replace(blank, **values)


def build_proposed_embryo(id, labels, grade, *, best_first=True):
    at = labels.index(grade) / (len(labels) - 1)
    scale = ScalePosition(tuple(labels), best_first, Estimate(at, at, at))
    where = {"image": Path(), "planes": (), "folder": Path(), "model": "own"}
    graded = GradingResult(
        embryo="", status=GradingStatus.GRADED, reason="", grade=grade, scale=scale, **where
    )
    now = datetime.now(UTC)
    proposal = Proposal(id, id, id, "own", now, "", graded, None, False, None, None)
    return build_embryo(id, proposal=proposal, unconfirmed=("grade",))


def get_ranks(entries):
    return {label: entry.rank for label, entry in entries.items()}


def test_any_valid_form_values_give_every_embryo_an_entry(rank_cohort):
    rng = random.Random(0)
    labels = ["NA", "-", "#REF!", "embryo", "Total", "1", "1.0", "n/a", "?", "4AB", "0PN"]
    grades = [None, "4AA", "1", "3", "BB", "MOR", "DEG", "8A", "8C", "4 CELLS A", "4DD", "good"]
    events = [{}, {"t2": 25.0, "t3": 25.0}, {"t2": 0.0}, {"tB": 240.0}, {"t2": 30.0, "t5": 20.0}]
    for _ in range(40):
        cohort = [
            build_embryo(
                id,
                embryo=label,
                fate=rng.choice([Fate.CULTURE, *Fate]),
                day=rng.choice([None, 0, 2, 3, 5, 8]),
                pn=rng.choice([None, 2, 2, 0, 3, 9]),
                pgt=rng.choice([None, None, "euploid", "mosaic", "aneuploid", "no_result"]),
                grade=rng.choice(grades),
                events=rng.choice(events),
            )
            for id, label in enumerate(rng.sample(labels, rng.randint(1, 5)), 1)
        ]
        policy = rng.choice(["blastocyst", "cleavage", "meseguer"])
        entries = rank_cohort(cohort, policy=policy, scale=rng.choice([(), ("good", "poor")]))
        assert set(entries) == {e.embryo for e in cohort}
        assert not any("cannot order" in entry.reason for entry in entries.values())
        assert all(entries[e.embryo].status == "ineligible" for e in cohort if not e.available)


def test_a_value_that_the_labs_policy_does_not_list_is_named(rank_cohort):
    cohort = [
        build_embryo(1, day=5),
        build_embryo(2, day=7),
        build_embryo(3, day=5, pgt="aneuploid"),
    ]
    entries = rank_cohort(cohort, policy=BY_DAY)
    assert "not in the policy's order" in entries["E2"].reason
    assert entries["E2"].rank is None
    assert entries["E3"].status == "ineligible"


def test_proposals_on_two_scales_are_never_compared(rank_cohort):
    entries = rank_cohort(
        [
            build_proposed_embryo(1, "123", "3"),
            build_proposed_embryo(2, "1234", "1"),
            build_proposed_embryo(3, "1234", "4"),
        ]
    )
    assert get_ranks(entries) == {"E2": 1, "E3": 2, "E1": None}
    assert "another scale" in entries["E1"].reason


def test_a_scale_is_ranked_only_if_its_direction_is_known(rank_cohort):
    cohort = [build_proposed_embryo(id, "123", str(id), best_first=False) for id in (1, 3)]
    assert get_ranks(rank_cohort(cohort, scale=("3", "2", "1"))) == {"E3": 1, "E1": 2}
    unknown = rank_cohort(cohort, scale=("good", "poor"))
    assert get_ranks(unknown) == {"E1": None, "E3": None}
    assert "which end" in unknown["E1"].reason
    stated = [build_proposed_embryo(id, "123", str(id)) for id in (1, 3)]
    assert get_ranks(rank_cohort(stated, scale=("good", "poor"))) == {"E1": 1, "E3": 2}


@pytest.fixture(scope="module")
def outcome_model(tmp_path_factory):
    """Fitted on synthetic embryos whose chance falls with age, and rises with ICM and TE only."""
    table = simulate_embryos(500, 0, ("age", "morphology"), strength=1.0)
    path = tmp_path_factory.mktemp("model") / "sacs.ivfkit"
    ivfkit.train_outcome(table["patient", "embryo", "age", "grade", "sacs"], "sacs", output=path)
    return path


def test_the_labs_outcome_model_orders_a_cohort_as_rank_does(
    clinic, administrator, create_cycle, outcome_model
):
    cycle, grades = create_cycle(), {"A": "5CC", "B": "3AA", "C": "4BB"}
    model = registry.register_model(
        clinic, administrator, outcome_model.read_bytes(), "embryo outcome"
    )
    registry.activate_model(clinic, administrator, model.id, "Validated")
    for label, grade in grades.items():
        new = review.add_embryo(clinic, administrator, cycle.id, {"embryo": label, "day": 5})
        review.confirm_values(clinic, administrator, new.id, new.version, {"grade": grade})

    def assert_matches_rank():
        result = cohorts.get_cohort(clinic, administrator, cycle.id)
        age = result.cycle.values["age"]
        rows = [{"embryo": e, "grade": g, "day": 5, "age": age} for e, g in grades.items()]
        expected = [(r.embryo, r.rank, r.chance) for r in ivfkit.rank(rows, model=outcome_model)]
        assert [(p.embryo, p.rank, p.chance) for p in result.ranking.places] == expected
        assert model.name in result.ranking.rules
        return result.ranking.places

    older = assert_matches_rank()
    assert [entry.embryo for entry in older] == ["B", "C", "A"]
    patients.update_patient(clinic, administrator, cycle.patient_id, 1, {"born": "1996-04-23"})
    assert assert_matches_rank()[0].chance.estimate > older[0].chance.estimate
    registry.roll_back_model(clinic, administrator, "embryo outcome", "Drifted")
    review.add_embryo(clinic, administrator, cycle.id, {"embryo": "D"})
    assert {
        p.chance for p in cohorts.get_cohort(clinic, administrator, cycle.id).ranking.places
    } == {None}


def test_an_outcome_model_that_needs_what_the_records_lack_is_refused(tmp_path, administrator):
    table = simulate_embryos(150, 0, ("movement",))["patient", "embryo", "movement", "sacs"]
    ivfkit.train_outcome(table.rename({"movement": "lactate"}), "sacs", output=tmp_path / "m")
    with Clinic(tmp_path / "data", create=True) as clinic, pytest.raises(InputError, match="lact"):
        registry.register_model(
            clinic, administrator, (tmp_path / "m").read_bytes(), "embryo outcome"
        )


def test_stored_image_scores_order_embryos_of_one_grade(rank_cohort):
    def build_scored_embryo(id, score):
        paths = {"image": Path(), "planes": (), "folder": Path(), "model": "own"}
        graded = GradingResult(
            embryo="",
            status=GradingStatus.GRADED,
            reason="",
            score=score,
            score_margin=0.02,
            **paths,
        ).with_gardner(parse_grade("4AA"))
        stored = decode_json(to_json(graded).decode(), GradingResult)
        proposal = Proposal(
            id, id, id, "own", datetime.now(UTC), "", stored, None, False, None, None
        )
        return build_embryo(id, proposal=proposal, unconfirmed=("grade",))

    cohort = [build_scored_embryo(id, score) for id, score in enumerate((0.6, 0.9, 0.61), 1)]
    assert get_ranks(rank_cohort(cohort)) == {"E2": 1, "E1": 2, "E3": 2}
