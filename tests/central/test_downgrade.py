"""Converting the central database for release 0.4.0, and migrating it again."""

import os
import shutil
import socket
import time
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa

from edge_reid.central.db import tables
from edge_reid.central.db.backup import BACKUP_TABLES
from edge_reid.central.db.connection import create_engine, open_database
from edge_reid.central.db.dashboard_tables import alerts, archived_days
from edge_reid.central.db.downgrade import downgrade_database
from edge_reid.central.db.store import Store
from edge_reid.errors import EdgeReidError
from tests.central.helpers import create_ingestor, deliver_messages, make_heartbeats, make_steady_traffic, read_waits

RELEASED_DATABASE = Path(__file__).parents[1] / "data/release_0_4_0/central.db"


def describe_schema(database):
    engine = create_engine(database, "database")
    inspector = sa.inspect(engine)
    names = [name for name in inspector.get_table_names() if not name.startswith("set_aside_")]
    schema = {name: [column["name"] for column in inspector.get_columns(name)] for name in names}
    with engine.connect() as connection:
        schema["revision"] = connection.exec_driver_sql("SELECT * FROM alembic_version").scalar()
        if engine.name == "sqlite":
            schema["format"] = connection.exec_driver_sql("PRAGMA user_version").scalar()
            schema["triggers"] = set(connection.exec_driver_sql("SELECT sql FROM sqlite_master WHERE type = 'trigger'"))
    engine.dispose()
    return schema


def read_history(database):
    engine = open_database(database)
    with engine.connect() as connection:
        history = {
            table.name: connection.execute(table.select().order_by(*table.primary_key)).all() for table in BACKUP_TABLES
        }
    engine.dispose()
    return history


def insert_rows(store, rows_by_table):
    with store.transaction():
        for table, row in rows_by_table.items():
            store.connection.execute(table.insert().values(row))


def test_downgrade_database_restores_schema_of_release(tmp_path):
    database = shutil.copy(RELEASED_DATABASE, tmp_path)
    released_schema = describe_schema(database)
    assert not downgrade_database(database)
    open_database(database).dispose()
    assert describe_schema(database) != released_schema
    assert downgrade_database(database)
    assert describe_schema(database) == released_schema


def test_migration_after_downgrade_restores_history_and_waiting_people(store, database):
    deliver_messages(create_ingestor(store), *make_steady_traffic(0, 40), *make_heartbeats(300))
    alert = {"subject": "exit", "message": "", "raised_s": 1, "mqtt_sent": 0, "webhook_sent": 0}
    insert_rows(
        store,
        {
            tables.exclusions: {"queue": "q", "sighting": 1, "role": "entrance", "reason": "staff", "time_s": 0},
            tables.queue_periods: {"queue": "q", "began_s": 5, "settings": "{}"},
            tables.counting_faults: {"id": "a", "camera": "exit", "cause": "x", "began_s": 1, "confirmed_s": 2},
            archived_days: {"source": "journeys", "name": "q", "day": 3, "data": b"\0\1", "checksum": 4},
            alerts: [{**alert, "kind": "camera_blind"}, {**alert, "kind": "camera_moved"}],
        },
    )
    store.close()
    history = read_history(database)
    assert downgrade_database(database)
    assert "exclusions" not in describe_schema(database)

    migrated_history = read_history(database)
    assert migrated_history == history
    with closing(Store(database)) as new_store:
        insert_rows(new_store, {tables.queue_periods: {"queue": "q", "began_s": 6}})
        deliver_messages(create_ingestor(new_store), *make_heartbeats(700))
        assert read_waits(new_store) == [("q", 60)] * 40


@pytest.mark.parametrize(
    "table, row, expected_error",
    [
        (tables.camera_lines, {"camera": "shop", "line": "till"}, "named lines of shop"),
        (tables.orders, {"camera": "shop", "lines": {"till": [1, 0, 1, 90]}}, "named lines of shop"),
        (tables.orders, {"camera": "shop", "keep_source": True}, "remote source of shop"),
        (tables.matchers, {"id": "a", "host": socket.gethostname(), "pid": os.getpid(), "started_s": 0}, "stop every"),
    ],
)
def test_downgrade_database_refuses_without_changes(sqlite_store, table, row, expected_error):
    insert_rows(sqlite_store, {table: {**row, "renewed_s": time.time()} if table is tables.matchers else row})
    schema = describe_schema(sqlite_store.name)
    with pytest.raises(EdgeReidError, match=expected_error):
        downgrade_database(sqlite_store.name)
    assert describe_schema(sqlite_store.name) == schema
