"""The complete meta-analysis of a set of studies."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import get_args, get_type_hints

import numpy as np

from ivfkit.domain.errors import InputError
from ivfkit.domain.estimate import Estimate
from ivfkit.domain.options import DataFrame
from ivfkit.domain.study import ExcludedStudy, Study
from ivfkit.evidence.meta import effects
from ivfkit.evidence.meta.measure import MeasureAnalysis, analyze_measure, list_groups
from ivfkit.evidence.meta.pooling import IntervalMethod, PoolingMethod
from ivfkit.evidence.meta.posterior import TauPrior
from ivfkit.evidence.meta.sroc import BivariateModel, Correction, SrocMethod, fit_bivariate
from ivfkit.reports.document import Document
from ivfkit.stats.intervals import Floats

MAX_RESAMPLES = 100_000
MAX_LEAVE_ONE_OUT_STUDIES = 300  # the cost is quadratic in the number of studies
MIN_STUDIES = 5


@dataclass(frozen=True)
class MetaSettings:
    """Options of `synthesise`.

    The default `method` is the GLMM for proportions, DerSimonian-Laird for the DOR and otherwise
    REML. The default `interval` is `"wider"` for O:E and the c-statistic, and otherwise `"wald"`.
    """

    method: PoolingMethod | None = None
    interval: IntervalMethod | None = None
    sroc_method: SrocMethod = "reml"
    correction: Correction = "all"
    tau_prior: TauPrior = "uniform"
    leave_one_out: bool = False
    resamples: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        for name, kind in get_type_hints(MetaSettings).items():
            choices = [c for part in get_args(kind) for c in get_args(part) or [part]]
            allowed = [choice for choice in choices if isinstance(choice, str)]
            value = getattr(self, name)
            if allowed and value not in allowed and type(value) not in choices:
                raise InputError(f'{name} must be one of {", ".join(allowed)}, not "{value}".')
        if self.resamples and not 100 <= self.resamples <= MAX_RESAMPLES:
            raise InputError(f"resamples must be 0, or from 100 to {MAX_RESAMPLES:,}.")
        if self.seed < 0:
            raise InputError("seed must be 0 or more.")


@dataclass(frozen=True)
class MetaAnalysis:
    """The pooled estimates, `None` where undefined or not reported, followed by their details.

    `oe` is observed events over the sum of predicted probabilities, and measures calibration.
    `oe_positive_calls` is observed events over predicted positives, and does not.
    """

    sensitivity: Estimate | None
    specificity: Estimate | None
    ppv: Estimate | None
    npv: Estimate | None
    dor: Estimate | None
    oe_positive_calls: Estimate | None
    oe: Estimate | None
    c_statistic: Estimate | None
    sroc_auc: Estimate | None
    sroc_partial_auc: Estimate | None
    measures: Mapping[str, MeasureAnalysis]
    bivariate: BivariateModel | None
    bivariate_subgroups: Mapping[str, BivariateModel | None]
    studies: tuple[Study, ...]
    excluded: tuple[ExcludedStudy, ...]
    notes: tuple[str, ...]

    def to_document(self) -> Document:
        from ivfkit.evidence.meta.report.document import build_meta_document

        return build_meta_document(self)

    def to_frame(self) -> DataFrame:
        from ivfkit.evidence.meta.report.frame import build_meta_frame

        return build_meta_frame(self)


LABELS = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "dor": "DOR",
    "oe_positive_calls": "O:E of positive calls",
    "oe": "O:E",
    "c_statistic": "C-statistic",
}
_REQUIREMENTS = {
    "sensitivity": "subjects with the outcome (TP or FN)",
    "specificity": "subjects without the outcome (FP or TN)",
    "ppv": "positive calls and both outcomes",
    "npv": "negative calls and both outcomes",
    "dor": "both outcomes and both calls",
    "oe_positive_calls": "positive calls and both outcomes",
    "oe": "an O and an E above 0",
    "c_statistic": "a value between 0 and 1 with its standard error, its limits, or N and O",
}


def synthesise(studies: Sequence[Study], settings: MetaSettings | None = None) -> MetaAnalysis:
    """Return every measure that `studies` report, pooled on the assumption of independence."""
    settings = settings or MetaSettings()
    if settings.leave_one_out and len(studies) > MAX_LEAVE_ONE_OUT_STUDIES:
        raise InputError(f"Leave-one-out takes at most {MAX_LEAVE_ONE_OUT_STUDIES} studies.")
    tables = np.array([study.counts or [np.nan] * 4 for study in studies], float).reshape(-1, 4)
    measures = {
        key: _pool_measure(key, study_effects, studies, settings)
        for key, study_effects in _iter_effects(studies, tables)
    }
    fit = partial(
        fit_bivariate,
        likelihood=settings.sroc_method,
        correction=settings.correction,
        resamples=settings.resamples,
        seed=settings.seed,
    )
    bivariate = fit(tables)
    curve = bivariate.curve if bivariate else None
    result = MetaAnalysis(
        **{key: measures[key].estimate if key in measures else None for key in LABELS},
        sroc_auc=curve.auc if curve else None,
        sroc_partial_auc=curve.partial_auc if curve else None,
        measures=measures,
        bivariate=bivariate,
        bivariate_subgroups={
            group: fit(tables[[study.group == group for study in studies]])
            for group in list_groups([study for study in studies if study.counts])
        },
        studies=tuple(studies),
        excluded=(),
        notes=(),
    )
    return replace(result, notes=(*_generate_study_notes(result), *_generate_model_notes(result)))


def _iter_effects(
    studies: Sequence[Study], tables: Floats
) -> Iterator[tuple[str, effects.Effects]]:
    tp, fp, fn, tn = tables.T
    if any(study.counts for study in studies):
        yield "sensitivity", effects.compute_logit_proportions(tp, tp + fn)
        yield "specificity", effects.compute_logit_proportions(tn, tn + fp)
        if not len(effects.find_two_class_studies(tables)):
            # Single-class studies do not estimate the prevalence that these measures need.
            tp = fp = fn = tn = np.full(len(tables), np.nan)
        yield "ppv", effects.compute_logit_proportions(tp, tp + fp)
        yield "npv", effects.compute_logit_proportions(tn, tn + fn)
        yield "dor", effects.compute_log_odds_ratios(tables)
        yield (
            "oe_positive_calls",
            effects.compute_log_oe_ratios(tp + fn, tp + fp, tables.sum(axis=1)),
        )
    rows = [(s.n, s.observed, s.expected, s.c, s.c_se, s.c_low, s.c_high) for s in studies]
    n, observed, expected, c, errors, lows, highs = np.array(rows, float).reshape(-1, 7).T
    if np.isfinite(expected).any():
        yield "oe", effects.compute_log_oe_ratios(observed, expected, n)
    if np.isfinite(c).any():
        unknown = np.isnan(n + observed)
        events, totals = np.where(unknown, [tp + fn, tables.sum(axis=1)], [observed, n])
        study_effects = effects.compute_logit_c_statistics(
            c, errors=errors, lows=lows, highs=highs, events=events, totals=totals
        )
        yield "c_statistic", study_effects


def _pool_measure(
    key: str, study_effects: effects.Effects, studies: Sequence[Study], settings: MetaSettings
) -> MeasureAnalysis:
    is_proportion = study_effects.get_proportion_counts() is not None
    is_performance_measure = not is_proportion and key != "dor"
    default_method: PoolingMethod = (
        "glmm" if is_proportion else "reml" if is_performance_measure else "dl"
    )
    return analyze_measure(
        LABELS[key],
        study_effects,
        studies,
        method=default_method
        if settings.method is None or settings.method == "glmm"
        else settings.method,
        interval=settings.interval or ("wider" if is_performance_measure else "wald"),
        tau_prior=settings.tau_prior if is_performance_measure else None,
        leave_one_out=settings.leave_one_out,
    )


def _generate_study_notes(result: MetaAnalysis) -> Iterator[str]:
    studies = result.studies
    if len(studies) == 1 and result.measures:
        yield "One study cannot be pooled. These are its own figures; heterogeneity is undefined."
    elif sparse_measures := [
        m.label for m in result.measures.values() if 0 < len(m.studies) < MIN_STUDIES
    ]:
        yield (
            f"Fewer than {MIN_STUDIES} studies give {_format_names(sparse_measures, 8)}. The "
            "spread between them is poorly known, and confidence intervals may be too narrow."
        )
    repeated = [name for name, count in Counter(s.name for s in studies).items() if count > 1]
    if repeated and result.measures:
        yield (
            f"On more than one row: {_format_names(repeated)}. Rows count as independent "
            "studies, so intervals are too narrow if they share subjects."
        )
    if sparse := [s.name for s in studies if s.observed == 0 or 0 in (s.counts or ())]:
        yield (
            f"A count is 0 in {_format_names(sparse)}. Except in the GLMM and the Bayesian "
            "model, 0.5 is added, which can sway the result if the studies are small."
        )
    if list_groups(studies) and (ungrouped := [s.name for s in studies if s.group is None]):
        yield f"In the overall figures but in no subgroup: {_format_names(ungrouped)}."
    if lenient := [s.name for s in studies if s.probast and s.probast.is_lenient]:
        names = _format_names(lenient)
        yield f"The overall risk of bias is rated below that of a domain for {names}."
    for key, measure in result.measures.items():
        if not measure.studies:
            yield f"{measure.label} is undefined: no study has {_REQUIREMENTS[key]}."
        elif measure.lacking:
            names = _format_names(measure.lacking)
            yield f"{measure.label} leaves out {names}: it needs {_REQUIREMENTS[key]}."


def _generate_model_notes(result: MetaAnalysis) -> Iterator[str]:
    heterogeneous = []
    for key, measure in result.measures.items():
        for group, pooled in {"": measure.pooled, **measure.subgroups}.items():
            if pooled.note and measure.studies:
                yield f"{measure.label}{f' in {group}' if group else ''}: {pooled.note}."
        if key.startswith("oe") and len(measure.studies) > 1 and measure.bayesian is None:
            yield (
                f"{measure.label} is frequentist: with so few events, or so few non-events, "
                "a Bayesian result would be its prior's."
            )
        if (heterogeneity := measure.pooled.heterogeneity) and heterogeneity.i2 >= 0.75:
            heterogeneous.append(measure.label)
    if heterogeneous:
        yield (
            f"The studies disagree (I² of 75% or more) on {_format_names(heterogeneous, 8)}. A "
            "pooled figure is then an average, and the prediction interval says what "
            "a new clinic may see."
        )
    if "dor" not in result.measures:
        return
    if result.bivariate is None:
        yield "The SROC curve is undefined: it needs two studies with both outcomes and both calls."
    elif result.bivariate.correlation is None:
        yield "The SROC curve and its areas are undefined: the studies differ by chance alone."
    elif abs(result.bivariate.correlation) > 0.9999:
        yield "The bivariate correlation is at its limit, so the SROC curve is poorly determined."


def _format_names(names: Iterable[str], max_count: int = 6) -> str:
    names = list(names)
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix
