"""Passwords in database URLs, in old nodes' health reports, and in what release 0.4 stored."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_reid.central.db.backup import create_backup, restore_backup
from edge_reid.central.db.connection import describe_database, open_database
from edge_reid.central.db.store import Store
from edge_reid.central.db.urls import parse_database_url
from edge_reid.messaging.messages import HealthReport
from tests.central.helpers import count_rows, create_ingestor, deliver_messages, fetch_rows_from_store

OLD_DATABASE = Path(__file__).parents[1] / "data" / "release_0_4_0" / "central.db"
SOURCE = "rtsp://192.0.2.1/x?user=admin&password=S3cret"
ERROR_MESSAGE = "cannot open rtsp://192.0.2.1/user=admin_password=Tr0uble_channel=1: Connection refused"


@pytest.fixture
def old_database(tmp_path):
    """A database of release 0.4 with passwords in its rows and its free pages."""
    path = Path(shutil.copy(OLD_DATABASE, tmp_path / "old.db"))
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA secure_delete = OFF")
        connection.execute(
            "REPLACE INTO cameras (camera, online, heard_s, trouble) VALUES ('exit', 1, 0, ?)", [ERROR_MESSAGE]
        )
        connection.execute("REPLACE INTO orders (camera, source) VALUES ('exit', ?)", [SOURCE])
        connection.execute("INSERT INTO alerts VALUES (900, 'camera_blind', 'exit', ?, 1, 2, 2, 2)", [ERROR_MESSAGE])
        connection.execute("CREATE TABLE dropped AS SELECT ?", [ERROR_MESSAGE * 5000])
        connection.execute("DROP TABLE dropped")
        connection.commit()
    return path


def read_files(path):
    return b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*"))


def exchange_report(store, ingestor, report):
    """Deliver `report` between two refreshes, and return the remote configuration in the reply."""
    with store.transaction():
        ingestor.refresh_cameras(0)
    [(_, reply)] = deliver_messages(ingestor, report)
    with store.transaction():
        ingestor.refresh_cameras(0)
    store.truncate_wal()
    return reply.remote_config


@given(st.text("ab1@:/?#& +\\'é[]%", min_size=1).filter(lambda text: "%" not in text[:-2]))
def test_database_password_may_contain_any_character(password):
    text = f"postgresql://me:{password}@db.example:5432/site?sslmode=require"
    assert parse_database_url(text).password == password
    assert describe_database(text) == "PostgreSQL database site on db.example port 5432"


@pytest.mark.parametrize("user_info", ["", "me@", "me@example@"])
def test_database_password_parameter_may_contain_at_sign(user_info):
    url = parse_database_url(f"postgresql://{user_info}127.0.0.1:5432/site?password=p@ssword")
    assert (url.host, url.query) == ("127.0.0.1", {"password": "p@ssword"})


def test_health_report_of_old_node_is_scrubbed_on_arrival(store):
    report = HealthReport("exit", "boot", 0, trouble=ERROR_MESSAGE, versions={"edge-reid": "0.4.0"})
    exchange_report(store, create_ingestor(store), report)
    [(message,)] = fetch_rows_from_store(store, "SELECT trouble FROM cameras")
    assert message == "cannot open rtsp://[redacted]: Connection refused"


def test_migration_removes_passwords_from_every_page(old_database):
    with closing(Store(old_database)) as store:
        store.truncate_wal()
        assert b"Tr0uble" not in read_files(old_database)
        assert fetch_rows_from_store(store, "SELECT mqtt_sent FROM alerts WHERE id = 900") == [(1,)]


def test_legacy_source_is_sent_until_node_has_saved_it(old_database):
    with closing(Store(old_database)) as store:
        ingestor = create_ingestor(store)
        assert exchange_report(store, ingestor, HealthReport("exit", "boot", 0)).source == SOURCE
        exchange_report(store, ingestor, HealthReport("exit", "boot", 1, has_kept_source=True))
        config = exchange_report(store, ingestor, HealthReport("exit", "boot", 2, has_kept_source=True))
        assert (config.source, config.keep_source) == (None, True)
        assert b"S3cret" not in read_files(old_database)


def test_restored_old_backup_keeps_legacy_source_out_of_new_backups(old_database, database, tmp_path):
    restore_backup(old_database, database, tmp_path)
    with closing(Store(database)) as store:
        assert count_rows(store, "legacy_sources") == 1
    engine = open_database(database)
    create_backup(engine, tmp_path / "backup.db")
    engine.dispose()
    backup = read_files(tmp_path / "backup.db")
    assert b"S3cret" not in backup
    assert b"Tr0uble" not in backup
