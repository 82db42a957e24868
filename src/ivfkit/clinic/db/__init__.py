"""Database engines, schema, migrations and blob storage."""
