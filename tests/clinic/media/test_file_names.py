"""An upload's file names give the same embryos as a directory's do in `rank`."""

import pytest

from ivfkit.api.clinic.jobs import create_worker
from ivfkit.clinic.access import SYSTEM
from ivfkit.clinic.jobs import job_queue
from ivfkit.clinic.media import uploads
from ivfkit.clinic.records import cohorts, review
from ivfkit.clinic.store import Clinic


@pytest.fixture
def clinic(tmp_path):
    with Clinic(tmp_path / "clinic", create=True) as opened:
        yield opened


@pytest.fixture
def cycle_id(create_cycle):
    return create_cycle().id


@pytest.fixture
def analyse_upload(clinic, cycle_id, stills):
    """Return a function that uploads {name: index into `stills`, or bytes} and analyses it."""

    def analyse_files(files):
        contents = [(n, stills[c][1] if isinstance(c, int) else c) for n, c in files.items()]
        job = uploads.add_upload(clinic, SYSTEM, cycle_id, contents)
        create_worker(clinic).run_pending_jobs()
        return job_queue.get_job(clinic, SYSTEM, job.id), cohorts.get_cohort(
            clinic, SYSTEM, cycle_id
        )

    return analyse_files


@pytest.mark.parametrize("pattern", ["frame{}.jpg", "Frame_00{}.jpg", "Smith_run{}.jpg"])
def test_different_embryos_named_like_frames_stay_separate(analyse_upload, pattern):
    _, cohort = analyse_upload({pattern.format(index + 1): index for index in range(3)})
    assert len(cohort.embryos) == 3


def test_two_patients_directories_are_not_one_cohort(analyse_upload):
    job, cohort = analyse_upload(
        {"Anna/frame1.jpg": 0, "Anna/frame2.jpg": 1, "Berta/frame1.jpg": 2}
    )
    assert job.state == "failed"
    assert cohort.embryos == ()


def test_images_of_two_days_are_one_embryo_with_the_later_image(analyse_upload):
    _, cohort = analyse_upload({"E1_d5.jpg": 0, "E1_d6.jpg": 1, "E2_d5.jpg": 2})
    images = {e.embryo: e.proposal.graded.image.name for e in cohort.embryos}
    assert images == {"E1": "E1_d6.jpg", "E2": "E2_d5.jpg"}
    assert {e.embryo: e.day for e in cohort.embryos}["E2"] == 5


def test_an_identical_copy_is_one_embryo_with_a_note(analyse_upload):
    job, cohort = analyse_upload({"E1.jpg": 0, "E1 - Copy.jpg": 0})
    assert [embryo.embryo for embryo in cohort.embryos] == ["E1"]
    assert "E1 - Copy" in job.message


def test_every_file_is_analysed_or_named(analyse_upload):
    job, cohort = analyse_upload({"Embryo 4.1": 0, "E3.dng": b"raw", "pgt.csv": b"embryo,pgt"})
    statuses = {e.embryo: e.proposal.graded.status for e in cohort.embryos}
    assert statuses.keys() == {"Embryo 4.1", "E3"}
    assert statuses["E3"] == "unreadable"
    assert "pgt.csv" in job.message


def test_an_image_joins_the_embryo_that_has_the_pgt_result(clinic, cycle_id, analyse_upload):
    review.add_embryo(clinic, SYSTEM, cycle_id, {"embryo": "01", "pgt": "aneuploid"})
    _, cohort = analyse_upload({"E1.jpg": 0})
    assert [(e.embryo, e.status) for e in cohort.ranking.places] == [("01", "ineligible")]
