"""Argument types of the functions that read a table. Importing this module does not load Polars."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

from ivfkit.domain.columns import Column
from ivfkit.domain.options import AnyPath, DataFrame

if TYPE_CHECKING:
    from ivfkit.io.tables.table import SourceTable

ColumnMap = str | PathLike[str] | Mapping[str, Any]
type TableSource = AnyPath | DataFrame | Mapping[str, Any] | SourceTable


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The `sheet`, `columns` and `skip_bad_rows` keywords of a public function."""

    sheet: str | int | None = None
    columns: ColumnMap | None = None
    skip_bad_rows: bool = False

    def open_table(self, source: TableSource, expect: Sequence[Column] = ()) -> SourceTable:
        """Return `source` opened with `sheet` and `columns`; `expect` selects the default sheet."""
        from ivfkit.io.tables.reader import open_table

        return open_table(source, sheet=self.sheet, columns=self.columns, expect=expect)
