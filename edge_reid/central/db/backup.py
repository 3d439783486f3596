"""Creates and restores backups. A backup is an SQLite file, whichever database it came from or is restored to."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from edge_reid.central.db import tables
from edge_reid.central.db.bulk_load import bulk_insert, bulk_transaction
from edge_reid.central.db.connection import describe_database, open_database
from edge_reid.central.db.dashboard_tables import (
    alerts,
    archived_days,
    clock_spans,
    credentials,
    first_crossings,
    retention,
)
from edge_reid.central.leases import check_no_matcher_runs
from edge_reid.errors import EdgeReidError

# An allow list, so that no present or future table with embeddings is backed up by default.
BACKUP_TABLES = (
    tables.sightings,
    tables.journeys,
    tables.blind_intervals,
    tables.counting_faults,
    tables.untimed,
    tables.orders,
    tables.refusals,
    tables.progress,
    tables.exclusions,
    tables.queue_periods,
    tables.camera_lines,
    archived_days,
    first_crossings,
    alerts,
    credentials,
    clock_spans,
    retention,
)
_HISTORY_TABLES = (tables.sightings, tables.journeys)
_BATCH_SIZE = 5000
_SQLITE_HEADER = b"SQLite format 3"


def create_backup(source: sa.Engine, path: Path) -> dict[str, int]:
    """Write a consistent backup to `path` while matching continues, and return the row count of each table.

    `path` is replaced only once the backup is complete.
    """
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as directory:
        temporary_path = Path(directory) / path.name
        with _open_engine(temporary_path, str(path)) as target_engine, target_engine.connect() as target:
            target.exec_driver_sql("PRAGMA journal_mode = DELETE")  # gives a single file, written once
            target.commit()
            row_counts = _copy_tables(source, target, BACKUP_TABLES)
        temporary_path.replace(path)
    return row_counts


def restore_backup(path: Path, database: str, temporary_directory: Path) -> dict[str, int]:
    """Load the backup at `path` into `database` in one transaction, and return the row count of each table.

    `database` must have no history and no running matcher. The backup is copied into `temporary_directory`, so that an
    older one can be migrated without modifying it.
    """
    with path.open("rb") as file:
        if file.read(len(_SQLITE_HEADER)) != _SQLITE_HEADER:
            raise EdgeReidError(f"{path} is not a backup made by `edge-reid backup`")
    with tempfile.TemporaryDirectory(dir=temporary_directory, prefix=".restore.") as directory:
        copy_path = Path(shutil.copyfile(path, Path(directory) / path.name))
        with (
            _open_engine(copy_path, str(path)) as source,
            _open_engine(database, describe_database(database)) as target_engine,
            target_engine.connect() as target,
        ):
            if any(target.execute(table.select().limit(1)).first() for table in _HISTORY_TABLES):
                raise EdgeReidError(
                    f"{describe_database(database)} already holds crossings, and nothing was changed: "
                    "stop the matcher, and move that database aside or configure a new one"
                )
            check_no_matcher_runs(target)
            target.rollback()
            # Migrating a backup from release 0.4 can produce legacy sources, on which cameras still depend.
            return _copy_tables(source, target, (*BACKUP_TABLES, tables.legacy_sources))


def _copy_tables(source_engine: sa.Engine, target: sa.Connection, copied_tables: Sequence[sa.Table]) -> dict[str, int]:
    """Replace the contents of `copied_tables` in `target` with one snapshot of the source, except login sessions."""
    row_counts = {}
    with source_engine.connect() as source:
        is_attached = source.dialect.name == target.dialect.name == "sqlite"
        if is_attached:
            target.exec_driver_sql("ATTACH ? AS origin", (source_engine.url.database,))
            target.commit()
        elif source.dialect.name == "sqlite":
            source.exec_driver_sql("BEGIN")
        else:
            source.execution_options(isolation_level="REPEATABLE READ")
        with bulk_transaction(target):
            for table in copied_tables:
                target.execute(table.delete())
                if is_attached:  # with no column list, SQLite copies records and indexes verbatim, twice as fast
                    statement = f"INSERT INTO main.{table} SELECT * FROM origin.{table}"
                    row_counts[table.name] = target.exec_driver_sql(statement).rowcount
                else:
                    row_counts[table.name] = _copy_rows(source, target, table)
            row_counts[credentials.name] -= target.execute(credentials.delete().filter_by(kind="session")).rowcount
    return row_counts


def _copy_rows(source: sa.Connection, target: sa.Connection, table: sa.Table) -> int:
    row_count = 0
    for rows in source.execute(table.select().execution_options(yield_per=_BATCH_SIZE)).partitions():
        if table in _HISTORY_TABLES:
            bulk_insert(target, table, map(tuple, rows))
        else:
            target.execute(table.insert(), [row._asdict() for row in rows])
        row_count += len(rows)
    return row_count


@contextmanager
def _open_engine(database: str | Path, display_name: str) -> Iterator[sa.Engine]:
    engine = open_database(database, display_name=display_name)
    try:
        yield engine
    finally:
        engine.dispose()
