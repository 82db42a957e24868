import time

import cv2
import numpy as np
import pytest

import ivfkit
from ivfkit.api.clinic import training
from ivfkit.api.clinic.jobs import create_worker
from ivfkit.clinic.errors import Conflict
from ivfkit.clinic.jobs import job_queue
from ivfkit.clinic.media import proposals, uploads
from ivfkit.clinic.models import registry, training_data
from ivfkit.clinic.records import cohorts, review
from ivfkit.clinic.store import Clinic
from ivfkit.domain.events import Event
from ivfkit.synthetic.recordings.development import sample_development
from ivfkit.synthetic.recordings.rendering import render_recording


@pytest.fixture
def clinic(tmp_path):
    with Clinic(tmp_path / "clinic", create=True) as opened:
        yield opened


def wait_for_job(clinic, actor, job):
    for _ in range(6000):
        if (job := job_queue.get_job(clinic, actor, job.id)).state not in ("queued", "running"):
            break
        time.sleep(0.1)
    return job


def test_a_recording_is_annotated_in_the_background_and_its_events_reviewed(
    clinic, embryologist, create_cycle
):
    frames = render_recording(sample_development(np.random.default_rng(1)), range(18, 42, 2), 1)
    files = [
        (f"W1/SYNTHETIC_WELL1_RUN{run}.jpg", cv2.imencode(".jpg", frame)[1].tobytes())
        for run, frame in enumerate(frames, start=1)
    ]
    cycle = create_cycle()
    with create_worker(clinic) as worker:
        job = uploads.add_upload(clinic, embryologist, cycle.id, files)
        worker.notify_threads()
        assert wait_for_job(clinic, embryologist, job).state == "failed"  # it has no times
        clock = uploads.UploadOptions(interval=120, start=18)
        job = wait_for_job(
            clinic,
            embryologist,
            uploads.rerun_analysis(clinic, embryologist, job.payload["upload_id"], clock),
        )
    assert job.state == "done"
    assert job.message == ""
    (embryo,) = cohorts.get_cohort(clinic, embryologist, cycle.id).embryos
    proposal, directory = proposals.get_proposal_source(clinic, embryologist, embryo.recording.id)
    (direct,) = ivfkit.annotate(directory, interval=120, start=18)
    assert proposal.annotation.events == direct.events != {}
    assert [m.hours for m in proposals.list_frames(clinic, embryologist, proposal.id)] == list(
        range(18, 42, 2)
    )
    assert embryo.events == {}
    unseen, *others = (Event(name).column for name in direct.events)
    review.confirm_values(clinic, embryologist, embryo.id, 1, {unseen: ""}, proposal_id=proposal.id)
    if others:
        review.accept_proposal(clinic, embryologist, embryo.id, 2, proposal.id)
    assert list(review.get_embryo(clinic, embryologist, embryo.id).events) == others


def test_a_grader_is_trained_on_confirmed_grades_and_tested_on_other_patients(
    clinic, administrator, create_cycle, stills, monkeypatch
):
    pytest.importorskip("torch")
    with pytest.raises(Conflict, match="needs 40"):
        training_data.start_training(clinic, administrator)
    monkeypatch.setattr(
        proposals, "reject_duplicate_images", lambda *_: None
    )  # two embryos serve for all
    rng, cycles = np.random.default_rng(0), [create_cycle(f"P{n}") for n in range(8)]
    for cycle in cycles:
        files = []
        for n in range(6):
            image = cv2.imdecode(np.frombuffer(stills[n % 2][1], np.uint8), cv2.IMREAD_GRAYSCALE)
            step_index = cv2.getRotationMatrix2D(
                (250, 250), rng.uniform(0, 360), rng.uniform(0.9, 1.1)
            )
            turned = cv2.warpAffine(image, step_index, (500, 500), borderMode=cv2.BORDER_REFLECT)
            files.append((f"{n}.jpg", cv2.imencode(".jpg", turned)[1].tobytes()))
        uploads.add_upload(clinic, administrator, cycle.id, files)
    create_worker(clinic).run_pending_jobs()
    for cycle in cycles:
        for e in cohorts.get_cohort(clinic, administrator, cycle.id).embryos:
            grade = {"grade": ("3BC", "4AA")[int(e.embryo) % 2]}
            review.confirm_values(
                clinic, administrator, e.id, e.version, grade, proposal_id=e.proposal.id
            )
    trained_on, train = set(), training.train_grader

    def train_with_small_budget(labels, **options):
        trained_on.update(labels["patient"])
        return train(labels, population=4, generations=1, **options)

    monkeypatch.setattr(training, "train_grader", train_with_small_budget)
    job = training_data.start_training(clinic, administrator, "ann-ga")
    create_worker(clinic).run_pending_jobs()
    assert job_queue.get_job(clinic, administrator, job.id).message == "Registered as model 1."
    (model,) = registry.list_models(clinic, administrator)
    assert not model.active
    assert 0 < model.comparison.patients == 8 - len(trained_on)
    assert model.comparison.parts[0].embryos == 6 * model.comparison.patients
    registry.activate_model(clinic, administrator, model.id, "agrees better")
    uploads.rerun_analysis(clinic, administrator, 1)
    create_worker(clinic).run_pending_jobs()
    again = cohorts.get_cohort(clinic, administrator, cycles[0].id).embryos
    assert {(e.proposal.model, e.proposal.graded.trained) for e in again} == {(model.name, True)}
