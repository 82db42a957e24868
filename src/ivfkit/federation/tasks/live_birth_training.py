"""The coordinator side of training the live-birth model.

The log-likelihood is a sum over cycles, so the clinics' total has the same maximum as pooled data.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import islice, starmap

import numpy as np
import polars as pl
from scipy.linalg import block_diag

from ivfkit.domain.errors import InputError
from ivfkit.domain.typing import FloatArray
from ivfkit.federation import protocol
from ivfkit.federation.privacy import histograms
from ivfkit.federation.protocol import DropoutError, NodeGroup, StepRequest
from ivfkit.federation.tasks.initial_formula import QuadraticForm, change_basis
from ivfkit.federation.tasks.live_birth_node import PROBABILITY_EDGES, create_model_request
from ivfkit.prognosis.evaluation import SubmodelPerformance, compute_performance
from ivfkit.prognosis.glm import FittedGlm, find_posterior_mode, get_prior
from ivfkit.prognosis.live_birth import model as live_birth
from ivfkit.prognosis.model import PrognosisModel, Submodel, SubmodelScope, prepare_submodel
from ivfkit.prognosis.splines import Formula
from ivfkit.prognosis.training import LIVE_BIRTH_TASK

SOURCE = "Fresh cycles of a federation of clinics"


@dataclass(frozen=True)
class LiveBirthFit:
    """A federated fit. It has not `converged` if a dropout ended the optimisation.

    `marginals` are synthetic rows with the same histogram as the cycles in each column.
    """

    model: PrognosisModel
    held_out: tuple[SubmodelPerformance, ...]
    marginals: pl.DataFrame
    converged: bool

    def describe_dropouts(self, dropped: Collection[str]) -> tuple[str, ...]:
        """Return a note on the effect of losing the clinics `dropped`, or none if it is empty."""
        fit = "" if self.converged else " The fit was cut short, so it approximates a pooled one."
        note = (
            f"{', '.join(dropped)} dropped out. A fifth of the patients there are in neither the "
            f"model nor its test, which is of the other clinics alone.{fit}"
        )
        return (note,) if dropped else ()


def train_live_birth(nodes: NodeGroup) -> LiveBirthFit:
    """Return the fit: an initial round, Fisher scoring, then one round on the holdout."""
    sums = iter(nodes.aggregate_sums(StepRequest(protocol.INITIAL_STEP)))
    marginals, model, quadratics = {}, {}, {}
    for name in live_birth.ROW_FILTERS:
        rows, products = histograms.expand_column_histograms(sums), next(sums)
        quadratic = QuadraticForm(next(sums), next(sums))
        if live_birth.has_enough_cycles(rows):
            formula, scope = _prepare_submodel(name, live_birth.build_formula(name, rows), rows)
            moments = products / products[0, 0]
            moments, quadratics[name] = change_basis(name, formula, rows, moments, quadratic)
            fitted = FittedGlm(formula, *quadratics[name].compute_posterior(formula), moments)
            marginals[name], model[name] = rows, Submodel(fitted, scope)
    if not model:
        requirement = LIVE_BIRTH_TASK.data_requirement
        raise InputError(f"A live birth model needs {requirement}, besides the reserved fifth.")
    joint, converged = _JointLikelihood(nodes, model, quadratics), True
    try:
        find_posterior_mode(joint, joint.start, joint.directions)
    except DropoutError:
        converged = False
    candidates = {name: _move_to_mode(model[name], joint.quadratics[name]) for name in model}

    sums = iter(nodes.aggregate_sums(create_model_request(protocol.TEST_STEP, candidates)))
    model, held_out, all_marginals = {}, [], []
    for name, submodel in candidates.items():
        rows = pl.concat([marginals[name], histograms.expand_column_histograms(sums)])
        _, score, information, by_probability, by_age = islice(sums, 5)
        if by_probability.any(axis=1).all():  # clinics with such cycles may have dropped out
            quadratic = QuadraticForm.expand_at(submodel.fitted.coefficients, score, information)
            quadratic += joint.quadratics[name]
            scope = _prepare_submodel(name, submodel.fitted.formula, rows)[1]
            model[name] = Submodel(_move_to_mode(submodel, quadratic).fitted, scope)
            held_out.append(_evaluate_histograms(name, by_probability, by_age))
            if name != live_birth.AFTER_RETRIEVAL:
                all_marginals.append(rows.with_columns(donor_eggs=name == live_birth.DONOR))
    if not model:
        raise InputError("The clinics that are left have no cycles to test the model on.")
    return LiveBirthFit(model, tuple(held_out), pl.concat(all_marginals), converged)


def _prepare_submodel(
    name: str, formula: Formula, rows: pl.DataFrame
) -> tuple[Formula, SubmodelScope]:
    return prepare_submodel(formula, rows, live_birth.describe_population(name, SOURCE))


def _move_to_mode(submodel: Submodel, quadratic: QuadraticForm) -> Submodel:
    mode, covariance = quadratic.compute_posterior(submodel.fitted.formula)
    fitted = replace(submodel.fitted, coefficients=mode, covariance=covariance)
    return Submodel(fitted, submodel.scope)


class _JointLikelihood:
    """The likelihoods of all submodels as one, so that a single round evaluates them all.

    `quadratics` approximates each of them at the latest coefficients.
    """

    def __init__(
        self, nodes: NodeGroup, model: PrognosisModel, quadratics: Mapping[str, QuadraticForm]
    ) -> None:
        self._nodes, self._model, self.quadratics = nodes, model, dict(quadratics)
        starts = [submodel.fitted.coefficients for submodel in model.values()]
        self._splits = np.cumsum([len(start) for start in starts])[:-1]
        means, scales = zip(*(get_prior(m.fitted.formula) for m in model.values()), strict=True)
        self.start, self.directions = np.concatenate(starts), block_diag(*scales)
        # `find_posterior_mode` centres the prior on `start`. This slope moves it to `means`.
        self._slope = (self.start - np.concatenate(means)) / np.diag(self.directions) ** 2
        self._cache: tuple[bytes, list[FloatArray]] = b"", []

    def compute_log_likelihood(self, coefficients: FloatArray) -> float:
        return float(np.sum(self._aggregate_at(coefficients)[::3]) - self._slope @ coefficients)

    def compute_score_and_information(
        self, coefficients: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        sums = self._aggregate_at(coefficients)
        terms = zip(np.split(coefficients, self._splits), sums[1::3], sums[2::3], strict=True)
        quadratics = starmap(QuadraticForm.expand_at, terms)
        self.quadratics = dict(zip(self._model, quadratics, strict=True))
        return np.concatenate(sums[1::3]) - self._slope, block_diag(*sums[2::3])

    def _aggregate_at(self, coefficients: FloatArray) -> list[FloatArray]:
        if self._cache[0] != coefficients.tobytes():
            pairs = zip(self._model.items(), np.split(coefficients, self._splits), strict=True)
            model = {
                name: Submodel(replace(submodel.fitted, coefficients=values), submodel.scope)
                for (name, submodel), values in pairs
            }
            request = create_model_request(protocol.LIKELIHOOD_STEP, model)
            self._cache = coefficients.tobytes(), self._nodes.aggregate_sums(request)
        return self._cache[1]


def _evaluate_histograms(
    name: str, by_probability: FloatArray, by_age: FloatArray
) -> SubmodelPerformance:
    midpoints, groups = PROBABILITY_EDGES + PROBABILITY_EDGES[1] / 2, []
    for has_birth in (False, True):
        predicted = histograms.expand_histogram(by_probability[int(has_birth)], midpoints)
        ages = histograms.expand_histogram(by_age[int(has_birth)], histograms.BIN_EDGES["age"])
        rows = pl.DataFrame({"predicted": predicted, "age": ages})
        groups.append(rows.with_columns(live_birth=has_birth, patient=None))
    return compute_performance(name, "a reserved fifth of patients", pl.concat(groups))
