"""`ivfkit federate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import ivfkit
from ivfkit.cli.options.groups import expand_option_groups
from ivfkit.cli.options.table import TableArguments, split_comma_list
from ivfkit.cli.options.training import TrainingOutputOptions
from ivfkit.cli.output import AsJson, OutputOptions, print_message, print_result
from ivfkit.reports.document import Document, Paragraph, Table

if TYPE_CHECKING:
    from ivfkit.federation.credentials import PublicCredential
    from ivfkit.federation.results import RunParticipants

app = typer.Typer()
federate = typer.Typer(
    help="Train or validate with other clinics, without sharing rows or images.",
    no_args_is_help=True,
)
app.add_typer(federate, name="federate")


HubPath = Annotated[Path, typer.Argument(metavar="DIR", help="The coordinator's directory.")]
NodePath = Annotated[Path, typer.Argument(metavar="DIR", help="The clinic's directory.")]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", min=0, help="Connection timeout.")]


def _make_option(metavar: str, text: str) -> object:
    return typer.Option(metavar=metavar, help=text)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    listen: Annotated[str | None, _make_option("HOST:PORT", "The address to bind to.")] = None
    wait: Timeout = 3600
    patience: Annotated[float, _make_option("SECONDS", "Timeout for each reply.")] = 600
    grace: Annotated[float, _make_option("SECONDS", "Timeout for reconnecting.")] = 300


@federate.command()
def init(
    directory: HubPath,
    address: Annotated[str, _make_option("HOST:PORT", "Where the clinics reach this computer.")],
    as_json: AsJson = False,
) -> None:
    """Coordinator: make a key, a certificate and the invitation."""
    credentials = ivfkit.federate_init(directory, address)
    _print_credentials(credentials, "Send the invitation to each clinic.", as_json)


@federate.command()
def enrol(
    directory: NodePath,
    invitation: Annotated[Path, _make_option("FILE", "The coordinator's invitation.json.")],
    name: Annotated[str, _make_option("TEXT", "What the coordinator will call this clinic.")],
    as_json: AsJson = False,
) -> None:
    """Clinic: make a key and the request to be admitted."""
    credentials = ivfkit.federate_enrol(directory, invitation, name)
    _print_credentials(credentials, "Send the request to the coordinator.", as_json)


@federate.command()
def admit(
    directory: HubPath,
    requests: Annotated[list[Path], typer.Argument(help="Each clinic's request.json.")],
    as_json: AsJson = False,
) -> None:
    """Coordinator: let clinics in."""
    credentials = ivfkit.federate_admit(directory, *requests)
    _print_credentials(credentials, "These clinics are admitted.", as_json)


@federate.command()
@expand_option_groups
def counsel(directory: HubPath, view: TrainingOutputOptions, options: RunOptions) -> None:
    """Coordinator: train the live-birth model."""
    run = ivfkit.federate_counsel(
        directory, output=view.output, announce=print_message, **vars(options)
    )
    _print_run(run, view)


@federate.command()
@expand_option_groups
def grader(directory: HubPath, view: TrainingOutputOptions, options: RunOptions) -> None:
    """Coordinator: train a grader's head."""
    run = ivfkit.federate_grader(
        directory, output=view.output, announce=print_message, **vars(options)
    )
    _print_run(run, view)


@federate.command()
@expand_option_groups
def validate(
    *,
    directory: HubPath,
    model: Annotated[
        Path | None, _make_option("M", "A live-birth model; default: shipped.")
    ] = None,
    part: Annotated[
        str, _make_option("NAME", "before_treatment, after_retrieval or donor_eggs.")
    ] = "before_treatment",
    options: RunOptions,
    view: OutputOptions,
) -> None:
    """Coordinator: pool each clinic's validation of a live-birth model."""
    run = ivfkit.federate_validate(
        directory, model=model, part=part, announce=print_message, **vars(options)
    )
    _print_run(run, view)


@federate.command()
@expand_option_groups
def join(
    *,
    directory: NodePath,
    job: Annotated[
        Literal["counsel", "grader", "validate"],
        typer.Argument(help="What the data may be used for."),
    ],
    table: Annotated[Path, typer.Argument(help="Cycles, or for a grader the sheet of labels.")],
    images: Annotated[Path | None, _make_option("DIR", "Grader: the labelled images.")] = None,
    target: Annotated[list[str] | None, _make_option("COL", "Grader: a column of grades.")] = None,
    group: Annotated[str | None, _make_option("COL", "Grader: the patient or batch.")] = None,
    levels: Annotated[str | None, _make_option("BEST,...,WORST", "Grader: an own scale.")] = None,
    best: Annotated[str | None, _make_option("LABEL", "Grader: the best numeric label.")] = None,
    outcome: Annotated[str | None, _make_option("COL", "Whether the cycle gave a birth.")] = None,
    transferred: Annotated[str | None, _make_option("COL", "The embryos transferred.")] = None,
    patient: Annotated[str | None, _make_option("COL", "The patient's ID; never sent.")] = None,
    ignore: Annotated[str | None, _make_option("COL,...", "Inputs to keep out.")] = None,
    reading: TableArguments,
    wait: Timeout = 3600,
    as_json: AsJson = False,
) -> None:
    """Clinic: take part in one run."""
    result = ivfkit.federate_join(
        directory,
        job,
        table,
        images=images,
        target=target,
        group=group,
        levels=split_comma_list(levels) or None,
        best=best,
        outcome=outcome,
        transferred=transferred,
        patient=patient,
        ignore=split_comma_list(ignore),
        wait=wait,
        announce=print_message,
        **reading,
    )
    paragraph = Paragraph(f"Everything that was sent is in {result.journal}.")
    print_result(result, Document("The run is finished", [paragraph]), as_json)


@federate.command()
def sent(
    journal: Annotated[Path, typer.Argument(help="A journal, or the clinic's directory.")],
    as_json: AsJson = False,
) -> None:
    """Clinic: list what was sent in a run."""
    summary = ivfkit.federate_sent(journal)
    rows = [
        (m.at, m.step, m.readable or "", "; ".join(f"{k} ({n:,})" for k, n in m.masked.items()))
        for m in summary.messages
    ]
    table = Table(("Time", "Step", "Readable by the coordinator", "Masked (numbers)"), rows)
    footnote = Paragraph(
        f"A row with neither holds keys. The full content is in {summary.journal}."
    )
    print_result(summary, Document("Messages sent", [table, footnote]), as_json)


def _print_run(run: RunParticipants, view: OutputOptions | TrainingOutputOptions) -> None:
    from ivfkit.federation.report import get_run_forms

    view.show(get_run_forms(run))


def _print_credentials(credentials: list[PublicCredential], next_step: str, as_json: bool) -> None:
    rows = [(item.name, str(item.file), item.fingerprint) for item in credentials]
    table = Table(("Of", "File", "Fingerprint"), rows)
    instruction = Paragraph(f"{next_step} Compare fingerprints with the other side by telephone.")
    print_result(credentials, Document("Public keys", [table, instruction]), as_json)
