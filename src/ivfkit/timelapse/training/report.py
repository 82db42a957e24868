"""The report of a trained stager's cross-validation."""

import polars as pl

from ivfkit.domain.estimate import Estimate
from ivfkit.reports.document import Block, Caution, Document, Heading, Paragraph, Table
from ivfkit.reports.statistics import StatisticRow, build_statistics_frame
from ivfkit.timelapse.training.results import StagerReport, StagerScores

_METRIC_LABELS = {
    "frame_accuracy_before_decoding": "Frames right, before decoding",
    "frame_accuracy": "Frames right, after decoding",
    "events_within_tolerance": "Events within tolerance",
}


def _get_scores_by_model(report: StagerReport) -> dict[str, StagerScores]:
    return {"Trained": report.held_out, "Starter": report.starter, "Clock alone": report.clock}


def _format_proportion(value: Estimate | None) -> str:
    if value is None:
        return "undefined"
    return f"{value.estimate:.2f}" if value.low is None else f"{value:.2f}"


def build_stager_document(report: StagerReport) -> Document:
    models = _get_scores_by_model(report)
    overall = [
        (label, *(_format_proportion(getattr(scores, name)) for scores in models.values()))
        for name, label in _METRIC_LABELS.items()
    ]
    overall.append(("Events past the last label", *(str(s.later_events) for s in models.values())))
    by_event = [
        (
            score.event.value,
            f"{score.tolerance_hours:.2f}",
            *map(str, (score.labelled, score.within, score.missed)),
            "" if score.median_error_hours is None else f"{score.median_error_hours:+z.1f}",
        )
        for score in report.held_out.by_event
    ]
    columns = ("Event", "Tolerance, h", "Labelled", "Within", "Missed", "Median error, h")
    blocks: list[Block] = [
        Paragraph(
            f"{report.recordings:,} recordings of {report.patients:,} patients, with "
            f"{report.frames:,} frames. Each patient was tested by a stager fitted without her, in "
            f"{report.folds} folds."
        ),
        Table(("", *models), overall),
        Table(columns, by_event, "The trained stager, event by event"),
        *map(Caution, report.cautions),
    ]
    for title, excluded in (
        ("Left out: labels that contradict their frames", report.flagged),
        ("Left out: recordings that cannot be used", report.unreadable),
    ):
        if excluded:
            rows = [(item.embryo, item.reason) for item in excluded]
            blocks += [Heading(title), Table(("Embryo", "Reason"), rows)]
    if report.unlabelled:
        blocks += [Heading("Left out: no labels"), Paragraph(", ".join(report.unlabelled))]
    return Document("Stager: held-out results", blocks)


def build_stager_frame(report: StagerReport) -> pl.DataFrame:
    rows = []
    for model, scores in _get_scores_by_model(report).items():
        rows += [
            StatisticRow(name, model, getattr(scores, name), report.recordings)
            for name in _METRIC_LABELS
        ]
        rows += [
            StatisticRow(
                f"{item.event}_within_tolerance", model, item.within / item.labelled, item.labelled
            )
            for item in scores.by_event
        ]
    return build_statistics_frame(rows)
