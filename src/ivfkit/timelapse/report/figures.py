"""SVG figures of a recording's timeline, event frames and expansion curve."""

from collections.abc import Callable, Mapping
from itertools import groupby

import numpy as np
from matplotlib.figure import Figure

from ivfkit.domain.embryo import Stage
from ivfkit.domain.events import PHASES, Event
from ivfkit.reports import plotting
from ivfkit.reports.embedded_images import format_svg_image
from ivfkit.timelapse.results import Annotation

_COLOURS = dict(
    zip(Stage, (plotting.YELLOW, plotting.SKY, plotting.PURPLE, plotting.GREEN), strict=True)
)
_IMAGE_PT, _LABEL_PT, _GAP_PT, _PAIRS_PER_ROW = 82, 26, 9, 3
_HOURS_LABEL = "Hours after insemination"


def render_timeline(result: Annotation) -> str:
    hours = [frame.hours for frame in result.frames]
    events = [event for event in PHASES if event in result.events]

    def draw_figure(figure: Figure) -> None:
        top, bottom = figure.subplots(2, sharex=True, height_ratios=(len(events) + 2, 4))
        for stage, frames in groupby(
            result.frames, lambda frame: frame.phase and frame.phase.stage
        ):
            times = [frame.hours for frame in frames]
            if stage:
                top.axvspan(times[0], times[-1], color=_COLOURS[stage], alpha=0.18, linewidth=0)
            if stage and times[-1] - times[0] > 0.09 * (hours[-1] - hours[0]):
                middle = (times[0] + times[-1]) / 2
                top.text(middle, -1.1, stage, ha="center", va="center", color=plotting.GREY)
        for row, event in enumerate(events):
            time, is_doubtful = result.events[event], event in result.doubtful
            colour = (
                plotting.RED
                if is_doubtful
                else plotting.INK
                if event in result.entered
                else plotting.BLUE
            )
            if time.low is not None and time.high is not None:
                top.plot([time.low, time.high], [row, row], color=colour)
            fill = "white" if is_doubtful else colour
            top.plot(time.estimate, row, "o", color=colour, ms=4, mfc=fill)
            bottom.axvline(time.estimate, color=plotting.FAINT, linewidth=0.8, zorder=0)
        top.set_yticks(range(len(events)), [_format_event_label(event, result) for event in events])
        top.set_ylim(len(events) - 0.3, -1.8)
        change = np.array([frame.change for frame in result.frames], float)
        is_plotted = [m.change is not None or m.phase is None for m in result.frames]
        bottom.plot(
            np.array(hours)[is_plotted], change[is_plotted], color=plotting.GREY, linewidth=0.7
        )
        bottom.set(xlabel=_HOURS_LABEL, ylabel="Change", ylim=(0, 1), xlim=(hours[0], hours[-1]))

    return plotting.render_svg(draw_figure, plotting.PAGE_INCHES, 1.5 + 0.13 * len(events))


def _format_event_label(event: Event, result: Annotation) -> str:
    return f"{event} (check)" if event in result.doubtful else event.value


def render_event_images(result: Annotation) -> str:
    """Return an SVG of the frame pairs, written directly so that the JPEGs are not re-encoded."""
    assert result.strip
    hours = {frame.index: frame.hours for frame in result.frames}
    events = [event for event in PHASES if event in result.strip.pairs]
    cell_width, cell_height = 2 * _IMAGE_PT + 1 + _GAP_PT, _IMAGE_PT + _LABEL_PT + _GAP_PT / 2
    parts = []
    for position, event in enumerate(events):
        x, y = cell_width * (position % _PAIRS_PER_ROW), cell_height * (position // _PAIRS_PER_ROW)
        colour = plotting.RED if event in result.doubtful else plotting.INK
        title = f"{_format_event_label(event, result)}: {event.meaning}"
        parts.append(f'<text x="{x}" y="{y + 9}" fill="{colour}" font-weight="bold">{title}</text>')
        for side, index in enumerate(result.strip.pairs[event]):
            left, text_y = x + side * (_IMAGE_PT + 1), y + _IMAGE_PT + 22
            parts += [
                format_svg_image(result.strip.jpegs[index], left, y + 13, _IMAGE_PT),
                f'<text x="{left}" y="{text_y}" fill="{plotting.GREY}">{hours[index]:.1f} h</text>',
            ]
    width = cell_width * _PAIRS_PER_ROW - _GAP_PT
    height = cell_height * -(-len(events) // _PAIRS_PER_ROW)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}pt" height="{height}pt" '
        f'viewBox="0 0 {width} {height}" font-family="DejaVu Sans, Verdana, sans-serif" '
        f'font-size="7.5">{"".join(parts)}</svg>'
    )


def render_expansion(result: Annotation) -> str:
    expansion = result.expansion
    assert expansion

    def draw_figure(figure: Figure) -> None:
        area_axes, cell_axes = figure.subplots(1, 2, sharex=True)
        area_axes.plot(expansion.hours, expansion.area, ".-")
        for collapse in expansion.collapses:
            end = collapse.recovered_hours or expansion.hours[-1]
            area_axes.axvspan(collapse.hours, end, color=plotting.RED, alpha=0.15, linewidth=0)
        area_axes.set(xlabel=_HOURS_LABEL, title="Cross-section, over the first")
        cell_axes.plot(expansion.hours, expansion.te_cells, ".-", color=plotting.GREEN)
        cell_axes.set(xlabel=_HOURS_LABEL, title="Trophectoderm cells in focus", ylim=(0, None))

    return plotting.render_svg(draw_figure, plotting.PAGE_INCHES, 2.0)


FIGURES: Mapping[str, Callable[[Annotation], str]] = {
    "timeline": render_timeline,
    "strip": render_event_images,
    "expansion": render_expansion,
}
