"""Square crops of an image, normalized as network inputs."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from ivfkit.domain.typing import FloatArray

CROP_SIZE_PX = 176
CROP_RADIUS_PX = 68.0
OUTPUT_STRIDE = 2
PREPROCESSING_VERSION = 1


@dataclass(frozen=True)
class CropFrame:
    """The coordinate frame of a square crop of `size` pixels.

    `centre`, and the steps of one crop pixel along each axis, are in image pixels, as `x + yj`.
    """

    centre: complex
    x_step: complex
    y_step: complex
    size: int

    @classmethod
    def from_disc(
        cls, centre: complex, radius: float, rotation: complex = 1, mirror: int = 1
    ) -> CropFrame:
        """Return the standard crop of a disc. `rotation` has modulus 1; `mirror` is 1 or -1."""
        step = rotation * radius / CROP_RADIUS_PX
        return cls(centre, step, step * 1j * mirror, CROP_SIZE_PX)

    def resize(self, size: int) -> CropFrame:
        """Return the same square, sampled at `size` pixels a side."""
        ratio = self.size / size
        return CropFrame(self.centre, self.x_step * ratio, self.y_step * ratio, size)

    @property
    def mirror(self) -> int:
        return 1 if (self.y_step / self.x_step).imag > 0 else -1

    @property
    def matrix(self) -> FloatArray:
        """The affine map from crop pixels to image pixels."""
        corner = self.centre - self.map_offset(1 + 1j) * (self.size - 1) / 2
        steps = self.x_step, self.y_step, corner
        return np.array([[step.real for step in steps], [step.imag for step in steps]])

    def map_offset(self, offset: complex) -> complex:
        """Return `offset`, given in crop pixels, in image pixels."""
        return self.x_step * offset.real + self.y_step * offset.imag

    def sample_image(
        self,
        image: FloatArray,
        interpolation: int = cv2.INTER_LINEAR,
        border: int = cv2.BORDER_REPLICATE,
        fill: float = 0,
    ) -> FloatArray:
        """Return the crop of `image`, without anti-aliasing."""
        return cv2.warpAffine(
            image,
            self.matrix,
            (self.size, self.size),
            flags=interpolation | cv2.WARP_INVERSE_MAP,
            borderMode=border,
            borderValue=(fill,),
        )

    def resample_map(self, values: FloatArray, source: CropFrame) -> FloatArray:
        """Return `values`, a map in the frame `source`, resampled in this frame."""
        inverse = cv2.invertAffineTransform(source.matrix)
        x, y = inverse @ [self.centre.real, self.centre.imag, 1]
        steps = (complex(*inverse[:, :2] @ [s.real, s.imag]) for s in (self.x_step, self.y_step))
        return CropFrame(complex(x, y), next(steps), next(steps), self.size).sample_image(values)

    def compute_coverage(self, shape: tuple[int, ...]) -> FloatArray:
        """Return 1 for each crop pixel inside an image of `shape`, and 0 for the others."""
        ones = np.ones(shape[:2], np.uint8)
        return self.sample_image(ones, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)


def extract_crop(
    image: FloatArray, frame: CropFrame, border: int = cv2.BORDER_REPLICATE, fill: float = 0
) -> FloatArray:
    """Return the crop as floats, anti-aliased by twofold supersampling."""
    image, frame = _downsample(image, frame)
    fine = frame.resize(frame.size * 2).sample_image(image, cv2.INTER_CUBIC, border, fill)
    return cv2.resize(fine.astype(np.float32), (frame.size,) * 2, interpolation=cv2.INTER_AREA)


def extract_prefiltered_crop(
    image: FloatArray, frame: CropFrame, border: int = cv2.BORDER_REPLICATE, fill: float = 0
) -> FloatArray:
    """Return the crop as floats, anti-aliased by a Gaussian filter.

    It is several times faster than `extract_crop`, which the segmenter's weights depend on.
    """
    image, frame = _downsample(image, frame)
    sigma = 0.42 * np.sqrt(max(abs(frame.x_step) ** 2 - 1, 0.01))
    smooth = cv2.GaussianBlur(image.astype(np.float32), (7, 7), sigma)
    return frame.sample_image(smooth, cv2.INTER_LINEAR, border, fill)


def _downsample(image: FloatArray, frame: CropFrame) -> tuple[FloatArray, CropFrame]:
    """Return `image` halved until a crop pixel spans at most 3 pixels, and `frame` within it."""
    while abs(frame.x_step) > 3 and min(image.shape[:2]) > 8:
        rows, columns = image.shape
        image = cv2.resize(image, (columns // 2, rows // 2), interpolation=cv2.INTER_AREA)
        x, y, half = (columns // 2) / columns, (rows // 2) / rows, 0.5 + 0.5j
        steps = frame.centre + half, frame.x_step, frame.y_step
        centre, x_step, y_step = (complex(s.real * x, s.imag * y) for s in steps)
        frame = CropFrame(centre - half, x_step, y_step, frame.size)
    return image, frame


def standardize_contrast(view: FloatArray, coverage: FloatArray) -> FloatArray:
    """Return the local contrast of `view` at unit variance, which removes exposure and shading.

    Pixels where `coverage` is 0 become 0. The noise of a featureless view is not amplified.
    """
    inside = coverage.astype(np.float32)
    level = _blur_background(view * inside) / (_blur_background(inside) + 1e-4)
    weight = _get_central_weights(len(view)) * inside
    total = float(weight.sum()) + 1e-4
    mean = float((view * weight).sum()) / total
    contrast = (view - level) / (level + 0.3 * mean + 1) * inside
    deviation = float(np.sqrt((contrast * contrast * weight).sum() / total))
    result: FloatArray = 3 * np.tanh(contrast / (3 * max(deviation, 0.008)))
    return result


def _blur_background(view: FloatArray) -> FloatArray:
    """Return a Gaussian blur of 16 pixels, computed at quarter size for speed."""
    small = cv2.resize(view, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(small, (0, 0), 4), view.shape[::-1])


@cache
def get_pixel_offsets(size: int) -> FloatArray:
    """Return each pixel's offset from the centre of a square of `size` pixels, as `x + yj`."""
    line = np.arange(size, dtype=np.float32) - (size - 1) / 2
    square: FloatArray = line + 1j * line[:, None]
    return square.astype(np.complex64)


@cache
def _get_central_weights(size: int) -> FloatArray:
    weight: FloatArray = np.exp(-((np.abs(get_pixel_offsets(size)) / (0.4 * size)) ** 4))
    return weight
