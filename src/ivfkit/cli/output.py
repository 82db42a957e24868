"""Output options and terminal rendering that all commands share."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from ivfkit.domain.errors import InputError
from ivfkit.reports.document import Caution, Document, Heading, Paragraph, Table
from ivfkit.reports.writers import ResultWriter, check_output_format, create_writer

MAX_PRINTED_FAILURES = 5000


def check_output_path(path: Path | None) -> Path | None:
    """Return `path`; raise `InputError` if it is also an input or cannot be written."""
    if path is None:
        return None
    if path.is_file() and sum(_refers_to_file(argument, path) for argument in sys.argv[1:]) > 1:
        raise InputError(f"{path} is an input too, and would be lost. Write to another file.")
    check_output_format(path)
    if not path.parent.is_dir():
        raise InputError(f"{path} cannot be written: there is no folder {path.parent}.")
    return path


def _refers_to_file(argument: str, file: Path) -> bool:
    """Return whether the command-line `argument`, with or without its option, is `file`."""
    name = re.sub(r"^(--[\w-]+=|-o)", "", argument)
    return os.path.isfile(name) and file.samefile(name)  # noqa: PTH113  it takes any text


AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        help="Write CSV, XLSX, JSON, HTML or PDF, by the extension.",
        callback=check_output_path,
    ),
]
Figures = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Also write each figure there as SVG.")
]


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    as_json: AsJson = False
    output: Output = None

    @property
    def includes_figures(self) -> bool:
        return self.output is not None and self.output.suffix.lower() in (".html", ".pdf")

    def show(self, result: object, notes: Iterable[str] = ()) -> None:
        """Print or write `result`, or its `ResultWriter`, building only the requested format.

        `notes` are part of the document, so they go to standard error only if it is not printed.
        """
        writer = ensure_writer(result)
        if self.output is not None:
            writer.write(self.output)
            print_message(f"Wrote {self.output}")
        if self.as_json:
            print_json(writer.result)
        elif self.output is None:
            print_document(writer.document())
        for note in notes if self.as_json or self.output else ():
            print_message(note)


@dataclass(frozen=True, kw_only=True)
class FigureOutputOptions(OutputOptions):
    figures: Figures = None

    def show(self, result: object, notes: Iterable[str] = ()) -> None:
        from ivfkit.reports.figure_files import write_figures

        writer = ensure_writer(result)
        writer = replace(writer, document=cache(writer.document))
        super().show(writer, notes)
        for path in write_figures(writer.document(), self.figures) if self.figures else ():
            print_message(f"Wrote {path}")


def ensure_writer(result: object) -> ResultWriter:
    return result if isinstance(result, ResultWriter) else create_writer(result)


def print_json(result: object) -> None:
    from ivfkit.io.json_encoding import iter_json_chunks

    sys.stdout.buffer.writelines(iter_json_chunks(result))
    typer.echo()


def print_result(result: object, document: Document, as_json: bool) -> None:
    """Print `result` as JSON if `as_json`, else `document`; for commands without `-o`."""
    if as_json:
        print_json(result)
    else:
        print_document(document)


def print_message(text: str) -> None:
    """Print `text` on standard error, with control characters escaped."""
    typer.echo(escape_control_characters(text), err=True)


def exit_on_failures(failures: Sequence[object], *, any_read: bool = True) -> None:
    """Print `failures`, if any, and exit with status 1, or 2 unless `any_read`."""
    for failure in failures[:MAX_PRINTED_FAILURES]:
        print_message(str(failure))
    if len(failures) > MAX_PRINTED_FAILURES:
        print_message(f"And {len(failures) - MAX_PRINTED_FAILURES:,} more.")
    if failures:
        raise typer.Exit(1 if any_read else 2)


def escape_control_characters(text: str) -> str:
    """Return `text` with control characters escaped, so that it cannot control a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def print_document(document: Document) -> None:
    """Print `document` on standard output, without its figures."""
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable

    width = None if sys.stdout.isatty() else 160
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    console.print(escape_control_characters(document.title), style="bold")
    for block in document.blocks:
        match block:
            case Heading(text):
                console.print("\n" + escape_control_characters(text), style="bold")
            case Paragraph(text):
                console.print(escape_control_characters(text))
            case Caution(text):
                console.print("Note: " + escape_control_characters(text), style="yellow")
            case Table(columns, rows, caption):
                if caption:
                    console.print(escape_control_characters(caption), style="italic")
                table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False)
                for column in columns:
                    table.add_column(escape_control_characters(column), overflow="fold")
                for row in rows:
                    table.add_row(*map(escape_control_characters, row))
                console.print(table)


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a callback `(done, total)` that draws a progress bar on standard error."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
