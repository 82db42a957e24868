"""Export of the records as one table that `import` can read, identified or de-identified."""

import random
from collections.abc import Iterable
from typing import Any

import polars as pl
import sqlalchemy as sa

from ivfkit.clinic import fields
from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.db.bulk import read_frame
from ivfkit.clinic.db.schema import (
    cycles,
    embryos,
    has_pgt_result,
    not_removed,
    patients,
    transfers,
)
from ivfkit.clinic.exchange.import_columns import ALL_FIELDS, EMBRYO_FIELDS
from ivfkit.clinic.records.entities import infer_outcomes
from ivfkit.clinic.store import Clinic


def export_table(
    clinic: Clinic, actor: Actor, *, identified: bool = False, by_cycle: bool = False
) -> pl.DataFrame:
    """Return one row for each embryo, and for each record without one. Proposals are omitted.

    With `by_cycle`, return one row for each transfer, or for each cycle without one.
    """

    def select_fields(
        table: sa.Table, names: Iterable[str], key: str, *links: str
    ) -> sa.Select[Any]:
        return sa.select(table.c.id.label(key), *(table.c[name] for name in (*links, *names)))

    with clinic.begin_read(actor, Permission.EXCHANGE) as tx:
        patient_rows = read_frame(tx, select_fields(patients, fields.PATIENT, "patient_id"))
        cycle_rows = read_frame(tx, select_fields(cycles, fields.CYCLE, "cycle_id", "patient_id"))
        detail_rows = read_frame(
            tx, select_fields(transfers, fields.TRANSFER, "transfer_id", "cycle_id")
        )
        if not identified:
            detail_rows = _add_implied_outcomes(detail_rows)
        if by_cycle:  # without its embryos' rows, nothing else would say that a cycle had PGT
            tested = sa.select(embryos.c.cycle_id).where(has_pgt_result, not_removed).distinct()
            has_pgt = pl.col("cycle_id").is_in(read_frame(tx, tested)["cycle_id"].implode())
            cycle_rows = cycle_rows.with_columns(
                pgt_cycle=pl.when(has_pgt).then(True).otherwise("pgt_cycle")
            )
        else:
            embryo_rows = read_frame(
                tx,
                select_fields(embryos, EMBRYO_FIELDS, "embryo_id", "cycle_id", "transfer_id").where(
                    not_removed
                ),
            )
            detail_rows = embryo_rows.join(
                detail_rows, ["cycle_id", "transfer_id"], "full", coalesce=True
            )
    order = [name for name in ("cycle_id", "embryo_id", "transfer_id") if name in detail_rows]
    if not identified:
        patient_rows, cycle_rows, detail_rows = _deidentify_tables(
            patient_rows, cycle_rows, detail_rows
        )
    rows = patient_rows.join(cycle_rows, "patient_id", "left").join(detail_rows, "cycle_id", "left")
    rows = rows.sort("patient_id" if identified else "patient", *order)
    with clinic.begin_write(actor, Permission.EXCHANGE) as tx:
        tx.write_audit("export", changes={"rows": rows.height, "identified": identified})
    renamed = {} if identified else {"date": "year", "transfer_date": "days_to_transfer"}
    return rows.select(name for field in ALL_FIELDS if (name := renamed.get(field, field)) in rows)


def _add_implied_outcomes(transfer_rows: pl.DataFrame) -> pl.DataFrame:
    """Fill implied outcomes, such as no birth after 0 sacs, so that analyses count them."""
    implied = [infer_outcomes(*row) for row in transfer_rows.select(fields.RESULTS).iter_rows()]
    types = {"pregnancy": pl.Boolean, "live_birth": pl.Boolean}
    return transfer_rows.with_columns(pl.DataFrame(implied, types, orient="row"))


def _deidentify_tables(
    patient_rows: pl.DataFrame, cycle_rows: pl.DataFrame, detail_rows: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Replace identifiers with random codes, new for each export so that two cannot be joined."""
    col, rng = pl.col, random.SystemRandom()

    def generate_codes(prefix: str, count: int) -> list[str]:
        return [f"{prefix}{n:0{len(str(count))}}" for n in rng.sample(range(1, count + 1), count)]

    operators = (
        pl.concat([cycle_rows["operator"], detail_rows["transfer_operator"]]).drop_nulls().unique()
    )
    operator_codes = dict(zip(operators, generate_codes("O", len(operators)), strict=True))
    patient_rows = patient_rows.select(
        "patient_id", patient=pl.Series(generate_codes("P", patient_rows.height), dtype=pl.String)
    )
    detail_rows = detail_rows.join(
        cycle_rows.select("cycle_id", "date"), "cycle_id", "left"
    ).with_columns(
        col("transfer_operator").replace(operator_codes),
        days_to_transfer=(col("transfer_date") - col("date")).dt.total_days(),
    )
    if "embryo" in detail_rows:
        detail_rows = detail_rows.drop("karyotype")  # free text, which may identify the patient
        detail_rows = detail_rows.with_columns(
            embryo=col("embryo_id").rank("ordinal").over("cycle_id")
        )
    cycle_rows = cycle_rows.sort("date", "cycle_id").with_columns(
        col("operator").replace(operator_codes),
        col("age", "donor_age").floor(),
        cycle=pl.int_range(1, pl.len() + 1).over("patient_id"),
        year=col("date").dt.year(),
    )
    return patient_rows, cycle_rows.drop("date"), detail_rows.drop("date", "transfer_date")
