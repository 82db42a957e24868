"""`ivfkit kpi`, `import`, `export`, `backup` and `restore`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ivfkit
from ivfkit.cli.options.groups import expand_option_groups
from ivfkit.cli.options.table import SheetArguments, TableArguments
from ivfkit.cli.output import AsJson, FigureOutputOptions, print_message, print_result
from ivfkit.domain.errors import InputError
from ivfkit.reports.document import Document, Paragraph
from ivfkit.reports.writers import ResultWriter

if TYPE_CHECKING:
    from ivfkit.clinic.exchange.backup import BackupManifest

app = typer.Typer()

Data = Annotated[
    Path | None,
    typer.Option(
        "--data", metavar="DIR", help="The data folder. Default: $IVFKIT_DATA or ~/ivfkit-data."
    ),
]
Database = Annotated[
    str | None,
    typer.Option(
        "--database", metavar="URL", help="PostgreSQL in place of SQLite. The folder remembers it."
    ),
]


@app.command()
@expand_option_groups
def kpi(
    *,
    table: Annotated[
        Path | None,
        typer.Argument(help="A row for each cycle, with its counts. Without it, the records."),
    ] = None,
    data: Data = None,
    all_cycles: Annotated[
        bool,
        typer.Option("--all-cycles", help="Count cycles outside the reference population too."),
    ] = False,
    target: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=65/80", help="Your own competency/benchmark, in %. May be repeated."
        ),
    ] = None,
    reading: TableArguments,
    view: FigureOutputOptions,
) -> None:
    """The Vienna laboratory indicators, by month and operator, with control charts."""
    from ivfkit.evidence.kpi.report import build_kpi_document, build_kpi_frame

    targets = dict(map(_parse_target, target or ()))
    result = ivfkit.kpi(table, data=data, all_cycles=all_cycles, target=targets, **reading)
    detailed = bool(view.output or view.figures)
    view.show(
        ResultWriter(
            result,
            lambda: build_kpi_document(result, detail=detailed),
            lambda: build_kpi_frame(result),
        )
    )


def _parse_target(text: str) -> tuple[str, tuple[float, float | None]]:
    name, _, values = text.partition("=")
    competency, _, benchmark = values.partition("/")
    try:
        return name.strip(), (
            float(competency) / 100,
            float(benchmark) / 100 if benchmark else None,
        )
    except ValueError:
        raise InputError(f'--target "{text}": write it like icsi_fertilisation=65/80.') from None


@app.command("import")
@expand_option_groups
def import_records(
    *,
    table: Annotated[Path, typer.Argument(help="A row for each cycle, transfer or embryo.")],
    preview: Annotated[
        bool, typer.Option("--preview", help="Show what would change; save nothing.")
    ] = False,
    update: Annotated[
        bool, typer.Option("--update", help="Replace stored values that differ.")
    ] = False,
    data: Data = None,
    database: Database = None,
    reading: SheetArguments,
    as_json: AsJson = False,
) -> None:
    """Add a spreadsheet to the records: all of it or none. Safe to repeat."""
    from ivfkit.clinic.exchange.import_report import build_import_document

    result = ivfkit.import_records(
        table, data=data, database=database, preview=preview, update=update, **reading
    )
    print_result(result, build_import_document(result), as_json)


@app.command()
def export(
    file: Annotated[Path, typer.Argument(help="A new .csv or .xlsx file.")],
    identified: Annotated[
        bool, typer.Option("--identified", help="Keep names, numbers, labels and dates.")
    ] = False,
    by_cycle: Annotated[
        bool, typer.Option("--by-cycle", help="A row for each transfer or cycle, not each embryo.")
    ] = False,
    data: Data = None,
) -> None:
    """Write the confirmed records as a table, de-identified unless you ask."""
    from ivfkit.io.files import write_atomically
    from ivfkit.io.tables.writer import encode_table

    if file.suffix.lower() not in (".csv", ".xlsx") or file.exists():
        raise InputError(f"{file}: give a new file whose name ends in .csv or .xlsx.")
    rows = ivfkit.export(data=data, identified=identified, by_cycle=by_cycle)
    write_atomically(file, encode_table(rows, file.suffix))
    form = "identified" if identified else "de-identified"
    print_message(f"Wrote {rows.height:,} {form} rows to {file}")


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(help="A new ZIP file. It is not encrypted.")],
    data: Data = None,
    as_json: AsJson = False,
) -> None:
    """Copy all records, images and models, while the workbench runs."""

    _print_manifest(f"Wrote {file}", ivfkit.backup(file, data=data), as_json)


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A file from ivfkit backup.")],
    data: Data = None,
    database: Database = None,
    as_json: AsJson = False,
) -> None:
    """Rebuild a clinic from a backup in a new folder, and check that the two are equal."""

    _print_manifest(f"Restored {file}", ivfkit.restore(file, data=data, database=database), as_json)


def _print_manifest(title: str, manifest: BackupManifest, as_json: bool) -> None:
    counts = ", ".join(
        f"{manifest.rows[name]:,} {name}" for name in ("patients", "cycles", "embryos")
    )
    text = f"{counts} and {manifest.files:,} files, as of {manifest.made:%Y-%m-%d %H:%M} UTC."
    print_result(manifest, Document(title, [Paragraph(text)]), as_json)
