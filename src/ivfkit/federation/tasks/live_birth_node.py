"""The node side of training the live-birth model."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import polars as pl

from ivfkit.domain.columns import STANDARD
from ivfkit.domain.errors import InputError
from ivfkit.domain.typing import FloatArray
from ivfkit.federation import protocol
from ivfkit.federation.privacy import histograms
from ivfkit.federation.privacy.small_cell_suppression import suppress_small_cells
from ivfkit.federation.protocol import Handshake, NamedSums, StepRequest
from ivfkit.federation.tasks.initial_formula import QuadraticForm, get_initial_formula
from ivfkit.io.hfea import YOUNGEST_BAND_AGE
from ivfkit.model_selection.splitters import StratifiedGroupFolds
from ivfkit.prognosis.evaluation import FOLD_COUNT, encode_patient_ids, predict_births
from ivfkit.prognosis.glm import CycleLikelihood, FittedGlm, find_posterior_mode, get_prior
from ivfkit.prognosis.inputs import get_derived_columns, has_register_age_bands
from ivfkit.prognosis.live_birth import model as live_birth
from ivfkit.prognosis.live_birth.model import MODEL_INPUTS
from ivfkit.prognosis.model import PREPROCESSING_VERSION, PrognosisModel, Submodel, SubmodelScope
from ivfkit.prognosis.splines import Formula, Term

JOB = "counsel"
MIN_PATIENTS = 100
MIN_PER_OUTCOME = 20
PROBABILITY_EDGES, AGE_EDGES = np.arange(500) / 500, histograms.BIN_EDGES["age"]
OPTIONAL_INPUTS = tuple(name for name in (*MODEL_INPUTS, "year") if name != "age")
_ARRAY_NAMES = ("coefficients", "moments")
SIZE_REQUIREMENT = f"{MIN_PATIENTS} patients, {MIN_PER_OUTCOME} with a birth and as many without"


def create_cycle_handshake(job: str, columns: dict[str, str] | None = None) -> Handshake:
    return Handshake(job, protocol.collect_versions(model=PREPROCESSING_VERSION), columns or {})


def hash_cycles(cycles: pl.DataFrame) -> bytes:
    return hashlib.sha256(cycles.hash_rows().to_numpy().tobytes()).digest()


def is_large_enough(cycles: pl.DataFrame) -> bool:
    patients, has_birth = encode_patient_ids(cycles), cycles["live_birth"].to_numpy().astype(bool)
    rarer_count = min(len(np.unique(patients[has_birth])), len(np.unique(patients[~has_birth])))
    return len(np.unique(patients)) >= MIN_PATIENTS and rarer_count >= MIN_PER_OUTCOME


def check_cohort_size(cycles: pl.DataFrame) -> None:
    if not any(is_large_enough(cycles.filter(rows)) for rows in live_birth.ROW_FILTERS.values()):
        raise InputError(
            f"These {cycles.height:,} cycles are too few to hide a patient among, so nothing was "
            f"sent. It takes {SIZE_REQUIREMENT}."
        )


class LiveBirthTask:
    """A clinic's sums. They are zero for each submodel in `withheld`, which has too few cycles."""

    min_size, unit = MIN_PATIENTS, "patients"

    def __init__(self, cycles: pl.DataFrame) -> None:
        check_cohort_size(cycles)
        self.handshake = create_cycle_handshake(JOB, describe_recorded_columns(cycles))
        self.digest = hash_cycles(cycles)
        self.steps: Mapping[str, Callable[[StepRequest], NamedSums]] = {
            protocol.INITIAL_STEP: self._sum_initial_step,
            protocol.LIKELIHOOD_STEP: self._sum_likelihood_step,
            protocol.TEST_STEP: self._sum_test_step,
        }
        patients = encode_patient_ids(cycles)
        self.size = len(np.unique(patients))
        is_holdout = (
            StratifiedGroupFolds(FOLD_COUNT, 0).assign_folds(
                cycles["live_birth"].to_numpy(), patients
            )
            == 0
        )
        parts = {name: cycles.filter(rows) for name, rows in live_birth.ROW_FILTERS.items()}
        self.withheld = [
            name
            for name, rows in parts.items()
            if rows.height and not is_large_enough(live_birth.drop_zero_oocyte_cycles(name, rows))
        ]
        cycles = cycles.with_columns(outcome=live_birth.OUTCOME_INDEX, patient=patients)
        self._training = suppress_small_cells(cycles.filter(~is_holdout), self.withheld)
        self._holdout = suppress_small_cells(cycles.filter(is_holdout), self.withheld)
        self._likelihoods: dict[str, CycleLikelihood] = {}

    def answer_query(self, request: StepRequest) -> dict[str, Any]:
        raise InputError(f'The coordinator queried "{request.step}", which is not allowed.')

    def _sum_initial_step(self, request: StepRequest) -> NamedSums:
        for name, rows in self._training.items():
            yield from _compute_histograms(name, rows)
            formula = get_initial_formula(name)
            rows = live_birth.drop_zero_oocyte_cycles(name, rows)
            products, size = np.zeros((formula.shape[1],) * 2), formula.shape[0]
            quadratic = QuadraticForm(np.zeros(size), np.zeros((size, size)))
            if rows.height:
                likelihood = _create_likelihood(name, formula, rows)
                # Narrow the prior: a small clinic's likelihood is not quadratic at its mode.
                start, scales = get_prior(formula)
                scales = np.minimum(scales, 1)
                mode = start + scales @ find_posterior_mode(likelihood, start, scales)[0]
                derivatives = likelihood.compute_score_and_information(mode)
                quadratic = QuadraticForm.expand_at(mode, *derivatives)
                # Without donor ages, these moments get a negligible weight in the total.
                is_blank = name == live_birth.DONOR and not rows["donor_age"].count()
                products = likelihood.moments * rows.height * (1e-4 if is_blank else 1)
            yield f"{name}: sums of products of inputs", products
            yield f"{name}: score", quadratic.score
            yield f"{name}: information", quadratic.information

    def _sum_likelihood_step(self, request: StepRequest) -> NamedSums:
        for name, submodel in _read_submodels(request).items():
            rows, fitted = self._training[name], submodel.fitted
            cached = self._likelihoods.get(name)
            if rows.height and (cached is None or cached.formula != fitted.formula):
                cached = _create_likelihood(name, fitted.formula, rows, fitted.moments)
                self._likelihoods[name] = cached
            yield from _compute_derivatives(name, cached, fitted.coefficients)

    def _sum_test_step(self, request: StepRequest) -> NamedSums:
        for name, submodel in _read_submodels(request).items():
            rows, fitted, likelihood = self._holdout[name], submodel.fitted, None
            yield from _compute_histograms(name, rows)
            if rows.height:
                likelihood = _create_likelihood(name, fitted.formula, rows, fitted.moments)
                rows = predict_births(name, submodel, rows)
            else:
                rows = rows.with_columns(predicted=0)
            yield from _compute_derivatives(name, likelihood, fitted.coefficients)
            groups = [rows.filter(live_birth=has_birth) for has_birth in (False, True)]
            for column, edges in (("predicted", PROBABILITY_EDGES), ("age", AGE_EDGES)):
                values = (group[column].cast(pl.Float64).to_numpy() for group in groups)
                counts = [histograms.compute_histogram(array, edges) for array in values]
                yield f"{name}: counts by outcome and {column}", np.array(counts)


@dataclass(frozen=True)
class _SubmodelSpec:
    chances: dict[str, dict[str, Term]]
    scope: SubmodelScope


def create_model_request(step: str, model: PrognosisModel) -> StepRequest:
    """Return a request for `step`, with the formulas and coefficients of `model`."""
    specs = {
        n: {"chances": p.fitted.formula.components, "scope": p.scope} for n, p in model.items()
    }
    arrays = {f"{n}/{a}": getattr(p.fitted, a) for n, p in model.items() for a in _ARRAY_NAMES}
    return StepRequest(step, specs, arrays)


def _read_submodels(request: StepRequest) -> PrognosisModel:
    model = {}
    for name, spec in msgspec.convert(request.parameters, dict[str, _SubmodelSpec]).items():
        coefficients, moments = (request.arrays[f"{name}/{key}"] for key in _ARRAY_NAMES)
        covariance = np.zeros((len(coefficients),) * 2)
        fitted = FittedGlm(Formula(spec.chances), coefficients, covariance, moments)
        model[name] = Submodel(fitted, spec.scope)
    return model


def _compute_histograms(name: str, rows: pl.DataFrame) -> NamedSums:
    rows = live_birth.drop_zero_oocyte_cycles(name, rows)
    for column, counts in histograms.compute_column_histograms(rows).items():
        yield f"{name}: counts by {column}", counts


def _create_likelihood(
    name: str, formula: Formula, rows: pl.DataFrame, moments: FloatArray | None = None
) -> CycleLikelihood:
    rows = live_birth.drop_zero_oocyte_cycles(name, rows)
    rows = rows.select(*get_derived_columns(formula.columns), "outcome")
    probabilities = live_birth.compute_outcome_probabilities
    return CycleLikelihood.from_cycles(formula, probabilities, rows, moments)


def _compute_derivatives(
    name: str, likelihood: CycleLikelihood | None, coefficients: FloatArray
) -> NamedSums:
    score, information = np.zeros(len(coefficients)), np.zeros((len(coefficients),) * 2)
    log_likelihood = likelihood.compute_log_likelihood(coefficients) if likelihood else 0.0
    if likelihood:
        score, information = likelihood.compute_score_and_information(coefficients)
    yield f"{name}: log-likelihood", np.array([log_likelihood])
    yield f"{name}: score", score
    yield f"{name}: information", information


def describe_recorded_columns(cycles: pl.DataFrame) -> dict[str, str]:
    """Return the unit of each input, except donor age, that a quarter of `cycles` have."""
    names = [name for name in ("age", *OPTIONAL_INPUTS) if name != "donor_age"]
    columns = {
        name: (STANDARD[name].unit or STANDARD[name].kind) if name in STANDARD else "years"
        for name in names
        if 4 * cycles[name].count() >= cycles.height
    }
    ages = pl.Series([*cycles["age"].unique(), YOUNGEST_BAND_AGE], dtype=pl.Float64)
    return columns | ({"age": "the HFEA register's bands"} if has_register_age_bands(ages) else {})
