"""Returns the central database to the format of release 0.4.0, for a rollback.

The history in tables that 0.4.0 lacks is set aside, and the next migration restores it.
"""

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.runtime.migration import MigrationContext
from sqlalchemy.exc import DBAPIError

from edge_reid.central.db import tables
from edge_reid.central.db.connection import (
    create_engine,
    describe_database,
    is_database_url,
    lock_for_migration,
    make_alembic_config,
    summarise_database_error,
)
from edge_reid.central.db.dashboard_tables import changed_days, packed_days
from edge_reid.central.db.repository import SnapshotPart
from edge_reid.central.db.set_aside import set_rows_aside
from edge_reid.central.leases import check_no_matcher_runs
from edge_reid.errors import DatabaseUnavailableError, EdgeReidError

_TARGET_REVISION = "0003"


def downgrade_database(database: str, check_only: bool = False) -> bool:
    """Convert `database` in one transaction, and return whether it had a newer format.

    Raise EdgeReidError if release 0.4.0 would misread it, or a matcher is using it. With `check_only`, nothing is
    changed, and matchers may be running.
    """
    if not is_database_url(database) and not Path(database).exists():
        return False
    name = describe_database(database)
    engine = create_engine(database, name)
    try:
        with engine.begin() as connection:
            revision = MigrationContext.configure(connection).get_current_revision()
            if revision is None or revision <= _TARGET_REVISION:
                return False
            if not check_only:
                lock_for_migration(connection)
            _check_is_convertible(connection)
            if not check_only:
                check_no_matcher_runs(connection)
                set_rows_aside(connection)
                _delete_derived_rows(connection)
                command.downgrade(make_alembic_config(connection), _TARGET_REVISION)
    except DBAPIError as error:
        raise DatabaseUnavailableError(f"cannot convert {name}: {summarise_database_error(error)}") from None
    finally:
        engine.dispose()
    return True


def _check_is_convertible(connection: sa.Connection) -> None:
    lines = tables.camera_lines.c
    orders = tables.orders.c
    names = set(connection.scalars(sa.select(lines.camera).where(lines.line != "")))
    names.update(row.camera for row in connection.execute(sa.select(orders.camera, orders.lines)) if row.lines)
    if names:
        raise EdgeReidError(f"release 0.4.0 would merge the named lines of {', '.join(sorted(names))}")
    is_only_on_node = orders.keep_source & orders.camera.not_in(sa.select(tables.legacy_sources.c.camera))
    if cameras := connection.scalars(sa.select(orders.camera).where(is_only_on_node)).all():
        raise EdgeReidError(
            f"release 0.4.0 would discard the remote source of {', '.join(cameras)}: "
            "enrol each with that --source, install its file, and run `edge-reid camera NAME --reset`"
        )


def _delete_derived_rows(connection: sa.Connection) -> None:
    """Delete what release 0.4.0 cannot read and can rebuild. It restores its queues from the open sightings."""
    for table in packed_days, changed_days, tables.figures:
        connection.execute(table.delete())
    connection.execute(tables.snapshots.delete().filter_by(part=SnapshotPart.QUEUE_STATE.value))
