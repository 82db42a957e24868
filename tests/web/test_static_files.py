import mimetypes

import pytest


@pytest.mark.parametrize(("suffix", "expected"), [(".js", "text/javascript"), (".css", "text/css")])
def test_media_type_ignores_the_system_registry(start_workbench, monkeypatch, suffix, expected):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    assert mimetypes.guess_file_type(f"workbench{suffix}")[0] == "text/plain"
    response = start_workbench().create_client().get(f"/static/workbench{suffix}")
    assert response.headers["content-type"] == f"{expected}; charset=utf-8"
