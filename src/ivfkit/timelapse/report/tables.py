"""Annotations as a table with one row for each embryo, in ivfkit's or an incubator's layout."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict

import polars as pl

from ivfkit.domain.events import INTERVALS, PHASES, Event
from ivfkit.io.files import escape_surrogates
from ivfkit.timelapse.annotation_reader import MIRI_NAMES
from ivfkit.timelapse.results import Annotation

_Row = dict[str, object]


def _get_event_hours(result: Annotation, event: Event, bound: str = "estimate") -> float | None:
    hours: float | None = getattr(result.events.get(event), bound, None)
    return hours


def build_annotation_row(result: Annotation) -> _Row:
    """Return the row of `result`. No column is named `pn`, which denotes a confirmed count."""
    cleavage, expansion = asdict(result.cleavage), result.expansion
    fragmentation = result.cleavage.fragmentation  # exported in percent
    return {
        "patient": escape_surrogates(result.folder.name),
        "embryo": result.embryo,
        "status": result.status.value,
        "reason": result.reason,
        **{event.column: _get_event_hours(result, event) for event in PHASES},
        "check": " ".join((*result.doubtful, *cleavage.pop("doubtful"))),
        **{name: getattr(result.intervals.get(name), "estimate", None) for name in INTERVALS},
        "pn_unconfirmed": cleavage.pop("pronuclei"),
        **cleavage,
        "fragmentation": None if fragmentation is None else round(100 * fragmentation, 1),
        "arrested": result.arrested,
        "last_hours": result.last_hours,
        "expansion_rate": expansion.rate if expansion else None,
        "collapses": len(expansion.collapses) if expansion else None,
        "grade": result.grade,
        "grade_hours": result.grade_hours,
        **{
            f"{e.column}_{bound}": _get_event_hours(result, e, bound)
            for e in PHASES
            for bound in ("low", "high")
        },
        "score": result.graded.score if result.graded else None,
        "score_margin": result.graded.score_margin if result.graded else None,
    }


def _build_embryoviewer_row(result: Annotation) -> _Row:
    identifiers = {"Patient Name": escape_surrogates(result.folder.name), "Well": result.well}
    events = {event.value: _get_event_hours(result, event) for event in PHASES}
    return {**identifiers, "Well Description": result.embryo, **events}


def _build_miri_row(result: Annotation) -> _Row:
    identifiers = {
        "Code": result.embryo,
        "Patient": escape_surrogates(result.folder.name),
        "Dish position": result.well,
    }
    events = {name: _get_event_hours(result, event) for event, name in MIRI_NAMES.items()}
    return {**identifiers, "State": None, **events}


_LAYOUTS: Mapping[str, Callable[[Annotation], _Row]] = {
    "ivfkit": build_annotation_row,
    "embryoviewer": _build_embryoviewer_row,
    "miri": _build_miri_row,
}


def build_annotation_frame(results: Sequence[Annotation], layout: str = "ivfkit") -> pl.DataFrame:
    return pl.DataFrame(list(map(_LAYOUTS[layout], results)), infer_schema_length=None)
