"""Conversion of a command's result to a document, a data frame or an output file."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from ivfkit.domain.errors import InputError
from ivfkit.domain.options import DataFrame
from ivfkit.reports.document import Document

OUTPUT_SUFFIXES = (".csv", ".xlsx", ".json", ".html", ".pdf")


@runtime_checkable
class Reportable(Protocol):
    """A result that is one object. Each method imports its feature's report module when called."""

    def to_document(self) -> Document: ...
    def to_frame(self) -> DataFrame: ...


@runtime_checkable
class ReportableItem(Protocol):
    """An item of a result that is a list.

    The class also has `list_to_frame`, unless the list has its own `to_frame`. It may have
    `list_to_html` and `list_to_pdf`, which replace the generic layout unless they return `None`.
    `requires_complete_list = True` rejects a slice, which lacks the list's model and cautions.
    """

    @staticmethod
    def list_to_document(results: Any) -> Document: ...


@dataclass(frozen=True)
class ResultWriter:
    """A result with the functions that build its document and its data frame on demand."""

    result: object
    document: Callable[[], Document]
    frame: Callable[[], DataFrame]
    custom_html: Callable[[], str | None] = lambda: None
    custom_pdf: Callable[[], bytes | None] = lambda: None

    def write(self, path: Path) -> None:
        """Write the result atomically, in the format that the suffix of `path` names."""
        from ivfkit.io.files import write_atomically

        check_output_format(path)
        write_atomically(path, self._encode_result(path.suffix.lower()))

    def _encode_result(self, suffix: str) -> bytes | Iterable[bytes]:
        if suffix == ".json":
            from ivfkit.io.json_encoding import iter_json_chunks

            return iter_json_chunks(self.result)
        if suffix == ".html":
            from ivfkit.reports.html import to_html

            return (self.custom_html() or to_html(self.document())).encode()
        if suffix == ".pdf":
            from ivfkit.reports.pdf import to_pdf

            return self.custom_pdf() or to_pdf(self.document())
        if suffix == ".csv" and hasattr(self.result, "csv_chunks"):
            chunks: Iterable[bytes] = self.result.csv_chunks()
            return chunks
        from ivfkit.io.tables.writer import encode_table

        return encode_table(self.frame(), suffix)


def check_output_format(path: Path) -> None:
    """Raise `InputError` unless the suffix of `path` is in `OUTPUT_SUFFIXES`."""
    if path.suffix.lower() not in OUTPUT_SUFFIXES:
        raise InputError(f"{path}: the name must end in one of {', '.join(OUTPUT_SUFFIXES)}.")


def create_writer(result: Any) -> ResultWriter:
    """Return the writer for a command's `result`; raise `InputError` for any other object."""
    if isinstance(result, Reportable):
        return ResultWriter(result, result.to_document, result.to_frame)
    if isinstance(result, ReportableItem):
        raise InputError("Give the whole list that the command returned, and not one of its items.")
    if not _is_result_list(result):
        raise InputError(f"Give what a command returned, and not this {type(result).__name__}.")
    item_type = type(result[0])
    if getattr(item_type, "requires_complete_list", False) and type(result) in (list, tuple):
        raise InputError("Give all of the answers, as they were returned, and not a part of them.")

    def bind_method(name: str) -> Callable[[], Any]:
        return partial(getattr(item_type, name, lambda _: None), result)

    return ResultWriter(
        result,
        bind_method("list_to_document"),
        getattr(result, "to_frame", None) or bind_method("list_to_frame"),
        bind_method("list_to_html"),
        bind_method("list_to_pdf"),
    )


def to_table_source(source: Any) -> Any:
    """Return the data frame of `source` if it is a command's result, and otherwise `source`."""
    is_result = isinstance(source, Reportable | ReportableItem) or _is_result_list(source)
    return create_writer(source).frame() if is_result else source


def _is_result_list(value: object) -> bool:
    return isinstance(value, Sequence) and bool(value) and isinstance(value[0], ReportableItem)
