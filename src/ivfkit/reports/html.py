"""Rendering of a report as one self-contained HTML page."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from ivfkit.io.files import escape_surrogates
from ivfkit.reports.document import Document
from ivfkit.reports.layout import build_template_context


def to_html(document: Document) -> str:
    """Return `document` as HTML with its stylesheet and figures inline."""
    return render_template("document.html", **build_template_context(document))


def render_template(template: str, /, **values: object) -> str:
    """Return `template` from `reports/templates` rendered with `values`, which are escaped.

    A template extends `base.html`, receives a `title` and fills the block `content`; it may extend
    the blocks `style` and `footer`.
    """
    return escape_surrogates(_get_environment().get_template(template).render(values))


@cache
def _get_environment() -> Environment:
    return Environment(
        loader=PackageLoader("ivfkit.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
