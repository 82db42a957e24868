"""The report of a fine-tuned segmenter."""

import polars as pl

from ivfkit.imaging.training.results import SegmenterReport
from ivfkit.reports.document import Block, Caution, Document, Paragraph, Table
from ivfkit.reports.statistics import StatisticRow, build_statistics_frame, format_estimate


def build_segmenter_document(report: SegmenterReport) -> Document:
    summary = Paragraph(
        f"{report.name} was trained on {report.trained_on:,} images and tested on "
        f"{report.tested_on:,} of other groups. Give it as the model when grading."
    )
    rows = [
        (
            overlap.structure,
            str(overlap.images),
            format_estimate(overlap.shipped),
            format_estimate(overlap.iou),
            format_estimate(overlap.gain),
        )
        for overlap in report.held_out
    ]
    columns = ("Structure", "Images", "Shipped", "Fine-tuned", "Gain")
    table = Table(columns, rows, "Intersection over union (95% interval)")
    remarks: list[Block] = [*map(Caution, report.cautions), *map(Paragraph, report.notes)]
    return Document("A fine-tuned segmenter", [summary, table, *remarks])


def build_segmenter_frame(report: SegmenterReport) -> pl.DataFrame:
    return build_statistics_frame(
        StatisticRow(name, overlap.structure, getattr(overlap, name), overlap.images)
        for overlap in report.held_out
        for name in ("shipped", "iou", "gain")
    )
