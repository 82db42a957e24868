"""Parsing of an embryo's form values, and matching of its label, by the rules of `rank`."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import polars as pl

from ivfkit.clinic import fields
from ivfkit.clinic.errors import InvalidFields
from ivfkit.clinic.fields import GENETIC, Fate, Values, normalize_key, parse_fields
from ivfkit.clinic.records.entities import is_removed
from ivfkit.clinic.store import Row
from ivfkit.domain.identifiers import match_identifiers
from ivfkit.ranking.inputs.embryo_values import get_embryo_columns, resolve_embryo_values

_FREE_TEXT = {name: get_embryo_columns()[name] for name in ("pn", *GENETIC)}


def parse_embryo_edit(old: Mapping[Any, Any], values: Values, *required: str) -> dict[str, Any]:
    """Return the canonical fields that `values` sets on the embryo `old`, with those it implies.

    For example, `pgt="low mosaic"` also sets `mosaic_level`, and `pn="GV"` sets `fate`.
    """
    new = parse_fields({**fields.EMBRYO, **fields.MORPHOLOGY, **_FREE_TEXT}, values, *required)
    if new.get("pn") is not None:
        resolved = _resolve_values({"pn": new["pn"]})
        new["pn"] = None if resolved["pn"] is None else int(resolved["pn"])
        new |= {name: resolved[name] for name in ("micropronucleus", "fate") if resolved[name]}
    if "pn" in new and old.get("micropronucleus"):
        new.setdefault("micropronucleus", None)
    return new | merge_genetic_results(old, new)


def merge_genetic_results(old: Mapping[Any, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `GENETIC` fields of `old` that `new` sets or changes, as canonical values.

    A different `pgt` clears the stored mosaic level and karyotype, which described the old one.
    Raises `InvalidFields` if the results contradict each other.
    """
    if not (entered := {name: new[name] for name in GENETIC if name in new}):
        return {}
    stored = {name: old.get(name) for name in GENETIC}
    if "pgt" in entered:
        result = _resolve_values({"pgt": entered["pgt"]})
        if stored["pgt"] not in (None, result["pgt"]):
            stored |= {"mosaic_level": None, "karyotype": None}
        elif result["mosaic_level"]:
            stored["mosaic_level"] = None
    merged = _resolve_values(stored | entered)
    return {n: merged[n] for n in GENETIC if n in entered or merged[n] != old.get(n)}


def _resolve_values(cells: Mapping[str, str | None]) -> dict[str, Any]:
    frame = pl.DataFrame([cells], dict.fromkeys(cells, pl.String)).with_columns(row=1)
    resolved, bad_cells = resolve_embryo_values(frame, {})
    if bad_cells:
        raise InvalidFields({str(c.column): f'"{c.value}" {c.problem}' for c in bad_cells})
    return resolved.row(0, named=True)


def has_genetic_result(embryo: Mapping[Any, Any]) -> bool:
    return any(embryo.get(name) for name in GENETIC)


def is_available(fate: str | None) -> bool:
    """Return whether an embryo with the stored `fate` can still be transferred."""
    return fate in (None, Fate.CULTURE, Fate.FROZEN)


def match_embryos(labels: Collection[str], rows: Iterable[Row], patient: str) -> dict[str, Row]:
    """Return the row among one cycle's `rows` that each of `labels` denotes, if there is one.

    Labels match as in `rank`: `1`, `01`, `E1` and `<patient>-1` are one embryo if unambiguous.
    """
    by_key = {row["key"]: row for row in rows if not is_removed(row)}
    by_label = {row["embryo"]: row for row in by_key.values()}
    spellings = {
        label: row["embryo"] if (row := by_key.get(normalize_key(label))) else label
        for label in labels
    }
    matches = match_identifiers(spellings.values(), by_label, owner=patient)
    return {label: by_label[matches[text]] for label, text in spellings.items() if text in matches}
