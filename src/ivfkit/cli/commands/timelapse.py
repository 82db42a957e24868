"""`ivfkit annotate` and `ivfkit train stager`."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

import ivfkit
from ivfkit.cli.commands.grading import Where
from ivfkit.cli.options.batch import OutputOrArchive, check_archive_options, print_archive_summary
from ivfkit.cli.options.groups import expand_option_groups
from ivfkit.cli.options.recording import Annotations, Recordings, Segmenter, TimingArguments
from ivfkit.cli.options.table import SheetArguments
from ivfkit.cli.options.training import Seed, TrainingOutputOptions
from ivfkit.cli.output import AsJson, FigureOutputOptions, Figures, exit_on_failures, show_progress
from ivfkit.domain.errors import InputError
from ivfkit.reports.writers import create_writer

if TYPE_CHECKING:
    import polars as pl

app = typer.Typer()
train = typer.Typer()


class ExportLayout(StrEnum):
    IVFKIT = "ivfkit"
    EMBRYOVIEWER = "embryoviewer"
    MIRI = "miri"


class AnnotationArguments(TypedDict):
    until: Annotated[
        float | None, typer.Option(metavar="HOURS", help="Read no frame after this hour.")
    ]
    grade_at: Annotated[
        float | None,
        typer.Option(metavar="HOURS", help="Grade at this hour (default: when last seen)."),
    ]
    model: Annotated[Path | None, typer.Option(metavar="M", help="A model from `train stager`.")]
    grader: Annotated[Path | None, typer.Option(metavar="M", help="A model from `train grader`.")]
    every_frame: Annotated[
        bool, typer.Option("--every-frame", help="Measure every frame, which is slower.")
    ]


@app.command()
@expand_option_groups
def annotate(
    *,
    recordings: Recordings,
    timing: TimingArguments,
    options: AnnotationArguments,
    segmenter: Segmenter = None,
    annotations: Annotations = None,
    sheet_options: SheetArguments,
    layout: Annotated[
        ExportLayout, typer.Option(case_sensitive=False, help="Whose columns a CSV or XLSX gets.")
    ] = ExportLayout.IVFKIT,
    figures: Figures = None,
    execution: Where,
    as_json: AsJson = False,
    output: OutputOrArchive = None,
) -> None:
    """Propose each embryo's events, from pronuclei to hatching."""
    from ivfkit.timelapse.report.document import CAUTION

    if layout is not ExportLayout.IVFKIT and not (
        output and output.suffix.lower() in (".csv", ".xlsx")
    ):
        raise InputError("--layout needs -o with a name that ends in .csv or .xlsx.")
    if (
        check_archive_options(output, dict(execution), annotations=annotations, figures=figures)
        and output
    ):
        with show_progress("Annotating") as progress:
            summary = ivfkit.annotate_archive(
                recordings,
                output=output,
                segmenter=segmenter,
                progress=progress,
                **timing,
                **options,
                **execution,
            )
        print_archive_summary(summary, as_json, CAUTION)
        return
    writer_options = FigureOutputOptions(as_json=as_json, output=output, figures=figures)
    with show_progress("Annotating") as progress:
        results = ivfkit.annotate(
            recordings,
            annotations=annotations,
            segmenter=segmenter,
            pictures=writer_options.includes_figures or figures is not None,
            progress=progress,
            **timing,
            **options,
            **sheet_options,
        )

    def build_frame() -> pl.DataFrame:
        from ivfkit.timelapse.report.tables import build_annotation_frame

        return build_annotation_frame(results, layout)

    writer_options.show(replace(create_writer(results), frame=build_frame), [CAUTION])
    exit_on_failures([f"{result.embryo}: {fault}" for result in results for fault in result.faults])


@train.command()
@expand_option_groups
def stager(
    *,
    recordings: Recordings,
    annotations: Annotations = None,
    sheet_options: SheetArguments,
    timing: TimingArguments,
    segmenter: Segmenter = None,
    seed: Seed = 0,
    writer_options: TrainingOutputOptions,
) -> None:
    """Learn to annotate as this lab does, from its annotated recordings."""
    with show_progress("Reading recordings") as progress:
        result = ivfkit.train_stager(
            recordings,
            output=writer_options.output,
            annotations=annotations,
            **sheet_options,
            **timing,
            segmenter=segmenter,
            seed=seed,
            progress=progress,
        )
    writer_options.show(result)
    exit_on_failures([f"{item.embryo}: {item.reason}" for item in result.unreadable])
