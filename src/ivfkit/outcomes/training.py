"""Training of an outcome model, and the result of its validation."""

from dataclasses import dataclass

import numpy as np

from ivfkit.domain.columns.outcomes import infer_cycle_step
from ivfkit.domain.estimate import Estimate
from ivfkit.domain.options import DataFrame
from ivfkit.evidence.validation import validate_score
from ivfkit.evidence.validation.results import Validation
from ivfkit.model_selection.report import get_held_out_cautions
from ivfkit.model_selection.splitters import subsample_stratified
from ivfkit.outcomes.comparison import (
    FOLD_COUNT,
    ComparisonResult,
    ModelSelectionConfig,
    compare_by_date,
    compare_nested,
)
from ivfkit.outcomes.dataset import Dataset, DatasetSummary
from ivfkit.outcomes.estimators.registry import ModelFamily
from ivfkit.outcomes.feature_selection import select_features
from ivfkit.outcomes.fitting import fit_model
from ivfkit.outcomes.model import OutcomeModel
from ivfkit.outcomes.prediction import compute_effects
from ivfkit.outcomes.reports.dataset import add_unread_columns
from ivfkit.outcomes.rules import RimarcFeature, TreeRule, extract_rimarc_features, extract_rules
from ivfkit.reports.document import Document
from ivfkit.stats.arrays import Floats
from ivfkit.stats.discrimination import compute_auc

IMPORTANCE_ROWS = 5000


@dataclass(frozen=True)
class MethodResult:
    """One family's held-out metrics. `row_limit` is set if it was fitted on a subsample."""

    method: str
    title: str
    auc: Estimate
    brier: float
    within_noise: bool
    row_limit: int | None


@dataclass(frozen=True)
class FeatureImportance:
    """`importance` is the feature's mean absolute effect on the probability."""

    name: str
    known_at: str
    importance: float


@dataclass(frozen=True)
class OutcomeReport:
    """`auc` and `held_out` evaluate the whole procedure, including selection, on held-out rows.

    The best of `methods` can exceed `auc` because of selection bias.
    """

    method: str
    title: str
    validation: str
    tested_cycles: int
    auc: Estimate
    age_alone_auc: Estimate | None
    gain_over_age: Estimate | None
    calibration_slope: Estimate | None
    observed_expected: Estimate | None
    methods: tuple[MethodResult, ...]
    inputs: tuple[FeatureImportance, ...]
    known_at: str
    not_selected: tuple[str, ...]
    rules: tuple[TreeRule, ...]
    ranking: tuple[RimarcFeature, ...]
    holds_training_data: bool
    cautions: tuple[str, ...]
    data: DatasetSummary
    held_out: Validation

    def to_document(self) -> Document:
        from ivfkit.outcomes.reports.model import build_outcome_document

        return build_outcome_document(self)

    def to_frame(self) -> DataFrame:
        return add_unread_columns(self.held_out.to_frame(), self.data.unread_columns)


def train_outcome_model(
    data: Dataset,
    summary: DatasetSummary,
    config: ModelSelectionConfig,
    ages: Floats | None = None,
    dates: Floats | None = None,
) -> tuple[OutcomeModel, OutcomeReport]:
    """Return the simplest family non-inferior to the best, refitted on `data`, and its report."""
    comparison = (
        compare_nested(data, config) if dates is None else compare_by_date(data, dates, config)
    )
    selected = data
    if config.select_features:
        selected = data.select_columns(select_features(data, config.seed))
    model = fit_model(selected, comparison.chosen, comparison.calibration, config.seed)
    tested = data.select_rows(comparison.tested)
    result = validate_score(
        tested.outcome,
        comparison.by_choice,
        patient=tested.patients,
        age=None if ages is None else ages[comparison.tested],
        score_name="model",
        outcome_name=summary.outcome,
        probability=True,
        threshold=float(data.outcome.mean()),
    )
    age = result.age_alone
    return model, OutcomeReport(
        method=comparison.chosen.name,
        title=comparison.chosen.title,
        validation=f"nested, in {FOLD_COUNT} folds by patient" if dates is None else "by date",
        tested_cycles=len(tested),
        auc=result.auc,
        age_alone_auc=age.auc if age else None,
        gain_over_age=age.difference if age else None,
        calibration_slope=result.calibration_slope,
        observed_expected=result.calibration.observed_expected if result.calibration else None,
        methods=tuple(
            _evaluate_family(family, probabilities, tested, comparison, len(data))
            for family, probabilities in zip(config.families, comparison.by_family, strict=True)
        ),
        inputs=_compute_importances(model, selected, config.seed),
        known_at=str(max(map(infer_cycle_step, selected.names))),
        not_selected=tuple(name for name in data.names if name not in selected.names),
        rules=extract_rules(model, selected),
        ranking=extract_rimarc_features(model),
        holds_training_data=comparison.chosen.holds_training_data,
        cautions=get_held_out_cautions(result),
        data=summary,
        held_out=result,
    )


def _evaluate_family(
    family: ModelFamily,
    probabilities: Floats,
    tested: Dataset,
    comparison: ComparisonResult,
    row_count: int,
) -> MethodResult:
    return MethodResult(
        family.name,
        family.title,
        compute_auc(tested.outcome, probabilities, tested.patients),
        float(np.mean((probabilities - tested.outcome) ** 2)),
        family in comparison.within_noise,
        family.row_limit if row_count > (family.row_limit or row_count) else None,
    )


def _compute_importances(
    model: OutcomeModel, data: Dataset, seed: int
) -> tuple[FeatureImportance, ...]:
    values = data.values[subsample_stratified(data.outcome, IMPORTANCE_ROWS, seed)]
    effects = compute_effects(model, values, model.predict_log_odds(values))
    means = dict(zip(data.names, np.abs(effects).mean(0).tolist(), strict=True))
    pairs = sorted(means.items(), key=lambda pair: -pair[1])
    return tuple(FeatureImportance(name, str(infer_cycle_step(name)), mean) for name, mean in pairs)
