"""A fitted model of an embryo's outcome."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import polars as pl

from ivfkit.domain.columns import STANDARD, Column
from ivfkit.domain.columns.embryo import EMBRYO_COLUMNS
from ivfkit.domain.estimate import Estimate
from ivfkit.domain.grade import EXPANSIONS
from ivfkit.domain.grade_notation import CLEAVAGE
from ivfkit.outcomes.dataset import Feature
from ivfkit.outcomes.encoding import DesignMatrix, FeatureEncoder
from ivfkit.outcomes.estimators.predictors import compute_scores
from ivfkit.outcomes.model import OutcomeModel
from ivfkit.ranking.outcomes.features import (
    BUILT_IN_KINDS,
    PATIENT_KINDS,
    FeatureKind,
    censor_after,
    fill_cohort_age,
    to_value_matrix,
    use_oocyte_age,
)
from ivfkit.ranking.outcomes.regression import CERTAIN_LOG_ODDS, EmbryoUterusFit
from ivfkit.ranking.outcomes.targets import OutcomeTarget
from ivfkit.stats.arrays import Flags, Floats, Integers, to_log_odds, to_probability
from ivfkit.stats.intervals import Z95

DONOR_COLUMNS = (STANDARD["donor_eggs"].optional(), STANDARD["donor_age"].optional())
# Monotonicity constraints: a better grade never lowers the score, whatever the training data.
_MONOTONIC_SIGNS = {"development": 1, "expansion": 1, "icm": 1, "te": 1, "cleavage_grade": -1}
_MAX_QUADRATIC_SD = 3.0
_MAX_CHUNK_CELLS = 5_000_000


@dataclass(frozen=True, kw_only=True)
class EmbryoModelMetadata:
    """The `preprocessing` of a model card. Field names are keys in model files.

    `orders`: the embryo's own features had a held-out AUC significantly above 0.5. `spread`: the
    standard deviation of the patient random effect, in log-odds. `margin`: siblings within this
    many log-odds tie. `paired`: double transfers identified receptivity. `network`: the embedder
    id. `stages`: the range of `development` in training.
    """

    target: OutcomeTarget
    as_of: float | None
    kinds: tuple[FeatureKind, ...]
    ages: tuple[float, float] | None
    orders: bool
    spread: Estimate
    margin: float = 0.0
    paired: bool = False
    network: str | None = None
    stages: tuple[float, float] | None = None
    auc: Estimate
    embryos: int
    patients: int
    cautions: tuple[str, ...] = ()


@dataclass(frozen=True)
class EmbryoScores:
    """Log-odds per embryo and for the uterus. `errors @ errors.T` is the embryos' covariance."""

    viability: Floats
    errors: Floats
    uterus: float
    uterus_errors: Floats

    def compute_probabilities(self) -> Floats:
        """Return single-transfer probabilities, indexed `[(estimate, low, high), embryo]`."""
        viability = to_probability(self.viability)
        receptivity = to_probability(np.array(self.uterus))
        probability = viability * receptivity
        errors = (1 - viability)[:, None] * self.errors + (1 - receptivity) * self.uterus_errors
        margin = Z95 * np.linalg.norm(errors, axis=1) / (1 - probability)
        centre = to_log_odds(probability, 1e-9)
        return np.array([probability, *to_probability(centre + np.array([-margin, margin]))])


@dataclass(frozen=True)
class EmbryoModel:
    metadata: EmbryoModelMetadata
    encoders: tuple[FeatureEncoder, ...]
    fitted: EmbryoUterusFit | OutcomeModel

    @property
    def features(self) -> list[Feature]:
        return [encoder.feature for encoder in self.encoders]

    @property
    def is_embryo_feature(self) -> Flags:
        """The mask of features that describe the embryo itself, other than `pgt`."""
        return ~np.isin(self.metadata.kinds, (*PATIENT_KINDS, "pgt"))

    def get_table_columns(self) -> list[Column]:
        """Return the columns that the model needs besides `EMBRYO_COLUMNS`."""
        columns = {column.name: column for column in DONOR_COLUMNS}
        for feature, kind in zip(self.features, self.metadata.kinds, strict=True):
            name, from_images = feature.name, kind == "embedding" and self.metadata.network
            if name not in BUILT_IN_KINDS and name not in EMBRYO_COLUMNS and not from_images:
                columns.setdefault(name, STANDARD.get(name) or Column(name, feature.column_kind))
        return list(columns.values())

    def build_values(self, frame: pl.DataFrame) -> Floats:
        """Return values `[embryo, feature]`; embryo features are NaN outside the fitted stages."""
        frame = fill_cohort_age(frame)
        frame = frame if self.metadata.target.needs_transfer else use_oocyte_age(frame)
        values = to_value_matrix(censor_after(frame, self.metadata.as_of), self.features)
        if self.metadata.stages:
            is_in_range = frame["development"].is_between(*self.metadata.stages).fill_null(True)
            values[np.ix_(~is_in_range.to_numpy(), self.is_embryo_feature)] = np.nan
        return values

    def has_embryo_inputs(self, values: Floats) -> Flags:
        """Return whether each row has an embryo feature, or any feature if the model has none."""
        mask = self.is_embryo_feature & [f.name not in ("pn", "day") for f in self.features]
        return np.asarray(~np.isnan(values[:, mask] if mask.any() else values).all(1))

    def is_age_supported(self, values: Floats) -> Flags:
        """Return whether each row's age is in the fitted range, or missing as in training."""
        if "age" not in self.metadata.kinds or self.metadata.ages is None:
            return np.ones(len(values), bool)
        index, (youngest, oldest) = self.metadata.kinds.index("age"), self.metadata.ages
        age = np.floor(values[:, index])
        is_in_range = (age >= youngest) & (age <= oldest)
        return np.asarray(is_in_range | (np.isnan(age) & self.encoders[index].has_blanks))

    def get_refusal_reasons(self, values: Floats) -> list[str | None]:
        """Return, for each row of `values`, the reason why it gets no probability, or `None`."""
        ages = "an age from {:g} to {:g}".format(*self.metadata.ages or (0, 0))
        stage = "it was fitted on no embryo at this stage, or " * bool(self.metadata.stages)
        causes = (f"it needs {ages}", f"{stage}none of its inputs is known")
        conditions = [~self.is_age_supported(values), ~self.has_embryo_inputs(values)]
        reasons = np.select(conditions, causes, "").tolist()
        return [f"The model gives no chance: {cause}." if cause else None for cause in reasons]

    @property
    def names(self) -> list[str]:
        """The display name of each feature; all embedding dimensions share one."""
        pairs = zip(self.features, self.metadata.kinds, strict=True)
        return [kind if kind == "embedding" else feature.name for feature, kind in pairs]

    def list_missing_inputs(
        self, values: Floats, mask: Flags | bool = True
    ) -> list[tuple[str, ...]]:
        """Return, for each row of `values`, the names of its missing features within `mask`."""
        names = np.array(self.names)
        return [tuple(dict.fromkeys(names[b].tolist())) for b in np.isnan(values) & mask]

    def predict_scores(self, values: Floats) -> EmbryoScores:
        if isinstance(self.fitted, EmbryoUterusFit):
            weights, root = self.fitted.weights, self.fitted.root
            terms = build_regression_terms(self.encoders, self.metadata.kinds, values)
            return EmbryoScores(
                terms @ weights[:-1], terms @ root[:-1], float(weights[-1]), root[-1]
            )
        raw = compute_scores(list(self.fitted.predictors), DesignMatrix(self.encoders, values))
        main, *replicates = (c(row) for c, row in zip(self.fitted.calibrations, raw, strict=True))
        errors = (replicates - np.mean(replicates, axis=0)).T / np.sqrt(len(replicates) - 1)
        return EmbryoScores(main, errors, CERTAIN_LOG_ODDS, np.zeros(len(replicates)))

    def fit_margin(self, values: Floats) -> EmbryoModel:
        """Return the model with `margin` set to the 95% error of a typical sibling difference."""
        siblings = np.where(self.is_embryo_feature, values, [e.typical for e in self.encoders])
        margin = Z95 * math.sqrt(2 * self.predict_scores(siblings).errors.var(0).sum())
        return replace(self, metadata=replace(self.metadata, margin=margin))

    def compute_ranking_scores(self, values: Floats) -> Floats:
        """Return log-odds for ranking, which a missing value or a worse grade cannot raise.

        The regression has sign constraints. For other families, the result is the minimum over the
        embryo's own grade and all better grades.
        """
        result = self.predict_log_odds(self._impute_worst_case(values))
        columns = [i for i, feature in enumerate(self.features) if feature.name in _MONOTONIC_SIGNS]
        if isinstance(self.fitted, EmbryoUterusFit) or not columns:
            return result
        signs = np.array([_MONOTONIC_SIGNS[self.features[index].name] for index in columns])
        levels = [_get_grade_levels(self.encoders[index]) for index in columns]
        grades = np.array(list(product(*levels)))
        chunk_size = max(1, _MAX_CHUNK_CELLS // (len(grades) * values.shape[1]))
        for start in range(0, len(values), chunk_size):
            chunk = values[start : start + chunk_size, None, columns]
            own_grades = chunk.clip(grades.min(0), grades.max(0))
            rows, better = np.nonzero(~(signs * grades < signs * own_grades).any(2))
            candidates = values[start + rows]
            candidates[:, columns] = grades[better]
            log_odds = self.predict_log_odds(self._impute_worst_case(candidates))
            np.minimum.at(result, start + rows, log_odds)
        return result

    def _impute_worst_case(self, values: Floats) -> Floats:
        """Return `values` with each missing embryo feature set to its lowest-scoring value."""
        values = values.copy()
        for index in np.flatnonzero(self.is_embryo_feature & np.isnan(values).any(0)).tolist():
            encoder, missing = self.encoders[index], np.flatnonzero(np.isnan(values[:, index]))
            candidate_count = len(encoder.feature.levels) or (2 if encoder.feature.flag else 9)
            grid = np.linspace(encoder.low, encoder.high, candidate_count)
            candidates = np.append(grid, [np.nan] * encoder.has_blanks)
            # In an additive model the worst value is the same for all rows.
            rows = values[missing[:1] if isinstance(self.fitted, EmbryoUterusFit) else missing]
            results = []
            for value in candidates:
                rows[:, index] = value
                results.append(self.predict_log_odds(rows))
            values[missing, index] = candidates[np.argmin(results, axis=0)]
        return values

    def predict_log_odds(self, values: Floats) -> Floats:
        if isinstance(self.fitted, EmbryoUterusFit):
            terms = build_regression_terms(self.encoders, self.metadata.kinds, values)
            return np.asarray(terms @ self.fitted.weights[:-1])
        return self.fitted.predict_log_odds(values)


def build_regression_terms(
    encoders: Sequence[FeatureEncoder], kinds: Sequence[FeatureKind], values: Floats
) -> Floats:
    """Return the intercept, the encoded features and a quadratic term for each timing."""
    design = DesignMatrix(tuple(encoders), values)
    timings = design.matrix[:, _get_timing_columns(encoders, kinds)]
    timings = timings.clip(-_MAX_QUADRATIC_SD, _MAX_QUADRATIC_SD)
    return np.column_stack([np.ones(len(values)), design.matrix, (timings**2 - 1) / 2])


def get_term_priors(
    encoders: Sequence[FeatureEncoder], kinds: Sequence[FeatureKind]
) -> tuple[Integers, Integers]:
    """Return the shrinkage group and sign constraint of each term after the intercept.

    Each feature kind is a group, and so is each numbered series of embedding columns.
    """
    groups, signs = [], []
    for encoder, kind in zip(encoders, kinds, strict=True):
        sign = _MONOTONIC_SIGNS.get(encoder.feature.name, 0)
        group = encoder.feature.name.rstrip("0123456789") if kind == "embedding" else kind
        groups += [group] * encoder.width
        signs += [sign, *[-sign] * encoder.has_zeros, *[0] * encoder.width][: encoder.width]
    quadratic_count = len(_get_timing_columns(encoders, kinds))
    group_indices = np.unique([*groups, *["bends"] * quadratic_count], return_inverse=True)[1]
    return group_indices, np.array(signs + [0] * quadratic_count)


def _get_grade_levels(encoder: FeatureEncoder) -> Floats:
    low, high = np.clip([encoder.low, encoder.high], CLEAVAGE, len(EXPANSIONS))
    return np.arange(math.floor(low), math.ceil(high) + 1, dtype=float)


def _get_timing_columns(
    encoders: Sequence[FeatureEncoder], kinds: Sequence[FeatureKind]
) -> list[int]:
    starts = np.cumsum([0, *(encoder.width for encoder in encoders)]).tolist()
    return [start for start, kind in zip(starts, kinds, strict=False) if kind == "timings"]
