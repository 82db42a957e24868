"""Laboratory indicators with intervals and control limits that allow for clustering."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl
from scipy.special import bdtrik

from ivfkit.domain.columns.laboratory import OUTSIDE_REFERENCE
from ivfkit.domain.errors import InputError
from ivfkit.domain.estimate import Estimate
from ivfkit.domain.options import DataFrame
from ivfkit.evidence.kpi.definitions import COUNT_BOUNDS, INDICATORS, Indicator
from ivfkit.io.tables.errors import BadCell
from ivfkit.reports.document import Document
from ivfkit.stats.intervals import compute_wilson_interval

KpiTargets = Mapping[str, tuple[float, float | None]]

REFERENCE_AGE = 40
MAX_OPERATORS = 200
_TAIL_PROBABILITY = 0.00135  # one normal tail beyond three standard deviations


@dataclass(frozen=True)
class ControlPoint:
    """One month or operator. `signal` is `better` or `worse` outside the control limits."""

    label: str
    numerator: int
    denominator: int
    rate: Estimate
    lower_limit: float
    upper_limit: float
    signal: str | None


@dataclass(frozen=True)
class Kpi:
    """One indicator's result. `verdict` is `benchmark`, `competent` or `below`, by the estimate.

    `settled` is true if the interval excludes the competency value.
    """

    name: str
    title: str
    definition: str
    numerator: int
    denominator: int
    rate: Estimate
    competency: float
    benchmark: float | None
    lower_is_better: bool
    verdict: str
    settled: bool
    by_month: tuple[ControlPoint, ...]
    by_operator: tuple[ControlPoint, ...]


@dataclass(frozen=True)
class Kpis:
    """All indicator results. `not_counted` names those for which no row has both counts."""

    indicators: tuple[Kpi, ...]
    not_counted: tuple[str, ...]
    rows: int
    outside_reference: int
    all_cycles: bool
    notes: tuple[str, ...] = ()
    bad_cells: tuple[BadCell, ...] = ()
    synthetic: bool = False

    def to_document(self) -> Document:
        from ivfkit.evidence.kpi.report import build_kpi_document

        return build_kpi_document(self)

    def to_frame(self) -> DataFrame:
        from ivfkit.evidence.kpi.report import build_kpi_frame

        return build_kpi_frame(self)


def derive_counts(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` with the missing counts that others imply, such as 2PN by method."""
    col = pl.col
    # A lab with one column for both methods says in `icsi` which it was.
    is_icsi = col("icsi").fill_null(False) & col("injected").is_null() & col("ivf_2pn").is_null()
    rows = rows.with_columns(
        injected=pl.when(is_icsi).then("inseminated").otherwise("injected"),
        inseminated=pl.when(~is_icsi).then("inseminated"),
    )
    by_icsi, by_ivf = (col(name).fill_null(0) > 0 for name in ("injected", "inseminated"))
    icsi_count, ivf_count = (
        pl.coalesce(name, pl.when(~used).then(0.0))
        for name, used in (("icsi_2pn", by_icsi), ("ivf_2pn", by_ivf))
    )
    return rows.with_columns(
        icsi_2pn=pl.coalesce("icsi_2pn", pl.when(by_icsi).then(col("fertilised") - ivf_count)),
        ivf_2pn=pl.coalesce("ivf_2pn", pl.when(by_ivf).then(col("fertilised") - icsi_count)),
        fertilised=pl.coalesce("fertilised", icsi_count + ivf_count),
    )


def find_inconsistent_counts(rows: pl.DataFrame) -> Iterator[tuple[int, str, str]]:
    """Yield (row index, column, message) for each count in `rows` that exceeds its total."""
    derived = derive_counts(rows).with_row_index("index")
    for part, whole in (*COUNT_BOUNDS, ("icsi_2pn", "fertilised"), ("ivf_2pn", "fertilised")):
        # A total that was derived as 0 from missing counts is not an upper bound.
        known = pl.lit(rows[whole].is_not_null()) | (pl.col(whole) > 0)
        violations = derived.filter(known, pl.col(part) > pl.col(whole))
        for index, limit in violations.select("index", whole).iter_rows():
            column = part if rows[part][index] is not None else "fertilised"
            yield index, column, f"is more than the {limit:g} {whole}. Check both counts."


def compute_kpis(
    rows: pl.DataFrame, *, all_cycles: bool = False, targets: KpiTargets | None = None
) -> Kpis:
    """Return each indicator over the `rows` that have both its numerator and its denominator.

    Only the reference population is used unless `all_cycles`. `targets` overrides the defaults.
    """
    col = pl.col
    if rows["operator"].n_unique() > MAX_OPERATORS:
        raise InputError(f"There are more than {MAX_OPERATORS} operators. Is it the right column?")
    outside = pl.any_horizontal(
        col("age") >= REFERENCE_AGE, col("biopsied") > 0, *(c.name for c in OUTSIDE_REFERENCE)
    )
    rows = derive_counts(rows).with_columns(
        outside=outside.fill_null(False),
        cluster=pl.coalesce(
            col("patient").rank("dense").cast(pl.Int64), -1 - pl.int_range(pl.len())
        ),
        month=col("date").dt.truncate("1mo"),
        ivf_cycle=pl.when(col("inseminated") > 0).then(1.0),
        ivf_failed=(col("ivf_2pn") == 0).cast(pl.Float64),
        **{
            f"{stage}_transferred": pl.when(col("stage") == stage).then("embryos_transferred")
            for stage in ("cleavage", "blastocyst")
        },
    )
    reference = rows if all_cycles else rows.filter(~col("outside"))
    kpis = {
        indicator.name: _compute_kpi(indicator, reference if indicator.reference_only else rows)
        for indicator in _apply_targets(targets or {})
    }
    missing_counts = {
        "have no age, and are taken to be under 40": 0 if all_cycles else rows["age"].null_count(),
        "have no date, and are in no month": rows["date"].null_count(),
        "have a transfer but no stage, and are left out of implantation": rows.filter(
            col("embryos_transferred") > 0, col("stage").is_null()
        ).height,
        "have a transfer but no count of sacs, and are left out of implantation": rows.filter(
            col("embryos_transferred") > 0, col("sacs").is_null(), col("sacs").count() > 0
        ).height,
    }
    return Kpis(
        indicators=tuple(filter(None, kpis.values())),
        not_counted=tuple(name for name, kpi in kpis.items() if kpi is None),
        rows=rows.height,
        outside_reference=int(rows["outside"].sum()),
        all_cycles=all_cycles,
        notes=tuple(
            f"{count:,} of the rows {message}."
            for message, count in missing_counts.items()
            if count
        ),
    )


def _apply_targets(targets: KpiTargets) -> Sequence[Indicator]:
    indicators = {indicator.name: indicator for indicator in INDICATORS}
    for name, (competency, benchmark) in targets.items():
        if name not in indicators:
            raise InputError(f'There is no indicator "{name}". They are {", ".join(indicators)}.')
        bounds = [competency, competency if benchmark is None else benchmark]
        low, high = bounds[::-1] if indicators[name].lower_is_better else bounds
        if not 0 <= low <= high <= 1:
            raise InputError(f"{name}: give the competency value, then a better benchmark.")
        indicators[name] = replace(indicators[name], competency=competency, benchmark=benchmark)
    return list(indicators.values())


def _compute_kpi(indicator: Indicator, rows: pl.DataFrame) -> Kpi | None:
    counts = rows.select(
        "cluster", "month", "operator", x=indicator.numerator, n=indicator.denominator
    ).filter(pl.col("n") > 0, pl.col("x").is_not_null())
    if counts.is_empty():
        return None
    x, n = int(counts["x"].sum()), int(counts["n"].sum())
    # Identical twins can give more sacs than embryos.
    rate = compute_wilson_interval(min(1, x / n), n / _compute_design_effect(counts, pl.lit(0)))
    assert rate.low is not None
    assert rate.high is not None

    def meets_target(value: float, target: float) -> bool:
        return value <= target if indicator.lower_is_better else value >= target

    verdict = "competent" if meets_target(rate.estimate, indicator.competency) else "below"
    if indicator.benchmark is not None and meets_target(rate.estimate, indicator.benchmark):
        verdict = "benchmark"
    return Kpi(
        *(indicator.name, indicator.title, indicator.definition, x, n, rate),
        *(indicator.competency, indicator.benchmark, indicator.lower_is_better, verdict),
        settled=meets_target(rate.low, indicator.competency)
        == meets_target(rate.high, indicator.competency),
        by_month=tuple(_compute_control_points(indicator, counts, "month", rate.estimate)),
        by_operator=tuple(_compute_control_points(indicator, counts, "operator", rate.estimate)),
    )


def _compute_design_effect(counts: pl.DataFrame, group: pl.Expr) -> float:
    """Return the ratio of the between-patient variance to the binomial variance, at least 1.

    It is computed within `group`, so that an outlying month does not widen its own limits.
    """
    x, n = pl.col("x"), pl.col("n")
    clusters = counts.group_by(group.alias("group"), "cluster").agg(x.sum(), n.sum())
    rate = x.sum() / n.sum()
    groups = (
        clusters.group_by("group")
        .agg(
            size=pl.len(),
            seen=((x - rate * n) ** 2).sum() * pl.len() / (pl.len() - 1),
            binomial=n.sum() * rate * (1 - rate),
        )
        .filter(pl.col("size") > 1, pl.col("binomial") > 0)
    )
    observed, binomial = (math.fsum(groups[name]) for name in ("seen", "binomial"))
    # Rounding makes the result independent of the row order.
    return round(max(1.0, observed / binomial), 9) if binomial else 1.0


def _compute_control_points(
    indicator: Indicator, counts: pl.DataFrame, by: str, centre: float
) -> Iterator[ControlPoint]:
    counts = counts.drop_nulls(by)
    design_effect = _compute_design_effect(counts, pl.col(by))
    for label, x, n in counts.group_by(by).agg(pl.col("x", "n").sum()).sort(by).iter_rows():
        rate, size = min(1, x / n), max(1, n / design_effect)
        low, high = _compute_control_limits(centre, size)
        signal = None
        if not low <= rate <= high:
            signal = "better" if (rate < low) == indicator.lower_is_better else "worse"
        name = f"{label:%Y-%m}" if by == "month" else label
        yield ControlPoint(
            name, int(x), int(n), compute_wilson_interval(rate, size), low, high, signal
        )


def _compute_control_limits(centre: float, size: float) -> tuple[float, float]:
    """Return binomial control limits; three-sigma limits give false alarms near 0% and 100%."""
    if centre in (0, 1):
        return centre, centre

    def compute_lower_limit(rate: float) -> float:
        return (
            0.0
            if (1 - rate) ** size >= _TAIL_PROBABILITY
            else float(bdtrik(_TAIL_PROBABILITY, size, rate)) / size
        )

    return compute_lower_limit(centre), 1 - compute_lower_limit(1 - centre)
