"""`python -m edge_reid.operations CONFIG FD`: the matcher's child process when its dashboard is disabled.

It runs the background jobs without a web server, until its standard input closes. FD is the `SettingsCache`'s file.
"""

import logging
import signal
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from edge_reid.central.db.connection import summarise_database_error
from edge_reid.errors import EdgeReidError
from edge_reid.operations.context import OperationsContext
from edge_reid.operations.runner import SETTINGS_POLL_INTERVAL_S, JobRunner
from edge_reid.operations.settings_cache import SettingsCache
from edge_reid.operations.supervisor import lower_priority, stop_when_stdin_closes
from edge_reid.utils.systemd import configure_journald_logging


def run_jobs(config_path: Path, settings_cache: SettingsCache, stop_event: threading.Event) -> None:
    """Run the jobs until `stop_event` is set, or until the settings name another database or broker."""
    with closing(OperationsContext(config_path, settings_cache=settings_cache)) as context:
        initial_endpoints = (context.settings.database, context.settings.effective_broker)
        job_runner = JobRunner(context)
        job_runner.add_job(SETTINGS_POLL_INTERVAL_S, context.reload_settings)
        with job_runner:
            while not stop_event.wait(SETTINGS_POLL_INTERVAL_S):
                if (context.settings.database, context.settings.effective_broker) != initial_endpoints:
                    return


def main() -> None:
    """Run the jobs for the matcher's file that is named on the command line."""
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    logging.getLogger("edge_reid").setLevel(logging.INFO)
    configure_journald_logging()
    lower_priority()
    stop_event = threading.Event()
    stop_when_stdin_closes(stop_event.set)
    # The handler may interrupt this thread while it holds the event's lock, so another thread sets the event.
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=stop_event.set).start())
    try:
        while not stop_event.is_set():
            run_jobs(Path(sys.argv[1]), SettingsCache(int(sys.argv[2])), stop_event)
    except (EdgeReidError, DBAPIError, sqlite3.Error, OSError) as error:  # such as a full disk; the matcher retries
        sys.exit(f"error: {summarise_database_error(error)}")


if __name__ == "__main__":
    main()
