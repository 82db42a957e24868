"""Forest plots, with one row per study and diamonds for pooled estimates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from ivfkit.domain.estimate import Estimate
from ivfkit.evidence.meta.measure import MeasureAnalysis
from ivfkit.evidence.meta.pooling import PooledEffect
from ivfkit.evidence.meta.report import formatting as text
from ivfkit.reports.document import Figure

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

ROWS_PER_PAGE = 48
_ROW_INCHES, _AXIS_INCHES = 0.17, 0.42


@dataclass(frozen=True)
class _ForestRow:
    kind: Literal["heading", "study", "pooled", "prediction", "remark"]
    label: str = ""
    estimate: Estimate | None = None
    counts: str = ""
    weight: float | None = None


def build_forest_figures(key: str, measure: MeasureAnalysis) -> Iterator[Figure]:
    """Yield the forest plots of `measure`, split into pages of at most `ROWS_PER_PAGE` rows."""
    interval_name = (
        "exact 95% intervals" if measure.studies[0].out_of and measure.scale == "logit" else ""
    )
    caption = (
        f"{measure.label} of each study, with {interval_name or '95% intervals'}; squares grow "
        f"with the study's weight, and diamonds are pooled. {measure.method}."
    )
    yield from _paginate_rows(f"forest-{key}", caption, key, measure, list(_iter_rows(measure)))
    if measure.leave_one_out:
        lines = [
            _ForestRow("study", f"Without {left.study}", left.pooled.estimate)
            for left in measure.leave_one_out
        ]
        lines.append(_ForestRow("pooled", "All studies", measure.pooled.estimate))
        caption = f"{measure.label}, pooled with each study left out in turn. {measure.method}."
        yield from _paginate_rows(f"leave-one-out-{key}", caption, key, measure, lines)


def _iter_rows(measure: MeasureAnalysis) -> Iterator[_ForestRow]:
    members: dict[str | None, list[_ForestRow]] = {group: [] for group in measure.subgroups}
    for study in measure.studies:
        counts = "" if study.events is None else f"{study.events:.0f}/{study.out_of:.1f}"
        line = _ForestRow(
            "study", study.study, study.estimate, counts.removesuffix(".0"), study.weight
        )
        members.setdefault(study.group, []).append(line)
    for group, lines in members.items():
        if measure.subgroups:
            yield _ForestRow("heading", "No subgroup" if group is None else group)
        yield from lines
        if group is not None and len(lines) > 1:
            yield from _iter_pooled_rows("Subgroup", measure.subgroups[group])
        yield _ForestRow("remark")
    yield from _iter_pooled_rows("Overall", measure.pooled)
    if measure.pooled.prediction:
        yield _ForestRow("prediction", "Prediction interval", measure.pooled.prediction)
    if measure.bayesian:
        yield _ForestRow("pooled", "Overall, Bayesian", measure.bayesian.pooled)
        yield _ForestRow("prediction", "Prediction interval, Bayesian", measure.bayesian.prediction)
    if heterogeneity := measure.pooled.heterogeneity:
        tau2 = f"τ² = {heterogeneity.tau2.estimate:.3f}; " if heterogeneity.tau2 else ""
        yield _ForestRow(
            "remark", f"Heterogeneity: {tau2}{text.format_chi_square(heterogeneity.cochran)}"
        )
    if measure.subgroup_test:
        yield _ForestRow(
            "remark", f"Between subgroups: {text.format_chi_square(measure.subgroup_test)}"
        )


def _iter_pooled_rows(label: str, pooled: PooledEffect) -> Iterator[_ForestRow]:
    heterogeneity = f" (I² = {pooled.heterogeneity.i2:.0%})" if pooled.heterogeneity else ""
    yield _ForestRow("pooled", label + heterogeneity, pooled.estimate)


def _paginate_rows(
    name: str, caption: str, key: str, measure: MeasureAnalysis, lines: list[_ForestRow]
) -> Iterator[Figure]:
    page_count = -(-len(lines) // ROWS_PER_PAGE)
    size = -(-len(lines) // page_count)
    for page in range(page_count):
        draw = partial(_render_page, key, measure, lines, slice(page * size, (page + 1) * size))
        if page_count == 1:
            yield Figure(name, caption, draw)
        else:
            yield Figure(f"{name}-{page + 1}", f"{caption} Part {page + 1} of {page_count}.", draw)


def _render_page(
    key: str, measure: MeasureAnalysis, lines: list[_ForestRow], page_slice: slice
) -> str:
    from ivfkit.reports.plotting import PAGE_INCHES, render_svg

    page_lines = lines[page_slice]
    height = _ROW_INCHES * (len(page_lines) + 1.6) + _AXIS_INCHES

    def draw_page(figure: matplotlib.figure.Figure) -> None:
        figure.set_layout_engine("none")
        bottom = _AXIS_INCHES / height
        axes = figure.add_axes((0.435, bottom, 0.255, 1 - bottom))
        axes.set(ylim=(len(page_lines) - 0.2, -1.8), yticks=[], xlabel=measure.label)
        axes.spines["left"].set_visible(False)
        _scale_axis(axes, key, measure, lines)
        _write_columns(axes, key, measure, page_lines)
        _draw_marks(axes, measure, page_lines)

    return render_svg(draw_page, PAGE_INCHES, height)


def _scale_axis(
    axes: Axes, key: str, measure: MeasureAnalysis, lines: Sequence[_ForestRow]
) -> None:
    """Set the x range to cover the studies and pooled estimates, but not prediction intervals."""
    limits = [
        limit
        for line in lines
        if line.estimate and line.kind != "prediction"
        for limit in (line.estimate.low, line.estimate.high)
        if limit is not None
    ] or [0.5]
    if measure.scale == "log":
        low, high = max(min(*limits, 1) / 1.15, 1e-4), min(max(*limits, 1) * 1.15, 1e6)
        decades = np.log10(high / low)
        steps = [1] if decades > 2 else [1, 2, 5] if decades > 0.7 else [1, 1.25, 1.5, 2, 5, 8]
        powers = 10.0 ** np.arange(-6, 7, 2 if decades > 4.5 else 1)
        axes.set_xscale("log")
        ticks = np.outer(powers, steps).ravel()
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
        axes.set_xlim(low, high)
        axes.axvline(1, ymax=_get_header_fraction(axes), color="black", linewidth=0.5)
    elif key == "c_statistic":
        axes.set_xlim(min(0.5, np.floor(min(limits) * 10) / 10), 1)
    else:
        axes.set(xlim=(0, 1), xlabel=f"{measure.label} (%)")
        axes.set_xticks(np.linspace(0, 1, 5), ["0", "25", "50", "75", "100"])


def _get_header_fraction(axes: Axes) -> float:
    bottom, top = axes.get_ylim()
    return (bottom + 0.55) / (bottom - top)


def _write_columns(
    axes: Axes, key: str, measure: MeasureAnalysis, lines: Sequence[_ForestRow]
) -> None:
    from matplotlib.lines import Line2D
    from matplotlib.transforms import blended_transform_factory

    from ivfkit.reports.plotting import GREY, INK, truncate_label

    figure = axes.figure
    transform = blended_transform_factory(figure.transSubfigure, axes.transData)
    weighted = measure.weighted and any(line.weight for line in lines)
    columns = (0.005, 0.415, 0.925 if weighted else 0.995, 0.995)

    def write_row(
        y: float, cells: Sequence[str], *, bold: bool = False, is_muted: bool = False
    ) -> None:
        for index, cell in enumerate(cells):
            if cell:
                figure.text(
                    columns[index],
                    y,
                    cell,
                    transform=transform,
                    ha="right" if index else "left",
                    va="center_baseline",
                    size=6.8 if is_muted else 7.3,
                    weight="bold" if bold and (index == 0 or y < 0) else "normal",
                    color=GREY if is_muted else INK,
                )

    counts = ("O/E" if measure.scale == "log" else "n/N") * any(line.counts for line in lines)
    write_row(-1.15, ["Study", counts, "Estimate (95% CI)", "Weight" * weighted], bold=True)
    figure.add_artist(Line2D([0, 1], [-0.55, -0.55], transform=transform, color=INK, linewidth=0.6))
    for y, line in enumerate(lines):
        value = ""
        if line.kind in ("study", "pooled", "prediction"):
            value = (text.format_limits if line.kind == "prediction" else text.format_with_limits)(
                line.estimate, key
            )
        label = (
            line.label
            if line.kind == "remark"
            else truncate_label(line.label, 48 - len(line.counts) - 4 * bool(line.counts))
        )
        weight = f"{line.weight:.1%}" if weighted and line.weight else ""
        bold, is_muted = line.kind in ("heading", "pooled"), line.kind == "remark"
        write_row(y, [label, line.counts, value, weight], bold=bold, is_muted=is_muted)


def _draw_marks(axes: Axes, measure: MeasureAnalysis, lines: Sequence[_ForestRow]) -> None:
    from ivfkit.reports.plotting import BLUE, GREY, INK, RED

    left, right = axes.get_xlim()
    max_weight = max(study.weight for study in measure.studies)
    if overall := measure.pooled.estimate:
        top = _get_header_fraction(axes)
        axes.axvline(overall.estimate, ymax=top, color=GREY, linewidth=0.6, linestyle=(0, (2, 2)))
    squares, bars, colours = [], [], []
    for y, line in enumerate(lines):
        if line.estimate is None or line.estimate.low is None or line.estimate.high is None:
            continue
        limits = [line.estimate.low, line.estimate.estimate, line.estimate.high]
        low, point, high = np.clip(limits, left, right)
        colour = {"study": INK, "pooled": BLUE}.get(line.kind, RED)
        if line.kind == "pooled":
            axes.fill([low, point, high, point], [y, y - 0.36, y, y + 0.36], color=BLUE, lw=0.4)
        else:
            bars.append((y, low, high))
            colours.append(colour)
        if line.kind == "study":
            squares.append((point, y, 4 + 30 * (line.weight or max_weight / 2) / max_weight))
        for limit, is_clipped, arrow in (
            (low, limits[0] < left, "<"),
            (high, limits[2] > right, ">"),
        ):
            if is_clipped:
                axes.plot(limit, y, arrow, color=colour, markersize=3, clip_on=False)
    if bars:
        rows, lows, highs = np.array(bars).T
        axes.hlines(rows, lows, highs, colors=colours, linewidth=0.9, clip_on=False)
    if squares:
        x, rows, areas = np.array(squares).T
        axes.scatter(x, rows, areas, INK, marker="s", linewidths=0, clip_on=False, zorder=3)
