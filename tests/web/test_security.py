import errno
import logging
import os
import shutil
import socket
import ssl
import stat
import subprocess
from datetime import timedelta
from types import SimpleNamespace

import pytest

from ivfkit.clinic import audit, sessions, users
from ivfkit.clinic.access import SYSTEM
from ivfkit.clinic.db import schema
from ivfkit.clinic.errors import DISK_FULL
from ivfkit.clinic.media import uploads
from ivfkit.clinic.records import patients
from ivfkit.domain.errors import InputError
from ivfkit.web import request_body
from ivfkit.web.app import create_app

INJECTION_TEXT = '<img src=x onerror=alert(1)>"{{7*7}}#read("x")'


def test_telemetry_is_disabled_regardless_of_environment(monkeypatch):
    monkeypatch.setenv("FASTAPI_OTEL_AUTO_CONFIGURE", "true")
    app = create_app(SimpleNamespace())
    # FastAPI merges in its defaults, so a new option that is enabled by default fails this test.
    options = app._telemetry
    assert options["auto_configure"] is False
    assert not any(options.values())


def list_blob_files(workbench):
    return [path for path in workbench.clinic.blobs.directory.rglob("*") if path.is_file()]


def test_setup_requires_code_and_runs_once(start_workbench):
    workbench = start_workbench()
    client, code = workbench.create_client(), workbench.server.setup_url.partition("=")[2]
    assert client.get("/", follow_redirects=True).url.path == "/setup"
    assert code not in client.get("/setup").text
    form = {"name": "Ann", "password": workbench.password, "again": workbench.password}
    codes = [client.post("/setup", data=form | {"code": c}).status_code for c in ("", code, code)]
    assert codes == [403, 303, 403]
    assert [user.name for user in users.list_users(workbench.clinic, SYSTEM)] == ["Ann"]
    assert stat.S_IMODE(workbench.clinic.directory.stat().st_mode) == 0o700


def test_sign_in_is_throttled_and_redirects_only_to_local_paths(workbench):
    client, form = workbench.create_client(), {"name": "doctor", "password": workbench.password}
    for next_url, expected in (("/counsel", "/counsel"), ("//example.invalid", "/"), ("/\\x", "/")):
        response = client.post("/sign-in", data=form | {"next": next_url})
        assert response.headers["location"] == expected
    for flag in ("HttpOnly", "SameSite=strict", "Max-Age=43200"):
        assert flag in response.headers["set-cookie"]
    attempts = [client.post("/sign-in", data=form | {"password": "wrong"}) for _ in range(6)]
    assert [attempt.status_code for attempt in attempts] == [401] * 5 + [429]
    assert int(attempts[-1].headers["retry-after"]) > 0


def test_polling_does_not_extend_session_and_sign_out_revokes_it(workbench, monkeypatch):
    idle, signing_out, start = (
        workbench.sign_in("doctor"),
        workbench.sign_in("director"),
        schema.get_utc_now(),
    )
    copied = workbench.create_client(cookies=dict(signing_out.cookies))
    signing_out.submit("/sign-out")
    assert copied.get("/").status_code == 303
    for minutes, status in ((20, 204), (31, 303)):
        monkeypatch.setattr(schema, "get_utc_now", lambda m=minutes: start + timedelta(minutes=m))
        assert idle.get("/session", headers={"X-Unattended": "1"}).status_code == status


def test_unknown_host_is_rejected_and_security_headers_are_set(workbench):
    client = workbench.sign_in("doctor")
    for host in ("example.invalid", "127.0.0.1.example.invalid", "localhost@example.invalid"):
        assert client.get("/", headers={"Host": host}).status_code == 400
    for path in ("/", "/nothing", "/api/v1/worklist", "/proposals/1/picture"):
        headers = client.get(path).headers
        assert headers["cache-control"] == "no-store"
        assert headers["content-security-policy"].startswith("default-src 'none'")
        assert "unsafe" not in headers["content-security-policy"]
    assert [client.get(p).status_code for p in ("/docs", "/redoc", "/openapi.json")] == [404] * 3


@pytest.mark.parametrize("options", [["--host", "0.0.0.0"], ["--name", "lab.example"]])
def test_remote_access_requires_tls(cli, tmp_path, monkeypatch, options):
    monkeypatch.setattr(
        socket, "create_server", lambda *_, **__: pytest.fail("A socket was opened")
    )
    result = cli("serve", "--data", tmp_path / "data", *options)
    assert result.status == 2
    assert "needs TLS" in result.err
    assert list(tmp_path.iterdir()) == []


def test_certificate_enables_tls_and_secure_cookie(start_workbench, find_program, tmp_path):
    pem, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    command = [find_program("openssl"), *request.split(), "-out", pem, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    with pytest.raises(InputError, match="certificate or its key"):
        start_workbench(certificate=key, key=pem)
    shutil.rmtree(tmp_path / "data")
    workbench = start_workbench(certificate=pem, key=key).add_staff()
    client = workbench.sign_in("doctor", verify=ssl.create_default_context(cafile=pem))
    (cookie,) = client.cookies.jar
    assert workbench.url[:6] == "https:"
    assert cookie.secure is True
    assert cookie.name[:7] == "__Host-"


def test_second_server_on_same_directory_is_rejected(workbench, start_workbench):
    with pytest.raises(InputError, match="already running"):
        start_workbench(workbench.clinic)


def test_user_text_is_escaped_in_pages_and_report(workbench, find_program):
    cycle, api = (
        workbench.add_cycle(
            INJECTION_TEXT, INJECTION_TEXT * 4, cycle=INJECTION_TEXT, operator=INJECTION_TEXT
        ),
        workbench.create_api_client(),
    )
    for number in range(10):
        embryo = api.post(
            "/cycles/1/embryos", json={"embryo": f"{number}{INJECTION_TEXT * 4}"}
        ).json()
    ranking_id = api.get("/cycles/1").json()["ranking"]["id"]
    reason = (INJECTION_TEXT + " ") * 40
    api.post(
        "/cycles/1/order",
        json={"ranking_id": ranking_id, "first": [embryo["id"]], "reason": reason},
    )
    transfer = {"embryo_versions": dict.fromkeys(range(1, 11), 1), "stage": "blastocyst"}
    transfer |= {
        "transfer_date": str(cycle.date),
        "transfer_operator": INJECTION_TEXT,
        "reason": reason,
    }
    assert api.post("/cycles/1/transfers", json=transfer).status_code == 201
    browser = workbench.sign_in("administrator")
    tabs = [f"/cycles/1{tab}" for tab in ("", "/details", "/history", "/transfers", "/counsel")]
    for path in ("/", "/patients?q=img", "/patients/1", "/embryos/1", "/audit", *tabs):
        text = browser.get(path).text
        assert "&lt;img src=x" in text, path
        assert "<img src=x" not in text, path
    pdf = browser.get("/transfers/1/report").content
    text = subprocess.check_output([find_program("pdftotext"), "-", "-"], input=pdf).decode()
    assert text.count("\f") == 1
    assert "onerror" in text
    assert "Witness" in text


def test_log_contains_no_patient_data(workbench, caplog, monkeypatch):
    def raise_with_patient_data(*_):
        raise ValueError(patients.search_patients(workbench.clinic, SYSTEM, "P1"))

    caplog.set_level(logging.INFO)
    caplog.set_level(logging.WARNING, "httpx")
    caplog.handler.setLevel(logging.INFO)
    workbench.add_cycle(name="Ida Secret")
    browser = workbench.sign_in("doctor")
    assert "Ida Secret" in browser.get("/patients?q=Secret").text
    monkeypatch.setattr(patients, "get_chart", raise_with_patient_data)
    response = browser.get("/patients/1")
    assert response.status_code == 500
    assert "ValueError" in caplog.text
    assert "Secret" not in caplog.text + response.text


def test_repeated_views_are_audited_once(workbench):
    workbench.add_cycle()
    browser = workbench.sign_in("doctor")
    for path in ("/patients/1", "/cycles/1", "/cycles/1/details"):
        browser.get(path)
    workbench.create_api_client("director").get("/patients/1")
    workbench.server.state.access_log.flush()
    views = [
        e.by
        for e in audit.list_entries(workbench.clinic, SYSTEM, patient_id=1)
        if e.action == "view"
    ]
    assert views == ["director", "doctor"]


def test_oversized_upload_is_rejected_before_its_body_is_read(workbench):
    api, port = workbench.create_api_client(), int(workbench.url.rpartition(":")[2])
    request_head = (
        "POST /api/v1/cycles/1/uploads HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: {api.headers['Authorization']}\r\nContent-Length: {9 << 30}\r\n"
        "Content-Type: multipart/form-data; boundary=b\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", port), timeout=120) as connection:
        connection.sendall(request_head.encode())
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert api.post("/patients", content=iter([b" " * (1 << 20), b"{}"])).status_code == 413


def test_rejected_upload_leaves_no_files(workbench, monkeypatch):
    api, first, second = (
        workbench.create_api_client(),
        workbench.add_cycle(),
        workbench.add_cycle("P2"),
    )
    api.post(f"/cycles/{first.id}/uploads", files={"files": ("a.png", b"duplicate")})
    workbench.wait_for_jobs()
    url, before, new_file = (
        f"/cycles/{second.id}/uploads",
        list_blob_files(workbench),
        ("files", ("b.png", b"new")),
    )
    truncated_body = (
        b'--b\r\nContent-Disposition: form-data; name="files"; filename="b.png"\r\n\r\nhal'
    )
    monkeypatch.setattr(request_body, "MAX_FILES", 2)
    responses = [
        api.post(url, files=[new_file, ("files", ("a.png", b"duplicate"))]),
        api.post(url, files=[new_file, ("files", ("../a.png", b"x"))]),
        api.post(url, files=[new_file, ("files", ("empty.png", b""))]),
        api.post(
            url, content=truncated_body, headers={"Content-Type": "multipart/form-data; boundary=b"}
        ),
        api.post(url, files=[new_file] * 3),
    ]
    assert [response.status_code for response in responses] == [409, 422, 422, 422, 413]
    workbench.wait_until(lambda: not list(workbench.clinic.blobs.directory.glob(".*")))
    assert list_blob_files(workbench) == before
    assert uploads.list_uploads(workbench.clinic, SYSTEM, second.id) == ()


def test_full_disk_returns_507_and_records_stay_readable(workbench, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    browser, url = workbench.sign_in("embryologist"), f"/cycles/{workbench.add_cycle().id}/uploads"
    for target, name, replacement in (
        (os, "fsync", raise_disk_full),
        (shutil, "disk_usage", _report_low_disk_space),
    ):
        monkeypatch.setattr(target, name, replacement)
        response = browser.submit(url, {"files": ("a.png", b"x")})
        assert response.status_code == 507
        assert response.json()["error"] == DISK_FULL
    assert browser.get("/cycles/1").status_code == 200


def _report_low_disk_space(_):
    return SimpleNamespace(free=1 << 20)


def test_withdrawn_upload_and_revoked_token_are_inaccessible(workbench, stills):
    api, browser = workbench.create_api_client(), workbench.sign_in("embryologist")
    api.post(f"/cycles/{workbench.add_cycle().id}/uploads", files={"files": stills[0]})
    workbench.wait_for_jobs()
    paths = [f"/proposals/1/{part}" for part in ("picture", "reel", "frames/0/0")]
    assert [browser.get(path).status_code for path in paths] == [200] * 3
    browser.submit("/uploads/1/withdraw", reason="Wrong patient")
    assert [browser.get(path).status_code for path in paths] == [404] * 3
    sessions.revoke_token(
        workbench.clinic, SYSTEM, sessions.list_tokens(workbench.clinic, SYSTEM)[0].id
    )
    assert api.get("/worklist").status_code == 401
