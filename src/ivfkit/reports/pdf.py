"""Rendering of a report as PDF with Typst."""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import typst

from ivfkit.domain.errors import InputError
from ivfkit.io.json_encoding import to_json
from ivfkit.reports.document import Document, Table
from ivfkit.reports.layout import build_template_context

MAX_CELLS = 60_000  # about 200 pages; Typst holds them all in memory

_TEMPLATES = Path(__file__).with_name("templates")


def to_pdf(document: Document) -> bytes:
    """Return `document` as an A4 PDF with vector figures."""
    tables = [block for block in document.blocks if isinstance(block, Table)]
    if (cells := sum(len(table.rows) * len(table.columns) for table in tables)) > MAX_CELLS:
        raise InputError(
            f"The report's tables have {cells:,} cells, and a PDF takes at most {MAX_CELLS:,}. "
            "Write it as CSV, XLSX or HTML instead."
        )
    return compile_typst("document.typ", build_template_context(document))


def compile_typst(template: str, data: object) -> bytes:
    """Return the PDF of `template` in `reports/templates`, which imports `data` from `base.typ`.

    `data` is passed as JSON, so users' text is never parsed as markup. A template must not import
    an `@preview` package, which Typst would download.
    """
    compiler = typst.Compiler(
        _TEMPLATES / template,
        root=_TEMPLATES,
        font_paths=_load_fonts(),
        sys_inputs={"data": to_json(data).decode()},
    )
    pdf = compiler.compile(format="pdf")
    assert isinstance(pdf, bytes)
    return pdf


@cache
def _load_fonts() -> typst.Fonts:
    """Return Matplotlib's fonts, which the figures use, and the system's for other scripts."""
    font_directory = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf")
    return typst.Fonts(font_paths=[str(font_directory)])
