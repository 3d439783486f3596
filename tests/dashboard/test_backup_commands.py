"""The `backup` and `restore` commands."""

import os
import shutil
import socket
import time
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa

from benchmarks.support.servers import fetch_rows
from edge_reid.central.db import backup, dashboard_tables, tables
from edge_reid.dashboard import credentials
from edge_reid.errors import EdgeReidError
from edge_reid.operations.context import OperationsContext
from tests.dashboard.helpers import (
    EMBEDDING,
    NOON_S,
    insert_blind_interval,
    insert_journeys,
    upsert_row,
    write_matcher_config,
)

FORMAT_1_DATABASE = Path(__file__).parents[1] / "data/format_1/centre-1.db"


def read_backed_up_rows(context):
    with context.engine.connect() as connection:
        return {table.name: sorted(map(str, connection.execute(table.select()))) for table in backup.BACKUP_TABLES}


def populate_database(context):
    insert_journeys(context, "security", [(NOON_S + offset_s, 100) for offset_s in range(5)])
    insert_blind_interval(context, "door", NOON_S, None)
    upsert_row(context, tables.orders, camera="door", line=[1, 2, 3, 4])
    upsert_row(context, tables.open_sightings, queue="security", sighting=1, embedding=EMBEDDING)
    upsert_row(context, tables.snapshots, queue="security", part="likeness", data=EMBEDDING)
    with context.engine.begin() as connection:
        credentials.add_token(connection, "hall", "sign")


def test_backup_tables_omit_only_private_or_derived_data():
    all_names = {*tables.metadata.tables, *dashboard_tables.metadata.tables}
    omitted_names = all_names - {table.name for table in backup.BACKUP_TABLES}
    private_names = {"open_sightings", "snapshots"}
    transient_names = {"figures", "cameras", "matchers", "leases", "duty", "counted_boots", "legacy_sources"}
    cache_names = {"packed_days", "changed_days"}
    assert omitted_names == private_names | transient_names | cache_names


def test_backup_tables_have_no_binary_column_except_archived_totals():
    columns = [column for table in backup.BACKUP_TABLES for column in table.c]
    assert [str(column) for column in columns if isinstance(column.type, sa.LargeBinary)] == ["archived_days.data"]


def test_backup_round_trip_through_postgresql_preserves_rows_without_embeddings(tmp_path, postgres, invoke_command):
    source_config = write_matcher_config(tmp_path, name="source.toml")
    postgres_config = write_matcher_config(tmp_path, f'database = "{postgres}"', name="postgres.toml")
    restored_config = write_matcher_config(tmp_path, 'database = "restored.db"', name="restored.toml")
    backup_path = tmp_path / "backup.db"
    restored_database = str(tmp_path / "restored.db")

    # From SQLite to a backup.
    with closing(OperationsContext(source_config)) as context:
        populate_database(context)
        expected_rows = read_backed_up_rows(context)
        assert "5 journeys and 10 crossings" in invoke_command("backup", backup_path, "--config", source_config)
    assert EMBEDDING not in backup_path.read_bytes()
    assert backup_path.stat().st_mode & 0o077 == 0

    # To PostgreSQL, and from there to a new backup.
    assert "Restored 5 journeys" in invoke_command("restore", backup_path, "--config", postgres_config)
    with closing(OperationsContext(postgres_config)) as context:
        assert read_backed_up_rows(context) == expected_rows
        backup.create_backup(context.engine, backup_path)
        # New ids continue from the restored ones, and the triggers are enabled again.
        insert_journeys(context, "security", [(NOON_S + 9, 100)])
        with context.engine.connect() as connection:
            assert connection.execute(dashboard_tables.changed_days.select()).all()

    # An invalid file is rejected, and leaves the target usable.
    truncated_path = tmp_path / "truncated.db"
    truncated_path.write_bytes(backup_path.read_bytes()[:30_000])
    for invalid_path, expected_error in (truncated_path, "truncated.db"), (source_config, "not a backup"):
        with pytest.raises(EdgeReidError, match=expected_error):
            backup.restore_backup(invalid_path, restored_database, tmp_path)

    # Back to SQLite, which accepts only one restore.
    backup.restore_backup(backup_path, restored_database, tmp_path)
    with pytest.raises(EdgeReidError, match="already holds"):
        backup.restore_backup(backup_path, restored_database, tmp_path)
    with closing(OperationsContext(restored_config)) as context:
        assert read_backed_up_rows(context) == expected_rows
    assert len(fetch_rows(restored_database, "SELECT 1 FROM sqlite_master WHERE type = 'trigger'")) == 12
    assert not list(tmp_path.glob(".*"))


def test_restore_is_refused_until_the_matcher_stops(tmp_path):
    database = str(tmp_path / "new.db")
    with closing(OperationsContext(write_matcher_config(tmp_path, 'database = "new.db"'))) as context:
        matcher_row = {"id": "a", "host": socket.gethostname(), "pid": os.getpid(), "started_s": 0}
        upsert_row(context, tables.matchers, **matcher_row, renewed_s=time.time())
        with pytest.raises(EdgeReidError, match="stop every matcher first"):
            backup.restore_backup(FORMAT_1_DATABASE, database, tmp_path)
        assert not fetch_rows(database, "SELECT 1 FROM sightings")
        upsert_row(context, tables.matchers, **matcher_row, renewed_s=0)
    assert backup.restore_backup(FORMAT_1_DATABASE, database, tmp_path)["sightings"] > 0


def test_backup_of_format_1_database_restores_everything_except_sessions(tmp_path, invoke_command):
    shutil.copy(FORMAT_1_DATABASE, tmp_path / "old.db")
    old_config = write_matcher_config(tmp_path, 'database = "old.db"', name="old.toml")
    new_config = write_matcher_config(tmp_path, 'database = "new.db"', name="new.toml")
    backup_path = tmp_path / "backup.db"
    with closing(OperationsContext(old_config)) as context:
        expected_rows = read_backed_up_rows(context)
        session = {"digest": "a-live-session", "name": "ann", "kind": "session", "created_s": 0}
        upsert_row(context, dashboard_tables.credentials, **session)

    invoke_command("backup", backup_path, "--config", old_config)
    invoke_command("restore", backup_path, "--config", new_config)
    assert b"a-live-session" not in backup_path.read_bytes()
    assert fetch_rows(tmp_path / "new.db", "SELECT 1 FROM sightings")
    with closing(OperationsContext(new_config)) as context:
        assert read_backed_up_rows(context) == expected_rows
