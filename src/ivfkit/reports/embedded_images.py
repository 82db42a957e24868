"""Embedding of JPEG images in HTML and SVG without re-encoding."""

import base64
from collections.abc import Sequence

_GAP_PX = 4


def to_data_url(jpeg: bytes) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()


def format_svg_image(jpeg: bytes, x: float, y: float, side: float) -> str:
    return f'<image x="{x}" y="{y}" width="{side}" height="{side}" href="{to_data_url(jpeg)}"/>'


def render_image_row(jpegs: Sequence[bytes], side: int) -> str:
    """Return an SVG of `jpegs` in one row, each a square of `side` pixels."""
    images = "".join(
        format_svg_image(jpeg, index * (side + _GAP_PX), 0, side)
        for index, jpeg in enumerate(jpegs)
    )
    width = len(jpegs) * (side + _GAP_PX) - _GAP_PX
    return f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{side}">{images}</svg>'
