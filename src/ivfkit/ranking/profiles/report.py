"""The report of morphokinetic profiles and their outcomes."""

from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from ivfkit.outcomes.reports.dataset import add_unread_columns
from ivfkit.ranking.profiles.clustering import Profiles
from ivfkit.reports.document import Block, Caution, Document, Figure, Paragraph, Table
from ivfkit.reports.statistics import format_p_value

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas


def build_profiles_document(result: Profiles) -> Document:
    hours, rates = [], []
    for cluster in result.clusters:
        times = ("" if time is None else f"{time:.1f}" for time in cluster.hours.values())
        hours.append((str(cluster.cluster), f"{cluster.embryos:,}", *times))
        rate = f"{cluster.rate:.0%}" if cluster.rate else ""
        age = f"{cluster.mean_age:.1f}" if cluster.mean_age else ""
        rates.append((str(cluster.cluster), f"{cluster.known:,}", rate, age))
    caption = "Each cluster's median times against the fastest's."
    blocks: list[Block] = [
        Paragraph(
            f"{len(hours)} clusters by k-means, fastest first; silhouette {result.silhouette:.2f}."
        ),
        Table(("Cluster", "Embryos", *result.events), hours, "Median hours after insemination"),
        Figure("profiles", caption, partial(_draw_profiles, result)),
    ]
    if result.outcome:
        columns = ("Cluster", "With an outcome", "Rate (95% interval)", "Mean age")
        tests = {"the rates are alike": result.p, "they are alike at equal age": result.p_given_age}
        lines = [f"P value if {h}: {format_p_value(p)}." for h, p in tests.items() if p is not None]
        blocks += [Table(columns, rates, f"Outcome: {result.outcome}"), *map(Paragraph, lines)]
    return Document("Morphokinetic profiles", [*blocks, *map(Caution, result.notes)])


def build_profiles_frame(result: Profiles) -> pl.DataFrame:
    frame = pl.DataFrame(list(map(asdict, result.members)), infer_schema_length=None)
    return add_unread_columns(frame, result.unread_columns)


def _draw_profiles(result: Profiles) -> str:
    from ivfkit.reports.plotting import render_svg

    def draw_axes(canvas: Canvas) -> None:
        axes, fastest = canvas.subplots(), result.clusters[0].hours
        for cluster in result.clusters:
            pairs = zip(cluster.hours.values(), fastest.values(), strict=True)
            delays = [float("nan") if a is None or b is None else a - b for a, b in pairs]
            axes.plot(result.events, delays, "o-", markersize=3, label=f"Cluster {cluster.cluster}")
        axes.set(ylabel="Hours later than cluster 1")
        axes.legend()

    return render_svg(draw_axes, 5.5, 3.0)
