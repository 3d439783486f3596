"""Temporary Mosquitto, RTSP and PostgreSQL servers on loopback, for benchmarks and tests."""

from __future__ import annotations

import os
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Iterator

from benchmarks.support.processes import find_executable, run_process, wait_until
from edge_reid.utils.ports import find_free_port, is_port_listening
from edge_reid.utils.processes import LoggedProcess, run_logged_process


def fetch_rows(database: str | Path, query: str) -> list[tuple]:
    """Run `query` on an SQLite file or a PostgreSQL URL, and return all its rows."""
    if "://" in str(database):
        import psycopg

        with psycopg.connect(str(database)) as postgres_connection:
            return postgres_connection.execute(query).fetchall()
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(query).fetchall()


@contextmanager
def run_mosquitto(directory: Path, port: int, settings: str = "allow_anonymous true\n") -> Iterator[LoggedProcess]:
    """Run Mosquitto in `directory` with `settings` in its configuration, and yield its process once it listens."""
    config_path = directory / "mosquitto.conf"
    config_path.write_text(f"user root\nlistener {port} 127.0.0.1\n{settings}")  # `user` applies only to root
    with run_process([find_executable("mosquitto"), "-c", config_path], directory / "mosquitto.log") as process:
        wait_until(lambda: is_port_listening(port))
        yield process


@contextmanager
def run_rtsp_server(directory: Path) -> Iterator[str]:
    """Run MediaMTX in `directory`, and yield the URL of its one stream."""
    port = find_free_port()
    disabled_protocols = "".join(f"{protocol}: false\n" for protocol in ("rtmp", "hls", "webrtc", "srt"))
    (directory / "server.yml").write_text(
        f"rtspAddress: 127.0.0.1:{port}\nrtspTransports: [tcp]\n{disabled_protocols}paths:\n  cam:\n"
    )
    with run_process([find_executable("mediamtx"), "server.yml"], directory / "server.log"):
        wait_until(lambda: is_port_listening(port))
        yield f"rtsp://127.0.0.1:{port}/cam"


@contextmanager
def run_postgresql(*settings: str) -> Iterator[str]:
    """Run PostgreSQL with `settings` such as "fsync=off", and yield the URL of its empty database."""
    import psycopg

    def is_accepting_connections() -> bool:
        try:
            psycopg.connect(url).close()
        except psycopg.OperationalError:
            assert server.poll() is None, server.read_log()
            return False
        return True

    port = find_free_port()
    url = f"postgresql://edge@127.0.0.1:{port}/postgres"
    with tempfile.TemporaryDirectory() as directory:
        popen_options: dict[str, Any] = {"cwd": directory}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(directory, "nobody")
            popen_options["user"] = "nobody"
        initdb_command = [find_executable("initdb"), "-N", "-Atrust", "-Uedge", "-EUTF8", "--no-locale", "db"]
        subprocess.run(initdb_command, check=True, capture_output=True, **popen_options)
        options = [f"--{setting}" for setting in ("unix_socket_directories=", *settings)]
        command = [find_executable("postgres"), "-Ddb", "-h127.0.0.1", f"-p{port}", *options]
        with run_logged_process(command, Path(directory, "log"), signal.SIGQUIT, **popen_options) as server:
            wait_until(is_accepting_connections)
            yield url
