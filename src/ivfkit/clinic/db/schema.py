"""The tables. A change here needs a migration, whose revision is the new `FORMAT_VERSION`."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Boolean, Date, Double, Index, Integer, Text, UniqueConstraint

from ivfkit.clinic import fields
from ivfkit.domain.columns import Column

FORMAT_VERSION = "3"

metadata = sa.MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)


class UtcDateTime(sa.TypeDecorator[datetime]):
    """A timezone-aware datetime, stored as naive UTC in both databases."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: object) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: object) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def get_utc_now() -> datetime:
    return datetime.now(UTC)


def _define_table(name: str, *items: sa.schema.SchemaItem) -> sa.Table:
    key = sa.Column("id", Integer, primary_key=True)
    return sa.Table(name, metadata, key, *items, sqlite_autoincrement=True)


def _define_required(name: str, column_type: Any = Text, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, column_type, nullable=False, **options)


def _define_texts(names: str) -> list[sa.Column[Any]]:
    return [_define_required(name) for name in names.split()]


def _define_nullable(name: str, column_type: Any = Text, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, column_type, **options)


def _define_foreign_key(
    name: str, table: str, *, required: bool = True, index: bool = False
) -> sa.Column[int]:
    return sa.Column(
        name, Integer, sa.ForeignKey(f"{table}.id"), nullable=not required, index=index
    )


def _define_fields(columns: Mapping[str, Column]) -> list[sa.Column[Any]]:
    column_types = {"number": Double, "count": Integer, "flag": Boolean, "date": Date}
    return [
        _define_nullable(column.name, column_types.get(column.kind, Text))
        for column in columns.values()
    ]


def _define_authorship() -> list[sa.Column[Any]]:
    return [_define_required("at", UtcDateTime, default=get_utc_now), _define_required("by")]


def _define_version() -> sa.Column[Any]:
    return _define_required("version", Integer, server_default="1")


# Byte order makes a prefix one range of the index.
_BYTEWISE = Text().with_variant(Text(collation="C"), "postgresql")

settings = _define_table(
    "settings", _define_required("name", unique=True), _define_required("value")
)
users = _define_table(
    "users",
    _define_required("key", unique=True),
    *_define_texts("name role password_hash"),
    _define_required("active", Boolean, default=True),
)
credentials = _define_table(
    "credentials",
    _define_foreign_key("user_id", "users", index=True),
    _define_required("digest", unique=True),
    *_define_texts("kind label"),
    _define_required("used", UtcDateTime),
    _define_required("expires", UtcDateTime),
)
attempts = _define_table(
    "attempts",
    _define_required("key", unique=True),
    _define_required("failures", Integer),
    _define_required("last", UtcDateTime),
)
patients = _define_table(
    "patients",
    _define_required("key", unique=True),
    *_define_fields(fields.PATIENT),
    _define_version(),
)
search_terms = _define_table(
    "search_terms",
    _define_foreign_key("patient_id", "patients", index=True),
    _define_required("term", _BYTEWISE),
    Index(None, "term", "patient_id"),
)
merges = _define_table(
    "merges",
    _define_foreign_key("patient_id", "patients", index=True),
    _define_required("former_id", Integer, index=True),
    _define_required("key", index=True),
)
cycles = _define_table(
    "cycles",
    _define_foreign_key("patient_id", "patients"),
    _define_required("key"),
    *_define_fields(fields.CYCLE),
    _define_version(),
    _define_required("to_review", Integer, server_default="0", index=True),
    UniqueConstraint("patient_id", "key"),
    Index(None, "date"),
)
transfers = _define_table(
    "transfers",
    _define_foreign_key("cycle_id", "cycles"),
    *_define_fields(fields.TRANSFER),
    _define_version(),
    UniqueConstraint("cycle_id", "transfer_date"),
    Index(None, "transfer_date"),
)
embryos = _define_table(
    "embryos",
    _define_foreign_key("cycle_id", "cycles"),
    _define_required("key"),
    *_define_fields(fields.STORED_EMBRYO),
    _define_foreign_key("transfer_id", "transfers", required=False, index=True),
    _define_version(),
    UniqueConstraint("cycle_id", "key"),
)
# Proposals and confirmations cannot be deleted, so a removed embryo is soft-deleted: its key
# gets this prefix, whose space no normalized key contains.
REMOVED_PREFIX = "removed "
not_removed = ~embryos.c.key.startswith(REMOVED_PREFIX)
has_pgt_result = sa.func.coalesce(*(embryos.c[name] for name in fields.GENETIC)).is_not(None)
media = _define_table(
    "media",
    _define_required("digest", unique=True),
    _define_foreign_key("patient_id", "patients", index=True),
)
uploads = _define_table(
    "uploads",
    _define_foreign_key("cycle_id", "cycles", index=True),
    _define_foreign_key("embryo_id", "embryos", required=False),
    _define_required("options"),
    _define_required("withdrawn", Boolean, default=False),
    *_define_authorship(),
)
files = _define_table(
    "files",
    _define_foreign_key("upload_id", "uploads", index=True),
    _define_required("name"),
    _define_required("digest", index=True),
)
proposals = _define_table(
    "proposals",
    _define_foreign_key("embryo_id", "embryos", index=True),
    _define_foreign_key("upload_id", "uploads", index=True),
    _define_required("model"),
    _define_required("at", UtcDateTime, default=get_utc_now),
    _define_required("source"),
    _define_nullable("graded"),
    _define_nullable("annotation"),
    _define_nullable("frames"),
    _define_nullable("plain"),
    _define_nullable("overlay"),
    _define_nullable("span_px", Double),
    _define_nullable("source_px", Integer),
)
sketches = _define_table(
    "sketches", _define_foreign_key("proposal_id", "proposals"), _define_required("bits")
)
confirmations = _define_table(
    "confirmations",
    _define_foreign_key("embryo_id", "embryos", index=True),
    _define_foreign_key("proposal_id", "proposals", required=False),
    _define_required("item"),
    _define_nullable("value"),
    _define_nullable("proposed"),
    _define_nullable("model"),
    _define_required("blind", Boolean),
    _define_required("reason"),
    *_define_authorship(),
)
rankings = _define_table(
    "rankings",
    _define_foreign_key("cycle_id", "cycles", index=True),
    *_define_texts("places policy"),
    _define_required("override", Boolean),
    _define_required("reason"),
    *_define_authorship(),
)
predictions = _define_table(
    "predictions",
    _define_foreign_key("cycle_id", "cycles", index=True),
    _define_foreign_key("transfer_id", "transfers", required=False),
    _define_required("outcome"),
    _define_required("model", index=True),
    _define_required("inputs"),
    _define_required("estimate", Double),
    _define_nullable("low", Double),
    _define_nullable("high", Double),
    _define_required("in_advance", Boolean),
    *_define_authorship(),
)
jobs = _define_table(
    "jobs",
    _define_required("kind"),
    _define_required("state", index=True),
    _define_required("payload"),
    _define_foreign_key("cycle_id", "cycles", required=False, index=True),
    *(_define_required(name, Integer, default=0) for name in ("done", "total", "tries")),
    _define_required("message", default=""),
    *_define_authorship(),
)
exercises = _define_table(
    "exercises",
    _define_required("title"),
    _define_required("closed", Boolean, default=False),
    *_define_authorship(),
)
exercise_items = _define_table(
    "exercise_items",
    _define_foreign_key("exercise_id", "exercises", index=True),
    _define_foreign_key("proposal_id", "proposals"),
)
exercise_answers = _define_table(
    "exercise_answers",
    _define_foreign_key("item_id", "exercise_items"),
    _define_foreign_key("user_id", "users"),
    _define_required("grade"),
    UniqueConstraint("item_id", "user_id"),
)
models = _define_table(
    "models",
    *_define_texts("task digest card"),
    _define_nullable("comparison"),
    *_define_authorship(),
)
activations = _define_table(
    "activations",
    _define_required("task", index=True),
    _define_foreign_key("model_id", "models", required=False),
    _define_nullable("previous_id", Integer),
    *_define_authorship(),
)
audit = _define_table(
    "audit",
    *_define_authorship(),
    _define_required("action"),
    _define_nullable("patient_id", Integer),
    *_define_texts("subject changes reason"),
    _define_nullable("model"),
    Index(None, "patient_id", "id"),
    Index(None, "by", "id"),
)
