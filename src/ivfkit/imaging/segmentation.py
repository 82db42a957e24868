"""Segmentation of each embryo in an image, from a crop that is fitted to it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import cv2
import numpy as np

from ivfkit.domain.embryo import Disc, Region, Stage
from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.detection import (
    INSIDE_ZONA,
    Blob,
    apply_soft_threshold,
    detect_candidates,
    find_blobs,
    fit_circle,
    fit_crop_frame,
)
from ivfkit.imaging.network import RegionNetwork, RegionOutput, Segmenter, SegmenterOutput
from ivfkit.imaging.transforms import (
    CROP_RADIUS_PX,
    CROP_SIZE_PX,
    OUTPUT_STRIDE,
    CropFrame,
    get_pixel_offsets,
)

_MAP_RADIUS_PX = CROP_RADIUS_PX / OUTPUT_STRIDE
_MAX_CROP_ITERATIONS = 3
_MAX_NO_EMBRYO_PROBABILITY = 0.2  # real embryos score a few hundredths
_MAX_CROP_ERROR = 0.1  # in radii; the networks were trained on errors of this size
# Beside an embryo whose radius is under this share of the image, the coarse view can miss another.
_WIDE_FIELD_RADIUS = 0.18
_NEIGHBOURHOOD_RADII = 10  # the side of a last search around an embryo that seems to be alone
_MIN_NEIGHBOUR_RADIUS = 0.45  # of the largest radius: a 120 µm zygote beside a 260 µm blastocyst


@dataclass(frozen=True)
class Segmentation[Output: RegionOutput = SegmenterOutput]:
    """One crop of one embryo: the network's input `view`, its `output`, and the embryo's `blob`."""

    frame: CropFrame
    view: FloatArray
    output: Output
    blob: Blob
    _weights: dict[tuple[Region, ...], FloatArray] = field(
        default_factory=dict, init=False, repr=False
    )

    @property
    def map_frame(self) -> CropFrame:
        return self.frame.resize(self.frame.size // OUTPUT_STRIDE)

    @property
    def fitted_frame(self) -> CropFrame:
        """The standard crop of the embryo as it was segmented here."""
        return fit_crop_frame(self.blob, self.frame)

    @property
    def radius(self) -> float:
        """The radius of a disc with the embryo's visible area, zona included, in image pixels."""
        return self.blob.radius * abs(self.map_frame.x_step)

    @cached_property
    def is_truncated(self) -> bool:
        """Whether the embryo touches the edge of the output's `coverage`."""
        if self.output.coverage is None:
            return False
        outside = cv2.dilate(1 - self.output.coverage, np.ones((3, 3))) > 0
        return bool((self.get_region_weights(Region.ZONA, *INSIDE_ZONA)[outside] > 0.5).any())

    @cached_property
    def inner_circle(self) -> Disc | None:
        """The circle through the zona's inner edge, in the units of `blob`, if it is truncated.

        It is `None` for a whole embryo, and for one with too little of that edge in the image.
        """
        if self.output.coverage is None or not self.is_truncated:
            return None
        mask = self.get_region_weights(*INSIDE_ZONA) > 0.5
        if (circle := fit_circle(mask, self.output.coverage)) is None:
            return None
        return Disc(circle.centre - (len(mask) - 1) / 2 * (1 + 1j), circle.radius)

    @property
    def visible_share(self) -> float:
        """The share of the embryo's area in the image; NaN if there is no outline to fit."""
        if self.inner_circle is None:
            return np.nan if self.is_truncated else 1.0
        area = float(self.get_region_weights(*INSIDE_ZONA).sum())
        return min(1.0, area / (np.pi * self.inner_circle.radius**2))

    def get_region_weights(self, *regions: Region) -> FloatArray:
        """Return each pixel's membership of any of `regions`, in this embryo only."""
        if regions not in self._weights:
            probability = self.output.regions[list(regions)].sum(axis=0)
            self._weights[regions] = apply_soft_threshold(probability) * self.blob.mask
        return self._weights[regions]


type AnySegmentation = Segmentation[RegionOutput]


def average_stage_probabilities(views: Sequence[AnySegmentation]) -> dict[Stage | None, float]:
    """Return the mean probability of each stage over `views`; the key `None` is no embryo."""
    mean = np.mean([view.output.stage for view in views], axis=0)
    return dict(zip([*Stage, None], map(float, mean), strict=True))


def find_embryos_in_image[Output: RegionOutput](
    grey: FloatArray, network: RegionNetwork[Output]
) -> list[Segmentation[Output]]:
    """Return a segmentation of every embryo in the image, largest first."""
    side = max(grey.shape)
    embryos = _add_embryos([], detect_candidates(grey, network, 0), grey, network)
    if not embryos or embryos[0].radius < _WIDE_FIELD_RADIUS * side:
        embryos = _add_embryos(embryos, detect_candidates(grey, network, 1), grey, network)
    if len(embryos) == 1 and (span := _NEIGHBOURHOOD_RADII * embryos[0].radius) < side:
        nearby = detect_candidates(grey, network, 1, (embryos[0].fitted_frame.centre, span))
        embryos = _add_embryos(embryos, nearby, grey, network)
    return embryos


def _add_embryos[Output: RegionOutput](
    known: list[Segmentation[Output]],
    frames: list[CropFrame],
    grey: FloatArray,
    network: RegionNetwork[Output],
) -> list[Segmentation[Output]]:
    """Return `known` and the new embryos of comparable size in `frames`, largest first."""
    embryos = list(known)
    min_radius = _MIN_NEIGHBOUR_RADIUS * known[0].radius if known else 0
    for frame in frames:
        if not _is_inside_any(embryos, frame):
            new = refine_crop(grey, frame, network)
            if new and new.radius >= min_radius and not _is_inside_any(embryos, new.fitted_frame):
                embryos.append(new)
    return sorted(embryos, key=lambda embryo: -embryo.radius)


def _is_inside_any(embryos: Sequence[AnySegmentation], frame: CropFrame) -> bool:
    return any(abs(frame.centre - one.fitted_frame.centre) < one.radius for one in embryos)


def segment_crop[Output: RegionOutput](
    grey: FloatArray, frame: CropFrame, network: RegionNetwork[Output]
) -> Segmentation[Output] | None:
    """Return the segmentation of `frame`, or `None` if no blob lies near its centre."""
    return _segment_view(network.extract_view(grey, frame), frame, network)


def _segment_view[Output: RegionOutput](
    view: FloatArray, frame: CropFrame, network: RegionNetwork[Output]
) -> Segmentation[Output] | None:
    output = network.predict(view)
    central = (blob for blob in find_blobs(output) if abs(blob.centre) < _MAP_RADIUS_PX)
    return next((Segmentation(frame, view, output, blob) for blob in central), None)


def refine_crop[Output: RegionOutput](
    grey: FloatArray, frame: CropFrame, network: RegionNetwork[Output]
) -> Segmentation[Output] | None:
    """Return the segmentation once `frame` has converged on an embryo, or else `None`."""
    frame = align_to_shading(grey, frame, network.extract_view)
    for _ in range(_MAX_CROP_ITERATIONS):
        result = segment_crop(grey, frame, network)
        if result is None:
            return None
        error = max(abs(result.blob.centre), abs(result.blob.radius - _MAP_RADIUS_PX))
        if error / _MAP_RADIUS_PX < _MAX_CROP_ERROR:
            return result if result.output.stage[-1] < _MAX_NO_EMBRYO_PROBABILITY else None
        frame = result.fitted_frame
    return None


def align_to_shading(
    grey: FloatArray,
    frame: CropFrame,
    extract_view: Callable[[FloatArray, CropFrame], FloatArray] = Segmenter.extract_view,
) -> CropFrame:
    """Return `frame` rotated to the embryo's intensity moment, which rotates with the image."""
    small = frame.resize(frame.size // OUTPUT_STRIDE)
    view = extract_view(grey, small)
    moment = frame.map_offset(complex((view * _get_moment_weights(len(view))).sum()) or 1)
    radius = abs(frame.x_step) * CROP_RADIUS_PX
    return CropFrame.from_disc(frame.centre, radius, moment / abs(moment), frame.mirror)


@cache
def _get_moment_weights(size: int) -> FloatArray:
    """Return each pixel's offset in embryo radii, attenuated to 0 before the zona."""
    offsets = get_pixel_offsets(size) / (size * CROP_RADIUS_PX / CROP_SIZE_PX)
    weights: FloatArray = offsets * np.exp(-(np.abs(offsets / 0.8) ** 4))
    return weights


def segment_augmented_crops[Output: RegionOutput](
    grey: FloatArray, first: AnySegmentation, network: RegionNetwork[Output]
) -> Iterator[Segmentation[Output]]:
    """Yield up to five mirrored and rotated crops of `first`, for test-time augmentation."""
    frame = first.fitted_frame
    view, x, y = network.extract_view(grey, frame), frame.x_step, frame.y_step
    for x_step, y_step, transformed in (
        (x, -y, view[::-1]),
        (-x, -y, view[::-1, ::-1]),
        (-x, y, view[:, ::-1]),
        (y, -x, view.T[::-1]),
        (y, x, view.T),
    ):
        transformed_frame = CropFrame(frame.centre, x_step, y_step, frame.size)
        if result := _segment_view(transformed.copy(), transformed_frame, network):
            yield result
