"""Laboratory KPIs computed from the records."""

from dataclasses import replace
from datetime import date

import polars as pl
import sqlalchemy as sa

from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.db.bulk import read_frame
from ivfkit.clinic.db.schema import cycles, embryos, has_pgt_result, not_removed, transfers
from ivfkit.clinic.store import Clinic
from ivfkit.domain.columns.laboratory import LAB_COUNTS, OUTSIDE_REFERENCE
from ivfkit.evidence.kpi.analysis import Kpis, KpiTargets, compute_kpis


def compute_clinic_kpis(
    clinic: Clinic,
    actor: Actor,
    *,
    start: date | None = None,
    end: date | None = None,
    all_cycles: bool = False,
    targets: KpiTargets | None = None,
) -> Kpis:
    """Return the KPIs between `start` and `end`. A transfer uses its own date and operator."""
    c, t = cycles.c, transfers.c
    date_range = (start or date.min, end or date.max)
    tested = sa.exists().where(embryos.c.cycle_id == c.id, has_pgt_result, not_removed)
    outside = (tested.label("tested"), *(c[column.name] for column in OUTSIDE_REFERENCE))
    patient_columns = (c.patient_id.label("patient"), c.age, *outside)
    counts = sa.select(
        *patient_columns, c.date, c.operator, c.icsi, *(c[column.name] for column in LAB_COUNTS)
    )
    day = sa.func.coalesce(t.transfer_date, c.date)
    # Sacs are often blank after a negative test; omitting those rows would count only successes.
    # If no transfer has a count of sacs, including them would count only failures.
    is_negative = t.pregnancy.is_(False) & sa.exists().where(transfers.alias().c.sacs.is_not(None))
    sacs = sa.func.coalesce(t.sacs, sa.case((is_negative, 0))).label("sacs")
    transfer_columns = (day.label("date"), t.transfer_operator.label("operator"))
    transfer_query = sa.select(
        *patient_columns, c.biopsied, *transfer_columns, t.stage, t.embryos_transferred, sacs
    )
    transfer_query = transfer_query.join_from(transfers, cycles)
    if start or end:
        counts = counts.where(c.date.between(*date_range))
        transfer_query = transfer_query.where(day.between(*date_range))
    with clinic.begin_read(actor, Permission.QUALITY) as tx:
        cycle_rows, transfer_rows = read_frame(tx, counts), read_frame(tx, transfer_query)
    rows = pl.concat([cycle_rows, transfer_rows], how="diagonal").with_columns(
        pl.col(pl.Int64).cast(pl.Float64),
        pgt_cycle=pl.col("pgt_cycle") | pl.col("tested"),
        operator=pl.col("operator").min().over(pl.col("operator").str.to_lowercase()),
    )
    result = compute_kpis(rows, all_cycles=all_cycles, targets=targets)
    return replace(result, synthetic=clinic.synthetic)
