"""Runs the migrations for Alembic, in the transaction that `open_database` has begun."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
