"""Matching of a table's headers to requested columns, and the user's column map."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import msgspec

from ivfkit.domain.columns import Column, name_key
from ivfkit.domain.errors import InputError
from ivfkit.io.files import parse_toml, read_settings_text
from ivfkit.io.tables.options import ColumnMap

_BRACKETS = re.compile(r"(.+?)\s*[(\[]([^()\[\]]*)[)\]]\W*")
_MAX_UNIT_WORDS = 4
_YES_OR_NO = {"yesno", "noyes", "yn", "01", "10", "truefalse", "1yes", "1yes0no", "0no1yes"}


@dataclass(frozen=True)
class ColumnMapping:
    """The column map's settings for one column."""

    column: str | None = None
    unit: str | None = None
    values: Mapping[str, str | float | bool] = field(default_factory=dict)
    decimal: Literal[".", ","] | None = None
    dates: Literal["day-first", "month-first"] | None = None


def read_column_map(source: ColumnMap | None) -> dict[str, ColumnMapping]:
    """Return the map in a TOML or JSON file, `age=Alter,amh=AMH1` or a dict, by `name_key`."""
    entries = source if isinstance(source, Mapping) else _read_entries(source) if source else {}
    result = {}
    for name, entry in entries.items():
        settings = {"column": entry} if isinstance(entry, str) else entry
        try:
            result[name_key(name)] = msgspec.convert(settings, ColumnMapping)
        except msgspec.ValidationError as error:
            raise InputError(f"The column map's entry for {name} is wrong: {error}.") from error
        if unknown := set(settings) - set(ColumnMapping.__annotations__):
            raise InputError(
                f"The column map's entry for {name} has the unknown setting {min(unknown)}. "
                f"The settings are {', '.join(ColumnMapping.__annotations__)}."
            )
    return result


def _read_entries(source: str | PathLike[str]) -> Mapping[str, Any]:
    path = Path(source)
    if "=" in str(source) and path.suffix.lower() not in (".toml", ".json"):
        pairs = (pair.partition("=") for pair in re.split(r",(?=[^,=]+=)", str(source)))
        return {name.strip(): header.strip() for name, _, header in pairs}
    text = read_settings_text(path, "column map")
    try:
        if path.suffix.lower() == ".json":
            return msgspec.json.decode(text, type=dict[str, Any])
        return parse_toml(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'The column map {path} cannot be read: {error}. Write lines like age = "Alter".'
        ) from error


def get_unit_factor(column: Column, unit: str) -> float | None:
    """Return the factor from `unit` to `column.unit`, or `None` for an unknown unit."""
    key = name_key(unit)
    return next((f for known, f in column.units.items() if name_key(known) == key), None)


def find_header_unit(column: Column, header: str) -> str | None:
    """Return the known unit that ends `header`, as in `AMH (pmol/L)` or `amh_pmol_l`."""
    words = re.findall(r"[^\W_]+|%", header)
    for start in range(max(1, len(words) - _MAX_UNIT_WORDS), len(words)):
        if get_unit_factor(column, unit := "/".join(words[start:])) is not None:
            return unit
    return None


def match_headers(
    column: Column, headers: Sequence[str], user_header: str | None = None
) -> list[str]:
    """Return the `headers` that match `user_header`, or else the column's name or synonyms."""
    if user_header is not None and user_header in headers:
        return [header for header in headers if header == user_header]
    name_groups = [(column.name,), column.synonyms, column.last_resorts]
    names = name_groups if user_header is None else [(user_header,)]
    endings = {"", *map(name_key, column.units), *(f"in{name_key(u)}" for u in column.units)}
    if column.kind == "flag":
        endings |= _YES_OR_NO
    keys = [name_key(header) for header in headers]
    for group in names:
        expected_keys = {name_key(name) + ending for name in group for ending in endings}
        if matched := [
            header for header, key in zip(headers, keys, strict=True) if key in expected_keys
        ]:
            return matched
    return []


def match_qualified_headers(
    column: Column, headers: Sequence[str], user_header: str | None = None
) -> list[str]:
    """Return the `headers` that match except for a bracketed suffix, as in `Age (partner)`."""
    split = ((header, _BRACKETS.fullmatch(header)) for header in headers)
    return [
        header
        for header, parts in split
        if parts and match_headers(column, [parts[1]], user_header)
    ]


def get_bracketed_text(header: str) -> str | None:
    """Return the text in the brackets that end `header`, or `None`."""
    parts = _BRACKETS.fullmatch(header)
    return parts[2] if parts else None
