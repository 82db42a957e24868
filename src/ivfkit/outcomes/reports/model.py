"""The report of a trained outcome model."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from ivfkit.model_selection.report import build_held_out_figures
from ivfkit.outcomes.reports.dataset import (
    TRAINING_DATA_CAUTION,
    build_dataset_blocks,
    build_summary_blocks,
)
from ivfkit.outcomes.training import OutcomeReport
from ivfkit.reports.document import Block, Document, Figure, Heading, Paragraph, Table
from ivfkit.reports.statistics import format_estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

_MISSING_VALUES_CAPTION = "The model learns what a blank goes with."


def build_outcome_document(report: OutcomeReport) -> Document:
    blocks = [
        *build_summary_blocks(report.data, report.cautions),
        *_build_validation_blocks(report),
        *_build_method_blocks(report),
        *_build_input_blocks(report),
        *_build_rule_blocks(report),
        *build_held_out_figures(report.held_out),
        *build_dataset_blocks(report.data, _MISSING_VALUES_CAPTION),
    ]
    return Document(f"Model of {report.data.outcome}: {report.title}", blocks)


def _build_validation_blocks(report: OutcomeReport) -> Iterator[Block]:
    if report.holds_training_data:
        yield TRAINING_DATA_CAUTION
    yield Heading("On unseen patients")
    yield Paragraph(
        f"Validation: {report.validation}, on {report.tested_cycles:,} cycles that took no part in "
        "fitting, calibrating or choosing the model that scored them."
    )
    rows = [("AUC", format_estimate(report.auc))]
    if report.age_alone_auc:
        rows.append(("AUC of age alone", format_estimate(report.age_alone_auc)))
        rows.append(("Gain over age alone", format_estimate(report.gain_over_age)))
    rows.append(("Calibration slope (1 is ideal)", format_estimate(report.calibration_slope)))
    rows.append(("Observed : expected (1 is ideal)", format_estimate(report.observed_expected)))
    if classification := report.held_out.classification:
        for name in ("sensitivity", "specificity", "accuracy"):
            label = f"{name.capitalize()}, calling {classification.threshold:.0%} or more a success"
            rows.append((label, format_estimate(getattr(classification, name))))
    yield Table(("Measure", "Estimate (95% interval)"), rows)


def _build_method_blocks(report: OutcomeReport) -> Iterator[Block]:
    if len(report.methods) == 1 and report.methods[0].row_limit is None:
        return
    rows = []
    for item in report.methods:
        verdict = "kept" if item.method == report.method else "within noise" * item.within_noise
        limit = f" (on {item.row_limit:,} rows)" if item.row_limit else ""
        rows.append(
            (
                item.method,
                item.title + limit,
                format_estimate(item.auc),
                f"{item.brier:.4f}",
                verdict,
            )
        )
    yield Heading("Methods")
    yield Table(
        ("Method", "Family", "AUC", "Brier", "Verdict"),
        rows,
        "Simplest first. The first whose cross-validated AUC is within noise of the best is kept.",
    )
    yield Figure("methods", "Held-out AUC with its 95% interval.", partial(_draw_methods, report))


def _draw_methods(report: OutcomeReport) -> str:
    from ivfkit.reports.plotting import BLUE, GREY, INK, render_svg

    points = [(m.title, m.auc, BLUE if m.method == report.method else INK) for m in report.methods]
    if report.age_alone_auc:
        points.append(("age alone", report.age_alone_auc, GREY))

    def draw_axes(canvas: Canvas) -> None:
        axes = canvas.subplots()
        for index, (_, auc, colour) in enumerate(points):
            axes.hlines(index, auc.low or 0, auc.high or 1, color=colour)
            axes.plot(auc.estimate, index, "o", color=colour, markersize=4)
        axes.set_yticks(range(len(points)), [title for title, _, _ in points])
        axes.set(xlabel="AUC", ylim=(len(points) - 0.5, -0.5))
        axes.grid(axis="x")

    return render_svg(draw_axes, 5.0, 0.7 + 0.2 * len(points))


def _build_input_blocks(report: OutcomeReport) -> Iterator[Block]:
    yield Heading("Inputs")
    yield Paragraph(f"Going by their names, all are known at {report.known_at}.")
    yield Table(
        ("Input", "Known at", "Mean effect, points in 100"),
        [(item.name, item.known_at, f"{100 * item.importance:.1f}") for item in report.inputs],
    )
    if report.not_selected:
        yield Paragraph(f"Hill climbing left out: {', '.join(report.not_selected)}.")


def _build_rule_blocks(report: OutcomeReport) -> Iterator[Block]:
    if report.rules:
        yield Heading("Rules")
        rows = []
        for rule in report.rules:
            condition = " and ".join(rule.conditions) or "anyone"
            counts = f"{rule.successes:,} of {rule.cycles:,}"
            rows.append((condition, f"{rule.probability:.0%}", counts))
        yield Table(("If", "Then the chance is", "Seen in training"), rows)
    if report.ranking:
        yield Heading("Ranking function")
        yield Table(
            ("Input", "Weight", "Success rate by bin"),
            [
                (item.name, f"{item.weight:.3f}", "; ".join(f"{b}: {r:.0%}" for b, r in item.bins))
                for item in report.ranking
            ],
        )
