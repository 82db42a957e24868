"""Training of an embryo model, and the result of its validation on held-out patients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ivfkit.domain.estimate import Estimate
from ivfkit.domain.options import DataFrame
from ivfkit.evidence.validation import validate_score
from ivfkit.evidence.validation.results import Validation
from ivfkit.model_selection.cross_validation import cross_validate
from ivfkit.model_selection.report import get_held_out_cautions
from ivfkit.model_selection.splitters import Split, StratifiedGroupFolds
from ivfkit.outcomes.comparison import (
    FOLD_COUNT,
    ModelSelectionConfig,
    compare_by_date,
    compare_nested,
    split_by_date,
)
from ivfkit.outcomes.dataset import Dataset, DatasetSummary, compute_age_range
from ivfkit.outcomes.encoding import FeatureEncoder, fit_encoders
from ivfkit.outcomes.fitting import fit_model
from ivfkit.outcomes.model import OutcomeModel
from ivfkit.outcomes.reports.dataset import add_unread_columns
from ivfkit.ranking.outcomes.features import PATIENT_KINDS, FeatureKind
from ivfkit.ranking.outcomes.model import (
    EmbryoModel,
    EmbryoModelMetadata,
    build_regression_terms,
    get_term_priors,
)
from ivfkit.ranking.outcomes.regression import (
    EmbryoUterusFit,
    TransferLabels,
    estimate_patient_sd,
    fit_embryo_uterus,
)
from ivfkit.ranking.outcomes.targets import BIOPSY_CAUTION, OutcomeTarget
from ivfkit.reports.document import Document
from ivfkit.stats.arrays import Flags, Floats, Integers, to_probability
from ivfkit.stats.discrimination import (
    Concordance,
    compare_auc,
    compute_auc,
    compute_cohort_concordance,
)

METHOD = "embryo-uterus"
ALL_EMBRYO_INPUTS = "the embryo's inputs together"


@dataclass(frozen=True)
class EmbryoDataset:
    """`data` has one row per embryo; `is_known` marks those with an individual outcome."""

    target: OutcomeTarget
    as_of: float | None
    data: Dataset
    kinds: tuple[FeatureKind, ...]
    transfers: TransferLabels
    is_known: Flags
    cohorts: Integers
    ages: Floats | None
    dates: Floats | None
    network: str | None
    summary: DatasetSummary
    stages: tuple[float, float] | None = None


@dataclass(frozen=True)
class AblationResult:
    """The metrics of one feature kind alone. `gain` is the full model's AUC minus `auc`."""

    inputs: str
    auc: Estimate
    gain: Estimate
    within_cohort: Concordance | None


@dataclass(frozen=True, kw_only=True)
class EmbryoReport:
    """`auc` and the sibling concordance `within_cohort` use embryos with an individual outcome.

    `held_out` evaluates probabilities per transfer, or per embryo if `target` needs no transfer.
    """

    target: OutcomeTarget
    as_of: float | None
    method: str
    title: str
    validation: str
    embryos: int
    tested_embryos: int
    shared_outcomes: int
    """The number of embryos with only a transfer-level outcome, such as one sac from two."""
    auc: Estimate
    within_cohort: Concordance | None
    age_alone_auc: Estimate | None
    morphology_alone_auc: Estimate | None
    alone: tuple[AblationResult, ...]
    calibration_slope: Estimate | None
    receptivity: float | None
    spread: Estimate
    inputs: dict[str, FeatureKind]
    orders_embryos: bool
    holds_training_data: bool
    cautions: tuple[str, ...]
    data: DatasetSummary
    held_out: Validation

    def to_document(self) -> Document:
        from ivfkit.ranking.outcomes.report import build_embryo_model_document

        return build_embryo_model_document(self)

    def to_frame(self) -> DataFrame:
        return add_unread_columns(self.held_out.to_frame(), self.data.unread_columns)


def train_embryo_model(
    dataset: EmbryoDataset, config: ModelSelectionConfig, cautions: tuple[str, ...] = ()
) -> tuple[EmbryoModel, EmbryoReport]:
    """Return a model fitted on all of `dataset`, and its grouped or temporal validation report."""
    data, transfers, kinds = dataset.data, dataset.transfers, dataset.kinds
    splits, all_columns = _build_splits(dataset, config.seed), range(len(kinds))
    tested = np.isin(np.arange(len(data)), np.concatenate([test for _, test in splits]))
    family = None
    fitted: EmbryoUterusFit | OutcomeModel
    if config.families:
        dates = dataset.dates
        selection = (
            compare_nested(data, config) if dates is None else compare_by_date(data, dates, config)
        )
        family, viability, receptivity = selection.chosen, np.zeros(len(data)), np.ones(len(data))
        viability[tested] = selection.by_choice
        fitted = fit_model(data, family, selection.calibration, config.seed)
        encoders = fitted.encoders
    else:
        viability, receptivity = _predict_held_out(dataset, all_columns, splits)
        encoders, fitted = _fit_regression(dataset, all_columns, np.ones(len(data), bool))
    is_scored, probability = tested & dataset.is_known, viability * receptivity
    ablations = _run_ablations(dataset, splits, is_scored, probability, config)
    by_name = {item.inputs: item for item in ablations}

    test_transfers = transfers.select_rows(tested[transfers.embryos[:, 0]])
    first_embryos, success = test_transfers.embryos[:, 0], test_transfers.min_count > 0
    predicted = test_transfers.compute_success_probability(viability, receptivity[first_embryos])
    result = validate_score(
        success,
        predicted,
        patient=test_transfers.patients,
        age=None if dataset.ages is None else dataset.ages[first_embryos],
        score_name="model",
        outcome_name=dataset.summary.outcome,
        probability=True,
        threshold=float(success.mean()),
    )
    overall = _evaluate_scores("model", dataset, is_scored, probability, probability)
    embryo_ablations = [item for item in ablations if item.inputs not in PATIENT_KINDS]
    can_order = bool(embryo_ablations) and (embryo_ablations[-1].auc.low or 0) > 0.5
    cautions += get_held_out_cautions(result) + _get_ordering_cautions(dataset.target, can_order)
    paired = family is None and transfers.identifies_receptivity
    metadata = EmbryoModelMetadata(
        target=dataset.target,
        as_of=dataset.as_of,
        kinds=kinds,
        ages=None if dataset.ages is None else compute_age_range(dataset.ages),
        orders=can_order,
        spread=estimate_patient_sd(predicted, success, test_transfers.patients),
        paired=paired,
        network=dataset.network,
        stages=dataset.stages,
        auc=overall.auc,
        embryos=len(data),
        patients=dataset.summary.patients,
        cautions=cautions,
    )
    return EmbryoModel(metadata, encoders, fitted).fit_margin(data.values), EmbryoReport(
        target=dataset.target,
        as_of=dataset.as_of,
        method=family.name if family else METHOD if dataset.target.needs_transfer else "logistic",
        title=family.title if family else "logistic regression",
        validation=f"in {FOLD_COUNT} folds by patient" if dataset.dates is None else "by date",
        embryos=len(data),
        tested_embryos=int(is_scored.sum()),
        shared_outcomes=int((~dataset.is_known).sum()),
        auc=overall.auc,
        within_cohort=overall.within_cohort,
        age_alone_auc=by_name["age"].auc if "age" in by_name else None,
        morphology_alone_auc=by_name["morphology"].auc if "morphology" in by_name else None,
        alone=ablations,
        calibration_slope=result.calibration_slope,
        receptivity=float(to_probability(fitted.weights[-1]))
        if paired and isinstance(fitted, EmbryoUterusFit)
        else None,
        spread=metadata.spread,
        inputs=dict(zip(data.names, kinds, strict=True)),
        orders_embryos=can_order and dataset.target is not OutcomeTarget.EUPLOID,
        holds_training_data=bool(family and family.holds_training_data),
        cautions=cautions,
        data=dataset.summary,
        held_out=result,
    )


def _build_splits(dataset: EmbryoDataset, seed: int) -> list[Split]:
    data = dataset.data
    if dataset.dates is None:
        return list(StratifiedGroupFolds(FOLD_COUNT, seed).split(None, data.outcome, data.patients))
    return [split_by_date(data, dataset.dates)]


def _fit_regression(
    dataset: EmbryoDataset, columns: Sequence[int], rows: Flags
) -> tuple[tuple[FeatureEncoder, ...], EmbryoUterusFit]:
    data, kinds = dataset.data.select_columns(columns), [dataset.kinds[index] for index in columns]
    encoders = fit_encoders(data.select_rows(rows))
    transfers = dataset.transfers.select_rows(rows[dataset.transfers.embryos[:, 0]])
    terms = build_regression_terms(encoders, kinds, data.values)
    return encoders, fit_embryo_uterus(terms, *get_term_priors(encoders, kinds), transfers)


def _predict_held_out(
    dataset: EmbryoDataset, columns: Sequence[int], splits: Sequence[Split]
) -> Floats:
    """Return out-of-fold viability (row 0) and receptivity (row 1); NaN for untested embryos."""
    values = dataset.data.values[:, list(columns)]
    kinds = [dataset.kinds[index] for index in columns]

    def fit_predict(train: Integers, test: Integers) -> Floats:
        encoders, fitted = _fit_regression(dataset, columns, np.isin(np.arange(len(values)), train))
        log_odds = build_regression_terms(encoders, kinds, values[test]) @ fitted.weights[:-1]
        return to_probability(np.array([log_odds, np.full(len(test), fitted.weights[-1])]))

    return cross_validate(fit_predict, splits).merge_predictions(len(values))


def _run_ablations(
    dataset: EmbryoDataset,
    splits: Sequence[Split],
    is_scored: Flags,
    probability: Floats,
    config: ModelSelectionConfig,
) -> tuple[AblationResult, ...]:
    """Return a result per feature kind, ending with all embryo features. Age is not fitted."""
    kinds, results = dataset.kinds, []
    if dataset.ages is not None:
        ages = np.nan_to_num(dataset.ages, nan=float(np.nanmedian(dataset.ages)))
        results.append(_evaluate_scores("age", dataset, is_scored, -ages, probability))
    feature_sets: dict[str, list[int]] = {
        kind: [index for index, feature_kind in enumerate(kinds) if feature_kind == kind]
        for kind in sorted(set(kinds) - {"age"}, key=lambda kind: (kind != "clinical", kind))
    }
    if len(set(kinds) - set(PATIENT_KINDS)) > 1:
        feature_sets[ALL_EMBRYO_INPUTS] = [i for i, k in enumerate(kinds) if k not in PATIENT_KINDS]
    for done, (name, columns) in enumerate(feature_sets.items(), 1):
        score = _predict_held_out(dataset, columns, splits).prod(0)
        results.append(_evaluate_scores(name, dataset, is_scored, score, probability))
        config.progress(done, len(feature_sets))
    return tuple(results)


def _evaluate_scores(
    name: str, dataset: EmbryoDataset, rows: Flags, score: Floats, full_score: Floats
) -> AblationResult:
    outcome, patients = dataset.data.outcome[rows], dataset.data.patients[rows]
    gain = compare_auc(outcome, full_score[rows], score[rows], patients).difference
    concordance = compute_cohort_concordance(outcome, score[rows], dataset.cohorts[rows], patients)
    return AblationResult(name, compute_auc(outcome, score[rows], patients), gain, concordance)


def _get_ordering_cautions(target: OutcomeTarget, can_order: bool) -> tuple[str, ...]:
    if target is OutcomeTarget.EUPLOID:
        return (BIOPSY_CAUTION,)
    if can_order:
        return ()
    return (
        "What the model knows of an embryo itself did not clearly predict its outcome on unseen "
        "patients, so embryos keep the policy's order.",
    )
