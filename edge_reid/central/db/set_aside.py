"""Keeps the rows that release 0.4.0 cannot read in `set_aside_*` tables, from a downgrade to the next upgrade."""

import sqlalchemy as sa

from edge_reid.central.db import tables
from edge_reid.central.db.dashboard_tables import alerts, archived_days, clock_spans, first_crossings, retention

_PREFIX = "set_aside_"
# The condition that selects each table's rows.
_CONDITIONS = {
    tables.counting_faults: "1 = 1",
    tables.exclusions: "1 = 1",
    tables.queue_periods: "1 = 1",
    archived_days: "1 = 1",
    clock_spans: "1 = 1",
    first_crossings: "1 = 1",
    retention: "1 = 1",
    alerts: "kind NOT IN ('target_exceeded', 'camera_blind', 'match_rate_collapsed')",
}


def set_rows_aside(connection: sa.Connection) -> None:
    """Move the rows out of their tables."""
    for table, condition in _CONDITIONS.items():
        connection.exec_driver_sql(f"CREATE TABLE {_PREFIX}{table} AS SELECT * FROM {table} WHERE {condition}")
        connection.exec_driver_sql(f"DELETE FROM {table} WHERE {condition}")


def restore_set_aside_rows(connection: sa.Connection) -> None:
    """Move any rows that were set aside back into their tables, which must be at the latest migration."""
    inspector = sa.inspect(connection)
    if not inspector.has_table(f"{_PREFIX}{alerts}"):
        return
    for table, condition in _CONDITIONS.items():
        columns = ", ".join(f'"{column["name"]}"' for column in inspector.get_columns(f"{_PREFIX}{table}"))
        connection.exec_driver_sql(f"DELETE FROM {table} WHERE {condition}")
        connection.exec_driver_sql(f"INSERT INTO {table} ({columns}) SELECT {columns} FROM {_PREFIX}{table}")
        connection.exec_driver_sql(f"DROP TABLE {_PREFIX}{table}")
    # Release 0.4.0 may have applied `keep_days` meanwhile.
    has_sighting = sa.exists().where(tables.sightings.c.id == tables.exclusions.c.sighting)
    connection.execute(tables.exclusions.delete().where(~has_sighting))
    if connection.dialect.name == "postgresql":  # rows with explicit ids do not advance the sequence
        connection.exec_driver_sql("SELECT setval('queue_periods_id_seq', max(id)) FROM queue_periods")
