"""`ivfkit rank`."""

from pathlib import Path
from typing import Annotated

import typer

import ivfkit
from ivfkit.cli.commands.grading import PixelSize
from ivfkit.cli.commands.outcomes import EmbryoOptions
from ivfkit.cli.options.groups import expand_option_groups
from ivfkit.cli.options.recording import TimingArguments
from ivfkit.cli.options.table import TableArguments
from ivfkit.cli.options.training import Outcome, Seed
from ivfkit.cli.output import OutputOptions, exit_on_failures, show_progress

app = typer.Typer()


@app.command()
@expand_option_groups
def rank(
    *,
    sources: Annotated[
        list[Path],
        typer.Argument(
            metavar="FOLDER_OR_TABLE...",
            help="Tables of embryos, images, recordings or any mix. A folder is one patient's.",
        ),
    ],
    policy: Annotated[
        str | None,
        typer.Option(metavar="P", help="blastocyst (default), cleavage, meseguer or a TOML file."),
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="M",
            help="A trained grader, stager or embryo outcome model, or the shipped "
            "blastocyst-formation or euploidy. Repeat it to give one of each kind.",
        ),
    ] = None,
    best: Annotated[
        str | None, typer.Option(metavar="LABEL", help="The better end of a grader's own scale.")
    ] = None,
    pixel_size_um: PixelSize = None,
    timing: TimingArguments,
    table_options: TableArguments,
    output_options: OutputOptions,
) -> None:
    """Order each patient's embryos, with the reasons."""
    with show_progress("Assessing") as report_progress:
        rows = ivfkit.rank(
            *sources,
            policy=policy,
            model=model,
            best=best,
            pixel_size_um=pixel_size_um,
            **timing,
            **table_options,
            pictures=output_options.includes_figures,
            progress=report_progress,
        )
    output_options.show(rows, rows.cautions)
    exit_on_failures(rows.faults, any_read=rows.any_read)


@app.command()
@expand_option_groups
def profiles(
    *,
    table: Annotated[Path, typer.Argument(help="A row for each embryo, with its timings.")],
    outcome: Outcome = None,
    clusters: Annotated[
        int | None, typer.Option(metavar="K", help="How many; the default is the best of 2 to 6.")
    ] = None,
    embryos: EmbryoOptions,
    patient: Annotated[str | None, typer.Option(metavar="COL", help="Names the patient.")] = None,
    seed: Seed = 0,
    table_options: TableArguments,
    output_options: OutputOptions,
) -> None:
    """Cluster embryos by their timings, and compare the clusters' outcomes."""
    result = ivfkit.profiles(
        table, outcome, clusters=clusters, patient=patient, seed=seed, **embryos, **table_options
    )
    output_options.show(result)
