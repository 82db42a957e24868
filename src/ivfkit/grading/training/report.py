"""The report on training a grader."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from ivfkit.grading.training.evaluation import ScaleEvaluation
from ivfkit.grading.training.results import GraderReport
from ivfkit.reports.document import Block, Caution, Document, Figure, Heading, Paragraph, Table
from ivfkit.reports.statistics import (
    StatisticRow,
    build_bad_cell_blocks,
    build_statistics_frame,
    format_estimate,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas


def _iterate_evaluations(report: GraderReport) -> Iterator[tuple[str, ScaleEvaluation]]:
    yield from ((f"held-out {name}", one) for name, one in report.held_out.items())
    yield from ((f"test {name}", one) for name, one in (report.test or {}).items())


def build_grader_document(report: GraderReport) -> Document:
    blocks: list[Block] = [
        Paragraph(
            f"{report.name} was trained on {report.images:,} images in {report.groups:,} groups. "
            f"{report.evaluation} An abstention counts as wrong."
        ),
        *map(Caution, report.cautions),
    ]
    for title, result in _iterate_evaluations(report):
        blocks += _build_evaluation_blocks(title, result)
    blocks += _build_model_blocks(report)
    if report.notes:
        blocks += [Heading("The data"), *map(Paragraph, report.notes)]
    return Document("A trained grader", [*blocks, *build_bad_cell_blocks(report.bad_cells)])


def _build_evaluation_blocks(title: str, result: ScaleEvaluation) -> Iterator[Block]:
    yield Heading(f"Results: {title}")
    rows = [
        ("Images with an agreed label", f"{result.images:,}"),
        ("Abstentions", f"{result.abstained:,}"),
        ("Accuracy", format_estimate(result.accuracy)),
        ("Accuracy of the commonest class", f"{result.commonest or 0:.3f}"),
        ("Kappa against the agreed label", format_estimate(result.kappa)),
        ("Quadratic kappa, where it answered", format_estimate(result.weighted_kappa)),
    ]
    if raters := result.raters:
        rows.append(("The raters' own kappa (Fleiss)", format_estimate(raters.fleiss)))
        if pairs := [pair.kappa.estimate for pair in raters.pairs if pair.kappa]:
            rows.append(
                ("The raters' kappa, pair by pair", f"{min(pairs):.3f} to {max(pairs):.3f}")
            )
    yield Table(("Measure", "Value (95% interval)"), rows)
    by_class = [
        (
            one.label,
            *map(str, counts),
            format_estimate(one.auc),
            format_estimate(one.calibration.slope if one.calibration else None),
        )
        for one, counts in zip(result.classes, result.confusion, strict=True)
    ]
    predicted_headers = [f"Said {label}" for label in result.labels]
    yield Table(("Label", *predicted_headers, "Abstained", "AUC", "Calibration slope"), by_class)
    if stability := result.stability:
        yield Paragraph(
            f"Under {stability.seeds} seeds, the order of {stability.images:,} held-out images has "
            f"Kendall's W {stability.kendall_w:.2f}. All seeds put the same embryo first in "
            f"{stability.same_first_choice:.0%} of random cohorts of five, and give "
            f"{stability.same_grade:.0%} of the images the same label."
        )
    if any(one.calibration for one in result.classes):
        caption = "How often each label was right, in tenths of the images by its probability."
        yield Figure(f"calibration-{title}", caption, partial(_render_calibration_svg, result))


def _build_model_blocks(report: GraderReport) -> Iterator[Block]:
    yield Heading("The model")
    for name, threshold in report.min_confidence.items():
        shares = ", ".join(f"{h} {s:.0%}" for h, s in report.blend.get(name, {}).items())
        yield Paragraph(
            f"For {name} it is in doubt when no label reaches a probability of {threshold:.2f}."
            + f" Its blend is {shares}." * bool(shares)
        )
    if report.designs:
        rows = [
            ("-".join(map(str, d.neurons)), d.transfer, d.optimiser, f"{d.learning_rate:g}")
            for d in report.designs
        ]
        columns = ("Neurons", "Transfer function", "Optimiser", "Learning rate")
        yield Table(columns, rows, "The fittest networks")


def _render_calibration_svg(result: ScaleEvaluation) -> str:
    from ivfkit.reports.plotting import GREY, render_svg, truncate_label

    def draw_curves(canvas: Canvas) -> None:
        axes = canvas.subplots()
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.7, linestyle="--")
        lines, names = [], []
        for one in result.classes:
            if one.calibration:
                points = [(g.predicted, g.observed.estimate) for g in one.calibration.groups]
                lines += axes.plot(*zip(*points, strict=True), marker="o", markersize=3)
                names.append(f" {truncate_label(one.label)}")
        axes.set(xlabel="Probability given", ylabel="Share with that label", aspect="equal")
        axes.legend(lines, names)

    return render_svg(draw_curves, 3.8, 3.6)


def build_grader_frame(report: GraderReport) -> pl.DataFrame:
    def iterate_rows() -> Iterator[StatisticRow]:
        for title, one in _iterate_evaluations(report):
            for name in ("accuracy", "commonest", "abstained", "kappa", "weighted_kappa"):
                yield StatisticRow(name, title, getattr(one, name), one.images)
            if one.raters:
                yield StatisticRow("raters_kappa", title, one.raters.fleiss, one.raters.subjects)
            if one.stability:
                yield StatisticRow(
                    "kendall_w", title, one.stability.kendall_w, one.stability.images
                )
            for each in one.classes:
                slope = each.calibration.slope if each.calibration else None
                yield StatisticRow("auc", f"{title} {each.label}", each.auc, each.images)
                yield StatisticRow("calibration_slope", f"{title} {each.label}", slope, each.images)

    return build_statistics_frame(iterate_rows())
