"""The matcher's main loop under bad live edits and damaged files."""

import socket
import threading

import pytest

from benchmarks.support.message_factory import QUEUE_CONFIG
from benchmarks.support.processes import wait_until
from edge_reid.central.daemon import MatcherDaemon
from edge_reid.central.db.store import Store
from edge_reid.errors import DatabaseUnavailableError
from edge_reid.utils.ports import find_free_port


@pytest.mark.parametrize("edited_key", ["database", "embedded_port"])
def test_unusable_live_edit_keeps_previous_settings(edited_key, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("edge_reid.central.daemon._HOUSEKEEPING_INTERVAL_S", 0.05)
    monkeypatch.setattr("edge_reid.central.daemon._RETRY_DELAY_S", 0.05)
    caplog.set_level("INFO", "edge_reid")
    config_path = tmp_path / "matcher.toml"
    port_line = f"embedded_port = {find_free_port()}\n"
    config_path.write_text(port_line + QUEUE_CONFIG)
    daemon = MatcherDaemon(config_path)
    thread = threading.Thread(target=daemon.run)
    thread.start()
    try:
        wait_until(lambda: "matching security" in caplog.text)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            edits = {
                "database": f'database = "matcher.toml"\n{port_line}',
                "embedded_port": f"embedded_port = {listener.getsockname()[1]}\n",
            }
            (tmp_path / "new.toml").write_text(edits[edited_key] + QUEUE_CONFIG)
            (tmp_path / "new.toml").replace(config_path)
            wait_until(lambda: "continuing with the previous settings" in caplog.text)
        config_path.write_text(port_line + QUEUE_CONFIG.replace("security", "renamed"))
        wait_until(lambda: "matching renamed" in caplog.text)
    finally:
        daemon.stop()
        thread.join()


def test_damaged_database_is_not_a_configuration_error(tmp_path):
    (tmp_path / "central.db").write_bytes(bytes(range(256)) * 16)
    with pytest.raises(DatabaseUnavailableError, match="not a database"):
        Store(tmp_path / "central.db")
