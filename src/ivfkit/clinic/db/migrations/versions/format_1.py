"""The initial schema. The SQL of a released migration never changes."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

_BYTEWISE = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_APPEND_ONLY = ("audit", "confirmations", "proposals", "rankings", "activations")


def _define_required(column_type: Any, names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, nullable=False) for name in names.split()]


def _define_nullable(column_type: Any, names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type) for name in names.split()]


def _define_foreign_key(name: str, table: str, nullable: bool = False) -> sa.Column[int]:
    return sa.Column(name, sa.Integer, sa.ForeignKey(f"{table}.id"), nullable=nullable)


def _create_table(
    name: str, *columns: sa.Column[Any], unique: str = "", indexes: Sequence[str] = ()
) -> None:
    def format_name(prefix: str, keys: str) -> str:
        return "_".join((prefix, name, *keys.split()))

    constraints = (
        [sa.UniqueConstraint(*unique.split(), name=format_name("uq", unique))] if unique else []
    )
    key = sa.Column("id", sa.Integer, primary_key=True)
    op.create_table(name, key, *columns, *constraints, sqlite_autoincrement=True)
    for keys in indexes:
        op.create_index(format_name("ix", keys), name, keys.split())


def _create_append_only_triggers() -> None:
    if op.get_bind().dialect.name == "postgresql":
        op.execute(
            "CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS "
            "$$ BEGIN RAISE EXCEPTION 'this table is append-only'; END $$"
        )
        for table in _APPEND_ONLY:
            op.execute(
                f"CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} "
                "FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()"
            )
        return
    for table in _APPEND_ONLY:
        # INSERT OR REPLACE deletes a row without firing the DELETE trigger.
        if_exists = f"WHEN EXISTS (SELECT 1 FROM {table} WHERE id = NEW.id)"
        for change, when in (("UPDATE", ""), ("DELETE", ""), ("INSERT", if_exists)):
            op.execute(
                f"CREATE TRIGGER {table}_{change.lower()} BEFORE {change} ON {table} {when} "
                "BEGIN SELECT RAISE(ABORT, 'this table is append-only'); END"
            )


def upgrade() -> None:
    _create_table(
        "attempts",
        *_define_required(sa.Text, "key"),
        *_define_required(sa.Integer, "failures"),
        *_define_required(sa.DateTime, "last"),
        unique="key",
    )
    _create_table(
        "audit",
        *_define_required(sa.DateTime, "at"),
        *_define_required(sa.Text, "by action subject changes reason"),
        *_define_nullable(sa.Integer, "patient_id"),
        *_define_nullable(sa.Text, "model"),
        indexes=["by id", "patient_id id"],
    )
    _create_table(
        "exercises",
        *_define_required(sa.Text, "title by"),
        *_define_required(sa.Boolean, "closed"),
        *_define_required(sa.DateTime, "at"),
    )
    _create_table(
        "models",
        *_define_required(sa.Text, "task digest card by"),
        *_define_nullable(sa.Text, "comparison"),
        *_define_required(sa.DateTime, "at"),
    )
    _create_table(
        "patients",
        sa.Column("version", sa.Integer, nullable=False, server_default="1"),
        *_define_required(sa.Text, "key"),
        *_define_nullable(sa.Text, "patient name"),
        *_define_nullable(sa.Date, "born"),
        unique="key",
    )
    _create_table("settings", *_define_required(sa.Text, "name value"), unique="name")
    _create_table(
        "users",
        *_define_required(sa.Text, "key name role password_hash"),
        *_define_required(sa.Boolean, "active"),
        unique="key",
    )
    _create_table(
        "activations",
        _define_foreign_key("model_id", "models", nullable=True),
        *_define_required(sa.Text, "task by"),
        *_define_nullable(sa.Integer, "previous_id"),
        *_define_required(sa.DateTime, "at"),
        indexes=["task"],
    )
    _create_table(
        "credentials",
        _define_foreign_key("user_id", "users"),
        *_define_required(sa.Text, "digest kind label"),
        *_define_required(sa.DateTime, "used expires"),
        unique="digest",
        indexes=["user_id"],
    )
    _create_table(
        "cycles",
        _define_foreign_key("patient_id", "patients"),
        sa.Column("version", sa.Integer, nullable=False, server_default="1"),
        sa.Column("to_review", sa.Integer, nullable=False, server_default="0"),
        *_define_required(sa.Text, "key"),
        *_define_nullable(sa.Text, "cycle operator"),
        *_define_nullable(sa.Date, "date"),
        *_define_nullable(sa.Double, "age bmi fsh amh endometrium donor_age"),
        *_define_nullable(
            sa.Integer,
            "afc oocytes previous_cycles previous_births previous_pregnancies injected "
            "damaged icsi_2pn inseminated ivf_2pn fertilised cleaved four_cells eight_cells "
            "blastocysts biopsied biopsies_with_dna warmed survived",
        ),
        *_define_nullable(
            sa.Boolean,
            "tubal ovulatory male_factor unexplained endometriosis diminished_reserve uterine"
            " icsi donor_eggs frozen_oocytes surgical_sperm pgt_cycle",
        ),
        unique="patient_id key",
        indexes=["date", "to_review"],
    )
    _create_table(
        "media",
        _define_foreign_key("patient_id", "patients"),
        *_define_required(sa.Text, "digest"),
        unique="digest",
    )
    _create_table(
        "search_terms",
        _define_foreign_key("patient_id", "patients"),
        *_define_required(_BYTEWISE, "term"),
        indexes=["patient_id", "term patient_id"],
    )
    _create_table(
        "jobs",
        _define_foreign_key("cycle_id", "cycles", nullable=True),
        *_define_required(sa.Text, "kind state payload message by"),
        *_define_required(sa.Integer, "done total tries"),
        *_define_required(sa.DateTime, "at"),
        indexes=["cycle_id", "state"],
    )
    _create_table(
        "rankings",
        _define_foreign_key("cycle_id", "cycles"),
        *_define_required(sa.Text, "places policy reason by"),
        *_define_required(sa.Boolean, "override"),
        *_define_required(sa.DateTime, "at"),
        indexes=["cycle_id"],
    )
    _create_table(
        "transfers",
        _define_foreign_key("cycle_id", "cycles"),
        sa.Column("version", sa.Integer, nullable=False, server_default="1"),
        *_define_nullable(sa.Date, "transfer_date"),
        *_define_nullable(sa.Text, "transfer_operator stage"),
        *_define_nullable(sa.Integer, "embryos_transferred sacs babies"),
        *_define_nullable(sa.Boolean, "pregnancy live_birth"),
        unique="cycle_id transfer_date",
        indexes=["transfer_date"],
    )
    _create_table(
        "embryos",
        _define_foreign_key("cycle_id", "cycles"),
        _define_foreign_key("transfer_id", "transfers", nullable=True),
        sa.Column("version", sa.Integer, nullable=False, server_default="1"),
        *_define_required(sa.Text, "key"),
        *_define_nullable(sa.Text, "embryo pgt fate grade"),
        *_define_nullable(sa.Integer, "day pn"),
        *_define_nullable(sa.Double, "tPB2 tPNa tPNf t2 t3 t4 t5 t6 t7 t8 t9 tM tSB tB tEB tHB"),
        unique="cycle_id key",
        indexes=["transfer_id"],
    )
    _create_table(
        "predictions",
        _define_foreign_key("cycle_id", "cycles"),
        _define_foreign_key("transfer_id", "transfers", nullable=True),
        *_define_required(sa.Text, "outcome model inputs by"),
        *_define_required(sa.Double, "estimate"),
        *_define_nullable(sa.Double, "low high"),
        *_define_required(sa.Boolean, "in_advance"),
        *_define_required(sa.DateTime, "at"),
        indexes=["cycle_id", "model"],
    )
    _create_table(
        "uploads",
        _define_foreign_key("cycle_id", "cycles"),
        _define_foreign_key("embryo_id", "embryos", nullable=True),
        *_define_required(sa.Text, "options by"),
        *_define_required(sa.Boolean, "withdrawn"),
        *_define_required(sa.DateTime, "at"),
        indexes=["cycle_id"],
    )
    _create_table(
        "files",
        _define_foreign_key("upload_id", "uploads"),
        *_define_required(sa.Text, "name digest"),
        indexes=["digest", "upload_id"],
    )
    _create_table(
        "proposals",
        _define_foreign_key("embryo_id", "embryos"),
        _define_foreign_key("upload_id", "uploads"),
        *_define_required(sa.Text, "model source"),
        *_define_required(sa.DateTime, "at"),
        *_define_nullable(sa.Text, "graded annotation frames plain overlay"),
        *_define_nullable(sa.Double, "span_px"),
        *_define_nullable(sa.Integer, "source_px"),
        indexes=["embryo_id", "upload_id"],
    )
    _create_table(
        "confirmations",
        _define_foreign_key("embryo_id", "embryos"),
        _define_foreign_key("proposal_id", "proposals", nullable=True),
        *_define_required(sa.Text, "item reason by"),
        *_define_nullable(sa.Text, "value proposed model"),
        *_define_required(sa.Boolean, "blind"),
        *_define_required(sa.DateTime, "at"),
        indexes=["embryo_id"],
    )
    _create_table(
        "exercise_items",
        _define_foreign_key("exercise_id", "exercises"),
        _define_foreign_key("proposal_id", "proposals"),
        indexes=["exercise_id"],
    )
    _create_table(
        "exercise_answers",
        _define_foreign_key("item_id", "exercise_items"),
        _define_foreign_key("user_id", "users"),
        *_define_required(sa.Text, "grade"),
        unique="item_id user_id",
    )
    _create_append_only_triggers()
