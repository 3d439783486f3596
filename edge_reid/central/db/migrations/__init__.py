"""Alembic migrations for the central database."""
