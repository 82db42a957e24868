"""The document, control charts and data frame of `Kpis`."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from ivfkit.domain.estimate import Estimate
from ivfkit.evidence.kpi.analysis import ControlPoint, Kpi, Kpis
from ivfkit.evidence.kpi.definitions import INDICATORS
from ivfkit.reports.document import Block, Caution, Document, Figure, Heading, Paragraph, Table
from ivfkit.reports.statistics import build_bad_cell_blocks

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

_VERDICTS = {"benchmark": "At benchmark", "competent": "Competent", "below": "Not competent"}
_POINT_HEADERS = ("Count", "% (95% interval)", "Control limits", "Signal")
_REFERENCE = "under 40, own fresh oocytes, ejaculated sperm, no PGT"


def build_kpi_document(result: Kpis, *, detail: bool = True) -> Document:
    """Return the report of `result`; without `detail`, only the summary and the signals."""
    return Document("Laboratory indicators", list(_iter_blocks(result, detail)))


def _iter_blocks(result: Kpis, detail: bool) -> Iterator[Block]:
    if result.synthetic:
        yield Caution("These records are synthetic, and support no clinical claim.")
    treatment = "included" if result.all_cycles else "left out, except for biopsy and cryosurvival"
    yield Paragraph(
        f"{result.rows:,} rows. The {result.outside_reference:,} outside the reference population "
        f"({_REFERENCE}) are {treatment}."
    )
    columns = ["Indicator", "Count", "% (95% interval)", "Competency", "Benchmark", "Verdict"]
    yield Table(columns, [_format_summary_row(kpi) for kpi in result.indicators])
    signals = [
        [kpi.title, *_format_point_row(point)]
        for kpi in result.indicators
        for point in (*kpi.by_month, *kpi.by_operator)
        if point.signal
    ]
    if signals:
        yield Table(
            ["Indicator", "Month or operator", *_POINT_HEADERS], signals, "Outside control limits"
        )
    elif any(kpi.by_month or kpi.by_operator for kpi in result.indicators):
        yield Paragraph("No month or operator is outside its control limits.")
    if missing_titles := [
        indicator.title for indicator in INDICATORS if indicator.name in result.not_counted
    ]:
        yield Paragraph(f"No row has the counts for: {'; '.join(missing_titles)}.")
    yield from map(Caution, result.notes)
    yield Caution(
        "The default targets are quoted second-hand from the Vienna consensus (2017). "
        "A signal is a reason to look: operators' patients may differ."
    )
    for kpi in result.indicators if detail else ():
        yield from build_indicator_blocks(kpi)
    yield from build_bad_cell_blocks(result.bad_cells)


def build_indicator_blocks(kpi: Kpi) -> Iterator[Block]:
    """Yield the control chart of `kpi` and its tables by month and by operator."""
    yield Heading(kpi.title)
    yield Paragraph(f"Counted as {kpi.definition}.")
    if kpi.by_month:
        caption = f"{kpi.title} by month. A cross marks a month outside the shaded limits."
        yield Figure(kpi.name, caption, partial(render_control_chart, kpi))
    for name, points in (("Month", kpi.by_month), ("Operator", kpi.by_operator)):
        if points:
            yield Table([name, *_POINT_HEADERS], [_format_point_row(point) for point in points])


def _format_percent(rate: Estimate) -> str:
    return f"{rate:.1%}".replace("%", "")


def _format_summary_row(kpi: Kpi) -> list[str]:
    sign = "≤" if kpi.lower_is_better else "≥"
    targets = ["" if t is None else f"{sign}{100 * t:g}" for t in (kpi.competency, kpi.benchmark)]
    verdict = _VERDICTS[kpi.verdict] + ("" if kpi.settled else " (not settled)")
    count = f"{kpi.numerator:,} / {kpi.denominator:,}"
    return [kpi.title, count, _format_percent(kpi.rate), *targets, verdict]


def _format_point_row(point: ControlPoint) -> list[str]:
    limits = f"{100 * point.lower_limit:.1f} to {100 * point.upper_limit:.1f}"
    count = f"{point.numerator:,} / {point.denominator:,}"
    return [point.label, count, _format_percent(point.rate), limits, point.signal or ""]


def render_control_chart(kpi: Kpi) -> str:
    """Return the SVG of the monthly rates of `kpi`, with limits around its overall rate."""
    from ivfkit.reports import plotting

    def draw_chart(canvas: Canvas) -> None:
        axes, points = canvas.subplots(), kpi.by_month
        months = [12 * int(p.label[:-3]) + int(p.label[-2:]) - 1 for p in points]
        rates = [100 * p.rate.estimate for p in points]
        lows = [100 * p.lower_limit for p in points]
        spans = [100 * (p.upper_limit - p.lower_limit) for p in points]
        axes.bar(months, spans, 1, lows, color=plotting.FAINT, label="Control limits")
        axes.use_sticky_edges = False
        for value, label, colour, line_style in (
            (kpi.rate.estimate, "Overall", plotting.GREY, "-"),
            (kpi.competency, "Competency", plotting.ORANGE, "--"),
            (kpi.benchmark, "Benchmark", plotting.GREEN, ":"),
        ):
            if value is not None:
                axes.axhline(100 * value, color=colour, linestyle=line_style, label=label)
        axes.plot(months, rates, "o-", color=plotting.BLUE, markersize=3)
        signals = [(m, r) for m, r, p in zip(months, rates, points, strict=True) if p.signal]
        if signals:
            axes.plot(*zip(*signals, strict=True), "X", color=plotting.RED, markersize=9)
        ticks = range(months[0], months[-1] + 1, (months[-1] - months[0]) // 8 + 1)
        axes.set_xticks(ticks, [f"{m // 12}-{m % 12 + 1:02}" for m in ticks])
        axes.set_ylabel("%")
        canvas.legend(loc="outside upper right", ncols=4)

    return plotting.render_svg(draw_chart, plotting.PAGE_INCHES, 2.4)


def build_kpi_frame(result: Kpis) -> pl.DataFrame:
    """Return a row for each indicator overall (with the notes), by month and by operator."""

    def iter_rows(kpi: Kpi) -> Iterator[Sequence[object]]:
        def build_row(
            by: str, label: str | None, source: Kpi | ControlPoint, *extra_cells: object
        ) -> Sequence[object]:
            counts = (
                source.numerator,
                source.denominator,
                source.rate.estimate,
                source.rate.low,
                source.rate.high,
            )
            return (kpi.name, by, label, *counts, kpi.competency, kpi.benchmark, *extra_cells)

        yield build_row("all", None, kpi, kpi.verdict, None, None, None)
        for by, points in (("month", kpi.by_month), ("operator", kpi.by_operator)):
            for p in points:
                yield build_row(by, p.label, p, None, p.lower_limit, p.upper_limit, p.signal)

    names = (
        "indicator by group numerator denominator estimate low high competency benchmark "
        "verdict lower_limit upper_limit signal"
    )
    body = [row for kpi in result.indicators for row in iter_rows(kpi)]
    frame = pl.DataFrame(body, schema=names.split(), orient="row", infer_schema_length=None)
    notes = pl.lit(" ".join(result.notes) or None, pl.String)
    return frame.with_columns(notes=pl.when(pl.col("by") == "all").then(notes))
