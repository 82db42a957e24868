"""Saving live-birth and transfer models, and loading them with validation."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from ivfkit.domain.columns import STANDARD
from ivfkit.domain.options import AnyPath
from ivfkit.io.json_encoding import to_json
from ivfkit.io.model_file import (
    SHIPPED_MODEL_DIRECTORY,
    ModelCard,
    ModelFile,
    ModelInput,
    load_model,
    write_model,
)
from ivfkit.prognosis.glm import FittedGlm
from ivfkit.prognosis.inputs import FIXED_COLUMNS, NUMERIC_COLUMNS, get_source_column
from ivfkit.prognosis.live_birth import model as live_birth
from ivfkit.prognosis.model import PREPROCESSING_VERSION, PrognosisModel, Submodel, SubmodelScope
from ivfkit.prognosis.splines import Formula, Spline, Term
from ivfkit.prognosis.transfer import model as transfer
from ivfkit.stats.arrays import Floats

SHIPPED_MODELS = {
    live_birth.TASK: SHIPPED_MODEL_DIRECTORY / "live-birth.ivfkit",
    transfer.TASK: SHIPPED_MODEL_DIRECTORY / "transfer.ivfkit",
}
_SCHEMAS: Mapping[str, tuple[Mapping[str, Sequence[str]], Collection[str]]] = {
    live_birth.TASK: (live_birth.COMPONENTS, live_birth.MODEL_INPUTS),
    transfer.TASK: (transfer.COMPONENTS, transfer.MODEL_INPUTS),
}
_ARRAY_NAMES = ("coefficients", "covariance", "moments")
_MAX_FEATURES = 300
_MAX_MAGNITUDE = 1e6


@dataclass(frozen=True)
class _StoredSubmodel:
    scope: SubmodelScope
    chances: Mapping[str, Mapping[str, Term]]
    """The stored name of `Formula.components`."""


def load_prognosis_model(path: AnyPath | None, *tasks: str) -> tuple[str, PrognosisModel]:
    """Return the file's task, one of `tasks`, and its model; `None` loads the first's shipped."""
    path = SHIPPED_MODELS[tasks[0]] if path is None else Path(path)
    loaders = {t: lambda f: (f.card.task, deserialize_submodels(f, f.card.task)) for t in tasks}
    return load_model(path, loaders)


def save_prognosis_model(
    model: PrognosisModel,
    path: AnyPath,
    task: str,
    cycles: pl.DataFrame,
    held_out: Mapping[str, object],
    seed: int,
    remarks: Sequence[str] = (),
) -> None:
    """Write `model` to `path`. The card's description is the populations, then `remarks`."""
    populations = "; ".join(dict.fromkeys(submodel.scope.population for submodel in model.values()))
    stored = {n: _StoredSubmodel(s.scope, s.fitted.formula.components) for n, s in model.items()}
    arrays = {f"{n}.{a}": getattr(s.fitted, a) for n, s in model.items() for a in _ARRAY_NAMES}
    inputs = dict.fromkeys(name for submodel in model.values() for name in submodel.inputs)
    content = cycles.drop("row", "patient", "excluded").write_csv().encode()
    card = ModelCard(
        task=task,
        description=". ".join([populations, *remarks]),
        inputs=tuple(_describe_input(model, name) for name in inputs),
        preprocessing={"version": PREPROCESSING_VERSION},
        parameters=msgspec.json.decode(to_json(stored)),
        data_hash=hashlib.sha256(content).hexdigest(),
        counts={"cycles": cycles.height, "births": int(cycles["live_birth"].sum())},
        held_out=dict(held_out),
        seed=seed,
    )
    write_model(ModelFile(card, arrays), Path(path))


def _describe_input(model: PrognosisModel, name: str) -> ModelInput:
    ranges = [s.scope.ranges[name] for s in model.values() if name in s.scope.ranges]
    return ModelInput(
        name=name,
        unit=(STANDARD[name].unit or None) if name in STANDARD else None,
        low=min((low for low, _ in ranges), default=None),
        high=max((high for _, high in ranges), default=None),
    )


def deserialize_submodels(file: ModelFile, task: str) -> PrognosisModel:
    """Return the model in `file`; raise `KeyError`, `TypeError` or `ValueError` if malformed."""
    components, inputs = _SCHEMAS[task]
    if file.card.preprocessing.get("version") != PREPROCESSING_VERSION:
        raise ValueError(f"its preprocessing version is not {PREPROCESSING_VERSION}")
    model = {}
    parameters = msgspec.convert(file.card.parameters, dict[str, _StoredSubmodel])
    for name, stored in parameters.items():
        formula, ranges = Formula(stored.chances), stored.scope.ranges
        if tuple(formula.components) != tuple(components[name]):
            raise ValueError(f"{name} has the wrong components")
        _validate_formula(formula)
        if "age" not in ranges or set(ranges) - {"age", "donor_age", "blastocyst"}:
            raise ValueError(f"{name} has ranges for the wrong inputs")
        sources = {get_source_column(column) for column in (*formula.columns, *ranges)}
        if sources - {*inputs, *FIXED_COLUMNS}:
            raise ValueError(f"{name} has inputs of another task")
        arrays = [file.arrays[f"{name}.{array}"] for array in _ARRAY_NAMES]
        _validate_arrays(formula, arrays)
        model[name] = Submodel(FittedGlm(formula, *arrays), stored.scope)
    lacks_base = live_birth.BEFORE_TREATMENT not in model
    if not model or (live_birth.AFTER_RETRIEVAL in model and lacks_base):
        raise ValueError("a required submodel is missing")
    return model


def _validate_formula(formula: Formula) -> None:
    for name, term in formula.terms:
        if len(term.curves) > 2 or not all(map(_is_valid_spline, term.curves)):
            raise ValueError(f"{name} is not a valid spline of a known input")
        if term.size != formula.effects[name].size:
            raise ValueError(f"{name} has two sizes")
    intercepts = (f"{n.split()[-1]}: level" in terms for n, terms in formula.components.items())
    if not all(intercepts) or sum(term.size for _, term in formula.terms) > _MAX_FEATURES:
        raise ValueError(f"a formula has no intercept or more than {_MAX_FEATURES} features")


def _is_valid_spline(spline: Spline) -> bool:
    knots = np.array(spline.knots)
    is_bounded = len(knots) > 1 and np.abs(knots).max() < _MAX_MAGNITUDE
    return spline.column in NUMERIC_COLUMNS and bool(is_bounded and np.diff(knots).min() > 0.01)


def _validate_arrays(formula: Formula, arrays: Sequence[Floats]) -> None:
    coefficient_count, feature_count = formula.shape
    shapes = [(coefficient_count,), (coefficient_count,) * 2, (feature_count,) * 2]
    if [array.shape for array in arrays] != shapes or any(a.dtype != float for a in arrays):
        raise ValueError("its array shapes or types do not match its formula")
    is_bounded = all((np.abs(array) < _MAX_MAGNITUDE).all() for array in arrays)
    if not is_bounded or not all(map(_is_positive_semidefinite, arrays[1:])):
        raise ValueError("it has out-of-range values or an invalid covariance matrix")


def _is_positive_semidefinite(matrix: Floats) -> bool:
    tolerance = 1e-3 * np.abs(matrix).max()  # Federated sums are quantized.
    is_symmetric = np.allclose(matrix, matrix.T, atol=tolerance)
    return is_symmetric and bool(np.linalg.eigvalsh(matrix)[0] > -tolerance)
