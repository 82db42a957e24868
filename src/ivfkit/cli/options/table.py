"""The options of every command that reads a table."""

from typing import Annotated, TypedDict

import typer

SheetOption = Annotated[
    str | None, typer.Option("--sheet", help="The workbook's sheet, by name or by number from 1.")
]
ColumnsOption = Annotated[
    str | None,
    typer.Option(
        "--columns",
        metavar="MAP",
        help="Your names for columns: age=Alter,amh=AMH1, or a TOML or JSON file of them.",
    ),
]
SkipBadRowsOption = Annotated[
    bool,
    typer.Option("--skip-bad-rows", help="Leave out rows with unusable cells, and count them."),
]


class SheetArguments(TypedDict):
    sheet: SheetOption
    columns: ColumnsOption


class TableArguments(SheetArguments):
    skip_bad_rows: SkipBadRowsOption


def create_column_option(text: str) -> object:
    """Return an option, with the help `text`, that names one of the table's columns."""
    return typer.Option(metavar="COL", help=text, show_default=False)


def split_comma_list(text: str | None) -> list[str]:
    return [part.strip() for part in (text or "").split(",") if part.strip()]
