"""The creation, migration and rejection of outbox files."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks.support.servers import fetch_rows
from edge_reid import EdgeReidError
from edge_reid.node.outbox.store import Outbox
from tests.node.helpers import open_outbox, read_entries

DATA_DIRECTORY = Path(__file__).parents[2] / "data"


def describe_schema(path):
    queries = [
        "PRAGMA application_id",
        "PRAGMA user_version",
        "PRAGMA table_info(outbox)",
        "PRAGMA table_info(clocks)",
        "SELECT name, tbl_name, sql FROM sqlite_master WHERE type != 'table' ORDER BY name",
        "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name",
    ]
    return {query: fetch_rows(path, query) for query in queries}


def execute_statement(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(statement)


def assert_rejected_unmodified(path, expected_message):
    original_bytes = path.read_bytes()
    with pytest.raises(EdgeReidError, match=expected_message):
        Outbox(path)
    assert path.read_bytes() == original_bytes


def test_format_1_outbox_keeps_every_entry(outbox_path):
    shutil.copy(DATA_DIRECTORY / "format_1/outbox-1.db", outbox_path)
    expected = [(300 + 10 * index, 64) for index in range(6)]
    for _ in range(2):
        with open_outbox(outbox_path) as outbox:
            assert outbox.expire_embeddings() == 0
            assert all(is_ready for _, is_ready in outbox.read_oldest(9))
            assert [(entry.time_s, len(entry.embedding)) for entry in read_entries(outbox)] == expected


@pytest.mark.parametrize("released_name", ["format_1/outbox-1.db", "release_0_4_0/node/door-outbox.db"])
def test_new_outbox_has_the_schema_of_a_released_one(released_name, outbox_path, tmp_path):
    released_path = Path(shutil.copy(DATA_DIRECTORY / released_name, tmp_path))
    Outbox(released_path).close()
    Outbox(outbox_path).close()
    assert describe_schema(outbox_path) == describe_schema(released_path)


def test_text_file_is_rejected_unmodified(outbox_path):
    outbox_path.write_text("This is a text file, and not a database.\n" * 10)
    assert_rejected_unmodified(outbox_path, "not a database")


def test_other_database_is_rejected_unmodified(outbox_path):
    execute_statement(outbox_path, "CREATE TABLE other (x)")
    assert_rejected_unmodified(outbox_path, "another kind")


def test_newer_format_is_rejected_unmodified(outbox_path):
    Outbox(outbox_path).close()
    execute_statement(outbox_path, "PRAGMA user_version = 99")
    assert_rejected_unmodified(outbox_path, "newer edge-reid")
