"""Serialization and validation of outcome models."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from ivfkit.io.model_file import ModelArrays, ModelCard, ModelFile, ModelInput, load_model
from ivfkit.outcomes.encoding import DesignMatrix, FeatureEncoder
from ivfkit.outcomes.estimators.predictors import (
    MAX_LEAVES,
    KernelSvmModel,
    LinearSplineModel,
    MlpModel,
    NaiveBayesModel,
    NearestNeighboursModel,
    Predictor,
    ProbabilityTreeEnsemble,
    RimarcModel,
    TreeEnsemble,
)
from ivfkit.outcomes.model import REPLICATE_COUNT, OutcomeModel, PlattScaling
from ivfkit.outcomes.prediction import ModelScope, find_structural_zeros
from ivfkit.outcomes.tables.inputs import validate_features

if TYPE_CHECKING:
    from ivfkit.outcomes.tables.training import TrainingTable
    from ivfkit.outcomes.training import OutcomeReport

TASK = "outcome"
# The keys are stored in model files.
PREDICTOR_TYPES: dict[str, type[Predictor]] = {
    "bent-lines": LinearSplineModel,
    "steps": NaiveBayesModel,
    "ranked-cases": RimarcModel,
    "trees": TreeEnsemble,
    "rate-trees": ProbabilityTreeEnsemble,
    "neighbours": NearestNeighboursModel,
    "kernel-machine": KernelSvmModel,
    "network": MlpModel,
}
MAX_AXIS_LENGTH = 10_000
# Limits on features, bins, trees, points and hidden units, which bound the inference cost.
AXIS_LIMITS = {"f": 1500, "b": 512, "t": 128, "p": 1024, "h": 64}
MAX_LEVELS = 64
MAX_REFERENCES = 4
_HELD_OUT_FIELDS = ("validation", "auc", "age_alone_auc", "calibration_slope", "observed_expected")
INTEGER_ARRAYS = frozenset({"bent", "k", "tree", "column", "first", "middle", "last"})


@dataclass(frozen=True)
class StoredModelLayout:
    """The `parameters` of a model card. Field names are keys in model files."""

    family: str
    kinds: tuple[str, ...]
    codings: tuple[FeatureEncoder, ...]
    calibrations: tuple[PlattScaling, ...]


def serialize_model(model: OutcomeModel) -> tuple[dict[str, Any], ModelArrays]:
    names = {kind: name for name, kind in PREDICTOR_TYPES.items()}
    predictors = model.predictors + model.reference_models
    kinds = tuple(names[type(predictor)] for predictor in predictors)
    arrays = {
        f"{index}-{name}": getattr(predictor, name)
        for index, predictor in enumerate(predictors)
        for name in predictor.SHAPES
    }
    layout = StoredModelLayout(model.family, kinds, model.encoders, model.calibrations)
    return msgspec.to_builtins(layout), arrays


def deserialize_model(description: object, arrays: ModelArrays) -> OutcomeModel:
    """Return the model in `description` and `arrays`; raise `ValueError` if they are invalid."""
    layout = msgspec.convert(description, StoredModelLayout)
    size = REPLICATE_COUNT + 1
    reference_count = len(layout.kinds) - size
    has_valid_count = len(layout.calibrations) == size and 0 <= reference_count <= MAX_REFERENCES
    if not has_valid_count or not set(layout.kinds) <= set(PREDICTOR_TYPES):
        raise ValueError("`kinds` has an unknown predictor type or the wrong length")
    encoders = layout.codings
    sizes = {"1": 1, "l": MAX_LEAVES, "f": len(encoders), "c": sum(c.width for c in encoders)}
    has_valid_size = 0 < len(encoders) <= AXIS_LIMITS["f"] and sizes["c"] <= MAX_AXIS_LENGTH
    if not has_valid_size or not all(map(is_valid_encoder, encoders)):
        raise ValueError("`codings` is empty, too long or invalid")
    if not all(abs(c.intercept) < 1e6 and 0 <= c.slope < 1e6 for c in layout.calibrations):
        raise ValueError("`calibrations` has a coefficient out of range")
    typical = [encoder.typical for encoder in encoders]
    probe = DesignMatrix(encoders, np.array([typical, [np.nan] * len(encoders)]))
    try:
        predictors = tuple(
            _deserialize_predictor(PREDICTOR_TYPES[kind], arrays, index, dict(sizes))
            for index, kind in enumerate(layout.kinds)
        )
        with np.errstate(all="ignore"):
            is_finite = all(np.isfinite(predictor.score(probe)).all() for predictor in predictors)
    except (KeyError, IndexError) as error:
        raise ValueError(f"an array is missing or an index is out of range ({error})") from error
    if not is_finite:
        raise ValueError("a predictor returns a non-finite score")
    return OutcomeModel(
        layout.family, encoders, predictors[:size], layout.calibrations, predictors[size:]
    )


def is_valid_encoder(encoder: FeatureEncoder) -> bool:
    levels = encoder.feature.levels
    in_levels = not levels or (
        0 <= encoder.typical < len(set(levels)) == len(levels) <= MAX_LEVELS
        and not encoder.has_zeros
    )
    return encoder.scale > 0 and encoder.low <= encoder.typical <= encoder.high and in_levels


def _deserialize_predictor(
    kind: type[Predictor], arrays: ModelArrays, index: int, sizes: dict[str, int]
) -> Predictor:
    parts = {name: arrays[f"{index}-{name}"] for name in kind.SHAPES}
    for name, array in parts.items():
        axes = kind.SHAPES[name]
        has_valid_shape = array.ndim == len(axes) and all(
            sizes.setdefault(axis, length) == length <= AXIS_LIMITS.get(axis, MAX_AXIS_LENGTH)
            for axis, length in zip(axes, array.shape, strict=True)
        )
        expected_dtype = np.int64 if name in INTEGER_ARRAYS else np.float64
        if not has_valid_shape or array.dtype != expected_dtype or not np.isfinite(array).all():
            raise ValueError(f"array {index}-{name} has an invalid shape, dtype or value")
        if name in INTEGER_ARRAYS and (array < (name == "k")).any():
            raise ValueError(f"array {index}-{name} has an index below the minimum")
    predictor = kind(**parts)
    if isinstance(predictor, TreeEnsemble):
        first, middle, last = predictor.first, predictor.middle, predictor.last
        ordered = (first >= 0) & (first < middle) & (middle < last) & (last <= MAX_LEAVES)
        if not ordered.all():
            raise ValueError("a tree node has an invalid leaf range")
    return predictor


def load_outcome_model(path: Path) -> tuple[OutcomeModel, ModelScope]:
    return load_model(path, {TASK: _deserialize_file})


def _deserialize_file(file: ModelFile) -> tuple[OutcomeModel, ModelScope]:
    model = deserialize_model(file.card.parameters, file.arrays)
    validate_features([encoder.feature for encoder in model.encoders])
    return model, msgspec.convert(file.card.preprocessing, ModelScope)


def build_model_file(
    model: OutcomeModel, report: OutcomeReport, table: TrainingTable, seed: int
) -> ModelFile:
    features = [encoder.feature for encoder in model.encoders]
    ranges = {f.name: table.data.get_range(f.name) for f in features if not f.levels}
    inputs = []
    for feature in features:
        low, high = ranges.get(feature.name, (None, None))
        inputs.append(ModelInput(name=feature.name, unit=feature.unit, low=low, high=high))
    scope = ModelScope(
        table.summary.outcome,
        table.age_range,
        ranges,
        table.has_donors,
        report.cautions,
        find_structural_zeros(table.data),
    )
    layout, arrays = serialize_model(model)
    card = ModelCard(
        task=TASK,
        description=f"{report.title} for {scope.outcome}, for use at {report.known_at}",
        inputs=tuple(inputs),
        preprocessing=msgspec.to_builtins(scope),
        parameters=layout,
        data_hash=table.data.compute_hash(),
        counts=table.summary.counts,
        held_out={name: getattr(report, name) for name in _HELD_OUT_FIELDS},
        seed=seed,
        holds_training_data=report.holds_training_data,
    )
    return ModelFile(card, arrays)
