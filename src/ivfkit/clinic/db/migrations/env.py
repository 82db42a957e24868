"""Run the migrations on the connection passed by `database.migrate_schema`."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
