"""`ivfkit meta`."""

from collections.abc import Sequence
from dataclasses import replace

from ivfkit.evidence.meta.pooling import IntervalMethod, PoolingMethod
from ivfkit.evidence.meta.posterior import TauPrior
from ivfkit.evidence.meta.reader import read_studies
from ivfkit.evidence.meta.sroc import Correction, SrocMethod
from ivfkit.evidence.meta.synthesis import MetaAnalysis, MetaSettings, synthesise
from ivfkit.io.tables.options import TableOptions
from ivfkit.io.tables.reader import ColumnMap, TableSource


def meta(
    table: TableSource,
    *,
    group: str | None = None,
    exclude: str | Sequence[str] = (),
    leave_one_out: bool = False,
    method: PoolingMethod | None = None,
    interval: IntervalMethod | None = None,
    sroc_method: SrocMethod = "reml",
    correction: Correction = "all",
    tau_prior: TauPrior = "uniform",
    resamples: int = 1000,
    seed: int = 0,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    skip_bad_rows: bool = False,
) -> MetaAnalysis:
    """Return the meta-analysis of `table`, which has one row per study or clinic.

    It may hold 2 by 2 counts (TP, FP, FN, TN), validation results (N, O, E, cstat), PROBAST
    judgements, or several of these. `group` names the subgroup column (default `group`). `exclude`
    takes rules such as `"type=abstract"`, `"overall!=low"` or `"year<2015"`.
    """
    settings = MetaSettings(
        method, interval, sroc_method, correction, tau_prior, leave_one_out, resamples, seed
    )
    studies = read_studies(
        table,
        group=group,
        exclude=[exclude] if isinstance(exclude, str) else exclude,
        options=TableOptions(sheet=sheet, columns=columns, skip_bad_rows=skip_bad_rows),
    )
    result = synthesise(studies.included, settings)
    return replace(result, excluded=studies.excluded, notes=studies.notes + result.notes)
