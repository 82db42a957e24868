"""The data frame of a `MetaAnalysis`."""

from collections.abc import Iterator, Mapping

import polars as pl

from ivfkit.domain.estimate import Estimate
from ivfkit.evidence.meta.measure import MeasureAnalysis
from ivfkit.evidence.meta.pooling import PooledEffect
from ivfkit.evidence.meta.report.formatting import AREAS
from ivfkit.evidence.meta.sroc import BivariateModel
from ivfkit.evidence.meta.synthesis import MetaAnalysis


def build_meta_frame(result: MetaAnalysis) -> pl.DataFrame:
    """Return one row per statistic; `kind` distinguishes pooled, study and judgement rows."""
    rows = [row for key, m in result.measures.items() for row in _iter_measure_rows(key, m)]
    models: Mapping[str | None, BivariateModel | None] = {None: result.bivariate} | dict(
        result.bivariate_subgroups
    )
    for group, model in models.items():
        if model:
            estimates: dict[str, Estimate | None] = {
                "sensitivity": model.sensitivity,
                "specificity": model.specificity,
            }
            estimates |= {f"sroc_{area}": getattr(model.curve, area, None) for area in AREAS}
            rows += [
                _build_row(
                    key, "bivariate", e, group=group, studies=model.studies, method=model.method
                )
                for key, e in estimates.items()
            ]
    for study in result.studies:
        rows += [
            _build_row(f"probast_{domain}", "judgement", None, study=study.name, note=judgement)
            for domain, judgement in (vars(study.probast) if study.probast else {}).items()
            if judgement
        ]
    rows += [
        _build_row(None, "excluded", None, study=e.study, note=e.reason) for e in result.excluded
    ]
    rows += [_build_row(None, "note", None, note=note) for note in result.notes]
    numbers = "estimate low high prediction_low prediction_high weight tau2 i2 q p"
    schema = {
        **dict.fromkeys(("measure", "kind", "group", "study"), pl.String),
        "studies": pl.Int64,
        **dict.fromkeys(numbers.split(), pl.Float64),
        **dict.fromkeys(("method", "note"), pl.String),
    }
    return pl.DataFrame(rows, schema=schema)


def _iter_measure_rows(key: str, measure: MeasureAnalysis) -> Iterator[dict[str, object]]:
    def build_pooled_row(kind: str, pooled: PooledEffect, **cells: object) -> dict[str, object]:
        if heterogeneity := pooled.heterogeneity:
            cells |= {
                "i2": heterogeneity.i2,
                "q": heterogeneity.cochran.q,
                "p": heterogeneity.cochran.p,
            }
            cells["tau2"] = heterogeneity.tau2.estimate if heterogeneity.tau2 else None
        cells |= {"studies": pooled.studies, "method": measure.method, "note": pooled.note}
        return _build_row(key, kind, pooled.estimate, pooled.prediction, **cells)

    if bayes := measure.bayesian:
        count = len(measure.studies)
        yield _build_row(
            key, "bayesian", bayes.pooled, bayes.prediction, studies=count, method=bayes.method
        )
    yield build_pooled_row("pooled", measure.pooled)
    yield from (
        build_pooled_row("subgroup", p, group=group) for group, p in measure.subgroups.items()
    )
    if test := measure.subgroup_test:
        yield _build_row(key, "subgroup_test", None, q=test.q, p=test.p)
    yield from (
        build_pooled_row("leave_one_out", x.pooled, study=x.study) for x in measure.leave_one_out
    )
    for study in measure.studies:
        weight = study.weight if measure.weighted else None
        yield _build_row(
            key, "study", study.estimate, study=study.study, group=study.group, weight=weight
        )


def _build_row(
    key: str | None,
    kind: str,
    estimate: Estimate | None,
    prediction: Estimate | None = None,
    **cells: object,
) -> dict[str, object]:
    if estimate:
        cells |= {"estimate": estimate.estimate, "low": estimate.low, "high": estimate.high}
    if prediction:
        cells |= {"prediction_low": prediction.low, "prediction_high": prediction.high}
    return {"measure": key, "kind": kind, **cells}
