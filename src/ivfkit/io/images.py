"""Decoding of image files to upright 8-bit greyscale."""

import contextlib
import io
import struct
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, ImageSequence, TiffImagePlugin, UnidentifiedImageError

from ivfkit.domain.errors import InputError
from ivfkit.domain.typing import FloatArray
from ivfkit.io import tiff_metadata
from ivfkit.io.image_discovery import CAMERA_RAW_SUFFIXES

MAX_PIXELS = 40_000_000
MAX_JPEG_PIXELS = 80_000_000  # a phone's photograph; a JPEG is reduced as it is decoded
MAX_BYTES = 256 << 20
MAX_FOCAL_PLANES = 60
WORKING_PX = 1200  # a larger image is halved while its longer side stays at least this
DECODING_ERRORS = (
    *(OSError, ValueError, SyntaxError, TypeError, EOFError, LookupError, OverflowError),
    *(struct.error, Image.DecompressionBombError),
)
"""The exceptions that Pillow raises for a damaged file."""

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF")
_JPEG_SIGNATURE, _START_OF_SCAN, _END_OF_JPEG = b"\xff\xd8\xff", b"\xff\xda", b"\xff\xd9"
_MAX_SCANS = 100  # encoders write about 10, and each is a pass over the whole image
_MAX_MISSING_SHARE = 0.05
_FILL_LEVELS = (127, 128)  # what the decoder fills missing rows with, in CMYK and otherwise
_FULL_WHITE = 65535
# Large images are decoded one at a time, so that memory does not grow with the number of cores.
_LARGE_PIXELS = 4_000_000
_large_image_lock = threading.Lock()

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # ours is stricter
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # bad tags; damage is refused


class _MultiPageError(InputError):
    """A TIFF has several pages of the same size."""


@dataclass(frozen=True)
class Photograph:
    """An 8-bit greyscale image. `scale` is the file's pixels for each pixel of `grey`.

    `pixel_size_um` is the side of one of the file's pixels, if its metadata gives it.
    """

    grey: FloatArray
    scale: float
    pixel_size_um: float | None = None


def read_image(path: Path) -> Photograph:
    """Return the JPEG, PNG, BMP or TIFF at `path`, detected by content and not by extension."""
    with translate_decoding_errors():
        if not path.is_file():
            raise InputError("It is not a file that can be opened.")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"The file is past the limit of {MAX_BYTES >> 20} MB.")
        with path.open("rb", buffering=0) as file:
            if file.read(len(_JPEG_SIGNATURE)) == _JPEG_SIGNATURE:
                file.seek(0)
                return decode_jpeg(file.readall())
        if path.suffix.lower() in CAMERA_RAW_SUFFIXES:  # as a TIFF, only its preview would decode
            raise InputError("It is a camera's raw file. Export it as a JPEG, PNG or TIFF.")
        with Image.open(path, formats=_FORMATS) as header:
            size = header.size
            is_inverted = (
                _get_high_depth_tag(header, TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
            )
            is_tiff = header.format == "TIFF"
            pixel_size_um = tiff_metadata.read_pixel_size_um(header) if is_tiff else None
            _check_header(header)
        with _get_decode_lock(*size):
            image_data = create_photograph(_decode_lossless(path), max(size))
        return Photograph(
            255 - image_data.grey if is_inverted else image_data.grey,
            image_data.scale,
            pixel_size_um,
        )


def read_focal_planes(path: Path) -> list[Photograph]:
    """Return the focal planes of a multi-page TIFF in file order, or the one image of any other.

    Thumbnails and all channels but the first are skipped. A time series raises `InputError`.
    """
    try:
        return [read_image(path)]
    except _MultiPageError:
        pass
    with translate_decoding_errors(), Image.open(path, formats=["TIFF"]) as stack:
        axis_sizes = tiff_metadata.parse_axis_sizes(tiff_metadata.read_description(stack))
        if axis_sizes["T"] > 1:
            raise InputError("It is a time-lapse recording. Use `ivfkit annotate`.")
        stride = tiff_metadata.compute_page_strides(axis_sizes)["Z"]
        page_limit = stride * axis_sizes["Z"] if axis_sizes["Z"] > 1 else None
        size, pixel_size_um = stack.size, tiff_metadata.read_pixel_size_um(stack)
        planes: list[Photograph] = []
        for page in islice(ImageSequence.Iterator(stack), 0, page_limit, stride):
            if page.size != size:
                break
            if len(planes) == MAX_FOCAL_PLANES:
                raise InputError(f"It has more than {MAX_FOCAL_PLANES} focal planes. Give fewer.")
            with _get_decode_lock(*size):
                planes.append(replace(decode_tiff_page(page), pixel_size_um=pixel_size_um))
        return planes


def decode_jpeg(content: bytes) -> Photograph:
    """Return the image in `content`, even if it lacks its last bytes, as incubators' often do."""
    # An interrupted copy may be padded with zeros, which decode as a pattern.
    stream = io.BytesIO(content.rstrip(b"\0") + _END_OF_JPEG)
    with translate_decoding_errors(), Image.open(stream, formats=["JPEG"]) as image:
        width, height = image.size
        check_pixel_count(width, height, MAX_JPEG_PIXELS)
        start = stream.tell()
        end = content.find(_END_OF_JPEG, start)
        if image.info.get("progressive") and end < 0:  # it would decode as a blurred image
            raise InputError("The end of the file is missing. Export it again.")
        if image.info.get("progressive") and content.count(_START_OF_SCAN, start, end) > _MAX_SCANS:
            raise InputError(f"It is past the limit of {_MAX_SCANS} scans. Export it as a PNG.")
        reduction = max(1, max(width, height) // WORKING_PX)
        image.draft("L", (max(1, width // reduction), max(1, height // reduction)))
        with _get_decode_lock(width, height):
            grey = _convert_to_grey(image)
            last_rows = grey[-max(16, int(len(grey) * _MAX_MISSING_SHARE)) :]
            if end < 0 and last_rows.min() == last_rows.max() and last_rows[0, 0] in _FILL_LEVELS:
                raise InputError("Much of the file is missing. Export it again.")
            if "exif" in image.info or "xmp" in image.info:
                grey = _convert_to_grey(ImageOps.exif_transpose(image))
            return create_photograph(grey, max(width, height))


def decode_tiff_page(page: Image.Image) -> Photograph:
    """Return the current page of the open TIFF `page`."""
    check_pixel_count(*page.size)
    image_data = create_photograph(_convert_to_grey(page), max(page.size))
    is_inverted = _get_high_depth_tag(page, TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
    return Photograph(255 - image_data.grey, image_data.scale) if is_inverted else image_data


def create_photograph(grey: FloatArray, longer_side: int) -> Photograph:
    """Return `grey` reduced and rescaled to 8 bits; `longer_side` is in the file's pixels."""
    scale = longer_side / max(grey.shape)
    while max(grey.shape) >= 2 * WORKING_PX and min(grey.shape) > 1:
        grey = cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        scale *= 2
    return Photograph(_rescale_to_uint8(grey), scale)


def check_pixel_count(width: int, height: int, limit: int = MAX_PIXELS) -> None:
    if width * height > limit:
        raise _create_size_error()


@contextlib.contextmanager
def translate_decoding_errors() -> Iterator[None]:
    """Convert Pillow's and OpenCV's exceptions to an `InputError` with a remedy."""
    try:
        yield
    except InputError:
        raise
    except UnidentifiedImageError as error:
        raise InputError("It is not a JPEG, PNG, BMP or TIFF image. Export it as one.") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise _create_size_error() from error
    except PermissionError as error:
        raise InputError("You do not have permission to read it.") from error
    except (*DECODING_ERRORS, cv2.error) as error:
        raise InputError("It is damaged. Export it again.") from error


def _get_decode_lock(width: int, height: int) -> contextlib.AbstractContextManager[object]:
    return _large_image_lock if width * height > _LARGE_PIXELS else contextlib.nullcontext()


def _convert_to_grey(image: Image.Image) -> FloatArray:
    if image.mode[0] in "IF":  # more than 8 bits, in either byte order
        return np.asarray(image).astype(np.float32)
    return np.asarray(image if image.mode == "L" else image.convert("L"))


def _get_high_depth_tag(header: Image.Image, tag: int) -> object:
    """Return `tag` of a TIFF deeper than 8 bits, for which OpenCV ignores it; else `None`."""
    tags = getattr(header, "tag_v2", {})
    return tags.get(tag) if max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (8,))) > 8 else None


def _create_size_error() -> InputError:
    limits = f"{MAX_PIXELS // 10**6} megapixels ({MAX_JPEG_PIXELS // 10**6} for a JPEG)"
    return InputError(f"It is past the limit of {limits}. Crop it.")


def _check_header(header: Image.Image) -> None:
    size = header.size
    check_pixel_count(*size)
    planar = _get_high_depth_tag(header, TiffImagePlugin.PLANAR_CONFIGURATION) == 2
    if planar and len(header.getbands()) > 1:
        raise InputError("Its 16-bit colours are stored one after another. Export it as a PNG.")
    if header.format in ("TIFF", "PNG") and getattr(header, "is_animated", False):
        header.seek(1)
        if header.size == size:  # a smaller second page is only a thumbnail
            error_type = _MultiPageError if header.format == "TIFF" else InputError
            raise error_type("It holds several images. Save each focal plane as its own file.")


def _decode_lossless(path: Path) -> FloatArray:
    """Decode with OpenCV, which unlike Pillow keeps all 16 bits of a colour image."""
    grey = cv2.imdecode(np.memmap(path, mode="r"), cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH)
    if grey is None:
        raise ValueError(path)
    return grey


def _rescale_to_uint8(grey: FloatArray) -> FloatArray:
    """Rescale by the range in use, since cameras store 10 to 16 bits anywhere in a 16-bit word."""
    if grey.dtype == np.uint8:
        return grey
    values = np.nan_to_num(grey.astype(np.float32), posinf=0, neginf=0)
    sample = values[::2, ::2]
    # A caption or scale bar is stamped at full white, far above all that a 12-bit camera gives.
    unstamped = sample[sample < _FULL_WHITE / 4]
    if unstamped.size and unstamped.size == (sample != _FULL_WHITE).sum():
        sample = unstamped
    low, high = np.quantile(sample, [0.0005, 0.9995])
    black = max(min(low, 0), 2 * low - high)
    return np.clip((values - black) * (255 / ((high - black) or 1)) + 0.5, 0, 255).astype(np.uint8)
