"""The explanation of a trained grader's prediction, and its section of a report."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ivfkit.io.json_encoding import JsonExcluded
from ivfkit.reports.document import Block, Figure, Paragraph, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

SHOWN_FEATURE_COUNT = 8


@dataclass(frozen=True)
class FeatureContribution:
    """`deviation` is from the training images' mean, in standard deviations.

    `effect` is on the position: a positive one moves it towards the scale's last label.
    """

    feature: str
    deviation: float
    effect: float


@dataclass(frozen=True)
class DeletionTest:
    """The change of position when the leading features, or random ones, are set to their mean."""

    hottest_first: float
    at_random: float


@dataclass(frozen=True)
class PartExplanation:
    """`position` is the sum of `average`, the `contributions` and the unexplained `remainder`.

    `contributions` is empty if they did not beat the random control in `deletion`.
    """

    part: str
    labels: tuple[str, ...]
    position: float
    average: float
    contributions: tuple[FeatureContribution, ...]
    remainder: float
    deletion: DeletionTest


class GreyThumbnail(JsonExcluded):
    """A square grey image, with one byte a pixel."""

    def __init__(self, pixels: bytes) -> None:
        self.pixels = pixels


@dataclass(frozen=True)
class SimilarEmbryo:
    """A training embryo with the lab's grade. `similarity` is a cosine, at most 1."""

    embryo: str
    grade: str
    similarity: float
    picture: GreyThumbnail


@dataclass(frozen=True)
class GradeExplanation:
    parts: tuple[PartExplanation, ...]
    similar: tuple[SimilarEmbryo, ...]
    portrait: GreyThumbnail


def build_explanation_blocks(embryo: str, explanation: GradeExplanation) -> Iterator[Block]:
    """Yield a table for each part of `explanation`, and the similar embryos if it has any."""
    from ivfkit.reports.plotting import PAGE_INCHES, render_svg

    for part in explanation.parts:
        yield from _build_part_blocks(part)
    if explanation.similar:
        rows = [(one.embryo, one.grade, f"{one.similarity:.2f}") for one in explanation.similar]
        yield Table(("Embryo", "The lab's grade", "Similarity"), rows, "The most similar embryos")
        caption = (
            "This embryo and the most similar ones, each turned so that its darker side is left."
        )
        render = partial(render_svg, partial(_draw_thumbnails, explanation), PAGE_INCHES, 1.9)
        yield Figure(f"why-{embryo}", caption, render)


def _build_part_blocks(part: PartExplanation) -> Iterator[Block]:
    first, last = part.labels[0], part.labels[-1]
    yield Paragraph(
        f"For {part.part}, on a line from 0 (label {first}) to 1 (label {last}), it lies at "
        f"{part.position:.2f}. An average training embryo lies at {part.average:.2f}."
    )
    if not part.contributions:
        yield Paragraph("No named feature explains this better than features picked at random.")
        return

    def format_row(name: str, deviation: str, effect: float) -> tuple[str, ...]:
        towards = "" if abs(effect) < 5e-4 else last if effect > 0 else first
        return name, deviation, f"{effect:+z.3f}", towards

    top, rest = part.contributions[:SHOWN_FEATURE_COUNT], part.contributions[SHOWN_FEATURE_COUNT:]
    rows = [format_row(one.feature, f"{one.deviation:+z.1f} SD", one.effect) for one in top]
    rows.append(format_row(f"{len(rest)} other features", "", sum(one.effect for one in rest)))
    rows.append(format_row("what no named feature accounts for", "", part.remainder))
    yield Table(("Feature", "Against the average", "Effect", "Towards"), rows)
    yield Paragraph(
        f"Setting the leading features to their average moves it by "
        f"{part.deletion.hottest_first:.2f}; random ones, by {part.deletion.at_random:.2f}."
    )


def _draw_thumbnails(explanation: GradeExplanation, canvas: Canvas) -> None:
    from ivfkit.reports.plotting import truncate_label

    panels = [("This embryo", explanation.portrait)] + [
        (f"{truncate_label(one.embryo, 14)}: {truncate_label(one.grade, 8)}", one.picture)
        for one in explanation.similar
    ]
    for axes, (title, thumbnail) in zip(canvas.subplots(1, len(panels)), panels, strict=True):
        side = math.isqrt(len(thumbnail.pixels))
        pixels = np.frombuffer(thumbnail.pixels, np.uint8).reshape(side, side)
        axes.imshow(pixels, cmap="gray", vmin=0, vmax=255, interpolation="bicubic")
        axes.set_title(title, fontweight="normal")
        axes.set_axis_off()
