"""The report of a scorecard fitted on a clinic's cycles."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from ivfkit.model_selection.report import build_held_out_figures
from ivfkit.outcomes.reports.dataset import (
    MAX_LISTED_ROWS,
    build_dataset_blocks,
    build_summary_blocks,
    format_truncation_caption,
)
from ivfkit.prognosis.scorecard.comparison import ScorecardChanges
from ivfkit.prognosis.scorecard.training import ScorecardReport
from ivfkit.reports.document import Block, Document, Figure, Heading, Paragraph, Table
from ivfkit.reports.statistics import format_estimate, format_p_value

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

_IMPUTATION_NOTE = "While fitting, a blank counts as its indicator's commonest points."


def build_scorecard_training_document(report: ScorecardReport) -> Document:
    blocks = [
        *build_summary_blocks(report.data, report.cautions),
        *_build_performance_blocks(report),
        *_build_card_blocks(report),
        *(_build_change_blocks(report.changes, report.data.cycles) if report.changes else ()),
        *_build_screening_blocks(report),
        *build_held_out_figures(report.held_out),
        *build_dataset_blocks(report.data, _IMPUTATION_NOTE),
    ]
    return Document(f"Scorecard for {report.data.outcome}", blocks)


def _build_performance_blocks(report: ScorecardReport) -> Iterator[Block]:
    yield Heading("On unseen patients")
    rows = [("AUC", format_estimate(report.auc))]
    if report.age_alone_auc:
        rows.append(("AUC of age alone", format_estimate(report.age_alone_auc)))
    rows.append(("Stability of the grade", f"{report.stability:.1%}"))
    yield Table(("Measure", "Estimate (95% interval)"), rows)
    yield Paragraph(
        "Stability is how often a card fitted without a patient gives her the same grade as this "
        "one, over ten folds. It is not accuracy."
    )
    yield Table(
        ("Grade", "Score", "Cycles", "Rate as fitted", "Held-out cycles", "Held-out rate"),
        [
            (
                grade.grade,
                grade.scores,
                f"{grade.cycles:,}",
                f"{grade.rate.estimate:.1%}" if grade.rate else "",
                f"{grade.held_out_cycles:,}",
                f"{grade.held_out_rate:.1%}" if grade.held_out_rate else "",
            )
            for grade in report.grades
        ],
    )
    if len(report.grades) < 5:
        yield Paragraph(f"These cycles support {len(report.grades)} of the usual five grades.")


def _build_card_blocks(report: ScorecardReport) -> Iterator[Block]:
    rows = []
    for item in report.indicators:
        name = f"{item.name} ({item.unit})" if item.unit else item.name
        head = (name, f"{item.weight:.4f}", f"{item.importance:.1%}", item.source)
        for band in item.bands:
            rate = "" if band.rate is None else f"{band.rate:.1%}"
            rows.append((*head, band.band, str(band.points), f"{band.cycles:,}", rate))
            head = ("", "", "", "")
    yield Heading("The card")
    yield Table(
        ("Indicator", "Weight", "Importance", "Bands from", "Band", "Points", "Cycles", "Rate"),
        rows,
    )
    caption = "Outcome rate in each band, with its points above the bar."
    yield Figure("bands", caption, partial(_draw_bands, report))


def _draw_bands(report: ScorecardReport) -> str:
    from ivfkit.reports.plotting import BLUE, PAGE_INCHES, render_svg, truncate_label

    indicators = sorted(report.indicators, key=lambda item: -item.weight)[:12]
    row_count = -(-len(indicators) // 4)
    max_rate = max(100 * (band.rate or 0) for item in indicators for band in item.bands)

    def draw_figure(canvas: Canvas) -> None:
        for index, item in enumerate(indicators, start=1):
            axes = canvas.add_subplot(row_count, 4, index)
            positions = range(len(item.bands))
            bars = axes.bar(positions, [100 * (band.rate or 0) for band in item.bands], color=BLUE)
            axes.bar_label(bars, [str(band.points) for band in item.bands], fontsize=7)
            labels = [band.band for band in item.bands]
            axes.set_xticks(positions, labels, rotation=50, ha="right", fontsize=6.5)
            axes.set(title=truncate_label(item.name, 18), ylim=(0, 1.15 * max_rate))
            axes.set_ylabel("Rate, %" if index % 4 == 1 else "")

    return render_svg(draw_figure, PAGE_INCHES, 2.0 * row_count)


def _build_screening_blocks(report: ScorecardReport) -> Iterator[Block]:
    yield Heading("Screening")
    yield Table(
        ("Column", "Mean with the outcome", "Mean without", "ANOVA p", "Kept", "Why"),
        [
            (
                item.name,
                *(
                    "" if m is None else f"{m:.2f}"
                    for m in (item.mean_with_outcome, item.mean_without)
                ),
                format_p_value(item.p_value),
                "yes" if item.kept else "no",
                item.reason,
            )
            for item in report.screening
        ],
    )


def _build_change_blocks(changes: ScorecardChanges, cycles: int) -> Iterator[Block]:
    def format_pair(old: tuple[str, ...], new: tuple[str, ...]) -> tuple[str, str]:
        before, after = ("; ".join(bands) or "not on the card" for bands in (old, new))
        return before, "the same" if old == new else after

    yield Heading("What the update moved")
    yield Paragraph(
        f"The earlier card had {changes.old_cycles:,} cycles. Of these {cycles:,}, "
        f"{len(changes.moved):,} ({len(changes.moved) / cycles:.1%}) change grade."
    )
    rows = [
        (
            i.name,
            f"{i.old_weight:.4f}",
            f"{i.new_weight:.4f}",
            *format_pair(i.old_bands, i.new_bands),
        )
        for i in changes.indicators
    ]
    rows.append(("grades", "", "", *format_pair(changes.old_grades, changes.new_grades)))
    yield Table(("Indicator", "Weight before", "Weight now", "Bands before", "Bands now"), rows)
    if changes.moved:
        counts = sorted(Counter((change.old, change.new) for change in changes.moved).items())
        yield Table(("Grade before", "Grade now", "Cycles"), [(*k, f"{n:,}") for k, n in counts])
        yield Table(
            ("Row", "Patient", "Grade before", "Grade now"),
            [(str(m.row), m.patient or "", m.old, m.new) for m in changes.moved[:MAX_LISTED_ROWS]],
            format_truncation_caption(len(changes.moved)),
        )
