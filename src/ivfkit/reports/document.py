"""The document model that the terminal, HTML and PDF renderers share.

All strings are plain text; each renderer escapes them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Caution:
    """A highlighted warning about how the results may be interpreted."""

    text: str


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


@dataclass(frozen=True)
class Figure:
    """A figure. `draw` returns SVG, and is called only for formats that include figures."""

    name: str
    caption: str
    draw: Callable[[], str]


Block = Heading | Paragraph | Caution | Table | Figure


@dataclass(frozen=True)
class Document:
    title: str
    blocks: Sequence[Block]
