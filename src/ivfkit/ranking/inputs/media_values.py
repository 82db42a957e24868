"""Conversion of grader and annotator results to proposals, which entered values override."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from ivfkit.domain.columns import EVENTS
from ivfkit.domain.columns.embryo import MEASURED
from ivfkit.domain.errors import InputError
from ivfkit.domain.events import Event
from ivfkit.domain.grade import Gardner, parse_grade
from ivfkit.domain.grade_notation import describe_grade, parse_grade_notation
from ivfkit.ranking.inputs.embryo_values import select_current_grade
from ivfkit.ranking.inputs.proposals import (
    FINDINGS,
    FRAGMENTATION_MARGIN,
    PART_LEVELS,
    SCORE_COLUMNS,
    compute_grade_bounds,
    get_range_columns,
)

if TYPE_CHECKING:
    from ivfkit.grading.results import GradingResult, ScalePosition
    from ivfkit.timelapse.results import Annotation

_TEXT_COLUMNS = (
    *("patient", "embryo", "grade", "graded_by", "described", "unassessed", "alerts"),
    "media_notes",
)
_NUMBER_COLUMNS = (
    *("table_index", "media_index", "development", *PART_LEVELS, "position", "position_margin"),
    *("graded_hours", *SCORE_COLUMNS),
)

type ColumnValues = dict[str, Any]


@dataclass(frozen=True)
class EmbryoMedia:
    """One embryo's still, its recording or both; `row` is its index in the table, if it has one.

    `is_ambiguous` marks media that may be one of the table's embryos under another name.
    `day` is the culture day of `still`, and
    `earlier_stills` has the `(day, result)` of each earlier day.
    """

    patient: str
    embryo: str
    still: GradingResult | None = None
    recording: Annotation | None = None
    row: int | None = None
    is_ambiguous: bool = False
    day: int | None = None
    earlier_stills: tuple[tuple[int, GradingResult], ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def grading(self) -> GradingResult | None:
        """The still's result, or else the recording's, preferring one that has a grade."""
        results = (self.still, self.recording.graded if self.recording else None)
        return next((item for item in results if item and item.grade), results[0] or results[1])


def add_proposals(
    table: pl.DataFrame, media: Sequence[EmbryoMedia], best: str | None = None
) -> pl.DataFrame:
    """Return `table` with its null cells filled from `media`, and a row for each unmatched item.

    `media_index` is each embryo's index in `media`, and `unassessed` the reason why it has no
    grade. `best` is the better end of a grader's own scale.
    """
    scales = [grading.scale for item in media if (grading := item.grading) and grading.scale]
    labels = order_scale_labels(scales[0], best) if scales else ()
    entered = table["grade", *EVENTS].rows(named=True) if media else []
    rows = [
        {
            "patient": item.patient,
            "embryo": item.embryo,
            "media_index": index,
            "table_index": item.row,
        }
        | _extract_proposals(item, {} if item.row is None else entered[item.row], labels)
        for index, item in enumerate(media)
    ]
    names = dict.fromkeys((*_NUMBER_COLUMNS, *_TEXT_COLUMNS, *(key for row in rows for key in row)))
    proposals = pl.DataFrame(rows, {n: pl.String if n in _TEXT_COLUMNS else float for n in names})
    table = table.with_columns(
        pl.col(pl.Boolean).cast(pl.Float64), table_index=pl.int_range(pl.len()).cast(float)
    )
    frame = table.join(proposals, "table_index", "full", suffix="\0", maintain_order="left_right")

    def merge_column(column: str) -> pl.Expr:
        """Take a value and its bounds from the same side of the join."""
        table_value = pl.col(column) if column in table else None
        proposal = pl.col(f"{column}\0" if column in table else column)
        is_blank = pl.col(column.split("\0")[0]).is_null()
        return pl.when(is_blank).then(proposal).otherwise(table_value).alias(column)

    frame = frame.with_columns(merge_column(n) for n in names if n.split("\0")[0] in table)
    frame = frame.drop("table_index", *(f"{name}\0" for name in names if name in table))
    return _add_entered_positions(frame, labels) if labels else frame


def order_scale_labels(scale: ScalePosition, best: str | None) -> tuple[str, ...]:
    """Return the labels of `scale` from best to worst; raise if neither it nor `best` says."""
    for labels in (scale.labels, scale.labels[::-1]):
        if best.casefold() == labels[0].casefold() if best else scale.best_first:
            return labels
    raise InputError(
        f"The model's scale runs from {scale.labels[0]} to {scale.labels[-1]}. Say which of those "
        "two is the better end with --best, here or in `train grader`."
    )


def _extract_proposals(
    media: EmbryoMedia, entered: ColumnValues, labels: tuple[str, ...]
) -> ColumnValues:
    if media.is_ambiguous:
        return {"unassessed": "It matches no row of the table. Name the file after its embryo."}
    values: ColumnValues = {"media_notes": " ".join(media.notes) or None}
    if recording := media.recording:
        values["unassessed"] = recording.reason or None
        values |= _extract_timings(recording, entered) | _extract_findings(recording)
    if grading := media.grading:
        values |= {name: getattr(grading.measurements, name, None) for name in MEASURED}
        if entered.get("grade") is None:
            values |= _extract_grade(grading, labels)
            if recording and grading is recording.graded:
                values["graded_hours"] = recording.grade_hours
            elif media.day is not None:
                values["day"] = compute_ranking_day(media, media.day)
    return values


def compute_ranking_day(media: EmbryoMedia, day: int) -> float:
    """Return the first day on which the embryo had the development of its still of `day`."""
    if not (media.still and media.still.gardner):
        return day
    observations = [
        (float(still_day), parse_grade_notation(still.gardner.text))
        for still_day, still in (*media.earlier_stills, (day, media.still))
        if still.gardner
    ]
    return select_current_grade(observations)[1]


def _make_range(name: str, value: float, low: float | None, high: float | None) -> ColumnValues:
    values = (value, value if low is None else low, value if high is None else high)
    return dict(zip(get_range_columns(name), values, strict=True))


def _extract_grade(graded: GradingResult, labels: tuple[str, ...]) -> ColumnValues:
    is_trained = graded.trained or graded.score is not None
    values: ColumnValues = {"grade": graded.grade}
    values["graded_by"] = "trained" if is_trained else "starter"
    if scale := graded.scale:
        position = scale.position
        return values | {
            "described": f"Grade {graded.grade}",
            "position": position.estimate if labels == scale.labels else 1 - position.estimate,
            "position_margin": ((position.high or 0) - (position.low or 0)) / 2,
        }
    if not (gardner := graded.gardner):
        return {"unassessed": graded.reason}
    if graded.score is not None:
        # The grade's text is all that a table keeps, and both must rank alike.
        if isinstance(parsed := parse_grade(graded.grade or gardner.text), Gardner):
            gardner = parsed
        values |= {"image_score": graded.score, "image_score_margin": graded.score_margin}
        for part, probabilities in (graded.gardner_probabilities or {}).items():
            terms = (PART_LEVELS[part].index(label) * p for label, p in probabilities.items())
            values[f"mean_{part}"] = float(sum(terms))
    return values | compute_grade_bounds(gardner) | {"described": describe_grade(gardner)}


def _extract_timings(recording: Annotation, entered: ColumnValues) -> ColumnValues:
    """Return the proposed times, without those that are out of order with an `entered` time."""
    known = [(i, entered[name]) for i, name in enumerate(EVENTS) if entered.get(name) is not None]
    values: ColumnValues = {}
    for name, time in recording.events.items():
        event = Event(name)
        if all((event.order - order) * (time.estimate - hours) >= 0 for order, hours in known):
            values |= _make_range(event.column, time.estimate, time.low, time.high)
    return values


def _extract_findings(recording: Annotation) -> ColumnValues:
    """Return the proposed findings; a positive one may be false, so its lower bound is 0."""
    cleavage, expansion = recording.cleavage, recording.expansion
    values: ColumnValues = {"movement": cleavage.movement}
    values["expansion_rate"] = expansion.rate if expansion else None
    for name in FINDINGS:
        if (finding := getattr(cleavage, name)) is not None:
            values |= _make_range(name, float(finding), 0.0, None)
    if cleavage.pronuclei is not None and cleavage.pronuclei != 2:  # 1 or 3 can be miscounted as 2
        values |= _make_range("pn", cleavage.pronuclei, None, None)
    if cleavage.fragmentation is not None:
        percent, margin = 100 * cleavage.fragmentation, FRAGMENTATION_MARGIN
        values |= _make_range("fragmentation", percent, percent - margin, percent + margin)
    alerts = [label for name, label in FINDINGS.items() if values.get(name)]
    alerts += ["direct cleavage"] * bool(cleavage.direct) + ["arrest"] * recording.arrested
    return values | {"alerts": ", ".join(alerts) or None}


def _add_entered_positions(frame: pl.DataFrame, labels: tuple[str, ...]) -> pl.DataFrame:
    """Give each entered label its step of the scale; drop positions in a cohort with Gardner's."""
    positions = {label.lower(): index / (len(labels) - 1) for index, label in enumerate(labels)}
    entered = pl.col("grade").str.to_lowercase().replace_strict(positions, default=None)
    has_gardner = pl.col("development").is_not_null().any().over("patient")
    is_incomparable = has_gardner & pl.col("position").is_not_null()
    reason = "The model's scale cannot be compared with the grades entered for her other embryos."
    return frame.with_columns(
        position=pl.coalesce("position", entered),
        position_margin=pl.coalesce("position_margin", 0.5 / (len(labels) - 1)),
    ).with_columns(
        position=pl.when(~is_incomparable).then("position"),
        unassessed=pl.when(is_incomparable).then(pl.lit(reason)).otherwise("unassessed"),
    )
