"""Images of an embryo, plain and with its regions outlined."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from ivfkit.domain.embryo import Region
from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.segmentation import AnySegmentation
from ivfkit.imaging.transforms import CropFrame, extract_crop
from ivfkit.io.images import Photograph
from ivfkit.io.json_encoding import JsonExcluded

IMAGE_SIZE_PX = 440
# Okabe and Ito's colours, which are distinguishable with colour blindness.
LEGEND = {
    Region.ZONA: ("Zona", "#56b4e9"),
    Region.CELLS: ("Trophectoderm or cells", "#009e73"),
    Region.CAVITY: ("Cavity", "#f0e442"),
    Region.ICM: ("Inner cell mass", "#d55e00"),
    Region.HERNIA: ("Hernia", "#cc79a7"),
}


class EmbryoImages(JsonExcluded):
    """JPEGs of one square, `span_px` wide in a file whose longer side is `source_px`.

    With no embryo to outline, `plain` is the whole image and there is no `overlay`.
    """

    def __init__(self, plain: bytes, overlay: bytes | None, span_px: float, source_px: int) -> None:
        self.plain, self.overlay, self.span_px, self.source_px = plain, overlay, span_px, source_px


def render_embryo_images(photo: Photograph, views: Sequence[AnySegmentation]) -> EmbryoImages:
    """Return the crop around the embryo of `views`, or the whole image if there are none."""
    rows, columns = photo.grey.shape
    centre, span = complex(columns - 1, rows - 1) / 2, float(max(rows, columns))
    if views:
        centre, span = views[0].fitted_frame.centre, 2.5 * views[0].radius
    frame = CropFrame(centre, span / IMAGE_SIZE_PX, span / IMAGE_SIZE_PX * 1j, IMAGE_SIZE_PX)
    grey = extract_crop(photo.grey, frame, cv2.BORDER_CONSTANT)
    # A single gain brightens dim exports without changing relative contrast.
    gain = np.clip(235 / (np.quantile(grey[::4, ::4], 0.995) + 1), 1, 3)
    plain = cv2.cvtColor(cv2.convertScaleAbs(grey, alpha=float(gain)), cv2.COLOR_GRAY2BGR)
    overlay = None
    if views:
        coverage = frame.compute_coverage(photo.grey.shape)
        drawn = _draw_regions(plain, compute_region_map(views, frame) * coverage)
        overlay = _encode_jpeg(np.where(coverage[..., None], drawn, plain))
    source = round(max(rows, columns) * photo.scale)
    return EmbryoImages(_encode_jpeg(plain), overlay, span * photo.scale, source)


def compute_region_map(views: Sequence[AnySegmentation], frame: CropFrame) -> FloatArray:
    """Return the most probable `Region` of each pixel of `frame`, over `views`."""
    probabilities = np.zeros((len(Region), frame.size, frame.size), np.float32)
    for view in views:
        for region in Region:
            is_unmasked = region in (Region.BACKGROUND, Region.HERNIA)
            values = view.output.regions[region] if is_unmasked else view.get_region_weights(region)
            # Outside the crop there is only background.
            padded = np.pad(values, 1, constant_values=float(region is Region.BACKGROUND))
            padded_frame = replace(view.map_frame, size=len(padded))
            probabilities[region] += frame.resample_map(padded, padded_frame)
    regions: FloatArray = probabilities.argmax(axis=0).astype(np.uint8)
    return regions


def render_side_by_side(images: EmbryoImages) -> bytes:
    """Return one PNG of the plain image and the overlay, above the legend."""
    canvas = np.hstack([_decode_jpeg(jpeg) for jpeg in (images.plain, images.overlay) if jpeg])
    if images.overlay:
        legend, x = np.full((28, canvas.shape[1], 3), 255, np.uint8), 10
        for name, colour in LEGEND.values():
            cv2.rectangle(legend, (x, 8), (x + 12, 20), _convert_to_bgr(colour), cv2.FILLED)
            cv2.putText(legend, name, (x + 18, 19), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0, 0, 0))
            x += 44 + cv2.getTextSize(name, cv2.FONT_HERSHEY_SIMPLEX, 0.45, 1)[0][0]
        canvas = np.vstack([canvas, legend])
    return cv2.imencode(".png", canvas)[1].tobytes()


def _draw_regions(plain: FloatArray, regions: FloatArray) -> FloatArray:
    tinted = plain.copy()
    for region, (_, colour) in LEGEND.items():
        tinted[regions == region] = _convert_to_bgr(colour)
    overlay = cv2.addWeighted(plain, 0.76, tinted, 0.24, 0)
    for region, (_, colour) in LEGEND.items():
        if region is not Region.CELLS:  # its edges are its neighbours'
            mask = (regions == region).astype(np.uint8)
            outlines, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_TC89_KCOS)
            cv2.drawContours(overlay, outlines, -1, _convert_to_bgr(colour), 1, cv2.LINE_AA)
    return overlay


def _convert_to_bgr(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour[1:]))[::-1]


def _encode_jpeg(image: FloatArray) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes()


def _decode_jpeg(jpeg: bytes) -> FloatArray:
    return np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR))
