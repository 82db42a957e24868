"""`ivfkit serve`."""

from pathlib import Path
from typing import Annotated

import typer

from ivfkit.cli.commands.clinic import Data, Database
from ivfkit.cli.output import escape_control_characters

app = typer.Typer()

Port = Annotated[int, typer.Option(metavar="N", help="The workbench's port; 0 selects a free one.")]


def print_line(line: str) -> None:
    typer.echo(escape_control_characters(line))


@app.command()
def serve(
    data: Data = None,
    port: Port = 8000,
    host: Annotated[
        str, typer.Option(metavar="IP", help="The bind address. Any but loopback needs TLS.")
    ] = "127.0.0.1",
    name: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST", help="A host name in users' URLs. May be repeated."),
    ] = None,
    certificate: Annotated[
        Path | None, typer.Option(metavar="PEM", help="The TLS certificate, with its chain.")
    ] = None,
    key: Annotated[Path | None, typer.Option(metavar="PEM", help="The TLS private key.")] = None,
    database: Database = None,
) -> None:
    """Run the clinic's workbench, for a browser."""
    from ivfkit.web.server import serve

    serve(
        data,
        database=database,
        host=host,
        port=port,
        certificate=certificate,
        key=key,
        name=name or (),
        announce=print_line,
    )
