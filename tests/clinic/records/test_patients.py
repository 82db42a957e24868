import stat
import threading
from datetime import date

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from ivfkit import InputError
from ivfkit.clinic import audit
from ivfkit.clinic.access import Permission
from ivfkit.clinic.db import schema
from ivfkit.clinic.errors import Conflict, InvalidFields, NotFound, StorageError
from ivfkit.clinic.records import patients, review
from ivfkit.clinic.records.worklist import get_worklist
from ivfkit.clinic.store import Clinic


def test_migrations_match_the_schema(clinic):
    with clinic.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_a_newer_format_is_refused(clinic):
    with clinic.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '99'")
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        Clinic(clinic.directory)


def test_the_data_directory_is_private_and_stores_its_database_url(
    clinic, create_cycle, embryologist
):
    create_cycle()
    clinic.directory.chmod(0o755)
    with Clinic(clinic.directory) as again:
        assert [p.patient for p in patients.search_patients(again, embryologist, "p1")] == ["P1"]
    modes = {
        stat.S_IMODE(p.stat().st_mode) & 0o077
        for p in (clinic.directory, *clinic.directory.iterdir())
    }
    assert modes == {0}


def test_a_nonempty_directory_is_rejected_and_unchanged(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match="other files"):
        Clinic(tmp_path, create=True)
    assert [p.name for p in tmp_path.iterdir()] == ["thesis.txt"]


def test_search_ignores_case_accents_and_word_order(clinic, create_cycle, embryologist):
    create_cycle("H-0042")
    patients.add_patient(
        clinic, embryologist, {"patient": "7", "name": "Zoe Other", "born": "1985-01-01"}
    )

    def search_numbers(text):
        return [p.patient for p in patients.search_patients(clinic, embryologist, text)]

    for text in (
        "mull",
        "SMITH zoe",
        "h-0042",
        "h00",
        "42",
        "23.04.1990",
        "1990-04-23",
        "müller-sm",
    ):
        assert search_numbers(text) == ["H-0042"], text
    assert search_numbers("zo") == ["H-0042", "7"]
    assert search_numbers("%") == search_numbers("") == search_numbers("zoe\x00 nobody") == []


def test_a_form_is_read_with_units_and_names_each_bad_field(clinic, create_cycle, embryologist):
    cycle = create_cycle(amh="14.28 pmol/L", date="2025-04-22", icsi="yes", oocytes="12")
    assert cycle.values["amh"] == pytest.approx(2)
    assert cycle.values["age"] == 34
    assert cycle.values["icsi"] is True
    assert cycle.values["oocytes"] == 12
    with pytest.raises(InvalidFields) as raised:
        patients.update_cycle(
            clinic, embryologist, cycle.id, 1, {"endometrium": "77", "bmi": "x", "hue": 1}
        )
    assert set(raised.value.problems) == {"endometrium", "bmi", "hue"}
    for invalid in ({"injected": 5, "icsi_2pn": 6}, {"age": 44}, {"operator": "a\x00b"}):
        with pytest.raises(InvalidFields):
            patients.update_cycle(clinic, embryologist, cycle.id, 1, invalid)
    transfer = patients.update_cycle(
        clinic, embryologist, cycle.id, 1, {"date": "2025-04-23", "amh": ""}
    )
    assert transfer.date == date(2025, 4, 23)
    assert transfer.values["age"] == 35
    assert transfer.values["amh"] is None
    patients.update_patient(clinic, embryologist, cycle.patient_id, 1, {"born": "1985-04-23"})
    assert patients.get_chart(clinic, embryologist, cycle.patient_id).cycles[0].values["age"] == 40
    with pytest.raises(NotFound):
        patients.get_chart(clinic, embryologist, 2**70)


def test_a_duplicate_patient_number_is_a_conflict(create_cycle):
    create_cycle("ab 1")
    with pytest.raises(Conflict):
        create_cycle("AB1")


def test_one_of_two_concurrent_edits_is_a_conflict(clinic, create_cycle, embryologist):
    embryo = review.add_embryo(clinic, embryologist, create_cycle().id, {"embryo": "E1"})
    start, saved, raised = threading.Barrier(2), [], []

    def confirm_grade(grade):
        start.wait()
        try:
            saved.append(
                review.confirm_values(
                    clinic, embryologist, embryo.id, embryo.version, {"grade": grade}
                )
            )
        except Conflict:
            raised.append(grade)

    threads = [threading.Thread(target=confirm_grade, args=(grade,)) for grade in ("4AA", "3BB")]
    for act in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            act(thread)
    assert len(saved) == 1
    assert len(raised) == 1
    assert review.get_embryo(clinic, embryologist, embryo.id).grade == saved[0].grade != raised[0]


def test_audit_entries_are_complete_and_append_only(
    clinic, create_cycle, embryologist, administrator
):
    cycle = create_cycle(oocytes=8)
    patients.update_cycle(clinic, embryologist, cycle.id, 1, {"oocytes": 9}, "recounted")
    audit_entries = audit.list_entries(clinic, administrator, patient_id=cycle.patient_id)
    assert audit_entries[0].by == "Eve"
    assert audit_entries[0].changes == {"oocytes": [8, 9]}
    assert audit_entries[0].reason == "recounted"
    wipe = (
        "TRUNCATE audit"
        if clinic.engine.name == "postgresql"
        else "REPLACE INTO audit SELECT * FROM audit"
    )
    for statement in ("DELETE FROM audit", "UPDATE audit SET reason = ''", wipe):
        with pytest.raises(sa.exc.DBAPIError, match="append-only"), clinic.engine.begin() as sql:
            sql.exec_driver_sql(statement)
    assert audit.list_entries(clinic, administrator, patient_id=cycle.patient_id) == audit_entries


def test_a_database_error_quotes_no_record(clinic, embryologist):
    with (
        pytest.raises(StorageError) as failure,
        clinic.begin_write(embryologist, Permission.EDIT) as tx,
    ):
        tx.insert_row(schema.patients, key=None, name="Secret Name")
    assert "Secret" not in str(failure.value)
    assert failure.value.__suppress_context__


def test_the_worklist_holds_cycles_in_culture_oldest_first(clinic, create_cycle, embryologist):
    for number, days in (("new", 1), ("done", 8), ("blast", 5), ("planned", -3)):
        create_cycle(number, days)
    assert [(i.patient.patient, i.day) for i in get_worklist(clinic, embryologist)] == [
        ("blast", 5),
        ("new", 1),
    ]
