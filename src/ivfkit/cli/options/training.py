"""The options and the output of the commands that train a model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

import typer

from ivfkit.cli.options.table import create_column_option
from ivfkit.cli.output import (
    AsJson,
    FigureOutputOptions,
    Figures,
    check_output_path,
    ensure_writer,
    print_message,
)
from ivfkit.domain.errors import InputError
from ivfkit.reports.document import Caution

ModelOutput = Annotated[Path, typer.Option("--output", "-o", help="Where to save the model.")]
Report = Annotated[
    Path | None,
    typer.Option(
        help="Also write the report as HTML, PDF, JSON, CSV or XLSX.", callback=check_output_path
    ),
]
Outcome = Annotated[str | None, create_column_option("The yes-or-no column to predict.")]
PatientColumn = Annotated[
    str | None, create_column_option("Keeps each patient on one side of every split.")
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]


@dataclass(frozen=True, kw_only=True)
class TrainingOutputOptions:
    output: ModelOutput
    report: Report = None
    as_json: AsJson = False

    def __post_init__(self) -> None:
        if self.report is not None and self.report.resolve() == self.output.resolve():
            raise InputError(f"{self.report} is where the model goes. Give --report another name.")

    def show(self, result: object) -> None:
        writer = ensure_writer(result)
        cautions = (b.text for b in writer.document().blocks if isinstance(b, Caution))
        self._get_report_options().show(writer, cautions)
        print_message(f"Wrote {self.output}")

    def _get_report_options(self) -> FigureOutputOptions:
        return FigureOutputOptions(as_json=self.as_json, output=self.report)


@dataclass(frozen=True, kw_only=True)
class TrainingFigureOutputOptions(TrainingOutputOptions):
    figures: Figures = None

    def _get_report_options(self) -> FigureOutputOptions:
        return FigureOutputOptions(as_json=self.as_json, output=self.report, figures=self.figures)


TrainingTableArgument = Annotated[
    Path,
    typer.Argument(metavar="TABLE", help="A row for each cycle or embryo, or the HFEA register."),
]


class FeatureArguments(TypedDict):
    inputs: Annotated[
        list[str] | None,
        typer.Option(metavar="COL,...", help="Use only these columns (default: all usable)."),
    ]
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COL,...", help="Do not use these columns.")
    ]
    allow_leak: Annotated[
        list[str] | None,
        typer.Option(metavar="COL,...", help="Use a column that was refused as a leak."),
    ]
    known_at: Annotated[
        str | None,
        typer.Option(
            metavar="MOMENT", help="Use only what is known at consultation, retrieval or transfer."
        ),
    ]
