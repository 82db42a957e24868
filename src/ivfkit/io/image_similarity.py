"""Whether two images show the same embryo, by the correlation of their fine texture."""

from pathlib import Path

import cv2
import numpy as np

from ivfkit.domain.errors import InputError
from ivfkit.domain.typing import FloatArray
from ivfkit.io.images import read_image

# Between the scores of different embryos and of consecutive frames: benchmarks/image_similarity.py.
MIN_FRAME_SIMILARITY = 0.45
MIN_COPY_SIMILARITY = 0.9
_SIZE_PX = 160
_CENTRE = (slice(_SIZE_PX // 4, -_SIZE_PX // 4),) * 2


def read_texture(path: Path) -> FloatArray | None:
    """Return the band-passed image at `path`, or `None` if it is unreadable or uniform.

    Contrast is normalized locally, so that the rim of a well or a zona does not dominate.
    """
    try:
        grey = read_image(path).grey
    except InputError:
        return None
    small = cv2.resize(grey, (_SIZE_PX, _SIZE_PX), interpolation=cv2.INTER_AREA).astype(np.float32)
    if not np.ptp(small[_CENTRE]):
        return None
    detail = cv2.GaussianBlur(small, (0, 0), 0.8) - cv2.GaussianBlur(small, (0, 0), 2.5)
    contrast = np.sqrt(cv2.GaussianBlur(detail * detail, (0, 0), 4))
    texture: FloatArray = detail / (contrast + 0.5 * contrast.mean())
    return texture


def compute_similarity(first: Path, second: Path) -> float | None:
    """Return the highest correlation of the two textures over shifts of up to a quarter image.

    The result is `None` if either image has no texture.
    """
    texture, template = read_texture(first), read_texture(second)
    if texture is None or template is None:
        return None
    return float(cv2.matchTemplate(texture, template[_CENTRE], cv2.TM_CCOEFF_NORMED).max())


def compute_fingerprint(path: Path) -> FloatArray | None:
    """Return a unit vector whose dot product with that of a copy is `MIN_COPY_SIMILARITY` or more.

    A copy may be resized or saved in another format. The result is `None` without a texture.
    """
    if (texture := read_texture(path)) is None:
        return None
    samples = texture[_CENTRE][::2, ::2].ravel()
    fingerprint: FloatArray = samples / np.linalg.norm(samples)
    return fingerprint
