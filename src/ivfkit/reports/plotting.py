"""The shared Matplotlib style, and rendering of a figure to SVG."""

import io
import re
import threading
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
PURPLE, SKY, YELLOW = "#cc79a7", "#56b4e9", "#f0e442"
INK, GREY, FAINT = "#1c2530", "#66717e", "#dde2e7"
PALETTE = (BLUE, RED, GREEN, ORANGE, PURPLE, SKY)

# The usual widths of a journal's column and page.
COLUMN_INCHES, PAGE_INCHES = 3.5, 7.2

_STYLE: dict[Any, Any] = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 8,
    "text.parse_math": False,  # a dollar sign in a column's name is a dollar sign
    "text.color": INK,
    "axes.edgecolor": INK,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={PALETTE})",
    "axes.axisbelow": True,
    "xtick.color": INK,
    "ytick.color": INK,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "grid.color": FAINT,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "figure.constrained_layout.use": True,
    "svg.fonttype": "none",  # text stays editable and searchable
    "svg.hashsalt": "ivfkit",  # the same figure gives the same bytes
}
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Matplotlib reads its settings from one table for the whole process.
_RC_PARAMS_LOCK = threading.Lock()


def render_svg(
    draw: Callable[[Figure], object], width_inches: float = 4.4, height_inches: float = 4.0
) -> str:
    """Return the SVG of a figure in the shared style, after `draw` has drawn on it.

    The caller's Matplotlib settings are neither used nor changed. Mathtext is disabled, so a
    logarithmic axis needs plain tick labels, such as `"{x:g}"`.
    """
    text = io.StringIO()
    with _RC_PARAMS_LOCK, mpl.rc_context(), warnings.catch_warnings():
        # The viewer draws the text, and has fonts for scripts that Matplotlib's lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        figure = Figure(figsize=(width_inches, height_inches))
        draw(figure)
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        # `savefig` would draw it twice, the first time only to lay it out.
        FigureCanvasSVG(figure).print_svg(text, metadata=no_metadata)  # type: ignore[no-untyped-call]
    svg = text.getvalue()
    return _NOT_XML.sub("\ufffd", svg[svg.index("<svg") :])


def truncate_label(label: str, length: int = 32) -> str:
    """Return `label` on one line of at most `length` characters."""
    label = " ".join(label.split())
    return label if len(label) <= length else label[: length - 1] + "…"
