"""Alembic's scripts. Each revision is a format version of the database."""
