import zipfile
from datetime import date

import polars as pl
import pytest

from ivfkit import InputError
from ivfkit.api.clinic.jobs import create_worker
from ivfkit.clinic import users
from ivfkit.clinic.db import schema
from ivfkit.clinic.exchange import backup
from ivfkit.clinic.exchange.exporter import export_table
from ivfkit.clinic.exchange.importer import ImportCounts, import_table
from ivfkit.clinic.media import proposals, uploads
from ivfkit.clinic.records import cohorts, patients
from ivfkit.clinic.store import Clinic
from ivfkit.io.tables.reader import BadCellsError, open_table

SHEET = """Patient ID;Patient name;DOB;OPU date;Embryologist;AMH (pmol/L);\
Embryo;Grade;Fate;ET date;Live birth;Comment
0017;Zoë Müller;23.04.1990;14.03.2024;Kim;14,28;zm-1;4aa;transferred;19.03.2024;yes;nice
0017;ZOË\xa0Müller;23.04.1990;14.03.2024;Kim;14,28;zm-2;4BB;frozen;19.03.2024;yes;
0017;;;14.03.2024;;;zm-3;2;frozen;;;
0018;=Ada;15.01.1985;20.05.2024;Lee;;;;;;;
"""


@pytest.fixture
def open_sheet(tmp_path):
    def opened(text=SHEET):
        (path := tmp_path / "lab.csv").write_text(text, encoding="utf-8")
        return open_table(path)

    return opened


def test_an_import_previews_saves_and_is_safe_to_repeat(clinic, administrator, open_sheet):
    empty = backup.compute_fingerprint(clinic, administrator)
    preview = import_table(clinic, administrator, open_sheet(), preview=True)
    assert backup.compute_fingerprint(clinic, administrator) == empty
    assert [
        c.added for c in (preview.patients, preview.cycles, preview.transfers, preview.embryos)
    ] == [2, 2, 1, 3]
    assert preview.ignored_columns == ("Comment",)
    assert import_table(clinic, administrator, open_sheet()).embryos == preview.embryos
    saved = backup.compute_fingerprint(clinic, administrator)
    assert import_table(clinic, administrator, open_sheet()).embryos == ImportCounts(0, 0, 3)
    assert backup.compute_fingerprint(clinic, administrator) == saved
    chart = patients.get_chart(
        clinic, administrator, patients.search_patients(clinic, administrator, "muller")[0].id
    )
    (cycle,), (transfer,) = chart.cycles, chart.transfers
    assert chart.patient.patient == "0017"
    assert cycle.date == date(2024, 3, 14)
    assert cycle.values["age"] == 33
    assert cycle.values["amh"] == pytest.approx(2)
    assert transfer.embryos_transferred == 1
    assert transfer.live_birth is True
    assert (
        patients.add_cycle(clinic, administrator, chart.patient.id, {"date": "2025-01-20"}).id == 3
    )


@pytest.mark.parametrize(
    ("old", "new", "row"),
    [
        ("4BB", "good", 3),
        ("Kim;14,28;zm-2", "Lee;14,28;zm-2", 3),
        ("20.05.2024", "", 5),
        ("zm-3", "", 4),
        ("0018", "```", 5),
    ],
)
def test_one_bad_cell_stops_the_whole_import(tmp_path, administrator, open_sheet, old, new, row):
    with Clinic(tmp_path / "clinic", create=True) as clinic:
        with pytest.raises(BadCellsError) as raised:
            import_table(clinic, administrator, open_sheet(SHEET.replace(old, new)))
        assert [cell.row for cell in raised.value.cells] == [row]
        assert export_table(clinic, administrator).is_empty()


def test_stored_values_change_only_on_request_and_identity_and_grades_never(
    clinic, administrator, open_sheet
):
    import_table(clinic, administrator, open_sheet())
    with pytest.raises(BadCellsError, match="update option"):
        import_table(clinic, administrator, open_sheet(SHEET.replace("Lee", "Max")))
    (change,) = import_table(
        clinic, administrator, open_sheet(SHEET.replace("Lee", "Max")), update=True
    ).changes
    assert change.patient == "0018"
    assert change.old == "Lee"
    assert change.new == "Max"
    for old, new in (("=Ada", "Someone Else"), ("4BB", "4AA")):
        with pytest.raises(BadCellsError, match="differs from the record"):
            import_table(clinic, administrator, open_sheet(SHEET.replace(old, new)), update=True)


def test_importing_pgt_results_stores_the_previous_ranking(clinic, administrator, open_sheet):
    import_table(clinic, administrator, open_sheet())
    import_table(
        clinic,
        administrator,
        open_sheet("patient,date,embryo,pgt\n0017,2024-03-14,ZM-2,aneuploid\n"),
    )
    firsts = [
        ranking.places[0].embryo for ranking in cohorts.list_rankings(clinic, administrator, 1)
    ]
    assert firsts == ["zm-3", "zm-2"]


def test_the_default_export_identifies_nobody(clinic, administrator, open_sheet):
    import_table(clinic, administrator, open_sheet())
    rows = export_table(clinic, administrator)
    for secret in ("0017", "Zo", "Ada", "1990", "03-14", "03-19", "Kim", "zm-"):
        assert secret not in rows.write_csv()
    transfer = rows.filter(pl.col("fate") == "transferred")
    assert transfer["year", "age", "days_to_transfer", "grade", "live_birth"].rows() == [
        (2024, 33, 5, "4AA", True)
    ]
    assert rows["live_birth"].count() == 1
    assert rows.height == 4
    assert export_table(clinic, administrator, by_cycle=True).height == 2


def test_export_import_backup_and_restore_round_trip(cli, tmp_path, open_sheet):
    open_sheet(SHEET.replace("=Ada", "Ada"))
    item, two, three = (("--data", tmp_path / name) for name in ("one", "two", "three"))
    assert cli("import", tmp_path / "lab.csv", *item, "--preview").out.startswith("Preview")
    assert not item[1].exists()
    assert cli("import", tmp_path / "lab.csv", *item, "--json").json["embryos"]["added"] == 3
    assert cli("export", tmp_path / "lab.csv", *item).status == 2
    assert cli("export", tmp_path / "a.xlsx", *item, "--identified").status == 0
    assert cli("import", tmp_path / "a.xlsx", *two).status == 0
    assert cli("backup", tmp_path / "b.zip", *two).status == 0
    assert cli("restore", tmp_path / "b.zip", *item).status == 2
    assert cli("restore", tmp_path / "b.zip", *three).status == 0
    for name, data in (("one.csv", item), ("three.csv", three)):
        cli("export", tmp_path / name, *data, "--identified")
    assert (tmp_path / "one.csv").read_bytes() == (tmp_path / "three.csv").read_bytes()


def dump_tables(clinic, actor):
    with clinic.begin_read(actor) as tx:
        tables = schema.metadata.sorted_tables
        return {t.name: list(map(dict, tx.fetch_all(t.select().order_by(t.c.id)))) for t in tables}


def test_a_backup_restored_into_the_other_database_equals_its_source(
    clinic, administrator, open_sheet, stills, postgres, tmp_path, fast_password_hasher
):
    import_table(clinic, administrator, open_sheet())
    users.add_first_administrator(clinic, "Ann", "correct horse battery")
    uploads.add_upload(clinic, administrator, 2, stills[:2])
    create_worker(clinic).run_pending_jobs()
    manifest = backup.write_backup(clinic, administrator, tmp_path / "b.zip")
    url = postgres() if clinic.engine.name == "sqlite" else None
    assert (
        backup.restore_backup(tmp_path / "b.zip", administrator, tmp_path / "copy", url) == manifest
    )
    with Clinic(tmp_path / "copy") as copy:
        assert copy.engine.name != clinic.engine.name
        assert dump_tables(copy, administrator) == dump_tables(clinic, administrator)
        files = [
            {p.name: p.read_bytes() for p in c.blobs.directory.glob("*/*")} for c in (copy, clinic)
        ]
        assert files[0] == files[1]
        assert (
            proposals.get_proposal_source(copy, administrator, 1)[1] / "E1.png"
        ).read_bytes() == stills[0][1]
        assert patients.add_cycle(copy, administrator, 1, {"date": "2025-01-20"}).id == 3


def test_a_damaged_backup_restores_nothing(tmp_path, administrator, open_sheet):
    with Clinic(tmp_path / "clinic", create=True) as clinic:
        import_table(clinic, administrator, open_sheet())
        backup.write_backup(clinic, administrator, tmp_path / "good.zip")
    with (
        zipfile.ZipFile(tmp_path / "good.zip") as good,
        zipfile.ZipFile(tmp_path / "edited.zip", "w") as edited,
    ):
        for name in good.namelist():
            edited.writestr(name, good.read(name).replace(b"4BB", b"4AA"))
    (tmp_path / "cut.zip").write_bytes((tmp_path / "good.zip").read_bytes()[:-200])
    for name in ("edited.zip", "cut.zip"):
        with pytest.raises(InputError, match="damaged"):
            backup.restore_backup(tmp_path / name, administrator, tmp_path / "copy")
    assert not any((tmp_path / "copy").iterdir())


def test_a_cycle_with_two_transfers_counts_once_in_the_indicators(cli, tmp_path):
    rows = [
        "patient,date,age,injected,icsi_2pn,transfer_date,stage,embryo,pgt,sacs",
        "A,2024-03-14,33,10,9,2024-03-19,blastocyst,1,,0",
        "A,2024-03-14,33,10,9,2024-06-19,blastocyst,2,,1",
        "B,2024-03-15,31,10,5,2024-03-20,blastocyst,1,,1",
        "C,2024-03-16,30,10,1,2024-05-20,blastocyst,1,euploid,1",
    ]
    (tmp_path / "lab.csv").write_text("\n".join(rows))
    data = ("--data", tmp_path / "data")
    assert cli("import", tmp_path / "lab.csv", *data).status == 0
    cli("export", tmp_path / "coded.csv", "--by-cycle", *data)
    cli("export", tmp_path / "named.xlsx", "--by-cycle", "--identified", *data)
    for source in (data, [tmp_path / "coded.csv"], [tmp_path / "named.xlsx"]):
        result = cli("kpi", *source, "--json").json["indicators"]
        assert {item["name"]: (item["numerator"], item["denominator"]) for item in result} == {
            "icsi_fertilisation": (14, 20),
            "implantation_blastocyst": (2, 3),
        }


def test_a_future_transfer_with_an_outcome_is_rejected(clinic, administrator, open_sheet):
    coming = SHEET.replace("19.03.2024", f"19.03.{date.today().year + 1}")
    with pytest.raises(BadCellsError, match=r"row 2, ET date.*in the future"):
        import_table(clinic, administrator, open_sheet(coming))
    assert (
        import_table(clinic, administrator, open_sheet(coming.replace("yes", ""))).transfers.added
        == 1
    )
