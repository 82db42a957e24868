"""Ranking of a stored cohort by the same ranker as `ivfkit.rank`."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from ivfkit.clinic.db.schema import cycles
from ivfkit.clinic.fields import EMBRYO, STORED_EMBRYO
from ivfkit.clinic.models.registry import find_active_model
from ivfkit.clinic.records.embryos import Embryo
from ivfkit.clinic.settings import LabSettings, read_settings
from ivfkit.clinic.store import Transaction
from ivfkit.domain.errors import InputError
from ivfkit.domain.estimate import Estimate
from ivfkit.domain.events import Event
from ivfkit.grading.results import ScalePosition
from ivfkit.io.json_encoding import to_json
from ivfkit.io.tables.reader import BadCellsError, open_table
from ivfkit.ranking.inputs.embryo_table import read_embryos
from ivfkit.ranking.inputs.media_values import EmbryoMedia, add_proposals
from ivfkit.ranking.outcomes.serialization import TASK, load_embryo_model
from ivfkit.ranking.policy import Policy
from ivfkit.ranking.ranker import rank_embryos
from ivfkit.ranking.results import RankedEmbryo, RankingStatus

if TYPE_CHECKING:
    from ivfkit.ranking.outcomes.model import EmbryoModel

_PATIENT = "patient"
_load_model = lru_cache(4)(load_embryo_model)  # a stored file never changes


@dataclass(frozen=True)
class RankingEntry:
    """A stored `RankedEmbryo`. `model` names the source of any unconfirmed value used.

    `outcome_model` names the clinic's model that predicted `chance`.
    """

    embryo_id: int
    embryo: str
    status: RankingStatus
    rank: int | None
    reason: str
    tied_with: tuple[str, ...]
    grade: str | None
    model: str | None
    by_hand: bool = False
    chance: Estimate | None = None
    outcome_model: str | None = None


@dataclass(frozen=True)
class _OutcomeInputs:
    """The active outcome model, and the cycle values that it reads."""

    name: str
    file: str
    cycle: Mapping[str, Any]

    @property
    def model(self) -> EmbryoModel:
        return _load_model(Path(self.file))


@dataclass(frozen=True)
class _RankingRequest:
    digest: bytes
    settings: LabSettings = field(compare=False)
    embryos: Sequence[Embryo] = field(compare=False)
    outcomes: _OutcomeInputs | None = field(compare=False)


def compute_ranking(
    tx: Transaction, embryos: Sequence[Embryo]
) -> tuple[tuple[RankingEntry, ...], str]:
    """Return the entries for `embryos`, best first, and the policy's name."""
    inputs = (read_settings(tx), embryos, _get_outcome_inputs(tx, embryos))
    return _compute_cached_ranking(
        _RankingRequest(hashlib.sha256(to_json(inputs)).digest(), *inputs)
    )


def _get_outcome_inputs(tx: Transaction, embryos: Sequence[Embryo]) -> _OutcomeInputs | None:
    if not embryos or not (model := find_active_model(tx, TASK)):
        return None
    cycle = tx.get_row(cycles, embryos[0].cycle_id)
    names = ("age", *(column.name for column in _load_model(model.path).get_table_columns()))
    known = {name: cycle[name] for name in names if name in cycle}
    return _OutcomeInputs(model.name, str(model.path), known)


# An imported cohort has no stored ranking, so each page view would recompute it.
@lru_cache(256)
def _compute_cached_ranking(request: _RankingRequest) -> tuple[tuple[RankingEntry, ...], str]:
    settings, embryos, outcomes = request.settings, request.embryos, request.outcomes
    policy, by_label = settings.load_ranking_policy(), {embryo.embryo: embryo for embryo in embryos}
    if not embryos:
        return (), policy.name
    rows, errors = _rank_isolating_errors(embryos, policy, settings.scale, outcomes)
    reasons = _find_scale_conflicts(embryos, settings.scale) | errors
    return tuple(
        _build_entry(row, by_label[row.embryo], reasons, outcomes) for row in rows
    ), policy.name


def _rank_isolating_errors(
    embryos: Sequence[Embryo], policy: Policy, scale: Sequence[str], outcomes: _OutcomeInputs | None
) -> tuple[list[RankedEmbryo], dict[str, str]]:
    """Return the ranked rows and {label: error}; an invalid embryo does not block the rest."""
    errors: dict[str, str] = {}
    while True:
        try:
            return _rank_embryos(embryos, policy, scale, errors, outcomes), errors
        except BadCellsError as error:
            embryos_by_row = dict(
                zip(open_table(_build_table(embryos, {})).rows, embryos, strict=True)
            )
            cell_errors = {
                embryos_by_row[cell.row].embryo: f'Its {cell.column} "{cell.value}" {cell.problem}'
                for cell in error.cells
                if cell.row in embryos_by_row
            }
            if cell_errors.keys() <= errors.keys():
                message = next(iter(cell_errors.values()), str(error))
                break
            errors = cell_errors | errors
        except InputError as error:
            message = str(error)
            break
    # Nothing is ranked, but the default policy still determines ineligibility.
    message = f"The {policy.name} policy cannot order this cohort. {message}"
    errors = dict.fromkeys((embryo.embryo for embryo in embryos), message)
    return _rank_embryos(embryos, LabSettings().load_ranking_policy(), (), errors, None), errors


def _get_scale(embryo: Embryo) -> ScalePosition | None:
    return embryo.proposal.graded.scale if embryo.proposal and embryo.proposal.graded else None


def _get_best_label(proposed: ScalePosition, custom_scale: Sequence[str]) -> str | None:
    """Return the best label of `proposed`, from `custom_scale` or else the model card."""
    extremes = {label.casefold(): label for label in (proposed.labels[0], proposed.labels[-1])}
    stated = extremes.get(custom_scale[0].casefold()) if custom_scale else None
    return stated or (proposed.labels[0] if proposed.best_first else None)


def _find_scale_conflicts(embryos: Sequence[Embryo], custom_scale: Sequence[str]) -> dict[str, str]:
    """Return {label: reason} for proposed grades that are not on the latest model's scale."""
    by_proposal_id = sorted(
        embryos, key=lambda embryo: embryo.proposal.id if embryo.proposal else 0
    )
    scales = {embryo.embryo: scale for embryo in by_proposal_id if (scale := _get_scale(embryo))}
    if not scales:
        return {}
    *_, latest = scales.values()
    if _get_best_label(latest, custom_scale) is None:
        message = (
            "Nothing says which end of the model's scale is better. List the lab's own grades."
        )
        return dict.fromkeys(scales, message)
    message = "An earlier model graded it on another scale. Analyse it again, or confirm a grade."
    return {label: message for label, scale in scales.items() if scale.labels != latest.labels}


def _build_entry(
    row: RankedEmbryo, embryo: Embryo, errors: Mapping[str, str], outcomes: _OutcomeInputs | None
) -> RankingEntry:
    proposed = set(embryo.unconfirmed) - ({"grade"} if embryo.grade else set())
    used = {
        p.model for p in (embryo.proposal, embryo.recording) if p and p.values.keys() & proposed
    }
    reason = (
        errors.get(row.embryo, row.reason) if row.status is RankingStatus.UNASSESSED else row.reason
    )
    model = ", ".join(sorted(used)) or None
    return RankingEntry(
        embryo.id,
        row.embryo,
        row.status,
        row.rank,
        reason,
        row.tied_with,
        row.grade,
        model,
        chance=row.chance,
        outcome_model=outcomes.name if outcomes and row.chance else None,
    )


def _build_table(embryos: Sequence[Embryo], errors: Mapping[str, str]) -> pl.DataFrame:
    """Return the stored values as a table; only those that decide eligibility for `errors`."""
    rows = [
        {name: getattr(e, name) for name in EMBRYO}
        | {"embryo": str(e.id), "fate": e.fate.value}
        | ({} if e.embryo in errors else {"grade": e.grade, **e.events, **e.morphology})
        for e in embryos
    ]
    types = {"number": pl.Float64, "count": pl.Float64, "flag": pl.Boolean}
    columns = {
        name: types.get(column.kind, pl.String)
        for name, column in STORED_EMBRYO.items()
        if any(row.get(name) is not None for row in rows)
    }
    return pl.DataFrame(
        [[row.get(name) for name in columns] for row in rows], columns, orient="row"
    )


def _rank_embryos(
    embryos: Sequence[Embryo],
    policy: Policy,
    scale: Sequence[str],
    errors: Mapping[str, str],
    outcomes: _OutcomeInputs | None,
) -> list[RankedEmbryo]:
    scale_conflict = _find_scale_conflicts(embryos, scale)
    media = [
        _build_analysis(embryo, row, embryo.embryo in scale_conflict)
        for row, embryo in enumerate(embryos)
        if (embryo.proposal or embryo.recording) and embryo.embryo not in errors
    ]
    proposed = [label for e in embryos if (known := _get_scale(e)) for label in known.labels]
    custom_scale = (*policy.own_grades, *scale, *proposed)
    best = next(
        (_get_best_label(g.scale, scale) for item in media if (g := item.grading) and g.scale), None
    )
    frame, model = _build_table(embryos, errors), outcomes.model if outcomes else None
    if outcomes:
        frame = frame.with_columns(**{n: pl.lit(v) for n, v in outcomes.cycle.items()})
    extra_columns = [*(model.get_table_columns() if model else ()), *policy.get_table_columns()]
    table = read_embryos(open_table(frame), extra_columns, own_grades=custom_scale)
    # The reader was given ids, since it would parse the label "NA" or "-" as null.
    labelled = table.frame.with_columns(
        patient=pl.lit(_PATIENT), embryo=pl.Series([e.embryo for e in embryos])
    )
    return rank_embryos(add_proposals(labelled, media, best), policy, media, model)


def _build_analysis(embryo: Embryo, row: int, scale_conflict: bool) -> EmbryoMedia:
    """Return the proposals of `embryo`, without the items that a user marked as not seen."""
    graded = embryo.proposal.graded if embryo.proposal else None
    annotation = embryo.recording.annotation if embryo.recording else None
    if annotation:
        events = {
            n: t for n, t in annotation.events.items() if Event(n).column in embryo.unconfirmed
        }
        annotation = replace(annotation, events=events)
    rejected = scale_conflict or (embryo.grade is None and "grade" not in embryo.unconfirmed)
    return EmbryoMedia(_PATIENT, embryo.embryo, None if rejected else graded, annotation, row)
