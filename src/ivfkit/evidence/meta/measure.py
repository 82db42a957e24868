"""Analysis of one measure: per study, pooled, by subgroup and leave-one-out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ivfkit.domain.estimate import Estimate
from ivfkit.domain.study import Study
from ivfkit.evidence.meta.bayes import BayesianResult, pool_bayesian
from ivfkit.evidence.meta.effects import Effects, PoolingScale
from ivfkit.evidence.meta.pooling import (
    ChiSquare,
    IntervalMethod,
    PooledEffect,
    PoolingMethod,
    compare_subgroups,
    describe_method,
    pool_effects,
)
from ivfkit.evidence.meta.posterior import TauPrior


@dataclass(frozen=True)
class StudyResult:
    """One study's estimate. `weight` is its normalized 1/(variance + tau²), approximate in a GLMM.

    `out_of` is the denominator of `events`: the total of a proportion, or the E of an O:E.
    """

    study: str
    group: str | None
    estimate: Estimate
    weight: float
    events: float | None
    out_of: float | None


@dataclass(frozen=True)
class LeaveOneOutResult:
    study: str
    pooled: PooledEffect


@dataclass(frozen=True)
class MeasureAnalysis:
    """One measure's results. `estimate` is the Bayesian one if present, else that of `pooled`.

    `method` describes `pooled`, `subgroups` and `leave_one_out`. `lacking` names the studies that
    do not report the measure.
    """

    label: str
    scale: PoolingScale
    estimate: Estimate | None
    method: str
    weighted: bool
    pooled: PooledEffect
    bayesian: BayesianResult | None
    studies: tuple[StudyResult, ...]
    lacking: tuple[str, ...]
    subgroups: Mapping[str, PooledEffect]
    subgroup_test: ChiSquare | None
    leave_one_out: tuple[LeaveOneOutResult, ...]


def analyze_measure(
    label: str,
    effects: Effects,
    studies: Sequence[Study],
    *,
    method: PoolingMethod = "reml",
    interval: IntervalMethod = "wald",
    tau_prior: TauPrior | None = None,
    leave_one_out: bool = False,
) -> MeasureAnalysis:
    """Return the analysis of `effects`, whose `rows` index `studies`.

    With `tau_prior`, the Bayesian model is fitted as well.
    """
    pooled = pool_effects(effects, method, interval)
    bayesian = pool_bayesian(effects, tau_prior) if tau_prior else None
    rows = effects.rows.tolist()
    included = [studies[row] for row in rows]
    subgroups = {
        group: pool_effects(
            effects.take([study.group == group for study in included]), method, interval
        )
        for group in list_groups(included)
    }
    left_out = (
        LeaveOneOutResult(
            study.name, pool_effects(effects.take(effects.rows != row), method, interval)
        )
        for study, row in zip(included, rows, strict=True)
    )
    included_rows = set(rows)
    return MeasureAnalysis(
        label=label,
        scale=effects.scale,
        estimate=bayesian.pooled if bayesian else pooled.estimate,
        method=describe_method(effects, method, interval),
        weighted=method != "glmm",
        pooled=pooled,
        bayesian=bayesian,
        studies=_build_study_results(effects, included, pooled),
        lacking=tuple(study.name for row, study in enumerate(studies) if row not in included_rows),
        subgroups=subgroups,
        subgroup_test=compare_subgroups(list(subgroups.values())),
        leave_one_out=tuple(left_out) if leave_one_out and len(included) > 1 else (),
    )


def list_groups(studies: Sequence[Study]) -> list[str]:
    """Return the distinct group names of `studies`, in order of first appearance."""
    return list(dict.fromkeys(study.group for study in studies if study.group is not None))


def _build_study_results(
    effects: Effects, included: list[Study], pooled: PooledEffect
) -> tuple[StudyResult, ...]:
    tau2 = pooled.heterogeneity.tau2 if pooled.heterogeneity else None
    weights = 1 / (effects.variances + (tau2.estimate if tau2 else 0))
    out_of = effects.totals if effects.expected is None else effects.expected
    counts = [[None] * len(included) if c is None else c.tolist() for c in (effects.events, out_of)]
    columns = (
        included,
        effects.compute_estimates(),
        np.divide(weights, weights.sum()).tolist(),
        *counts,
    )
    return tuple(
        StudyResult(study.name, study.group, *rest) for study, *rest in zip(*columns, strict=True)
    )
