"""`ivfkit demo`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

import ivfkit
from ivfkit.cli.commands.serve import Port, print_line
from ivfkit.cli.options.groups import expand_option_groups
from ivfkit.cli.output import OutputOptions, print_message
from ivfkit.domain.errors import InputError
from ivfkit.reports.writers import create_writer

app = typer.Typer()


@app.command()
@expand_option_groups
def demo(
    *,
    folder: Annotated[Path, typer.Argument(help="Where to put the images and the report.")] = Path(
        "ivfkit-demo"
    ),
    examples: Annotated[
        bool, typer.Option("--examples", help="Also write files to try every command on.")
    ] = False,
    serve: Annotated[
        bool, typer.Option("--serve", help="Open a synthetic clinic in the workbench instead.")
    ] = False,
    port: Port = 8000,
    writer_options: OutputOptions,
) -> None:
    """Rank a synthetic cohort and write its report."""
    if serve:
        if writer_options != OutputOptions() or examples:
            raise InputError("--serve writes no result, so it takes no --examples, --json or -o.")
        return _serve_synthetic_clinic(folder / "clinic", port)
    from ivfkit.ranking.report import build_cohort_document

    result = ivfkit.demo(folder, examples=examples)
    writer_options.show(
        replace(
            create_writer(result.cohort),
            result=result,
            document=lambda: build_cohort_document(result.cohort, synthetic=True),
            custom_html=lambda: result.report.read_text("utf-8"),
        )
    )
    print_message(f"Open {result.report} in a browser.")
    if examples:
        print_message(f"The manual's examples run in {folder}. Every file there is synthetic.")
    return None


def _serve_synthetic_clinic(directory: Path, port: int) -> None:
    from ivfkit.api.clinic.synthetic import create_synthetic_clinic
    from ivfkit.web.server import ServerConfig, serve

    config = ServerConfig(port=port)
    config.check_options()
    config.open_socket().close()  # fail on a busy port before the password is reset
    clinic = create_synthetic_clinic(directory)
    print_line(f"Sign in to the synthetic clinic as one of: {', '.join(clinic.accounts)}")
    print_line(f"The password is {clinic.password}")
    serve(clinic.directory, port=port, announce=print_line)
