"""The summary ROC plot."""

from typing import TYPE_CHECKING

import numpy as np

from ivfkit.evidence.meta.measure import list_groups
from ivfkit.evidence.meta.report.formatting import format_with_limits
from ivfkit.evidence.meta.sroc import BivariateModel
from ivfkit.evidence.meta.synthesis import MetaAnalysis
from ivfkit.reports.document import Figure

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

_MARKERS = "os^Dv"


def build_sroc_figure(result: MetaAnalysis, model: BivariateModel) -> Figure:
    def render_plot() -> str:
        from ivfkit.reports.plotting import render_svg

        return render_svg(lambda figure: _draw_sroc(figure, result, model), 6.4, 4.1)

    caption = "The studies in ROC space; symbols grow with the study's size. "
    if model.curve:
        caption += f"Area under the summary curve {format_with_limits(model.curve.auc)}. "
    return Figure("sroc", f"{caption}{model.method}.", render_plot)


def _draw_sroc(
    figure: matplotlib.figure.Figure, result: MetaAnalysis, model: BivariateModel
) -> None:
    from ivfkit.reports.plotting import BLUE, FAINT, GREY, INK

    axes = figure.subplots()
    axes.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    axes.set(xlabel="False-positive rate (1 − specificity)", ylabel="Sensitivity")
    axes.plot([0, 1], [0, 1], color=FAINT, linewidth=0.8)
    axes.plot(
        1 - model.specificity.estimate,
        model.sensitivity.estimate,
        "D",
        color=BLUE,
        markeredgecolor="white",
        markersize=6.5,
        zorder=5,
        label="Summary point",
    )
    axes.fill(*model.compute_region(), color=BLUE, alpha=0.15, lw=0, label="95% confidence region")
    if curve := model.curve:
        outline = model.compute_region(prediction=True)
        axes.plot(*outline, color=GREY, lw=0.9, linestyle="--", label="95% prediction region")
        observed_fpr, full_fpr = (
            np.linspace(*curve.fpr_range, 200),
            np.linspace(0.002, 0.998, 400) ** 2,
        )
        axes.plot(
            observed_fpr, curve.predict_sensitivity(observed_fpr), color=INK, label="Summary curve"
        )
        axes.plot(
            full_fpr,
            curve.predict_sensitivity(full_fpr),
            ":",
            color=INK,
            lw=0.8,
            label="Extrapolated",
        )
    handles, labels = axes.get_legend_handles_labels()
    labels += _draw_studies(axes, result)
    handles += axes.collections
    # Explicit labels, because Matplotlib omits automatic ones that start with an underscore.
    axes.legend(handles, labels, loc="lower left", bbox_to_anchor=(1.03, 0))


def _draw_studies(axes: Axes, result: MetaAnalysis) -> list[str]:
    """Plot the studies, with one marker per subgroup up to four, and return the legend labels."""
    from ivfkit.reports.plotting import GREEN, GREY, ORANGE, PURPLE, RED, truncate_label

    studies = [study for study in result.studies if study.counts]
    tp, fp, fn, tn = cells = np.array([study.counts for study in studies]).T
    has_both_classes = (tp + fn > 0) & (fp + tn > 0)
    areas = 12 + 70 * np.sqrt(cells.sum(axis=0) / cells.sum(axis=0).max())
    show_groups = 0 < len(list_groups(studies)) < len(_MARKERS)
    names = [(study.group or "No subgroup") if show_groups else "Studies" for study in studies]
    labels = list(dict.fromkeys(names))
    for label, marker, colour in zip(
        labels, _MARKERS, (RED, GREEN, PURPLE, ORANGE, GREY), strict=False
    ):
        mask = has_both_classes & np.array([name == label for name in names])
        x, y = fp[mask] / (fp + tn)[mask], tp[mask] / (tp + fn)[mask]
        markers = axes.scatter(x, y, areas[mask], "none", marker=marker, edgecolors=colour)
        markers.set(linewidth=0.9, clip_on=False, zorder=4)
    return [truncate_label(label, 24) for label in labels]
