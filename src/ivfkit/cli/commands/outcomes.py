"""`predict` and `train outcome`."""

from pathlib import Path
from typing import Annotated, TypedDict

import typer

import ivfkit
from ivfkit.cli.options.groups import expand_option_groups
from ivfkit.cli.options.patient import (
    OtherValues,
    PatientCommand,
    PatientOptions,
    PatientTable,
    merge_patient_values,
)
from ivfkit.cli.options.recording import TimingArguments
from ivfkit.cli.options.table import TableArguments, create_column_option
from ivfkit.cli.options.training import (
    FeatureArguments,
    Outcome,
    PatientColumn,
    Seed,
    TrainingFigureOutputOptions,
    TrainingTableArgument,
)
from ivfkit.cli.output import OutputOptions, show_progress


class EmbryoOptions(TypedDict):
    target: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For embryos: blastocyst, usable, implantation, heartbeat, live-birth or euploid, "
            "if the outcome's name does not say.",
        ),
    ]
    as_of: Annotated[
        float | None,
        typer.Option(metavar="HOURS", help="For embryos: hide all that came after this hour."),
    ]
    transfer: Annotated[
        str | None, create_column_option("For embryos: an id shared by those transferred together.")
    ]


app = typer.Typer()
train = typer.Typer()


@app.command(cls=PatientCommand)
@expand_option_groups
def predict(
    *,
    patient: PatientOptions,
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="From `train outcome`.")],
    table: PatientTable = None,
    other_values: OtherValues = None,
    table_options: TableArguments,
    output_options: OutputOptions,
) -> None:
    """Give each cycle's chance by the clinic's own model, and what moved it."""
    results = ivfkit.predict(
        model, table, patient=merge_patient_values(patient, other_values), **table_options
    )
    output_options.show(results)
    raise typer.Exit(any(result.status == "unreadable" for result in results))


@train.command("outcome")
@expand_option_groups
def train_outcome(
    *,
    table: TrainingTableArgument,
    outcome: Outcome = None,
    patient: PatientColumn = None,
    date: Annotated[
        str | None,
        typer.Option(metavar="COL", help="Test on the latest quarter of cycles by this column."),
    ] = None,
    method: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="logistic, naive-bayes, tree, genetic-tree, rimarc, knn, adaboost, boosting, "
            "forest, svm or mlp. Several are compared; the default is all, or "
            "for embryos logistic through the embryo-uterus likelihood.",
        ),
    ] = None,
    features: FeatureArguments,
    select_features: Annotated[
        bool,
        typer.Option("--select-features", help="Keep only the inputs that help, by hill climbing."),
    ] = False,
    embryo_options: EmbryoOptions,
    images: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DIR", help="For embryos: their images or recordings, to learn from too."
        ),
    ] = None,
    timing: TimingArguments,
    seed: Seed = 0,
    table_options: TableArguments,
    output_options: TrainingFigureOutputOptions,
) -> None:
    """Fit a model of an outcome on the clinic's cycles, or on its embryos."""
    with show_progress("Comparing methods") as update_progress:
        result = ivfkit.train_outcome(
            table,
            outcome,
            output=output_options.output,
            patient=patient,
            date=date,
            method=method or (),
            **features,
            select_features=select_features,
            **embryo_options,
            images=images or (),
            **timing,
            seed=seed,
            **table_options,
            progress=update_progress,
        )
    output_options.show(result)
