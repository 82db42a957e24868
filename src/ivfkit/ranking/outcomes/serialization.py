"""Serialization and validation of embryo models."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from ivfkit.domain.columns import STANDARD
from ivfkit.domain.columns.embryo import EMBRYO_COLUMNS
from ivfkit.io.model_file import (
    SHIPPED_MODEL_DIRECTORY,
    ModelCard,
    ModelFile,
    ModelInput,
    load_model,
    read_model,
)

if TYPE_CHECKING:
    from ivfkit.outcomes.dataset import Feature
    from ivfkit.ranking.outcomes.model import EmbryoModel

TASK = "embryo outcome"
SHIPPED_MODELS = ("blastocyst-formation", "euploidy")


def resolve_model_path(name: str | PathLike[str]) -> Path:
    """Return the path of the shipped model `name`, or else `name` as a path."""
    return SHIPPED_MODEL_DIRECTORY / f"{name}.ivfkit" if str(name) in SHIPPED_MODELS else Path(name)


def is_embryo_model(name: str | PathLike[str] | None, *other_tasks: str) -> bool:
    path = None if name is None else resolve_model_path(name)
    return path is not None and read_model(path, *other_tasks, TASK).card.task == TASK


def build_embryo_model_file(model: EmbryoModel, **card: Any) -> ModelFile:
    """Return `model` as a model file; `card` supplies the remaining `ModelCard` fields."""
    from ivfkit.outcomes.serialization import serialize_model
    from ivfkit.ranking.outcomes.regression import EmbryoUterusFit

    arrays: Mapping[str, Any]
    if isinstance(model.fitted, EmbryoUterusFit):
        layout, arrays = {"codings": msgspec.to_builtins(model.encoders)}, vars(model.fitted)
    else:
        layout, arrays = serialize_model(model.fitted)
    inputs = tuple(
        ModelInput(name=c.feature.name, unit=c.feature.unit)
        if c.feature.levels
        else ModelInput(name=c.feature.name, unit=c.feature.unit, low=c.low, high=c.high)
        for c in model.encoders
    )
    metadata = msgspec.to_builtins(model.metadata)
    return ModelFile(
        ModelCard(task=TASK, inputs=inputs, preprocessing=metadata, parameters=layout, **card),
        arrays,
    )


def _validate_features(features: Sequence[Feature]) -> None:
    """Raise `ValueError` unless each feature has a valid name and its registry column's type."""
    from ivfkit.ranking.outcomes.features import BUILT_IN_KINDS, is_unreserved_name

    if len({feature.name for feature in features}) < len(features):
        raise ValueError("the feature names are not unique")
    for feature in features:
        column = EMBRYO_COLUMNS.get(feature.name) or STANDARD.get(feature.name)
        mismatched = column and (column.kind == "category") != bool(feature.levels)
        if mismatched or not (feature.name in BUILT_IN_KINDS or is_unreserved_name(feature.name)):
            raise ValueError(f'feature "{feature.name}" has a reserved name or the wrong type')


def load_embryo_model(name: str | PathLike[str]) -> EmbryoModel:
    return load_model(resolve_model_path(name), {TASK: _deserialize_file})


def _deserialize_file(file: ModelFile) -> EmbryoModel:
    from ivfkit.outcomes.encoding import FeatureEncoder
    from ivfkit.outcomes.serialization import MAX_AXIS_LENGTH, deserialize_model, is_valid_encoder
    from ivfkit.ranking.outcomes.model import EmbryoModel, EmbryoModelMetadata, get_term_priors
    from ivfkit.ranking.outcomes.regression import MAX_PATIENT_SD, EmbryoUterusFit

    layout = file.card.parameters
    metadata = msgspec.convert(file.card.preprocessing, EmbryoModelMetadata)
    encoders = msgspec.convert(layout["codings"], tuple[FeatureEncoder, ...])
    has_valid_length = 0 < len(encoders) == len(metadata.kinds) <= MAX_AXIS_LENGTH
    if not has_valid_length or not all(map(is_valid_encoder, encoders)):
        raise ValueError("`codings` is empty, too long or invalid")
    if not all(sd is not None and 0 <= sd <= MAX_PATIENT_SD for sd in astuple(metadata.spread)):
        raise ValueError(f"`spread` is not between 0 and {MAX_PATIENT_SD}")
    _validate_features([encoder.feature for encoder in encoders])
    if metadata.margin < 0:
        raise ValueError("`margin` is negative")
    if "family" in layout:
        return EmbryoModel(metadata, encoders, deserialize_model(layout, file.arrays))
    weights, root = file.arrays["weights"], file.arrays["root"]
    size = len(get_term_priors(encoders, metadata.kinds)[0]) + 2
    is_bounded = all(a.dtype == np.float64 and (np.abs(a) < 1e6).all() for a in (weights, root))
    if (weights.shape, root.shape) != ((size,), (size, size)) or not is_bounded:
        raise ValueError("`weights` or `root` has an invalid shape, dtype or value")
    return EmbryoModel(metadata, encoders, EmbryoUterusFit(weights, root))
