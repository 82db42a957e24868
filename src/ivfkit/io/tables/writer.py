"""Encoding of a data frame as CSV or XLSX, in which text cannot become a formula."""

import io
from datetime import datetime

import polars as pl

from ivfkit.domain.errors import InputError

_FORMULA = r"^[\s\x00-\x1f]*[-=+@＝＋－＠]|^[\t\r]"
_NUMBER = r"^[-+]?\d*\.?\d+([eE][-+]?\d+)?$"
_XLSX_ROWS, _XLSX_COLUMNS, _XLSX_TEXT = 1_048_575, 16_384, 32_767


def encode_table(frame: pl.DataFrame, suffix: str) -> bytes:
    """Return `frame` as a `.csv` or `.xlsx` file. Lists are joined, and NaN is a blank cell."""
    frame = pl.DataFrame([_flatten_column(column) for column in frame])
    if suffix.lower() == ".csv":
        return _encode_csv(frame)
    if suffix.lower() == ".xlsx":
        return _encode_xlsx(frame)
    raise InputError(f"A table can be written as .csv or .xlsx, not as {suffix}.")


def _flatten_column(column: pl.Series) -> pl.Series:
    if column.dtype == pl.List:
        return column.cast(pl.List(pl.String)).list.join("; ")
    if column.dtype.is_float():
        return column.replace([float("inf"), float("-inf")], None).fill_nan(None)
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column
    return column.cast(pl.String)


def _escape_formulas(text: pl.Series) -> pl.Series:
    """Return `text` with an apostrophe before each cell that a spreadsheet would evaluate."""
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
    return ("'" + text).zip_with(is_formula.fill_null(False), text).alias(text.name)


def _encode_csv(frame: pl.DataFrame) -> bytes:
    # Text with a semicolon is quoted, or a spreadsheet that splits there could find a formula.
    escaped = pl.DataFrame([_escape_formulas(c) if c.dtype == pl.String else c for c in frame])
    names = _escape_formulas(pl.Series(frame.columns, dtype=pl.String))
    header = pl.DataFrame({str(i): [name] for i, name in enumerate(names)})
    text = "".join(
        part.write_csv(
            include_header=False,
            quote_style="non_numeric" if _has_other_separators(part) else "necessary",
        )
        for part in (header, escaped)
    )
    # Excel takes UTF-8 for Latin-1 unless it has a byte-order mark, which scripts do not expect.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _has_other_separators(frame: pl.DataFrame) -> bool:
    return any(c.str.contains(r"[;\t]").any() for c in frame if c.dtype == pl.String)


def _encode_xlsx(frame: pl.DataFrame) -> bytes:
    import xlsxwriter

    longest = [c.str.len_chars().max() if c.dtype == pl.String else 10 for c in frame]
    lengths = [length if isinstance(length, int) else 0 for length in longest]
    if (
        frame.height > _XLSX_ROWS
        or frame.width > _XLSX_COLUMNS
        or max(lengths, default=0) > _XLSX_TEXT
    ):
        raise InputError("The result is too large for an XLSX sheet. Write it as CSV instead.")
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        book.set_properties({"created": datetime(2000, 1, 1)})  # equal results give equal files
        sheet, bold = book.add_worksheet("ivfkit"), book.add_format({"bold": True})
        sheet.freeze_panes(1, 0)
        for column_index, (column, length) in enumerate(zip(frame, lengths, strict=True)):
            sheet.set_column(column_index, column_index, min(60, max(length, len(column.name)) + 2))
            sheet.write_string(0, column_index, column.name, bold)
            write = {pl.String: sheet.write_string, pl.Boolean: sheet.write_boolean}.get(
                column.dtype.base_type(), sheet.write_number
            )
            for row, value in enumerate(column.to_list(), start=1):
                if value is not None:
                    write(row, column_index, value)
    return content.getvalue()
