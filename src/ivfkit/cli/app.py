"""The `ivfkit` command. Command modules import their libraries only when they run."""

import io
import sys

import typer
import typer.core

from ivfkit.cli.commands import (
    clinic,
    demo,
    evidence,
    federation,
    grading,
    outcomes,
    prognosis,
    ranking,
    serve,
    timelapse,
)
from ivfkit.cli.output import print_message
from ivfkit.domain.errors import InputError

# The help is plain text, but Typer 0.20 escapes its brackets for Rich wherever Rich is installed.
typer.core.HAS_RICH = False

app = typer.Typer(
    help="Decision support for IVF clinics. It proposes; a person decides.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
train = typer.Typer(help="Fit a model on the clinic's own data.", no_args_is_help=True)

for module in (
    demo,
    grading,
    ranking,
    timelapse,
    prognosis,
    outcomes,
    evidence,
    serve,
    clinic,
    federation,
):
    app.add_typer(module.app)
for module in (grading, timelapse, outcomes, prognosis):
    train.add_typer(module.train)
app.add_typer(train, name="train")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name must print in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="ivfkit")
    except InputError as error:
        print_message(str(error))
        sys.exit(2)
