"""The JSON API returns the same results as the CLI and the Python functions."""

import json
import re
from datetime import date, timedelta

import pytest

import ivfkit
from ivfkit.io.json_encoding import iter_json_chunks
from ivfkit.synthetic.tables.laboratory import simulate_cycles


def convert_to_json(result):
    return json.loads(b"".join(iter_json_chunks(result)))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("counsel", {"age": 36, "oocytes": 9, "tubal": True, "previous_cycles": 1}),
        ("transfer", {"age": 33, "stage": "blastocyst", "embryos_available": 4}),
        ("scorecard", {"age": 34, "amh": "15 pmol/L", "bmi": 22.5}),
    ],
)
def test_counselling_matches_python_and_cli(workbench, cli, name, values):
    pairs = [(f"--{key.replace('_', '-')}", value) for key, value in values.items()]
    options = [argument for pair in pairs for argument in (pair[:1] if pair[1] is True else pair)]
    response = workbench.create_api_client("doctor").post(f"/{name}", json=values).json()
    assert response == convert_to_json(getattr(ivfkit, name)(**values))
    assert response == cli(name, *options, "--json").json


@pytest.mark.parametrize(
    ("name", "file", "values"),
    [
        ("validate", "roc_asah.csv", {"score": "s100b", "outcome": "outcome"}),
        ("meta", "dta_edge_k3.csv", {}),
        ("agreement", "kappa_diagnoses.csv", {}),
        ("kpi", None, {}),
    ],
)
def test_table_analysis_matches_python_and_cli(workbench, cli, data, tmp_path, name, file, values):
    table = data / "reference" / file if file else tmp_path / "cycles.csv"
    if not file:
        simulate_cycles(60, date(2025, 6, 1), 200, 0).write_csv(table)
    options = [argument for key, value in values.items() for argument in (f"--{key}", value)]
    upload = {"file": (table.name, table.read_bytes())}
    response = (
        workbench.create_api_client("director").post(f"/{name}", data=values, files=upload).json()
    )
    assert response == convert_to_json(getattr(ivfkit, name)(table, **values))
    assert response == cli(name, table, *options, "--json").json
    page = workbench.sign_in("director").submit(f"/evidence/{name}", upload, **values)
    assert page.status_code == 200


def test_workflow_from_patient_to_outcome(clinic, start_workbench, cli, data):
    workbench, directory = start_workbench(clinic).add_staff(), data / "blastocysts" / "stork-a"
    api, day = workbench.create_api_client("embryologist"), date.today() - timedelta(5)
    identifiers = {"patient": "A-1", "name": "Ida Berg", "born": "1991-02-03"}
    patient = api.post("/patients", json=identifiers).json()
    values = {"date": str(day), "amh": "14.28 pmol/L"}
    cycle = api.post(f"/patients/{patient['id']}/cycles", json=values).json()
    assert cycle["values"]["amh"] == pytest.approx(2)
    files = [("files", (file.name, file.read_bytes())) for file in directory.glob("*.jpg")]
    job = api.post(f"/cycles/{cycle['id']}/uploads", files=files).json()
    workbench.wait_for_jobs()
    assert api.get(f"/jobs/{job['id']}").json()["state"] == "done"

    cohort, keys = api.get(f"/cycles/{cycle['id']}").json(), ("embryo", "status", "rank", "reason")
    rankings = (cohort["ranking"]["places"], convert_to_json(ivfkit.rank(directory)))
    rankings += (cli("rank", directory, "--json").json,)
    api_ranking, *other_rankings = (
        [[row[key] for key in keys] for row in ranking] for ranking in rankings
    )
    assert other_rankings == [api_ranking, api_ranking]

    embryo = cohort["embryos"][0]
    grade = {"version": embryo["version"], "grade": "4ab", "proposal_id": embryo["proposal"]["id"]}
    responses = [api.post(f"/embryos/{embryo['id']}/confirm", json=grade) for _ in range(2)]
    assert responses[0].json()["grade"] == "4AB"
    assert responses[1].status_code == 409
    transfer_body = {
        "embryo_versions": {embryo["id"]: responses[0].json()["version"]},
        "stage": "blastocyst",
    }
    transfer_body["transfer_date"] = str(date.today())
    transfer = api.post(f"/cycles/{cycle['id']}/transfers", json=transfer_body).json()
    api.patch(f"/transfers/{transfer['id']}", json={"version": 1, "pregnancy": True})
    assert api.get(f"/patients/{patient['id']}").json()["transfers"][0]["pregnancy"] is True
    assert api.get(f"/transfers/{transfer['id']}/report").content.startswith(b"%PDF")
    assert api.get("/patients", params={"q": "berg"}).json() == [patient]


def test_invalid_input_is_reported_and_cannot_reference_server_files(workbench, tmp_path):
    api, server_file = workbench.create_api_client(), tmp_path / "map.toml"
    server_file.write_text('patient = "Nr"')
    for body in ({"age": 30, "model": str(server_file)}, {"age": [30]}, [], {"age": "NaN"}, {}):
        assert api.post("/counsel", json=body).status_code == 422, body
    assert list(api.post("/counsel", json={"age": 300}).json()["problems"]) == ["age"]
    table = {"file": ("old cycles.csv", b"Nr,date,age\nP1,2024-01-31,340\n")}
    assert (
        "columns"
        in api.post("/import", files=table, data={"columns": str(server_file)}).json()["problems"]
    )
    error = api.post("/import", files=table, data={"columns": "patient=Nr"}).json()["error"]
    assert error.startswith("old cycles.csv: 1 cell cannot be used\n  row 2, age")
    for path in ("/patients/x", f"/patients/{10**30}", "/cycles/-1", "/jobs/7"):
        assert api.get(path).status_code == 404


def test_openapi_document_has_schemas_and_security_for_every_route(workbench):
    response = workbench.create_api_client("doctor").get("/openapi.json")
    paths, schemas = response.json()["paths"], response.json()["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', response.text)) <= set(schemas)
    operations = [operation for path in paths.values() for operation in path.values()]
    assert len({operation["operationId"] for operation in operations}) == len(operations) > 25
    assert all(operation["security"] == [{"token": []}] for operation in operations)
    assert "live_birth" in schemas["Counsel"]["properties"]
    assert "ng/mL" in json.dumps(schemas["NewCycle"]["properties"]["amh"])


def test_operation_ids_are_stable(workbench):
    paths = workbench.create_api_client().get("/openapi.json").json()["paths"]
    operation_ids = {op["operationId"] for path in paths.values() for op in path.values()}
    assert operation_ids == {
        *("add_cycle", "add_embryo", "add_patient", "agreement", "audit_trail"),
        *("confirm", "counsel", "edit_cycle", "edit_embryo", "edit_patient"),
        *("edit_transfer", "export_records", "find_patients", "get_chart", "get_cohort"),
        *("get_job", "get_worklist", "import_table", "keep_prediction", "kpi_of_records"),
        *("kpi_of_table", "merge_patient", "meta", "one_embryo_or_two", "override_order"),
        *("picture", "record_transfer", "report", "scorecard", "upload"),
        "validate",
    }
