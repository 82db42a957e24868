"""What `-o` does, for a result that is already in hand."""

from pathlib import Path

from ivfkit.domain.errors import InputError
from ivfkit.domain.options import AnyPath, DataFrame
from ivfkit.reports.writers import create_writer


def save(result: object, path: AnyPath, *, overwrite: bool = False) -> None:
    """Write a command's result as CSV, XLSX, JSON, HTML or PDF, by the extension.

    A report shows embryos only if the result was made with `pictures=True`. A CSV or XLSX that
    exists may be the table that the result came from, so replacing one needs `overwrite`.
    """
    forms, file = create_writer(result), Path(path)
    if file.suffix.lower() in (".csv", ".xlsx") and file.exists() and not overwrite:
        raise InputError(f"{file} exists and may be an input. Give another name or overwrite=True.")
    forms.write(file)


def to_frame(result: object) -> DataFrame:
    """A command's result as the rows that its CSV would have."""
    return create_writer(result).frame()
