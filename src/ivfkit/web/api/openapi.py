"""Request types and the OpenAPI document.

The schemas come from msgspec, which also encodes the responses. FastAPI's `response_model`
is not used, because Pydantic cannot build schemas for the cohort and embryo types.
"""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from starlette.responses import Response

from ivfkit.domain.columns import Column

# Filled in on demand by one msgspec call: separate calls would merge classes with the same name.
_PENDING_SCHEMAS: list[tuple[Any, dict[str, Any]]] = []


# Generated clients use the class name, which is the name of the schema.
class Refusal(msgspec.Struct):
    """An error response. `problems` maps each invalid field to its error message."""

    error: str
    problems: dict[str, str]


def define_body_type(name: str, columns: Mapping[str, Column], **extra: Any) -> Any:
    """Return a Struct with optional `columns`, and `extra` fields as type or (type, default)."""
    fields: list[Any] = [
        (key, *spec) if isinstance(spec, tuple) else (key, spec) for key, spec in extra.items()
    ]
    for key, column in columns.items():
        metadata = msgspec.Meta(description=_describe_column(column))
        cell_type = Annotated[str | int | float | bool | None, metadata]
        fields.append((key, cell_type | msgspec.UnsetType, msgspec.UNSET))
    return msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)


def get_set_fields(body: Any, columns: Mapping[str, Column]) -> dict[str, Any]:
    return {name: value for name in columns if (value := getattr(body, name)) is not msgspec.UNSET}


def _describe_column(column: Column) -> str:
    if column.kind == "category":
        return f"One of {', '.join(column.levels)}"
    if column.low is not None and column.high is not None:
        return f"{column.low:g} to {column.high:g} {column.unit}".strip()
    return {"flag": "true or false", "date": "YYYY-MM-DD"}.get(column.kind, "Text")


def _describe_json(json_type: Any) -> dict[str, Any]:
    _PENDING_SCHEMAS.append((json_type, schema := dict[str, Any]()))
    return {"application/json": {"schema": schema}}


def _describe_form(file_field: str, *text_fields: str) -> dict[str, Any]:
    file = {"type": "string", "format": "binary"}
    properties = {file_field: {"type": "array", "items": file} if file_field == "files" else file}
    properties |= {name: {"type": "string"} for name in text_fields}
    schema = {"type": "object", "required": [file_field], "properties": properties}
    return {"multipart/form-data": {"schema": schema}}


def describe_route(
    returns: Any, *, body: Any = None, form: Sequence[str] = (), status: int = 200
) -> dict[str, Any]:
    """Return route keywords. `returns` is a type or a media type; `form[0]` is the file field."""
    content = {returns: {}} if isinstance(returns, str) else _describe_json(returns)
    responses = {
        status: {"description": "Success", "content": content},
        422: {"description": "Invalid input", "content": _describe_json(Refusal)},
        "default": {"description": "Error", "content": _describe_json(Refusal)},
    }
    extra: dict[str, Any] = {"security": [{"token": []}]}
    if body or form:
        request_content = _describe_json(body) if body else _describe_form(*form)
        extra["requestBody"] = {"required": True, "content": request_content}
    keywords = {"status_code": status, "responses": responses, "openapi_extra": extra}
    return keywords | {"response_class": Response}


def build_openapi_document(app: FastAPI) -> dict[str, Any]:
    schemas, components = msgspec.json.schema_components(
        [json_type for json_type, _ in _PENDING_SCHEMAS],
        ref_template="#/components/schemas/{name}",
        schema_hook=lambda cls: {"type": "string" if cls is Path else "null"},
    )
    for (_, placeholder), schema in zip(_PENDING_SCHEMAS, schemas, strict=True):
        placeholder.update(schema)
    document = get_openapi(title="ivfkit workbench", version=version("ivfkit"), routes=app.routes)
    security_schemes = {"token": {"type": "http", "scheme": "bearer"}}
    return document | {"components": {"schemas": components, "securitySchemes": security_schemes}}
