"""ROC, calibration and decision curves, at the width of a journal column."""

import numpy as np
from matplotlib.figure import Figure

from ivfkit.evidence.validation.results import Validation
from ivfkit.reports.plotting import (
    BLUE,
    COLUMN_INCHES,
    GREY,
    INK,
    PALETTE,
    render_svg,
    truncate_label,
)

_LINE_STYLES = ("-", "--", "-.", ":")  # distinguishable in greyscale
_LEGEND_LINE_INCHES = 0.16


def render_figure(name: str, result: Validation) -> str:
    """Return the SVG of the figure `name`: `roc`, `calibration` or `decision`."""
    curve_count = 1 + bool(result.age_alone) + len(result.comparisons)
    draw, height = {
        "roc": (_draw_roc_curves, 3.45 + _LEGEND_LINE_INCHES * curve_count),
        "calibration": (_draw_calibration_plot, 3.45 + _LEGEND_LINE_INCHES * 2),
        "decision": (_draw_decision_curve, 2.9),
    }[name]
    return render_svg(lambda figure: draw(figure, result), COLUMN_INCHES, height)


def _draw_roc_curves(figure: Figure, result: Validation) -> None:
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
    comparisons = [
        comparison for comparison in (result.age_alone, *result.comparisons) if comparison
    ]
    curves = [
        (result.score, result.auc, result.roc),
        *((o.name, o.auc, o.roc) for o in comparisons),
    ]
    lines, labels = [], []
    for index, (name, auc, curve) in enumerate(curves):
        lines += axes.plot(
            curve.false_positive_rate,
            curve.sensitivity,
            color=PALETTE[index % len(PALETTE)],
            linestyle=_LINE_STYLES[index % len(_LINE_STYLES)],
            clip_on=False,
            zorder=4 if index == 0 else 3,
        )
        labels.append(f"{truncate_label(name, 22)}: AUC {auc:.2f}")
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="1 − specificity", ylabel="Sensitivity", aspect=1)
    figure.legend(lines, labels, loc="outside lower center")


def _draw_calibration_plot(figure: Figure, result: Validation) -> None:
    assert result.calibration is not None
    axes, groups, smooth = figure.subplots(), result.calibration.groups, result.calibration_curve
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.7, linestyle="--", label="Ideal")
    x, y, low, high = np.array(
        [(g.predicted, g.observed.estimate, g.observed.low, g.observed.high) for g in groups], float
    ).T
    maximum = np.nanmax([x, y, high])
    if smooth:
        predicted, observed, lower, upper = np.array(
            [(p.predicted, p.observed.estimate, p.observed.low, p.observed.high) for p in smooth]
        ).T
        axes.fill_between(predicted, lower, upper, color=BLUE, alpha=0.15, linewidth=0)
        axes.plot(predicted, observed, color=BLUE, label="Smoothed")
        maximum = max(maximum, predicted.max(), upper.max())
    axes.vlines(x, low, high, color=INK, linewidth=0.7)
    axes.plot(x, y, "o", color=INK, markersize=3, clip_on=False, label="Grouped")
    limits = (0, min(1.0, np.ceil(maximum * 10 + 0.2) / 10))
    axes.set(xlim=limits, ylim=limits, aspect=1)
    axes.set(xlabel="Predicted probability", ylabel="Observed proportion")
    fit = result.calibration
    statistics = (
        ("Slope", fit.slope),
        ("Intercept", fit.intercept),
        ("O:E", fit.observed_expected),
    )
    text = "\n".join(f"{label} {value:z.2f}" for label, value in statistics if value)
    is_above_diagonal = np.mean(y - x) > 0  # selects the empty corner for the text
    corner = {"ha": "right", "va": "bottom"} if is_above_diagonal else {"ha": "left", "va": "top"}
    position = (0.98, 0.03) if is_above_diagonal else (0.03, 0.98)
    axes.text(*position, text, corner, transform=axes.transAxes, fontsize=7.5, linespacing=1.4)
    figure.legend(loc="outside lower center", ncols=3)


def _draw_decision_curve(figure: Figure, result: Validation) -> None:
    assert result.decision_curve is not None
    axes, curve, rate = figure.subplots(), result.decision_curve, result.events / result.rows
    threshold, benefit = np.array(curve.threshold), np.array(curve.score)
    lines = [
        *axes.plot(threshold, benefit, color=BLUE, zorder=3),
        *axes.plot(threshold, curve.act_on_all, color=GREY, linestyle="--", linewidth=1),
        axes.axhline(0, color=INK, linewidth=0.8),
    ]
    max_threshold = max(threshold[benefit != 0].max(initial=0), rate)
    axes.set(xlim=(0, min(1.0, max_threshold + 0.05)), ylim=(-0.25 * rate, 1.05 * rate))
    axes.set(xlabel="Threshold probability", ylabel="Net benefit")
    axes.legend(
        lines, [truncate_label(result.score, 22), "Act on all", "Act on none"], loc="upper right"
    )
