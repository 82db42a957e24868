"""Fixed-length embeddings of still images and recordings, as features of an outcome model."""

import numpy as np

from ivfkit.domain.embryo import Region
from ivfkit.domain.errors import InputError
from ivfkit.grading.models.features import compute_named_features
from ivfkit.grading.models.preprocessing import NORMALIZED_CROP_VERSION, extract_normalized_crop
from ivfkit.grading.segmenter_examination import examine_planes
from ivfkit.imaging.network import Segmenter
from ivfkit.io.images import Photograph
from ivfkit.io.recordings.frames import FrameSource
from ivfkit.stats.arrays import Floats
from ivfkit.timelapse.results import Annotation

FIRST_HOURS = 20.0
FRAME_COUNT = 12
COEFFICIENT_NAMES = ("level", "trend", "bend")


def get_embedder_id(network: Segmenter) -> str:
    """Return the id of `network` and the preprocessing, which is stored in model files."""
    return f"{network.name}, portrait {NORMALIZED_CROP_VERSION}"


def embed_image(photo: Photograph, network: Segmenter) -> dict[str, Floats] | None:
    """Return the texture features and `network` outputs of `photo`, or `None` without an embryo."""
    examination = examine_planes([photo], network)
    if not examination.views:
        return None
    view = examination.views[0]
    areas = np.array([view.get_region_weights(region).sum() for region in Region if region])
    cells = view.output.cells @ np.arange(len(view.output.cells))
    texture = compute_named_features(extract_normalized_crop(examination, photo))
    outputs = np.r_[areas / areas.sum(), view.output.stage, cells].astype(float)
    # The keys become feature names, which are stored in model files.
    return {"texture": np.array([*texture.values()]), "reading": outputs}


def embed_recording(
    frames: FrameSource, annotation: Annotation, until: float, network: Segmenter
) -> dict[str, Floats] | None:
    """Return the temporal coefficients of evenly spaced frame embeddings up to `until` hours."""
    usable = [m for m in annotation.frames if m.phase is not None and m.hours <= until]
    sample_hours = np.linspace(min(FIRST_HOURS, until / 2), until, FRAME_COUNT)
    if not usable:
        return None
    selected = {min(usable, key=lambda m: abs(m.hours - hour)) for hour in sample_hours}
    embeddings_by_hour = {}
    for frame in sorted(selected, key=lambda m: m.hours):
        try:
            if (still := embed_image(frames.read(frame.index), network)) is not None:
                embeddings_by_hour[frame.hours] = still
        except InputError:  # `annotation` already reports the damaged frame
            continue
    if 2 * len(embeddings_by_hour) < FRAME_COUNT:
        return None
    hours, embedding = np.array(list(embeddings_by_hour)), dict[str, Floats]()
    for part in next(iter(embeddings_by_hour.values())):
        series = np.array([still[part] for still in embeddings_by_hour.values()])
        coefficients = compute_temporal_coefficients(hours, series, sample_hours)
        embedding |= {f"{part} {name}": coefficients[i] for i, name in enumerate(COEFFICIENT_NAMES)}
    return embedding


def compute_temporal_coefficients(
    hours: Floats, embeddings: Floats, sample_hours: Floats
) -> Floats:
    """Return the first three cosine coefficients of `embeddings`, resampled at `sample_hours`."""
    resampled = np.column_stack([np.interp(sample_hours, hours, series) for series in embeddings.T])
    count, orders = len(sample_hours), np.arange(len(COEFFICIENT_NAMES))[:, None]
    basis = np.cos(np.pi * orders * (np.arange(count) + 0.5) / count)
    return np.asarray(basis @ resampled / count)
