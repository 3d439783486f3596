"""Health reports, online status and remote configuration on the server."""

import time

import pytest

from edge_reid.central.db import tables
from edge_reid.central.db.rows import build_camera_row
from edge_reid.messaging.messages import HealthReport, LastWill, RemoteConfig
from tests.central.helpers import create_ingestor, deliver_messages, fetch_rows_from_store

REPORT = HealthReport(
    "exit",
    "boot",
    7,
    fps=15,
    line=(1, 2, 3, 40),
    drawing="d",
    knocked=True,
    certificate_expires_s=time.time() + 9.5 * 86400,
)


def refresh_and_read_camera(ingestor, store, columns, now=0):
    with store.transaction():
        ingestor.refresh_cameras(now)
    [row] = fetch_rows_from_store(store, f"SELECT {columns} FROM cameras")
    return row


def test_health_report_with_pending_line_is_stored_and_adopted_once(store, caplog):
    ingestor = create_ingestor(store)
    [(_, first_reply)] = deliver_messages(ingestor, REPORT)
    assert first_reply.remote_config == RemoteConfig((1, 2, 3, 40), drawing="d")
    assert first_reply.reply_sent_s == pytest.approx(time.time(), abs=30)

    with store.transaction():
        store.connection.exec_driver_sql("UPDATE orders SET line = '[5, 6, 7, 80]'")
    assert refresh_and_read_camera(ingestor, store, "online, fps, knocked") == (True, 15, True)
    [(_, second_reply)] = deliver_messages(ingestor, REPORT)
    assert second_reply.remote_config.line == (5, 6, 7, 80)
    assert caplog.text.count("expires in 10 days") == 1
    assert caplog.text.count("has been moved") == 1


def test_online_status_follows_last_will_and_timeout(store):
    ingestor = create_ingestor(store)
    steps = [
        (REPORT, True),
        (LastWill("exit", "earlier-boot"), True),
        (LastWill("exit", "boot"), False),
        (REPORT, True),
    ]
    for message, expected_online in steps:
        deliver_messages(ingestor, message)
        assert refresh_and_read_camera(ingestor, store, "online") == (expected_online,)
    assert refresh_and_read_camera(ingestor, store, "online", now=60) == (False,)


def test_camera_row_with_report_sets_every_column():
    assert set(build_camera_row("exit", True, 0, REPORT)) == set(tables.cameras.c.keys()) - {"clone_boots"}
