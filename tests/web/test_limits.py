"""The nesting, field and concurrency limits in docs/limits.md."""

from ivfkit.clinic.access import SYSTEM
from ivfkit.clinic.jobs import job_queue
from ivfkit.clinic.media import uploads
from ivfkit.web import dependencies


def test_upload_path_depth_is_limited_to_16(workbench):
    api, url = workbench.create_api_client(), f"/cycles/{workbench.add_cycle().id}/uploads"
    responses = [
        api.post(url, files={"files": ("a/" * depth + "E1.png", b"x")}) for depth in (16, 17)
    ]
    assert [response.status_code for response in responses] == [202, 413]
    assert "16" in responses[1].json()["error"]


def test_nested_json_is_rejected(workbench):
    api = workbench.create_api_client()
    for depth in (1, 200_000):
        for field in ("patient", "unknown"):
            body = f'{{"{field}": {"[" * depth}{"]" * depth}}}'
            assert api.post("/patients", content=body).status_code == 422


def test_body_is_limited_to_1000_fields_and_1_mib(workbench):
    browser = workbench.sign_in("doctor")
    assert browser.submit("/counsel", age=35, x=[1] * 998).status_code == 200
    assert browser.submit("/counsel", age=35, x=[1] * 999).status_code == 413
    assert (
        workbench.create_api_client().post("/counsel", content=b" " * (2**20 + 1)).status_code
        == 413
    )


def test_third_large_request_is_throttled_without_blocking_others(workbench, monkeypatch):
    monkeypatch.setattr(dependencies, "_SLOT_TIMEOUT_SECONDS", 1)
    api, slots = workbench.create_api_client(), workbench.server.state.large_request_slots
    with slots:
        for _ in range(2):  # a failed request also releases its slot
            assert api.post("/meta", files={"file": ("t.csv", "x")}).status_code == 422
        assert api.get("/export").status_code == 200
        with slots:
            response = api.get("/export")
            assert response.status_code == 429
            assert response.headers["Retry-After"] == "1"
            assert api.get("/worklist").status_code == 200


def test_full_job_queue_rejects_upload_atomically(workbench, monkeypatch):
    monkeypatch.setattr(job_queue, "MAX_QUEUED_JOBS", 2)
    monkeypatch.setattr(workbench.server.state.worker, "_claim_job", lambda kind: None)
    api, cycle = workbench.create_api_client(), workbench.add_cycle()
    responses = [
        api.post(f"/cycles/{cycle.id}/uploads", files={"files": ("a.png", content)})
        for content in "xyz"
    ]
    assert [response.status_code for response in responses] == [202, 202, 429]
    assert len(uploads.list_uploads(workbench.clinic, SYSTEM, cycle.id)) == 2
    assert len(list(workbench.clinic.blobs.directory.glob("??/*"))) == 2
