"""The axes and the pixel size that OME, ImageJ and resolution tags give a TIFF."""

import math
import re
from html import unescape

from PIL import Image, TiffImagePlugin

PIXEL_SIZE_RANGE_UM = (0.01, 10.0)  # excludes screen and print resolutions such as 72 or 300 dpi

_IMAGEJ_AXES = {"channels": "C", "slices": "Z", "frames": "T"}
_RESOLUTION_UNITS = {2: "inch", 3: "cm"}
_UNIT_LENGTHS_UM = {"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6, "inch": 25_400.0} | dict.fromkeys(
    ("um", "µm", "μm", "\\u00b5m", "micron", "microns", "micrometer", "micrometre"), 1.0
)


def read_description(image: Image.Image) -> str:
    """Return the ImageDescription tag of the current page of `image`, or an empty string."""
    description = str(image.getexif().get(TiffImagePlugin.IMAGEDESCRIPTION, ""))
    return description.replace("Âµ", "µ").replace("Î¼", "µ")  # Pillow decodes UTF-8 as Latin-1


def parse_axis_sizes(description: str) -> dict[str, int]:
    """Return the sizes of the axes C, Z and T, ordered with the fastest-changing axis first."""
    order = re.search(r'DimensionOrder="XY(CZT|CTZ|ZCT|ZTC|TCZ|TZC)"', description)
    if order:
        pairs = re.findall(r'Size([CZT])="([1-9]\d{0,5})"', description)
        sizes = {axis: int(size) for axis, size in reversed(pairs)}
        if re.search(r'SamplesPerPixel="[34]"', description):  # the channels share a page
            sizes["C"] = 1
    else:
        pairs = re.findall(r"^(channels|slices|frames)=([1-9]\d{0,5})$", description, re.MULTILINE)
        sizes = {_IMAGEJ_AXES[name]: int(size) for name, size in pairs}
        if "T" not in sizes:  # ImageJ calls the pages of any plain stack slices
            sizes["Z"] = 1
    return {axis: sizes.get(axis, 1) for axis in (order[1] if order else "CZT")}


def compute_page_strides(axis_sizes: dict[str, int]) -> dict[str, int]:
    """Return, for each axis, the number of pages between consecutive indices."""
    sizes = list(axis_sizes.values())
    return {axis: math.prod(sizes[:index]) for index, axis in enumerate(axis_sizes)}


def read_pixel_size_um(image: Image.Image) -> float | None:
    """Return the pixel size of a TIFF, or `None` unless it is square and in the valid range."""
    description = read_description(image)
    try:
        width, height = (_read_pixel_length_um(image, description, axis) for axis in "XY")
    except ArithmeticError, TypeError, ValueError:
        return None
    low, high = PIXEL_SIZE_RANGE_UM
    is_square = math.isnan(height) or math.isclose(width, height, rel_tol=0.02)
    return width if is_square and low <= width <= high else None


def _read_pixel_length_um(image: Image.Image, description: str, axis: str) -> float:
    """Return the length of a pixel along `axis`, which is `X` or `Y`; NaN if it is not given."""
    if size := re.search(rf'PhysicalSize{axis}="([^"]*)"', description):
        unit = re.search(rf'PhysicalSize{axis}Unit="([^"]*)"', description)
        return float(size[1]) * _UNIT_LENGTHS_UM.get(unescape(unit[1]) if unit else "µm", math.nan)
    tags = image.getexif()
    tag = TiffImagePlugin.X_RESOLUTION if axis == "X" else TiffImagePlugin.Y_RESOLUTION
    if unit := re.search(r"^unit=(.+)$", description, re.MULTILINE):
        unit_name = unit[1].strip().lower()
    else:
        unit_name = _RESOLUTION_UNITS.get(tags.get(TiffImagePlugin.RESOLUTION_UNIT, 2), "")
    return _UNIT_LENGTHS_UM.get(unit_name, math.nan) / float(tags.get(tag, math.nan))
