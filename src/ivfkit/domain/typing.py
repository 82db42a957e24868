"""Array types. Images are indexed `[row, column]`; points are `(x, y)` at pixel centres."""

from typing import Any

from numpy.typing import NDArray

# Both have the element type `Any`, because OpenCV's stubs do not propagate element types.
FloatArray = NDArray[Any]
ImageArray = NDArray[Any]
