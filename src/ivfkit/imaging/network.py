"""Networks that map a view of an embryo to its regions and stage."""

from dataclasses import dataclass, field
from functools import cache
from typing import Protocol

from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.inference import CPU, OnnxSession, requested_provider
from ivfkit.imaging.transforms import CropFrame, extract_crop, standardize_contrast
from ivfkit.io.model_file import SHIPPED_MODEL_DIRECTORY, ModelFile, read_model

TASK = "segmentation"
SHIPPED_MODEL = SHIPPED_MODEL_DIRECTORY / "segmenter.ivfkit"
# Built from that file beforehand, since importing `onnx` would double the time to a first result.
SHIPPED_GRAPH = SHIPPED_MODEL_DIRECTORY / "segmenter.onnx"


@dataclass(frozen=True)
class RegionOutput:
    """A network's maps for one view, at half the size of the view's `CropFrame`.

    `regions[r]` is each pixel's probability of `Region` r. `te_density` sums to the number of
    trophectoderm cells in the focal plane. `stage` follows `Stage`, with "no embryo" last.
    If `coverage` is given, it is 0 outside the image, and so is every map.
    """

    regions: FloatArray
    te_density: FloatArray
    stage: FloatArray
    coverage: FloatArray | None = field(default=None, kw_only=True)


class RegionNetwork[Output: RegionOutput](Protocol):
    """`detection_sizes_px` are the frame sizes of a coarse and a fine view of a whole image."""

    detection_sizes_px: tuple[int, int]

    def extract_view(self, grey: FloatArray, frame: CropFrame) -> FloatArray:
        """Return the network's input for `frame` in the image `grey`."""

    def predict(self, view: FloatArray) -> Output: ...


@dataclass(frozen=True)
class SegmenterOutput(RegionOutput):
    """The segmenter also counts cells and pronuclei.

    Before compaction, `cell_density` peaks at each blastomere's centre, where `cell_radius` is its
    radius over the embryo's. `cells` has the probabilities of 1 to 9+ cells, and in a zygote
    `pronuclei` has those of 0 to 3+ pronuclei, at each of which `pronuclei_density` peaks.
    """

    cell_density: FloatArray
    pronuclei_density: FloatArray
    cell_radius: FloatArray
    cells: FloatArray
    pronuclei: FloatArray


class Segmenter:
    """The network behind `annotate` and `train segmenter`."""

    detection_sizes_px = (96, 288)

    def __init__(self, session: OnnxSession) -> None:
        self._session, self.name, self.provider = session, session.name, session.provider

    @staticmethod
    def extract_view(grey: FloatArray, frame: CropFrame) -> FloatArray:
        return standardize_contrast(extract_crop(grey, frame), frame.compute_coverage(grey.shape))

    def predict(self, view: FloatArray) -> SegmenterOutput:
        outputs = (output[0] for output in self._session(view[None]))
        regions, te, cell_density, pronuclei_density, radius, stage, cells, pronuclei = outputs
        return SegmenterOutput(
            regions, te, stage, cell_density, pronuclei_density, radius, cells, pronuclei
        )


def read_shipped_segmenter_file() -> ModelFile:
    return read_model(SHIPPED_MODEL, TASK)


def get_shipped_segmenter() -> Segmenter:
    """Return the shipped segmenter on the execution provider that this thread requested."""
    return _load_shipped_segmenter(requested_provider.get())


@cache
def _load_shipped_segmenter(provider: str) -> Segmenter:
    if provider == CPU:
        return Segmenter(OnnxSession(SHIPPED_GRAPH.read_bytes()))
    from ivfkit.imaging.serialization import load_segmenter

    return load_segmenter(read_shipped_segmenter_file())
