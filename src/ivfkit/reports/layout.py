"""Conversion of a document to the context of the HTML and PDF templates."""

import re
from collections.abc import Iterable
from itertools import count

from ivfkit.reports.document import Document, Figure, Table

# A grade, such as 4AB or 3-4 A/B B, starts with a digit and is no number.
_NUMBER = re.compile(r"(?![\d-]+ ?[A-D][A-D /])[<>≤≥+\-−]?\s?\d|undefined$|unknown$")


def build_template_context(document: Document) -> dict[str, object]:
    """Return `document` as plain data, with figures drawn and numeric columns marked."""
    figure_numbers = count(1)
    blocks: list[dict[str, object]] = []
    for block in document.blocks:
        fields: dict[str, object]
        match block:
            case Figure(name, caption, draw):
                fields = {
                    "name": name,
                    "caption": caption,
                    "svg": draw(),
                    "number": next(figure_numbers),
                }
            case Table(columns, rows, caption):
                numeric = [
                    i > 0 and _is_numeric_column(row[i] for row in rows)
                    for i in range(len(columns))
                ]
                fields = {"columns": columns, "rows": rows, "caption": caption, "numeric": numeric}
            case _:
                fields = {"text": block.text}
        blocks.append({"kind": type(block).__name__.lower(), **fields})
    return {"title": document.title, "blocks": blocks}


def _is_numeric_column(cells: Iterable[str]) -> bool:
    """Return whether most non-empty `cells` are short and start with a number."""
    is_numeric = [len(cell) <= 32 and bool(_NUMBER.match(cell)) for cell in cells if cell]
    return 2 * sum(is_numeric) > len(is_numeric)
