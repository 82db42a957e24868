"""The options and summary of `grade` and `annotate` with Parquet output."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ivfkit.cli.output import check_output_path, print_document, print_json, print_message
from ivfkit.domain.errors import InputError
from ivfkit.reports.document import Caution, Document, Paragraph

if TYPE_CHECKING:
    from ivfkit.batch.runner import ArchiveSummary


def _is_parquet(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".parquet"


def _check_output_or_archive(path: Path | None) -> Path | None:
    return path if _is_parquet(path) else check_output_path(path)


OutputOrArchive = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        help="Write CSV, XLSX, JSON, HTML or PDF; or Parquet, for an archive, which resumes.",
        callback=_check_output_or_archive,
    ),
]
Cluster = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="With Parquet: a Dask scheduler to work on.")
]
Tls = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The cluster's ca.pem, cert.pem and key.pem.")
]
Gpu = Annotated[bool, typer.Option("--gpu", help="With Parquet: run the network on CUDA.")]


def check_archive_options(
    output: Path | None, archive_only: Mapping[str, object], **incompatible: object
) -> bool:
    """Return whether `output` is Parquet; raise `InputError` for an option that conflicts."""
    is_archive = _is_parquet(output)
    for name, value in (incompatible if is_archive else archive_only).items():
        if value:
            problem = "cannot be used with" if is_archive else "needs"
            raise InputError(f"--{name} {problem} -o with a name that ends in .parquet.")
    return is_archive


def print_archive_summary(result: ArchiveSummary, as_json: bool, caution: str) -> None:
    summary = (
        f"Found {result.items:,}: {result.unchanged:,} unchanged since an earlier run and "
        f"{result.done:,} done now, {result.failed:,} of them with a fault."
    )
    if (retained_count := result.rows - result.items) > 0:
        summary += (
            f" The file keeps {retained_count:,} rows of inputs that were not given this time."
        )
    if result.gone:
        summary += f" The .gone.parquet beside it has {result.gone:,} rows whose inputs are gone."
    if as_json:
        print_json(result)
    else:
        print_document(Document(str(result.output), [Paragraph(summary), Caution(caution)]))
    for fault in result.faults:
        print_message(fault)
    if result.failed > len(result.faults):
        print_message("The others are in the column `fault`.")
    if result.failed:
        raise typer.Exit(1)
