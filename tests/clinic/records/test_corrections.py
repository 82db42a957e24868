"""Records that were entered twice or in error, and pictures on the wrong patient."""

import cv2
import numpy as np
import pytest

from ivfkit.api.clinic.jobs import create_worker
from ivfkit.clinic import audit
from ivfkit.clinic.errors import Conflict, InvalidFields, NotFound, WrongPatient
from ivfkit.clinic.exchange import backup
from ivfkit.clinic.exchange.exporter import export_table
from ivfkit.clinic.exchange.importer import import_table
from ivfkit.clinic.jobs import job_queue
from ivfkit.clinic.media import uploads
from ivfkit.clinic.models.training_data import list_confirmed_examples
from ivfkit.clinic.records import cohorts, corrections, patients, review, transfers
from ivfkit.clinic.records.transfer_report import build_transfer_report
from ivfkit.clinic.store import Clinic
from ivfkit.io.images import read_image
from ivfkit.io.tables.reader import BadCellsError, open_table


def test_a_merge_moves_cycles_files_and_audit_entries_to_the_target(
    clinic, administrator, create_cycle
):
    kept, duplicate, unrelated = create_cycle("P1", 200), create_cycle("P7"), create_cycle("P9")
    patients.update_patient(clinic, administrator, unrelated.patient_id, 1, {"name": "Ida Berg"})
    uploads.add_upload(clinic, administrator, duplicate.id, [("a.png", b"a picture")])
    embryo = review.add_embryo(clinic, administrator, duplicate.id, {"embryo": "E1"})
    details = {"transfer_date": duplicate.date, "stage": "blastocyst"}
    transfer = transfers.record_transfer(
        clinic, administrator, duplicate.id, {embryo.id: 1}, details, "Her wish"
    )
    assert [
        p.patient
        for p in corrections.find_duplicate_patients(clinic, administrator, duplicate.patient_id)
    ] == ["P1"]

    corrections.merge_patients(
        clinic, administrator, duplicate.patient_id, 1, " p1", "Registered twice"
    )
    assert [c.id for c in patients.get_chart(clinic, administrator, kept.patient_id).cycles] == [
        duplicate.id,
        kept.id,
    ]
    assert [p.patient for p in patients.search_patients(clinic, administrator, "zoe")] == ["P1"]
    assert [p.patient for p in patients.search_patients(clinic, administrator, "p7")] == ["P1"]
    note = build_transfer_report(clinic, administrator, transfer.id)
    assert note.patient == "P1"
    assert note.reason == "Her wish"
    audit_entries = audit.list_entries(clinic, administrator, patient_id=kept.patient_id)
    assert audit_entries[0].changes["patient"] == "P7"
    assert audit_entries[0].reason == "Registered twice"
    assert [e.patient for e in audit_entries if e.action == "add patient"] == ["P1", "P1"]
    uploads.add_upload(clinic, administrator, kept.id, [("b.png", b"a picture")])
    with pytest.raises(WrongPatient, match="number P1"):
        uploads.add_upload(clinic, administrator, unrelated.id, [("b.png", b"a picture")])
    with pytest.raises(BadCellsError, match="merged into P1"):
        import_table(clinic, administrator, open_table({"patient": ["P7"], "date": ["2020-01-01"]}))


def test_a_merge_that_may_join_two_women_or_count_a_cycle_twice_is_refused(
    clinic, administrator, create_cycle
):
    _, duplicate = create_cycle("P1"), create_cycle("P2")
    patients.add_patient(
        clinic, administrator, {"patient": "P3", "name": "Zoë", "born": "1990-04-24"}
    )
    before = backup.compute_fingerprint(clinic, administrator)
    for version, into, error_type, message_pattern in (
        (1, "P3", Conflict, "dates of birth"),
        (1, "P1", Conflict, "Both records have a cycle"),
        (2, "P1", Conflict, "Someone else"),
        (1, "P2", InvalidFields, "into"),
        (1, "nobody", InvalidFields, "into"),
    ):
        with pytest.raises(error_type, match=message_pattern):
            corrections.merge_patients(
                clinic, administrator, duplicate.patient_id, version, into, "Twice"
            )
    assert backup.compute_fingerprint(clinic, administrator) == before
    corrections.remove_cycle(clinic, administrator, duplicate.id, 1, "Twice")
    assert (
        corrections.merge_patients(
            clinic, administrator, duplicate.patient_id, 1, "P1", "Twice"
        ).patient
        == "P1"
    )


def test_records_with_dependent_rows_cannot_be_removed(
    clinic, embryologist, administrator, create_cycle
):
    used, invalid = create_cycle("P1"), create_cycle("P2", oocytes=7)
    review.add_embryo(clinic, embryologist, used.id, {"embryo": "E1"})
    job = uploads.add_upload(clinic, embryologist, invalid.id, [("a.png", b"x")])
    for cycle, message_pattern in ((used, "had embryos"), (invalid, "Withdraw that")):
        with pytest.raises(Conflict, match=message_pattern):
            corrections.remove_cycle(clinic, embryologist, cycle.id, 1, "Error")
        with pytest.raises(Conflict, match="has a cycle"):
            corrections.remove_patient(clinic, embryologist, cycle.patient_id, 1, "Error")
    uploads.withdraw_upload(clinic, embryologist, job.payload["upload_id"], "Error")
    corrections.remove_cycle(clinic, embryologist, invalid.id, 1, "Error")
    corrections.remove_patient(clinic, embryologist, invalid.patient_id, 1, "Never came")
    with pytest.raises(NotFound):
        patients.get_chart(clinic, embryologist, invalid.patient_id)
    last, before_it = audit.list_entries(clinic, administrator, patient_id=invalid.patient_id)[:2]
    assert last.changes["patient"] == "P2"
    assert before_it.changes["oocytes"] == 7


def test_a_new_patient_never_inherits_a_removed_ones_trail(clinic, administrator, tmp_path):
    identifiers = {"patient": "P1", "name": "Ida", "born": "1990-01-01"}
    corrections.remove_patient(
        clinic,
        administrator,
        patients.add_patient(clinic, administrator, identifiers).id,
        1,
        "Error",
    )
    backup.write_backup(clinic, administrator, tmp_path / "b.zip")
    backup.restore_backup(tmp_path / "b.zip", administrator, tmp_path / "copy")
    with Clinic(tmp_path / "copy") as copy:
        for records in (clinic, copy):
            import_table(records, administrator, open_table({"patient": ["P2"]}))
            (new,) = patients.search_patients(records, administrator, "P2")
            assert [
                e.action for e in audit.list_entries(records, administrator, patient_id=new.id)
            ] == ["import"]
            assert patients.add_patient(records, administrator, identifiers).id == new.id + 1


@pytest.mark.parametrize("clinic", ["sqlite"], indirect=True)
def test_a_transformed_copy_of_another_patients_image_is_rejected(
    clinic, embryologist, create_cycle, data
):
    files = sorted((data / "blastocysts" / "stork-a").glob("*.jpg"))[:4]
    original_image, *others = (read_image(file).grey for file in files)
    first, second = create_cycle("P1"), create_cycle("P2")

    def analysed(cycle, *images):
        files = [
            (f"E{n}.jpg", cv2.imencode(".jpg", i, [1, 70])[1].tobytes())
            for n, i in enumerate(images)
        ]
        job = uploads.add_upload(clinic, embryologist, cycle.id, files)
        create_worker(clinic).run_pending_jobs()
        return job_queue.get_job(clinic, embryologist, job.id)

    original = analysed(first, original_image)
    copies = (
        original_image // 5 * 4,
        cv2.pyrDown(original_image),
        original_image[20:, :-30],
        np.rot90(original_image)[::-1].copy(),
    )
    for copy in copies:
        stopped = analysed(second, copy)
        assert stopped.state == "failed"
        assert ("(number P1)" in stopped.message) is True
    assert cohorts.get_cohort(clinic, embryologist, second.id).embryos == ()
    assert analysed(second, *others).state == analysed(first, original_image[5:]).state == "done"
    for upload in uploads.list_uploads(clinic, embryologist, original.cycle_id):
        uploads.withdraw_upload(clinic, embryologist, upload.id, "Wrong patient")
    assert analysed(second, original_image).state == "done"


def test_a_merge_without_birth_dates_checks_names_and_ages(clinic, administrator):
    rows = {
        "patient": ["A", "B", "C", "D", "E"],
        "name": ["Ida Berg", "Eva Berg", None, "berg ida", None],
        "born": ["1990-01-01", None, None, None, None],
        "date": [f"2020-0{month}-15" for month in range(1, 6)],
        "age": [30, 30, 41, 30, 30],
    }
    import_table(clinic, administrator, open_table(rows))
    for source_id, into, message_pattern in (
        (2, "A", "A is Ida Berg"),
        (3, "A", "ages"),
        (3, "E", "ages"),
    ):
        with pytest.raises(Conflict, match=message_pattern):
            corrections.merge_patients(clinic, administrator, source_id, 1, into, "Mistyped")
    for source_id in (4, 5):
        corrections.merge_patients(clinic, administrator, source_id, 1, "A", "Twice")
    assert len(patients.get_chart(clinic, administrator, 1).cycles) == 3


def test_a_removed_embryo_remains_only_in_the_audit_trail(
    clinic, embryologist, administrator, create_cycle, stills
):
    cycle = create_cycle()
    job = uploads.add_upload(clinic, embryologist, cycle.id, stills[:2])
    create_worker(clinic).run_pending_jobs()
    invalid, right = sorted(
        cohorts.get_cohort(clinic, embryologist, cycle.id).embryos, key=lambda e: e.embryo
    )
    invalid = review.confirm_values(
        clinic, embryologist, invalid.id, 1, {"grade": "4AA"}, proposal_id=invalid.proposal.id
    )
    corrections.remove_embryo(
        clinic, embryologist, invalid.id, invalid.version, "Photographed twice"
    )
    uploads.rerun_analysis(clinic, embryologist, job.payload["upload_id"])
    create_worker(clinic).run_pending_jobs()
    assert [e.embryo for e in cohorts.get_cohort(clinic, embryologist, cycle.id).embryos] == ["E2"]
    assert export_table(clinic, administrator, identified=True)["embryo"].to_list() == ["E2"]
    with clinic.begin_read(administrator) as tx:
        assert list_confirmed_examples(tx) == []
    (entry,) = (e for e in audit.list_entries(clinic, administrator) if e.action == "remove embryo")
    assert entry.changes["grade"] == "4AA"
    assert entry.reason == "Photographed twice"

    details = {"transfer_date": cycle.date, "stage": "blastocyst"}
    with pytest.raises(NotFound, match="was removed"):
        transfers.record_transfer(
            clinic, administrator, cycle.id, {invalid.id: invalid.version + 1}, details, "x"
        )
    tested = review.add_embryo(clinic, embryologist, cycle.id, {"embryo": "E1", "pgt": "aneuploid"})
    assert tested.grade is None
    with pytest.raises(Conflict, match="PGT result"):
        corrections.remove_embryo(clinic, embryologist, tested.id, 1, "Error")
    transfers.record_transfer(clinic, administrator, cycle.id, {right.id: 1}, details, "Her wish")
    with pytest.raises(Conflict, match="part of a transfer"):
        corrections.remove_embryo(clinic, embryologist, right.id, 2, "Error")
    uploads.withdraw_upload(clinic, embryologist, job.payload["upload_id"], "Error")
