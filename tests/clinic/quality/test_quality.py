from datetime import date
from pathlib import Path

import pytest

import ivfkit
from ivfkit import Estimate
from ivfkit.api.clinic.synthetic import create_synthetic_clinic
from ivfkit.clinic import sessions, users
from ivfkit.clinic.access import Role
from ivfkit.clinic.errors import Conflict
from ivfkit.clinic.exchange.importer import import_table
from ivfkit.clinic.models import registry
from ivfkit.clinic.models.training_data import ConfirmedExample, compare_graders
from ivfkit.clinic.quality import exercises, predictions
from ivfkit.clinic.quality.indicators import compute_clinic_kpis
from ivfkit.clinic.records import cohorts, transfers
from ivfkit.clinic.records.worklist import get_worklist
from ivfkit.clinic.store import Clinic
from ivfkit.domain.grade import parse_grade
from ivfkit.grading.results import GradingResult, GradingStatus
from ivfkit.io.model_file import ModelCard, ModelFile, write_model
from ivfkit.io.tables.reader import open_table
from ivfkit.synthetic.tables.laboratory import simulate_cycles


def test_the_records_give_the_same_indicators_as_their_table(clinic, administrator):
    table = simulate_cycles(300, date(2025, 6, 30), 365, 1)
    import_table(clinic, administrator, open_table(table))
    stored, direct = compute_clinic_kpis(clinic, administrator), ivfkit.kpi(table)
    assert len(stored.indicators) == len(direct.indicators) == 9
    assert direct.outside_reference > 0
    assert stored.indicators[:8] == direct.indicators[:8]
    assert stored.indicators[8].rate == direct.indicators[8].rate
    june = compute_clinic_kpis(clinic, administrator, start=date(2025, 6, 1), end=date(2025, 6, 30))
    assert june.indicators[0].denominator == direct.indicators[0].by_month[-1].denominator


def test_predictions_are_scored_only_if_made_in_advance_and_due(clinic, administrator):
    days = ["2020-01-20"] * 4 + [str(date.today())]
    table = {"patient": list("abcde"), "date": days, "embryos_transferred": [1, 1, 0, 1, 1]}
    import_table(clinic, administrator, open_table(table))

    def predict(cycle_id, rng):
        given = {"model": "m1", "inputs": {"age": 30}}
        estimate = Estimate(rng, None, None)
        return predictions.store_prediction(
            clinic, administrator, cycle_id, "fresh_live_birth", estimate, **given
        )

    for cycle_id, rng in ((1, 0.9), (1, 0.4), (2, 0.3), (3, 0.2), (4, 0.5), (5, 0.5)):
        predict(cycle_id, rng)
    for transfer_id, result in ((1, {"babies": 1}), (2, {"sacs": 0}), (4, {"sacs": 0})):
        transfers.update_transfer(clinic, administrator, transfer_id, 1, result)
    assert not predict(1, 0.99).in_advance
    (check,) = predictions.evaluate_predictions(clinic, administrator)
    assert check.model == "m1"
    assert check.known == 3
    assert check.pending == 2
    assert (check.predicted, check.observed.estimate) == pytest.approx((0.3, 1 / 3))


def test_rollback_undoes_activations_in_reverse_order(clinic, administrator, tmp_path):
    created = []
    for name in ("first", "second"):
        write_model(ModelFile(ModelCard(task="outcome", description=name)), tmp_path / name)
        created.append(
            registry.register_model(
                clinic, administrator, (tmp_path / name).read_bytes(), "outcome"
            )
        )
    assert registry.get_active_model(clinic, administrator, "outcome") is None
    with pytest.raises(ivfkit.InputError, match="not an ivfkit model"):
        registry.register_model(clinic, administrator, b"nonsense", "outcome")
    for model in created:
        registry.activate_model(clinic, administrator, model.id, "better")
    assert [model.active for model in registry.list_models(clinic, administrator)] == [True, False]
    assert (
        registry.roll_back_model(clinic, administrator, "outcome", "worse").card.description
        == "first"
    )
    assert registry.roll_back_model(clinic, administrator, "outcome", "worse") is None
    with pytest.raises(Conflict):
        registry.roll_back_model(clinic, administrator, "outcome", "again")


def test_a_model_that_abstains_gains_no_agreement_by_it():
    def build_grading(grade):
        where = {"image": Path(), "folder": Path(), "planes": (), "model": "m", "embryo": "e"}
        gardner = grade and parse_grade(grade)
        return GradingResult(
            status=GradingStatus.GRADED, reason="", grade=grade, gardner=gardner, **where
        )

    truth = ["1", "2", "1", "2"]
    examples = [ConfirmedExample(n, n, Path(), "", grade, True) for n, grade in enumerate(truth)]
    new, old = map(build_grading, truth), map(build_grading, ["1", "2", None, None])
    (part,) = compare_graders(examples, list(new), list(old), "starter", ()).parts
    assert part.new_agreement == 1
    assert part.old_agreement == 0.5
    assert part.gain.estimate == 0.5
    assert part.old_kappa.estimate == pytest.approx((0.5 - 0.25) / (1 - 0.25))


def test_the_synthetic_clinic_supports_the_demo_workflow(
    tmp_path, administrator, fast_password_hasher
):
    created = create_synthetic_clinic(tmp_path / "demo", cycles=200)
    with Clinic(created.directory) as clinic:
        embryologist = sessions.sign_in(clinic, "embryologist", created.password).actor
        first = get_worklist(clinic, embryologist)[0]
        assert "synthetic" in first.patient.name
        assert cohorts.get_cohort(clinic, embryologist, first.cycle_id).ranking.places[0].rank == 1
        assert compute_clinic_kpis(clinic, administrator).synthetic
        assert predictions.evaluate_predictions(clinic, administrator)[0].validation is not None

        (exercise,) = exercises.list_exercises(clinic, embryologist)
        usual, odd = ["4AA", "2"] * 5, ["2", "2"] + ["4AA", "2"] * 4
        for name, grades in {"A": usual, "B": usual, "C": odd}.items():
            person = users.add_user(
                clinic, administrator, name, Role.EMBRYOLOGIST, created.password
            ).actor
            for item, grade in zip(exercise.answers, grades, strict=True):
                exercises.submit_answer(clinic, person, item, grade)
        assert set(exercises.get_exercise(clinic, embryologist, exercise.id).answers.values()) == {
            None
        }
        with pytest.raises(Conflict, match="Close"):
            exercises.compute_exercise_results(clinic, administrator, exercise.id)
        exercises.close_exercise(clinic, administrator, exercise.id)
        people = exercises.compute_exercise_results(clinic, administrator, exercise.id)[
            "expansion"
        ].against_mode
        kappa = {item.name: item.agreement.kappa for item in people}
        assert kappa["C"].estimate == pytest.approx((0.9 - 0.5) / (1 - 0.5))
    assert create_synthetic_clinic(created.directory).password != created.password
    Clinic(tmp_path / "real", create=True).close()
    with pytest.raises(ivfkit.InputError, match="real records"):
        create_synthetic_clinic(tmp_path / "real")
