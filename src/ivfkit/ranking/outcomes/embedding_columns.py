"""Image and recording embeddings as columns of the embryo frame."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ivfkit.domain.errors import InputError
from ivfkit.ranking.inputs.media_values import EmbryoMedia
from ivfkit.ranking.outcomes.features import DAY_5_HOURS
from ivfkit.stats.arrays import Floats

if TYPE_CHECKING:
    from ivfkit.ranking.outcomes.model import EmbryoModel


def add_embedding_columns(
    frame: pl.DataFrame, media: Sequence[EmbryoMedia], as_of: float | None
) -> tuple[pl.DataFrame, list[str], str]:
    """Return `frame` with embedding columns, their names and the embedder id. Stills are day 5."""
    from ivfkit.imaging.network import get_shipped_segmenter
    from ivfkit.imaging.parallel import map_in_threads
    from ivfkit.ranking.outcomes.embeddings import get_embedder_id

    rows = list(map_in_threads(partial(_embed_media, as_of=as_of), media))
    columns: dict[str, Floats] = {}
    for part, size in {part: len(row[part]) for row in rows for part in row}.items():
        matrix = np.array([row.get(part, np.full(size, np.nan)) for row in rows])
        columns |= {f"{part} embedding {index}": values for index, values in enumerate(matrix.T)}
    if columns:
        embeddings = pl.DataFrame(columns, nan_to_null=True)
        frame = frame.hstack(
            embeddings.select(pl.all().gather(frame["media_index"].cast(pl.UInt32)))
        )
    return frame, list(columns), get_embedder_id(get_shipped_segmenter())


def add_model_embeddings(
    model: EmbryoModel, frame: pl.DataFrame, media: Sequence[EmbryoMedia]
) -> pl.DataFrame:
    if model.metadata.network is None or not media:
        return frame
    frame, _, embedder_id = add_embedding_columns(frame, media, model.metadata.as_of)
    if embedder_id != model.metadata.network:
        raise InputError(
            f"The model's embeddings were made by {model.metadata.network}, and this ivfkit has "
            f"{embedder_id}. Train the model again."
        )
    return frame


def _embed_media(item: EmbryoMedia, as_of: float | None) -> dict[str, Floats]:
    from ivfkit.imaging.network import get_shipped_segmenter
    from ivfkit.io.images import read_image
    from ivfkit.io.recordings.discovery import find_recordings
    from ivfkit.ranking.outcomes.embeddings import embed_image, embed_recording

    embeddings: dict[str, dict[str, Floats] | None] = {}
    if item.still and item.still.measurements and (as_of is None or as_of >= DAY_5_HOURS):
        embeddings["still"] = embed_image(read_image(item.still.image), get_shipped_segmenter())
    if (annotation := item.recording) and annotation.frames:
        name = annotation.embryo.rsplit("/", 1)[-1]
        for recording in find_recordings([annotation.source], any_series=True):
            if recording.name.rsplit("/", 1)[-1] == name:
                embeddings["video"] = embed_recording(
                    recording.open(), annotation, as_of or DAY_5_HOURS, get_shipped_segmenter()
                )
    return {f"{k} {part}": row[part] for k, row in embeddings.items() if row for part in row}
