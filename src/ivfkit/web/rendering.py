"""HTML pages, embedded reports, and JSON and file responses."""

import base64
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import date, datetime
from functools import partial

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from ivfkit.clinic import fields
from ivfkit.clinic.access import Permission
from ivfkit.clinic.records.embryos import Embryo
from ivfkit.clinic.records.transfer_report import format_date
from ivfkit.domain.errors import InputError
from ivfkit.io.image_discovery import make_natural_sort_key
from ivfkit.io.json_encoding import iter_json_chunks
from ivfkit.io.tables.writer import encode_table
from ivfkit.reports.document import Document, Figure
from ivfkit.reports.html import render_template
from ivfkit.reports.layout import build_template_context
from ivfkit.reports.natural_frequencies import format_per_100
from ivfkit.web.labels import format_input_value, get_field_label, get_option_label
from ivfkit.web.request_body import MAX_MODEL_BYTES, MAX_TABLE_BYTES
from ivfkit.web.state import get_app_state

_MEDIA_TYPES = {
    "pdf": "application/pdf",
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


def _sort_by_label(embryos: Iterable[Embryo]) -> list[Embryo]:
    return sorted(embryos, key=lambda embryo: make_natural_sort_key(embryo.embryo))


def _format_datetime(timestamp: datetime) -> str:
    local_time = timestamp.astimezone()
    return f"{format_date(local_time.date())}, {local_time:%H:%M}"


def _render_image_tag(figure: Figure) -> str:
    """Return `figure` as an <img>, because the Content-Security-Policy forbids inline styles."""
    svg = base64.b64encode(figure.draw().encode()).decode()
    return f'<img alt="" src="data:image/svg+xml;base64,{svg}">'


def _render_report(document: Document) -> Markup:
    blocks = [
        replace(block, draw=partial(_render_image_tag, block)) if type(block) is Figure else block
        for block in document.blocks
    ]
    variables = build_template_context(replace(document, blocks=blocks))
    return Markup(f'<div class="report">{render_template("blocks.html", **variables)}</div>')


_JINJA = Environment(
    loader=PackageLoader("ivfkit.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_JINJA.globals |= {"Permission": Permission, "today": date.today, "fields": fields}
_JINJA.globals |= {"MAX_TABLE_BYTES": MAX_TABLE_BYTES, "MAX_MODEL_BYTES": MAX_MODEL_BYTES}
_FORMATTERS = (format_date, _format_datetime, format_per_100, format_input_value)
for _filter in (*_FORMATTERS, get_field_label, get_option_label, _render_report, _sort_by_label):
    _JINJA.filters[_filter.__name__.lstrip("_")] = _filter


def render_page(request: Request, name: str, status: int = 200, /, **values: object) -> Response:
    """Return template `name` rendered with `values` and `ctx`, which is None if signed out."""
    ctx, clinic = getattr(request.state, "context", None), get_app_state(request).clinic
    values = {"ctx": ctx, "synthetic": clinic.synthetic, "patient": None} | values
    return HTMLResponse(_JINJA.get_template(name).render(values), status)


def build_json_response(result: object, status: int = 200) -> Response:
    return Response(b"".join(iter_json_chunks(result)), status, media_type="application/json")


def build_jpeg_response(content: bytes) -> Response:
    return Response(content, media_type="image/jpeg")


def build_download_response(content: bytes, filename: str) -> Response:
    """Return `content` as an attachment. `filename` is not escaped, so it holds no user input."""
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[filename.rpartition(".")[2]])


def build_table_response(get_frame: Callable[[], pl.DataFrame], stem: str, suffix: str) -> Response:
    """Return a CSV or Excel download. `get_frame` is called only if `suffix` is valid."""
    if suffix not in ("csv", "xlsx"):
        raise InputError("The file format must be csv or xlsx.")
    return build_download_response(encode_table(get_frame(), f".{suffix}"), f"{stem}.{suffix}")
