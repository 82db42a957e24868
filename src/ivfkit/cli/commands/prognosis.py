"""`counsel`, `transfer` and `scorecard`, and the commands that train their models."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
from ivfkit.cli.options.table import TableArguments, create_column_option
from ivfkit.cli.options.training import (
    FeatureArguments,
    Outcome,
    PatientColumn,
    Seed,
    TrainingFigureOutputOptions,
    TrainingOutputOptions,
    TrainingTableArgument,
)
from ivfkit.cli.output import OutputOptions, exit_on_failures, show_progress

if TYPE_CHECKING:
    from ivfkit.prognosis.results import PatientResults

app = typer.Typer()
train = typer.Typer()

ModelOption = Annotated[
    Path | None, typer.Option(help="A fitted or recalibrated model, in place of the shipped one.")
]
CycleTables = Annotated[
    list[Path],
    typer.Argument(metavar="TABLE...", help="A row for each fresh cycle, or the HFEA register."),
]


class CycleOptions(TableArguments):
    outcome: Annotated[
        str | None, create_column_option("If not live_birth or, for transfer, babies (born alive).")
    ]
    transferred: Annotated[
        str | None, create_column_option("The number of embryos, if not embryos_transferred.")
    ]
    patient: PatientColumn


@app.command(cls=PatientCommand)
@expand_option_groups
def counsel(
    *,
    patient: PatientOptions,
    table: PatientTable = None,
    model: ModelOption = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Say in the JSON what moved each row's figure.")
    ] = False,
    table_options: TableArguments,
    view: OutputOptions,
) -> None:
    """Give the chance of a live birth. For one patient, -o FILE.pdf writes her handout."""
    results = ivfkit.counsel(table, model=model, explain=explain, **table_options, **patient)
    _show_results(results, view)


@app.command(cls=PatientCommand)
@expand_option_groups
def transfer(
    *,
    patient: PatientOptions,
    table: PatientTable = None,
    model: ModelOption = None,
    ranking: Annotated[
        Path | None,
        typer.Option(
            metavar="TABLE", help="The output of rank, for the stage and the number of embryos."
        ),
    ] = None,
    thaw_survival: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Of frozen embryos, for two in turn; 0.9 if not given."),
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(metavar="P", help="With an embryo model: the policy, as in `rank`."),
    ] = None,
    table_options: TableArguments,
    view: OutputOptions,
) -> None:
    """Weigh one embryo against two. For one patient, -o FILE.pdf writes her handout."""
    from ivfkit.prognosis.transfer.prediction import THAW_SURVIVAL

    results = ivfkit.transfer(
        table,
        ranking=ranking,
        model=model,
        thaw_survival=THAW_SURVIVAL if thaw_survival is None else thaw_survival,
        policy=policy,
        **table_options,
        **patient,
    )
    if isinstance(results, list):
        view.show(results)
    else:
        _show_results(results, view)


def _show_results(results: PatientResults[Any], view: OutputOptions) -> None:
    view.show(results, results.patients.notes)
    exit_on_failures(results.patients.bad_cells)


@train.command("counsel")
@expand_option_groups
def train_counsel(
    *, tables: CycleTables, table_options: CycleOptions, seed: Seed = 0, view: TrainingOutputOptions
) -> None:
    """Fit the live-birth model of `counsel` on a clinic or a register."""
    view.show(ivfkit.train_counsel(*tables, output=view.output, seed=seed, **table_options))


@train.command("transfer")
@expand_option_groups
def train_transfer(
    *, tables: CycleTables, table_options: CycleOptions, seed: Seed = 0, view: TrainingOutputOptions
) -> None:
    """Fit the embryo-uterus model of `transfer`."""
    view.show(ivfkit.train_transfer(*tables, output=view.output, seed=seed, **table_options))


@app.command()
@expand_option_groups
def recalibrate(
    *,
    tables: CycleTables,
    model: Annotated[
        str, typer.Option(help="counsel or transfer for a shipped model, or a file of either kind.")
    ] = "counsel",
    table_options: CycleOptions,
    seed: Seed = 0,
    view: TrainingOutputOptions,
) -> None:
    """Move a shipped model to the clinic's own results, from as few as 100 cycles."""
    view.show(
        ivfkit.recalibrate(*tables, model=model, output=view.output, seed=seed, **table_options)
    )


@app.command(cls=PatientCommand)
@expand_option_groups
def scorecard(
    *,
    patient: PatientOptions,
    table: PatientTable = None,
    model: Annotated[
        Path | None,
        typer.Option(help="A card from `train scorecard`, in place of the published one."),
    ] = None,
    others: OtherValues = None,
    table_options: TableArguments,
    view: OutputOptions,
) -> None:
    """Score and grade a patient's condition from seven indicators."""
    results = ivfkit.scorecard(
        table, model=model, patient=merge_patient_values(patient, others), **table_options
    )
    view.show(results)
    raise typer.Exit(any(result.status == "unreadable" for result in results))


@train.command("scorecard")
@expand_option_groups
def train_scorecard(
    *,
    table: TrainingTableArgument,
    outcome: Outcome = None,
    patient: PatientColumn = None,
    update: Annotated[
        Path | None,
        typer.Option(
            metavar="CARD", help="Refit this card on old and new cycles; show what moved."
        ),
    ] = None,
    force: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="Keep an indicator whatever its P value, as BMI is kept."),
    ] = None,
    features: FeatureArguments,
    paper_weights: Annotated[
        bool | None,
        typer.Option(
            "--paper-weights/--per-point-weights",
            help="Use the forest's importances as they are, or (default) as the worth of a point.",
        ),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same card.")] = None,
    table_options: TableArguments,
    view: TrainingFigureOutputOptions,
) -> None:
    """Fit a scorecard's bands, weights and grades on the clinic's cycles."""
    with show_progress("Fitting the card and its ten folds") as advance:
        result = ivfkit.train_scorecard(
            table,
            outcome,
            output=view.output,
            update=update,
            patient=patient,
            **features,
            force=force or (),
            paper_weights=paper_weights,
            seed=seed,
            **table_options,
            progress=advance,
        )
    view.show(result)
