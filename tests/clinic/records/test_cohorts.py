import logging
from datetime import date

import pytest

import ivfkit
from ivfkit.api.clinic.jobs import create_worker
from ivfkit.clinic import audit
from ivfkit.clinic.errors import Conflict, InvalidFields, NotFound, WrongPatient
from ivfkit.clinic.jobs import job_queue
from ivfkit.clinic.jobs.worker import JobWorker
from ivfkit.clinic.media import proposals, uploads
from ivfkit.clinic.records import cohorts, review, transfers
from ivfkit.clinic.records.worklist import get_worklist


@pytest.fixture
def analysed(clinic, embryologist, create_cycle, stills):
    cycle = create_cycle()
    job = uploads.add_upload(clinic, embryologist, cycle.id, stills)
    assert create_worker(clinic).run_pending_jobs() == 1
    done = job_queue.get_job(clinic, embryologist, job.id)
    assert done.state == "done"
    assert done.message == ""
    assert done.done == 3
    return cycle


@pytest.fixture
def graded(clinic, embryologist, create_cycle):
    """A cycle with its embryos by label."""
    cycle, created = create_cycle(), {}
    for label, grade in {"A": "4AA", "B": "4BB", "C": "2"}.items():
        new = review.add_embryo(
            clinic, embryologist, cycle.id, {"embryo": label, "pn": 2, "day": 5}
        )
        created[label] = review.confirm_values(
            clinic, embryologist, new.id, new.version, {"grade": grade}
        )
    return cycle, created


def get_ranks(ranking):
    return [(entry.embryo, entry.rank) for entry in ranking.places]


def find_embryo(clinic, embryologist, cycle, label):
    return next(
        e for e in cohorts.get_cohort(clinic, embryologist, cycle.id).embryos if e.embryo == label
    )


def test_an_upload_ranks_like_the_same_directory(clinic, embryologist, analysed, stills, tmp_path):
    (directory := tmp_path / "images").mkdir()
    for name, content in stills:
        (directory / name).write_bytes(content)
    cohort = cohorts.get_cohort(clinic, embryologist, analysed.id)
    expected = [(r.embryo, r.status, r.rank, r.reason, r.grade) for r in ivfkit.rank(directory)]
    assert [
        (p.embryo, p.status, p.rank, p.reason, p.grade) for p in cohort.ranking.places
    ] == expected
    assert all(e.grade is None and e.proposal.model for e in cohort.embryos)
    assert get_worklist(clinic, embryologist)[0].to_review == 3
    best = cohort.embryos[0].proposal
    assert (
        proposals.get_image_path(clinic, embryologist, best.id, overlay=True).read_bytes()[:2]
        == b"\xff\xd8"
    )
    shown, home = proposals.get_proposal_source(clinic, embryologist, best.id)
    assert (home / shown.graded.image).read_bytes() == dict(stills)[shown.graded.image.name]


def test_a_rerun_never_overwrites_a_confirmation(clinic, embryologist, administrator, analysed):
    first = find_embryo(clinic, embryologist, analysed, "E1")
    second = find_embryo(clinic, embryologist, analysed, "E2")
    review.confirm_values(
        clinic, embryologist, first.id, 1, {"grade": "6 c c"}, proposal_id=first.proposal.id
    )
    taken = review.accept_proposal(clinic, embryologist, second.id, 1, second.proposal.id)
    assert taken.grade == second.proposal.graded.grade
    review.update_embryo(clinic, embryologist, first.id, 2, {"embryo": "Renamed"})
    uploads.rerun_analysis(clinic, embryologist, first.proposal.upload_id)
    create_worker(clinic).run_pending_jobs()
    after = find_embryo(clinic, embryologist, analysed, "Renamed")
    assert after.grade == "6 C C"
    assert after.unconfirmed == ()
    assert after.version == 3
    assert after.proposal.id != first.proposal.id
    assert get_worklist(clinic, embryologist)[0].embryos == 3
    assert get_worklist(clinic, embryologist)[0].to_review == 1
    (entry,) = review.list_confirmations(clinic, embryologist, first.id)
    assert entry.by == "Eve"
    assert entry.model == first.proposal.model
    assert {
        e.model for e in audit.list_entries(clinic, administrator) if e.action == "confirm"
    } == {entry.model}


def test_a_later_image_asks_for_the_grade_again(clinic, embryologist, analysed, stills):
    for label, grade in (("E1", "1"), ("E2", None)):
        old = find_embryo(clinic, embryologist, analysed, label)
        review.confirm_values(
            clinic, embryologist, old.id, 1, {"grade": grade}, proposal_id=old.proposal.id
        )
    uploads.add_upload(
        clinic, embryologist, analysed.id, [("E1.png", stills[1][1]), ("E2.png", stills[2][1])]
    )
    create_worker(clinic).run_pending_jobs()
    first, second = (find_embryo(clinic, embryologist, analysed, label) for label in ("E1", "E2"))
    assert [(e.grade, e.unconfirmed) for e in (first, second)] == [
        ("1", ("grade",)),
        (None, ("grade",)),
    ]
    assert first.grade_label == "1 (earlier image)"
    assert get_worklist(clinic, embryologist)[0].to_review == 3
    (entry,) = (
        p
        for p in cohorts.get_cohort(clinic, embryologist, analysed.id).ranking.places
        if p.grade == "1"
    )
    assert entry.embryo == "E1"
    assert entry.model is None
    assert (
        review.accept_proposal(clinic, embryologist, first.id, 2, first.proposal.id).unconfirmed
        == ()
    )


def test_blind_grading_hides_proposals_until_confirmation(clinic, embryologist, analysed):
    first = find_embryo(clinic, embryologist, analysed, "E1")
    review.confirm_values(
        clinic,
        embryologist,
        first.id,
        1,
        {"grade": "3BB"},
        proposal_id=first.proposal.id,
        blind=True,
    )
    blind = cohorts.get_cohort(clinic, embryologist, analysed.id, grade_first=True)
    assert blind.ranking is None
    hidden = [(e.embryo, e.proposal.graded is None) for e in blind.embryos]
    assert hidden == [("E1", False), ("E2", True), ("E3", True)]


def test_another_patients_file_is_rejected_until_withdrawn(
    clinic, embryologist, analysed, create_cycle, stills
):
    other, renamed = create_cycle("P2"), [("fresh.png", b"new"), ("other name.png", stills[1][1])]
    with pytest.raises(WrongPatient, match="other name") as stop:
        uploads.add_upload(clinic, embryologist, other.id, renamed)
    assert stop.value.patient_id == analysed.patient_id
    assert uploads.list_uploads(clinic, embryologist, other.id) == ()
    embryo = find_embryo(clinic, embryologist, analysed, "E2")
    review.accept_proposal(clinic, embryologist, embryo.id, 1, embryo.proposal.id)
    uploads.withdraw_upload(clinic, embryologist, embryo.proposal.upload_id, "wrong patient")
    cleared = cohorts.get_cohort(clinic, embryologist, analysed.id)
    assert {(e.grade, e.proposal) for e in cleared.embryos} == {(None, None)}
    assert {entry.rank for entry in cleared.ranking.places} == {None}
    with pytest.raises(NotFound):
        proposals.get_image_path(clinic, embryologist, embryo.proposal.id)
    assert uploads.add_upload(clinic, embryologist, other.id, renamed).state == "queued"


def test_unusable_uploads_are_refused_with_the_cause(
    clinic, embryologist, create_cycle, stills, monkeypatch
):
    cycle = create_cycle()
    for names in (["../a.png"], ["/a.png"], ["a.png", "A.PNG"], ["a", "a/b.png"], []):
        with pytest.raises(InvalidFields):
            uploads.add_upload(clinic, embryologist, cycle.id, [(name, b"x") for name in names])
    two = [
        (f"{identifiers}/{name}", content)
        for identifiers, (name, content) in zip(("Ann", "Bea"), stills, strict=False)
    ]
    job = uploads.add_upload(clinic, embryologist, cycle.id, two)
    create_worker(clinic).run_pending_jobs()
    assert "several folders" in job_queue.get_job(clinic, embryologist, job.id).message
    assert cohorts.get_cohort(clinic, embryologist, cycle.id).embryos == ()
    monkeypatch.setattr(uploads, "MAX_BYTES", 10)
    with pytest.raises(ivfkit.InputError, match="past the limit"):
        uploads.add_upload(
            clinic, embryologist, cycle.id, [("a.png", b"123456"), ("b.png", b"654321")]
        )


def test_a_failed_job_logs_no_patient_data_and_can_be_retried(
    clinic, embryologist, create_cycle, stills, caplog
):
    def raise_error(clinic, job, progress):
        raise ValueError("zoë".upper())

    job = uploads.add_upload(clinic, embryologist, create_cycle().id, stills[:1])
    with caplog.at_level(logging.ERROR):
        JobWorker(clinic, {job_queue.JobKind.ANALYSE: raise_error}).run_pending_jobs()
    assert "ValueError" in caplog.text
    assert "ZOË" not in caplog.text
    assert get_worklist(clinic, embryologist)[0].failed == 1
    job_queue.retry_job(clinic, embryologist, job.id)
    create_worker(clinic).run_pending_jobs()
    assert job_queue.get_job(clinic, embryologist, job.id).state == "done"


def test_late_pgt_reorders_the_cohort_and_keeps_the_earlier_order(clinic, embryologist, graded):
    cycle, created = graded
    review.update_embryo(
        clinic, embryologist, created["A"].id, created["A"].version, {"pgt": "Aneuploid"}
    )
    now, before, *_ = cohorts.list_rankings(clinic, embryologist, cycle.id)
    assert get_ranks(now) == [("B", 1), ("C", 2), ("A", None)]
    assert get_ranks(before) == [("A", 1), ("B", 2), ("C", 3)]
    assert now.reason == "A: pgt changed"
    with pytest.raises(InvalidFields, match="eligible"):
        cohorts.override_ranking(
            clinic, embryologist, cycle.id, now.id, [created["A"].id], "looks good"
        )


def test_an_override_needs_a_reason_and_persists_until_the_ranks_change(
    clinic, embryologist, graded
):
    cycle, created = graded
    seen = cohorts.get_cohort(clinic, embryologist, cycle.id).ranking
    with pytest.raises(InvalidFields, match="reason"):
        cohorts.override_ranking(clinic, embryologist, cycle.id, seen.id, [created["C"].id], " ")
    cohorts.override_ranking(
        clinic, embryologist, cycle.id, seen.id, [created["C"].id], "expanding fast"
    )
    with pytest.raises(Conflict):
        cohorts.override_ranking(
            clinic, embryologist, cycle.id, seen.id, [created["B"].id], "too late"
        )
    review.confirm_values(
        clinic, embryologist, created["C"].id, created["C"].version, {"grade": "1"}
    )
    kept = cohorts.get_cohort(clinic, embryologist, cycle.id).ranking
    assert get_ranks(kept) == [("C", 1), ("A", 2), ("B", 3)]
    assert kept.reason == "expanding fast"
    review.update_embryo(
        clinic, embryologist, created["B"].id, created["B"].version, {"pgt": "euploid"}
    )
    after = cohorts.get_cohort(clinic, embryologist, cycle.id)
    assert get_ranks(after.ranking)[0] == ("B", 1)
    assert after.superseded.reason == "expanding fast"


def test_one_contradictory_embryo_does_not_hide_the_order(clinic, embryologist, graded):
    cycle, created = graded
    review.update_embryo(
        clinic, embryologist, created["A"].id, created["A"].version, {"day": 3, "embryo": "NA"}
    )
    ranking = cohorts.get_cohort(clinic, embryologist, cycle.id).ranking
    assert get_ranks(ranking) == [("B", 1), ("C", 2), ("NA", None)]
    assert "day 3" in ranking.places[-1].reason
    for invalid in ({"grade": "9ZZ"}, {"t2": 30, "t3": 25}):
        with pytest.raises(InvalidFields):
            review.confirm_values(
                clinic, embryologist, created["B"].id, created["B"].version, invalid
            )


def test_a_transfer_uses_its_embryos_and_can_be_cancelled(clinic, embryologist, graded):
    cycle, created = graded
    a, details = created["A"], {"transfer_date": date.today(), "stage": "blastocyst"}
    with pytest.raises(Conflict):
        transfers.record_transfer(clinic, embryologist, cycle.id, {a.id: a.version - 1}, details)
    transfer = transfers.record_transfer(clinic, embryologist, cycle.id, {a.id: a.version}, details)
    assert get_ranks(cohorts.get_cohort(clinic, embryologist, cycle.id).ranking)[-1] == ("A", None)
    assert get_worklist(clinic, embryologist)[0].transfer_today
    with pytest.raises(InvalidFields, match="no pregnancy"):
        transfers.update_transfer(
            clinic, embryologist, transfer.id, 1, {"sacs": 0, "live_birth": "yes"}
        )
    assert transfers.update_transfer(clinic, embryologist, transfer.id, 1, {"sacs": "1"}).sacs == 1
    transfers.cancel_transfer(clinic, embryologist, transfer.id, 2, "wrong patient")
    assert get_ranks(cohorts.get_cohort(clinic, embryologist, cycle.id).ranking)[0] == ("A", 1)
