"""The commands that administer a server: its dashboard, reports, database, logins and tokens."""

import gc
import os
import sys
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Dict, Iterator, Optional

import typer

from edge_reid.cli.common import check_output_paths, install_stop_handler, require_server_dependencies
from edge_reid.cli.options import MATCHER_CONFIG_OPTION
from edge_reid.errors import EdgeReidError
from edge_reid.utils import systemd

if TYPE_CHECKING:
    from edge_reid.dashboard.context import DashboardContext
    from edge_reid.operations.settings_cache import SettingsCache

_SQLITE_FILE_SUFFIXES = ("", "-wal", "-shm")


def dashboard(
    config: Path = MATCHER_CONFIG_OPTION, settings_fd: Optional[int] = typer.Option(None, hidden=True)
) -> None:
    """Serve the pages and the API without a matcher. `matcher` starts this automatically."""
    systemd.configure_journald_logging()
    require_server_dependencies("this command")
    from edge_reid.operations import supervisor
    from edge_reid.operations.settings_cache import SettingsCache

    settings_cache = None if settings_fd is None else SettingsCache(settings_fd)  # only the matcher's child has one
    if settings_cache:
        supervisor.lower_priority()
    with open_context(config, create=True, settings_cache=settings_cache) as context:
        from edge_reid.dashboard.server import DashboardServer

        server = DashboardServer(context)
        gc.freeze()  # otherwise a full garbage collection scans every module, and delays a response
        install_stop_handler(server.stop)
        if settings_cache:
            supervisor.stop_when_stdin_closes(server.stop)
        server.run()
    if server.needs_restart:
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def report(
    period: Optional[str] = typer.Argument(None, help="A day (2027-03-28) or a month (2027-03). Default: yesterday."),
    config: Path = MATCHER_CONFIG_OPTION,
    to: Optional[str] = typer.Option(None, metavar="DAY", help="The last day or month of a longer period."),
    queue: Optional[str] = typer.Option(None, metavar="NAME", help="Report on one queue. Default: all."),
    out: Optional[Path] = typer.Option(None, metavar="FILE", help="The file to write. Default: report-PERIOD.html."),
) -> None:
    """Write a service-level report, as one printable HTML file."""
    with open_context(config) as context:
        from edge_reid.dashboard.web.report import render_report
        from edge_reid.operations.queries.time_ranges import BoundNames

        today = context.get_local_date()
        start_text = period or to or str(today - timedelta(1))
        time_range = context.parse_time_range(start_text, to or start_text, BoundNames("the period", "--to"))
        if time_range.days[0] > today:
            raise EdgeReidError(f"the period {start_text} has not begun yet")
        end_suffix = f"-to-{to}" if to else ""
        output_path = out or Path(f"report-{start_text}{end_suffix}.html")
        check_output_paths([output_path], [config, context.settings.database])
        queues = context.select_queues(queue, time_range)
        html = render_report(context.engine, queues, time_range, context.title, context.get_time_s())
        output_path.write_text(html, "utf-8")
    print(f"Wrote {output_path}")


def backup(file: Path = typer.Argument(..., help="The backup to write."), config: Path = MATCHER_CONFIG_OPTION) -> None:
    """Copy the history to one file, while the matcher runs. No embedding is copied."""
    with open_context(config) as context:
        from edge_reid.central.db.backup import create_backup

        database_paths = [context.settings.database + suffix for suffix in _SQLITE_FILE_SUFFIXES]
        check_output_paths([file], [config, *database_paths])
        install_stop_handler(_raise_interrupted)
        row_counts = create_backup(context.engine, file)
    print(f"Backed up {_format_row_counts(row_counts)} to {file}")


def restore(
    file: Path = typer.Argument(..., help="A file written by `edge-reid backup`."),
    config: Path = MATCHER_CONFIG_OPTION,
) -> None:
    """Load a backup into a new SQLite or PostgreSQL database."""
    require_server_dependencies("restoring")
    from edge_reid.central.db.backup import restore_backup
    from edge_reid.central.settings import load_settings

    install_stop_handler(_raise_interrupted)
    with _translate_database_errors():
        row_counts = restore_backup(file, load_settings(config).database, config.parent)
    print(f"Restored {_format_row_counts(row_counts)}")


def downgrade(config: Path = MATCHER_CONFIG_OPTION) -> None:
    """Convert the database for release 0.4.0, with every matcher stopped. `rollback` does this itself."""
    require_server_dependencies("downgrading")
    from edge_reid.central.db.downgrade import downgrade_database
    from edge_reid.central.settings import load_settings

    has_changed = downgrade_database(load_settings(config).database)
    print("Converted the database for release 0.4.0" if has_changed else "Nothing to convert")


def login(name: str, config: Path = MATCHER_CONFIG_OPTION) -> None:
    """Add a user's login to the dashboard, or change its password.

    The password is prompted for, or read from a pipe.
    """
    with open_context(config, create=True) as context:
        from edge_reid.dashboard.credentials import add_login

        if sys.stdin.isatty():
            password = typer.prompt("Password", hide_input=True, confirmation_prompt=True)
        else:
            password = sys.stdin.readline().rstrip("\r\n")
        with context.engine.begin() as connection:
            add_login(connection, name, password)
    print(f"{name} can now log in")


def token(
    name: str,
    config: Path = MATCHER_CONFIG_OPTION,
    sign: bool = typer.Option(False, "--sign", help="Make the token valid only for signs."),
) -> None:
    """Print a new read-only token for the API or a sign. It replaces any token of that name."""
    with open_context(config, create=True) as context, context.engine.begin() as connection:
        from edge_reid.dashboard.credentials import add_token

        secret = add_token(connection, name, "sign" if sign else "token")
    print(secret)


def access(
    config: Path = MATCHER_CONFIG_OPTION,
    revoke: Optional[str] = typer.Option(None, metavar="NAME", help="Remove this login or token first."),
) -> None:
    """List the dashboard's logins and tokens, or revoke one."""
    with open_context(config, create=True) as context, context.engine.begin() as connection:
        from edge_reid.dashboard.credentials import list_credentials, revoke_credential

        if revoke is not None:
            revoke_credential(connection, revoke)
        credentials = list_credentials(connection)
    for credential in credentials:
        print(f"{context.get_local_date(credential.created_s)}  {credential.kind:5}  {credential.name}")
    if not credentials:
        print("There are no logins or tokens")


COMMANDS = (dashboard, report, backup, restore, downgrade, login, token, access)


@contextmanager
def open_context(
    config: Path, create: bool = False, settings_cache: Optional["SettingsCache"] = None
) -> Iterator["DashboardContext"]:
    """Yield the server's settings and database. A database error becomes a one-line EdgeReidError."""
    require_server_dependencies("this command")
    from edge_reid.dashboard.context import DashboardContext

    with _translate_database_errors(), closing(
        DashboardContext(config, create=create, settings_cache=settings_cache)
    ) as context:
        yield context


@contextmanager
def _translate_database_errors() -> Iterator[None]:
    """Convert a database driver's exception to a one-line EdgeReidError."""
    from sqlalchemy.exc import DBAPIError

    from edge_reid.central.db.connection import summarise_database_error

    try:
        yield
    except DBAPIError as error:
        raise EdgeReidError(f"the database failed: {summarise_database_error(error)}") from None


def _raise_interrupted() -> None:
    raise EdgeReidError("interrupted, and nothing was changed")


def _format_row_counts(row_counts: Dict[str, int]) -> str:
    return f"{row_counts['journeys']:,} journeys and {row_counts['sightings']:,} crossings"
