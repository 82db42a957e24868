"""A format-2 data directory and its backup open whole, and the JSON API keeps its contract."""

import csv
import re
import shutil
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx
import pytest

import ivfkit

FIXTURES = Path(__file__).parent / "fixtures"
PASSWORD = "synthetic clinic password"
TOKEN = "0SXMF6uwgsroqHalWX6c7snDNe5a3Mp1tbEE4DYx_rQ"  # of the synthetic clinic only
TIMEOUT_SECONDS = 120
ROUTES = {
    "patient": "/patients/7",
    "search": "/patients?q=Example",
    "cycle-with-images": "/cycles/7",
    "cycle-with-recording": "/cycles/8",
    "job": "/jobs/1",
}
PAGES = (
    *("/models", "/audit", "/exercises/1", "/quality/predictions", "/embryos/1"),
    *("/cycles/7/history", "/cycles/7/counsel", "/cycles/8", "/proposals/1/picture"),
)


@pytest.fixture(scope="module")
def server_url(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored") / "data"
    shutil.unpack_archive(FIXTURES / "data-directory.zip", directory)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-um", "ivfkit", "serve", "--data", directory, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
        try:
            url = f"http://127.0.0.1:{port}"
            assert any(url.encode() in line for line in server.stdout)
            yield url
        finally:
            server.kill()


@pytest.fixture(scope="module")
def api(server_url):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with httpx.Client(
        base_url=f"{server_url}/api/v1", headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False
    ) as client:
        yield client


def flatten_schema(schema, components, ancestors=()):
    """Return the properties and types of `schema`, without the names of its components."""
    if reference := schema.get("$ref"):
        if reference in ancestors:
            return {}
        component = components[reference.rpartition("/")[2]]
        return flatten_schema(component, components, (*ancestors, reference))
    types = schema.get("type", [])
    flat = {f"type:{name}": {} for name in ([types] if isinstance(types, str) else types)}
    flat |= {f"enum:{value}": {} for value in schema.get("enum", ())}
    for name, child in schema.get("properties", {}).items():
        flat[name] = flatten_schema(child, components, ancestors)
    children = [schema.get("items"), schema.get("additionalProperties")]
    for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
        children += schema.get(keyword, ())
    for child in children:
        if isinstance(child, dict):
            flat = merge_trees(flat, flatten_schema(child, components, ancestors))
    return flat


def merge_trees(left, right):
    return left | {key: merge_trees(left.get(key, {}), tree) for key, tree in right.items()}


def describe_operation(operation, components):
    def describe_content(message):
        return {
            media_type: flatten_schema(content.get("schema", {}), components)
            for media_type, content in message.get("content", {}).items()
        }

    return {
        "query": {p["name"]: {} for p in operation.get("parameters", ()) if p["in"] == "query"},
        "request": describe_content(operation.get("requestBody", {})),
        "responses": {code: describe_content(r) for code, r in operation["responses"].items()},
    }


def test_openapi_document_keeps_its_routes_and_fields(api, snapshot):
    document = api.get("/openapi.json").raise_for_status().json()
    operations = {
        f"{method} {re.sub(r'{\w+}', '{id}', path)}": describe_operation(
            operation, document["components"]["schemas"]
        )
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }
    assert snapshot.compare(operations, masked_keys=()) == []


@pytest.mark.parametrize("name", ROUTES)
def test_stored_record_is_served_unchanged(name, api, snapshot):
    response = api.get(ROUTES[name]).raise_for_status()
    assert snapshot.compare(response.json()) == []


def test_stored_active_model_is_used(api, snapshot):
    response = api.post("/counsel", json={"age": 36, "oocytes": 9}).raise_for_status()
    assert snapshot.compare(response.json()) == []


def test_stored_password_signs_in_and_pages_render(server_url):
    with httpx.Client(base_url=server_url, timeout=TIMEOUT_SECONDS, trust_env=False) as client:
        client.post("/sign-in", data={"name": "Ann", "password": PASSWORD})
        statuses = {page: client.get(page).status_code for page in PAGES}
    assert statuses == dict.fromkeys(PAGES, 200)


@pytest.mark.parametrize("source", ["data-directory", "backup"])
@pytest.mark.usefixtures("stored_files")
def test_stored_records_export_unchanged(source, cli, snapshot):
    if source == "backup":
        ivfkit.restore("backup.zip", data="data")
    else:
        with zipfile.ZipFile("data-directory.zip") as archive:
            archive.extractall("data")
    result = cli("export", "out.csv", "--identified", "--data", "data")
    assert result.status == 0, result.err
    with Path("out.csv").open(encoding="utf-8-sig") as file:
        assert snapshot.compare(list(csv.DictReader(file))) == []
