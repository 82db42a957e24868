"""Add merged patients and perceptual hashes; rename upload options to match the commands."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

_RENAMED = {"interval_minutes": "interval", "start_hours": "start", "grade_at_hours": "grade_at"}


def upgrade() -> None:
    op.create_table(
        "merges",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("patient_id", sa.Integer, sa.ForeignKey("patients.id"), nullable=False),
        sa.Column("former_id", sa.Integer, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sqlite_autoincrement=True,
    )
    for column in ("patient_id", "former_id", "key"):
        op.create_index(f"ix_merges_{column}", "merges", [column])
    op.create_table(
        "sketches",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("proposal_id", sa.Integer, sa.ForeignKey("proposals.id"), nullable=False),
        sa.Column("bits", sa.Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_media_patient_id", "media", ["patient_id"])
    uploads = sa.table("uploads", sa.column("options", sa.Text))
    for old, new in _RENAMED.items():
        renamed = sa.func.replace(uploads.c.options, f'"{old}":', f'"{new}":')
        op.execute(uploads.update().values(options=renamed))
