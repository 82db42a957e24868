"""PROBAST judgements as a table, a traffic-light plot and a summary plot."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ivfkit.domain.study import Study
from ivfkit.reports.document import Block, Figure, Heading, Table

if TYPE_CHECKING:
    import matplotlib.figure

_ROWS_PER_PAGE = 34
# Symbols as well as colours, for readers and printers without colour.
_LEVEL_STYLES = {"low": ("+", "#4dbb9d"), "unclear": ("?", "#f0e442"), "high": ("−", "#e8804d")}

Judgements = dict[str, list[str | None]]


def collect_judgements(studies: Sequence[Study]) -> Judgements:
    """Return each study's judgement by domain, for the domains with at least one judgement."""
    rows = [vars(study.probast) for study in studies if study.probast]
    return {key: [r[key] for r in rows] for key in rows[0] if any(r[key] for r in rows)}


def build_probast_blocks(studies: Sequence[Study]) -> Iterator[Block]:
    names = [study.name for study in studies if study.probast]
    if not names:
        return
    judgements = collect_judgements(studies)
    yield Heading("Risk of bias (PROBAST)")
    rows = [[cell or "" for cell in row] for row in zip(names, *judgements.values(), strict=True)]
    for level in _LEVEL_STYLES:
        rows.append(
            [f"Number {level}", *(str(cells.count(level)) for cells in judgements.values())]
        )
    yield Table(["Study", *map(_format_title, judgements)], rows, "Your judgements")
    for start in range(0, len(names), _ROWS_PER_PAGE):
        page_slice = slice(start, start + _ROWS_PER_PAGE)
        page = {key: cells[page_slice] for key, cells in judgements.items()}
        name = f"traffic-light-{start // _ROWS_PER_PAGE + 1}" if start else "traffic-light"
        caption = "PROBAST judgements of each study" + (", continued." if start else ".")
        yield Figure(name, caption, partial(_render_traffic_light, names[page_slice], page))
    caption = "Share of the studies with each PROBAST judgement."
    yield Figure("probast-summary", caption, partial(_render_summary, judgements))


def _format_title(key: str) -> str:
    return key.capitalize().replace("_applicability", " (applicability)")


def _add_legend(figure: matplotlib.figure.Figure) -> None:
    from matplotlib.patches import Patch

    keys = [
        Patch(color=c, label=f"{level.title()} ({s})") for level, (s, c) in _LEVEL_STYLES.items()
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=3)


def _render_traffic_light(names: Sequence[str], judgements: Judgements) -> str:
    from ivfkit.reports.plotting import render_svg, truncate_label

    is_applicability = np.array([key.endswith("_applicability") for key in judgements])
    columns = np.arange(len(judgements)) + 0.4 * is_applicability
    cells = np.array(list(judgements.values())).T

    def draw_plot(figure: matplotlib.figure.Figure) -> None:
        axes = figure.subplots()
        for level, (symbol, colour) in _LEVEL_STYLES.items():
            rows, column_indices = np.nonzero(cells == level)
            axes.scatter(columns[column_indices], rows, 150, colour, linewidths=0)
            for x, y in zip(columns[column_indices], rows.tolist(), strict=True):
                axes.text(x, y, symbol, ha="center", va="center_baseline", weight="bold")
        axes.set(xlim=(-0.5, columns[-1] + 0.5), ylim=(len(names) - 0.5, -0.6))
        axes.set_yticks(range(len(names)), [truncate_label(name, 28) for name in names], size=7.3)
        axes.set_xticks(columns, [key.split("_")[0].title() for key in judgements], size=6.3)
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        axes.spines[:].set_visible(False)
        axes.spines["top"].set_visible(True)
        parts = {
            "Risk of bias": columns[~is_applicability],
            "Applicability": columns[is_applicability],
        }
        for title, x in parts.items():
            if x.size:
                top = (x.mean(), -0.6)
                axes.annotate(
                    title,
                    top,
                    (0, 16),
                    "data",
                    "offset points",
                    ha="center",
                    weight="bold",
                    annotation_clip=False,
                )
        _add_legend(figure)

    return render_svg(draw_plot, 1.7 + 0.61 * len(judgements), 0.85 + 0.215 * len(names))


def _render_summary(judgements: Judgements) -> str:
    from ivfkit.reports.plotting import render_svg

    def draw_plot(figure: matplotlib.figure.Figure) -> None:
        axes = figure.subplots()
        offsets = np.zeros(len(judgements))
        for level, (_, colour) in _LEVEL_STYLES.items():
            percentages = np.array([100 * c.count(level) / len(c) for c in judgements.values()])
            axes.barh(list(map(_format_title, judgements)), percentages, 0.7, offsets, color=colour)
            offsets += percentages
        axes.set(xlim=(0, 100), xlabel="Studies (%)")
        axes.invert_yaxis()
        _add_legend(figure)

    return render_svg(draw_plot, 5.6, 0.9 + 0.24 * len(judgements))
