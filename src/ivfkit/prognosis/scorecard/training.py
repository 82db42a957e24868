"""Training a scorecard on local cycles, with cross-validated performance and grade stability."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import stdtrit

from ivfkit.domain.columns import name_key
from ivfkit.domain.errors import InputError
from ivfkit.domain.estimate import Estimate
from ivfkit.domain.options import DataFrame
from ivfkit.evidence.validation import validate_score
from ivfkit.evidence.validation.results import Validation
from ivfkit.model_selection.parallel import ProgressCallback, run_in_threads
from ivfkit.model_selection.report import get_held_out_cautions
from ivfkit.model_selection.splitters import StratifiedGroupFolds, check_patient_counts
from ivfkit.outcomes.dataset import Dataset, DatasetSummary
from ivfkit.outcomes.tables.columns import split_column_names
from ivfkit.outcomes.tables.register import BAND_STARTS
from ivfkit.outcomes.tables.training import TrainingTable
from ivfkit.prognosis.scorecard.card import Scorecard
from ivfkit.prognosis.scorecard.comparison import ScorecardChanges
from ivfkit.prognosis.scorecard.fitting import (
    FittedScorecard,
    NoIndicatorError,
    ScorecardSettings,
    ScreeningResult,
    fit_scorecard,
)
from ivfkit.prognosis.scorecard.serialization import ScorecardConfig
from ivfkit.reports.document import Document
from ivfkit.stats.arrays import Flags, Floats, Integers
from ivfkit.stats.intervals import estimate_proportion

FOLD_COUNT = 10


@dataclass(frozen=True)
class BandResult:
    """`rate` is `None` for a band without cycles."""

    band: str
    points: int
    cycles: int
    rate: float | None


@dataclass(frozen=True)
class IndicatorResult:
    """`importance` is the normalized out-of-bag importance, which the paper uses as the weight."""

    name: str
    unit: str | None
    source: str
    weight: float
    importance: float
    bands: tuple[BandResult, ...]


@dataclass(frozen=True)
class ScorecardGradeResult:
    """The `held_out_*` fields count the rows that get this grade in cross-validation."""

    grade: str
    scores: str
    cycles: int
    rate: Estimate | None
    held_out_cycles: int
    held_out_rate: Estimate | None


@dataclass(frozen=True)
class ScorecardReport:
    """`stability` is the agreement between cross-validated grades and the final card's grades.

    It is not accuracy: `auc` and the grades' held-out rates measure predictive performance.
    """

    auc: Estimate
    age_alone_auc: Estimate | None
    gain_over_age: Estimate | None
    stability: Estimate
    fold_stability: tuple[float, ...]
    indicators: tuple[IndicatorResult, ...]
    grades: tuple[ScorecardGradeResult, ...]
    screening: tuple[ScreeningResult, ...]
    card: Scorecard
    cautions: tuple[str, ...]
    data: DatasetSummary
    held_out: Validation
    changes: ScorecardChanges | None = None

    def to_document(self) -> Document:
        from ivfkit.prognosis.scorecard.training_report import build_scorecard_training_document

        return build_scorecard_training_document(self)

    def to_frame(self) -> DataFrame:
        return self.held_out.to_frame()


def train_card(
    table: TrainingTable, config: ScorecardConfig, progress: ProgressCallback
) -> ScorecardReport:
    """Return the card fitted on all of `table`; each fold repeats the screening and the fit."""
    data, outcome_name = table.data, table.summary.outcome
    forced = ("bmi", *_resolve_forced_columns(config.force, table))
    band_starts = BAND_STARTS if table.is_register else {}
    settings = ScorecardSettings(forced, config.paper_weights, config.seed, band_starts)
    check_patient_counts(data.outcome, data.patients)
    folds = StratifiedGroupFolds(FOLD_COUNT, config.seed).assign_folds(data.outcome, data.patients)
    tasks = [partial(_predict_fold, data, folds == k, settings) for k in range(FOLD_COUNT)]
    fitted, *results = run_in_threads([partial(fit_scorecard, data, settings), *tasks], progress)
    percentiles, held_out_codes = np.empty(len(data)), np.empty(len(data), np.int64)
    for k, result in enumerate(results):
        percentiles[folds == k], held_out_codes[folds == k] = result
    codes = fitted.encode_grades(fitted.score_dataset(data))
    agreement = np.bincount(folds, codes == held_out_codes) / np.bincount(folds)
    grades = _summarize_grades(fitted, data, codes, held_out_codes)
    validation = validate_score(
        data.outcome,
        percentiles,
        patient=data.patients,
        age=table.ages,
        score_name="scorecard",
        outcome_name=outcome_name,
        probability=False,
    )
    age, warnings = validation.age_alone, get_held_out_cautions(validation)
    return ScorecardReport(
        auc=validation.auc,
        age_alone_auc=age.auc if age else None,
        gain_over_age=age.difference if age else None,
        stability=_estimate_fold_mean(agreement),
        fold_stability=tuple(agreement.tolist()),
        indicators=_summarize_indicators(fitted, data),
        grades=grades[::-1],
        screening=fitted.screening,
        card=Scorecard(
            fitted.indicators,
            fitted.grade_bands,
            fitted.grades,
            tuple(grade.held_out_rate for grade in grades),
            outcome_name,
            f"{len(data):,} cycles that the card was fitted on",
            table.age_range,
            warnings,
        ),
        cautions=warnings,
        data=table.summary,
        held_out=validation,
    )


def _resolve_forced_columns(arguments: Sequence[str], table: TrainingTable) -> list[str]:
    names, usable = split_column_names(arguments, table.headers.values()), table.data.names
    by_key = {name_key(text): name for name in usable for text in (name, table.headers[name])}
    if unknown := [name for name in names if name_key(name) not in by_key]:
        raise InputError(
            f'"{unknown[0]}" cannot be forced: the usable columns are {", ".join(usable)}.'
        )
    return [by_key[name_key(name)] for name in names]


def _predict_fold(
    data: Dataset, test: Flags, settings: ScorecardSettings
) -> tuple[Floats, Integers]:
    """Return the `test` rows' score percentiles, which compare across folds, and grade codes."""
    train = data.select_rows(~test)
    try:
        fitted = fit_scorecard(train, settings)
    except NoIndicatorError:
        return np.full(test.sum(), 0.5), np.zeros(test.sum(), np.int64)
    scores, reference = (
        fitted.score_dataset(data.select_rows(test)),
        np.sort(fitted.score_dataset(train)),
    )
    ranks = np.searchsorted(reference, scores, "left") + np.searchsorted(reference, scores, "right")
    return ranks / (2 * len(reference)), fitted.encode_grades(scores)


def _estimate_fold_mean(proportions: Floats) -> Estimate:
    mean = float(proportions.mean())
    margin = float(stdtrit(FOLD_COUNT - 1, 0.975) * proportions.std(ddof=1) / np.sqrt(FOLD_COUNT))
    return Estimate(mean, max(0.0, mean - margin), min(1.0, mean + margin))


def _summarize_grades(
    fitted: FittedScorecard, data: Dataset, codes: Integers, held_out_codes: Integers
) -> tuple[ScorecardGradeResult, ...]:
    def summarize_rows(grade_codes: Integers, grade: str) -> tuple[int, Estimate | None]:
        rows = grade_codes == ord(grade)
        return int(rows.sum()), estimate_proportion(data.outcome[rows], data.patients[rows])

    return tuple(
        ScorecardGradeResult(g, span, *summarize_rows(codes, g), *summarize_rows(held_out_codes, g))
        for g, span in zip(fitted.grades, fitted.grade_bands.labels, strict=True)
    )


def _summarize_indicators(fitted: FittedScorecard, data: Dataset) -> tuple[IndicatorResult, ...]:
    results = []
    for i, importance in zip(fitted.indicators, fitted.importance.tolist(), strict=True):
        indices = i.bands.find_indices(data.values[:, data.names.index(i.name)])
        counts = (np.bincount(indices, w, len(i.bands)).tolist() for w in (None, data.outcome))
        bands = tuple(
            BandResult(label, points, cycles, successes / cycles if cycles else None)
            for label, points, cycles, successes in zip(i.labels, i.points, *counts, strict=False)
        )
        results.append(IndicatorResult(i.name, i.unit, i.source, i.weight, importance, bands))
    return tuple(results)
