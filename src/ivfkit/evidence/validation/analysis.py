"""Validation of a score against binary outcomes, from arrays."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from ivfkit.domain.errors import InputError
from ivfkit.evidence.validation.results import (
    RowExclusion,
    RowFlow,
    ScoreComparison,
    Subgroup,
    Validation,
)
from ivfkit.evidence.validation.subgroups import (
    AGE_BANDS,
    AGE_EDGES,
    encode_groups,
    evaluate_subgroups,
)
from ivfkit.io.tables.cells import cast_to_text
from ivfkit.io.tables.formats import convert_to_series
from ivfkit.stats.bootstrap import bootstrap_auc
from ivfkit.stats.calibration import compute_calibration, compute_calibration_curve
from ivfkit.stats.classification import (
    compute_decision_curve,
    compute_roc_curve,
    evaluate_threshold,
    find_youden_threshold,
)
from ivfkit.stats.clusters import encode_clusters
from ivfkit.stats.discrimination import (
    compare_auc,
    compute_auc,
    compute_cohort_concordance,
    compute_stratified_auc,
)
from ivfkit.stats.intervals import (
    Codes,
    Flags,
    Floats,
    check_scores,
    encode_patients,
    select_clusters,
)

MAX_DRAWS = 100_000
MIN_EVENTS = 100
MIN_PATIENTS = 30


def validate_score(
    outcome: ArrayLike,
    score: ArrayLike,
    *,
    patient: ArrayLike | None = None,
    cohort: ArrayLike | None = None,
    age: ArrayLike | None = None,
    others: Mapping[str, ArrayLike] | None = None,
    subgroups: Mapping[str, ArrayLike] | None = None,
    score_name: str = "score",
    outcome_name: str = "outcome",
    lower_is_better: Collection[str] = (),
    probability: bool | None = None,
    threshold: float | None = None,
    bootstrap: int = 0,
    seed: int = 0,
    excluded: Sequence[RowExclusion] = (),
) -> Validation:
    """Return the discrimination and calibration of `score`, which was not fitted on these rows.

    NaN and `None` are missing. A higher score means a more probable event, unless its name
    (`score_name` or a key of `others`) is in `lower_is_better`. A score in [0, 1] is treated as a
    probability unless `probability` is set. `cohort` groups sibling embryos and defaults to
    `patient`. `excluded` counts rows that the caller has already removed.
    """
    outcomes, scores = np.asarray(outcome, dtype=float), np.asarray(score, dtype=float)
    _check_arguments(outcomes, scores, threshold, bootstrap, seed)
    is_reversed = score_name in lower_is_better
    is_analyzed, flow = _exclude_missing(outcomes, scores, excluded, outcome_name, score_name)

    # Sorting by score once saves a sort in each AUC below.
    order = np.flatnonzero(is_analyzed)[
        np.argsort(scores[is_analyzed] * (-1 if is_reversed else 1))
    ]

    def select_rows(values: ArrayLike) -> pl.Series:
        series = convert_to_series(values)
        if len(series) != len(is_analyzed):
            raise InputError("Every column must have one value for each outcome.")
        return series.gather(order)

    events, scores = check_scores(outcomes[order], scores[order])
    is_probability = _is_probability(scores, probability, is_reversed, score_name)
    scores = -scores if is_reversed else scores
    patient_codes = None if patient is None else encode_clusters(select_rows(patient))
    patients = encode_patients(patient_codes, len(events))
    auc = compute_auc(events, scores, patients)
    method = "DeLong" if patients is None else "DeLong, clustered by patient"
    if bootstrap:
        auc = bootstrap_auc(events, scores, patients, draws=bootstrap, seed=seed)
        method = f"{bootstrap:,} bootstraps of {'rows' if patients is None else 'patients'}"

    if threshold is not None and is_probability and not 0 <= threshold <= 1:
        raise InputError(f"{score_name} is a probability, so the threshold must be from 0 to 1.")
    if threshold is not None:
        cutoff: float | None = -threshold if is_reversed else threshold
    else:
        cutoff = 0.5 if is_probability else find_youden_threshold(events, scores)
    metrics = None if cutoff is None else evaluate_threshold(events, scores, cutoff, patients)

    def compare_with(name: str, values: Floats, lower: bool | None) -> ScoreComparison | None:
        return _compare_scores(name, events, scores, values, patients, lower)

    def evaluate_groups(
        name: str, codes: Codes, labels: Sequence[str], test: bool
    ) -> list[Subgroup]:
        return evaluate_subgroups(
            name, codes, labels, events, scores, patients, is_probability=is_probability, test=test
        )

    notes, comparisons, groups = [], [], []
    for name, values in (others or {}).items():
        numbers = select_rows(values).cast(pl.Float64).to_numpy()
        if comparison := compare_with(name, numbers, name in lower_is_better):
            comparisons.append(comparison)
        else:
            notes.append(f"{name} is not compared: the rows that have it lack one of the outcomes.")
    for name, values in (subgroups or {}).items():
        groups += evaluate_groups(
            name, *encode_groups(name, cast_to_text(select_rows(values))), test=True
        )

    ages = (
        np.full(len(events), np.nan)
        if age is None
        else select_rows(age).cast(pl.Float64).to_numpy()
    )
    has_age = np.isfinite(ages)
    bands = np.where(has_age, np.searchsorted(AGE_EDGES, ages, "right"), -1)
    stratified = None
    if has_age.any():
        stratified = compute_stratified_auc(
            events[has_age], scores[has_age], bands[has_age], select_clusters(patients, has_age)
        )
    cohorts = (
        patients if cohort is None else encode_clusters(select_rows(cohort), within=patient_codes)
    )
    if patient is not None and (unlabeled_count := cast_to_text(select_rows(patient)).null_count()):
        notes.append(
            f"{unlabeled_count:,} rows name no patient; each is counted as a different one."
        )
    fit = compute_calibration(events, scores, patients) if is_probability else None
    result = Validation(
        score=score_name,
        outcome=outcome_name,
        lower_is_better=is_reversed,
        is_probability=is_probability,
        rows=len(events),
        events=int(events.sum()),
        patients=None if patient_codes is None else int(patient_codes.max()) + 1,
        auc=auc,
        auc_method=method,
        calibration_slope=fit.slope if fit else None,
        calibration=fit,
        classification=replace(metrics, threshold=-metrics.threshold)
        if metrics and is_reversed
        else metrics,
        threshold_source=(
            "given" if threshold is not None else "default" if is_probability else "youden"
        ),
        age_alone=compare_with("age alone", ages, None),
        comparisons=tuple(comparisons),
        age_stratified=stratified,
        age_bands=tuple(evaluate_groups("age", bands, AGE_BANDS, test=False))
        if has_age.any()
        else (),
        within_cohort=None
        if cohorts is None
        else compute_cohort_concordance(events, scores, cohorts, patients),
        subgroups=tuple(groups),
        too_few_events=bool(min(events.sum(), (~events).sum()) < MIN_EVENTS),
        flow=flow,
        notes=(),
        roc=compute_roc_curve(events, scores),
        calibration_curve=compute_calibration_curve(events, scores, patients)
        if is_probability
        else (),
        decision_curve=compute_decision_curve(events, scores) if is_probability else None,
    )
    return replace(result, notes=(*_generate_cautions(result), *notes))


def _check_arguments(
    outcomes: Floats, scores: Floats, threshold: float | None, bootstrap: int, seed: int
) -> None:
    if outcomes.ndim != 1 or outcomes.shape != scores.shape:
        raise InputError("outcome and score must be 1-D arrays of equal length.")
    if threshold is not None and not math.isfinite(threshold):
        raise InputError("The threshold must be a finite number.")
    if bootstrap and not 200 <= bootstrap <= MAX_DRAWS:
        raise InputError(f"The number of bootstraps must be from 200 to {MAX_DRAWS:,}.")
    if seed < 0:
        raise InputError("The seed must not be negative.")


def _exclude_missing(
    outcomes: Floats,
    scores: Floats,
    prior_exclusions: Sequence[RowExclusion],
    outcome: str,
    score: str,
) -> tuple[Flags, RowFlow]:
    unknown = np.isnan(outcomes)
    is_analyzed = ~unknown & ~np.isnan(scores)
    steps = (
        *prior_exclusions,
        RowExclusion(f"{outcome} is not known", int(unknown.sum())),
        RowExclusion(f"{score} is blank", int((~unknown & ~is_analyzed).sum())),
    )
    steps = tuple(step for step in steps if step.rows)
    if not is_analyzed.any():
        reasons = "; ".join(f"{step.reason} in {step.rows:,}" for step in steps)
        raise InputError(f"No row has both a score and a known outcome ({reasons}).")
    return is_analyzed, RowFlow(
        len(is_analyzed) + sum(step.rows for step in prior_exclusions),
        steps,
        int(is_analyzed.sum()),
    )


def _is_probability(scores: Floats, declared: bool | None, is_reversed: bool, name: str) -> bool:
    is_in_range = bool(scores.min() >= 0 and scores.max() <= 1)
    if declared and (is_reversed or not is_in_range):
        raise InputError(
            f"{name} cannot be the outcome's probability: "
            + (
                "a lower value is better."
                if is_reversed
                else f"it runs from {scores.min():g} to "
                f"{scores.max():g}. If it is a percentage, set {{parameter}} to percent."
            ),
            parameter="scale",
        )
    if declared is not None:
        return declared
    return is_in_range and not is_reversed and bool(((scores > 0) & (scores < 1)).any())


def _compare_scores(
    name: str,
    events: Flags,
    scores: Floats,
    comparator: Floats,
    patient: Codes | None,
    lower_is_better: bool | None,
) -> ScoreComparison | None:
    """Return the paired comparison, or `None` if the rows with `comparator` have one class.

    If `lower_is_better` is `None`, the direction with an AUC of at least 0.5 is used, because age
    lowers the birth rate and raises the aneuploidy rate.
    """
    rows = ~np.isnan(comparator)
    events, scores, comparator, patient = (
        events[rows],
        scores[rows],
        comparator[rows],
        select_clusters(patient, rows),
    )
    if events.all() or not events.any():
        return None
    if lower_is_better is None:
        lower_is_better = compute_auc(events, comparator).estimate <= 0.5
    comparator = -comparator if lower_is_better else comparator
    pair = compare_auc(events, scores, comparator, patient)
    curve = compute_roc_curve(events, comparator)
    return ScoreComparison(
        name, lower_is_better, len(events), pair.first, pair.second, pair.difference, pair.p, curve
    )


def _generate_cautions(result: Validation) -> Iterator[str]:
    """Yield a warning for each limitation of `result`, such as a small sample or reversed score."""
    auc, fit = result.auc, result.calibration
    if result.too_few_events:
        yield (
            f"Too few events for a firm answer: {result.events:,} with the outcome and "
            f"{result.rows - result.events:,} without. A common minimum is {MIN_EVENTS} of each."
        )
    if result.patients and result.patients < min(MIN_PATIENTS, result.rows):
        yield f"With only {result.patients} patient(s), the intervals may be too narrow."
    if auc.low is not None and auc.low == auc.high:
        yield "The AUC's interval has no width as these rows show no spread; it is not certain."
    if auc.estimate > 0.9:
        yield (
            "An AUC above 0.9 is rare for a birth or a pregnancy. Check that the score was not "
            "made from the outcome, and that untransferred embryos are blank, not failures."
        )
    named_aucs = [(result.score, auc), *((other.name, other.auc) for other in result.comparisons)]
    for name, score_auc in named_aucs:
        if score_auc.high is not None and score_auc.high < 0.5:
            yield f"{name} orders the outcomes backwards. Is lower better, or the outcome reversed?"
    if result.age_alone is None:
        yield "There is no age to compare with, so how much of the AUC is due to age is unknown."
    if fit and fit.certain:
        yield (
            f"{fit.certain:,} predictions are exactly 0 or 1, and {fit.certain_and_wrong:,} of "
            "them were wrong. The calibration slope, intercept and smooth curve leave them out."
        )
    if fit and fit.slope is None:
        yield "The calibration slope is undefined: the scores are equal, or split the outcomes."
