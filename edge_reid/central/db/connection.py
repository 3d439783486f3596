"""Opens the central database, on SQLite or PostgreSQL, and migrates it to the current schema."""

import sqlite3
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import QueuePool

from edge_reid.central.db.set_aside import restore_set_aside_rows
from edge_reid.central.db.urls import parse_database_url
from edge_reid.errors import ConfigurationError, DatabaseUnavailableError, EdgeReidError
from edge_reid.utils import sqlite

_APPLICATION_ID = 0x45524442  # "ERDB"
_FORMAT_VERSION = 4
_MIGRATION_LOCK_ID = _APPLICATION_ID
_POSTGRESQL_TIMEOUTS = {
    "connect_timeout": "5",
    "tcp_user_timeout": "15000",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
}


def is_database_url(database: str | Path) -> bool:
    """Return whether `database` is a URL rather than the path of an SQLite file."""
    return "://" in str(database)


def describe_database(database: str | Path) -> str:
    """Return the path, or the name and host in a URL, for use in messages."""
    if not is_database_url(database):
        return str(database)
    url = parse_database_url(str(database))
    port = f" port {url.port}" if url.port else ""
    return f"PostgreSQL database {url.database or '(default)'} on {url.host or 'the default host'}{port}"


def summarise_database_error(error: Exception) -> str:
    """Return the first line of the driver's message, which excludes the statement and its parameters."""
    original_error = error.orig if isinstance(error, DBAPIError) else error
    return str(original_error).strip().partition("\n")[0]


def open_database(database: str | Path, migrate: bool = True, display_name: str | None = None) -> sa.Engine:
    """Return an SQLAlchemy engine for an SQLite file or a postgresql:// URL.

    If `migrate` is False, the database must exist and be up to date. Error messages call the database `display_name`,
    if that is given.
    """
    name = display_name or describe_database(database)
    if not (migrate or is_database_url(database) or Path(database).exists()):
        raise DatabaseUnavailableError(f"{name} does not exist yet: start the matcher, which creates it")
    engine = create_engine(database, name)
    try:
        with engine.begin() as connection:
            _ensure_current_schema(connection, name, migrate)
    except DBAPIError as error:
        engine.dispose()
        raise DatabaseUnavailableError(f"cannot use {name}: {summarise_database_error(error)}") from None
    except EdgeReidError as error:
        engine.dispose()
        if isinstance(error.__context__, sqlite3.Error):  # a damaged file, which no edit of the settings repairs
            raise DatabaseUnavailableError(str(error)) from None
        raise
    return engine


def create_engine(database: str | Path, display_name: str) -> sa.Engine:
    """Return an engine for `database`, without connecting to it or checking its schema."""
    if is_database_url(database):
        return _create_postgresql_engine(str(database))
    return _create_sqlite_engine(Path(database), display_name)


def _create_postgresql_engine(text: str) -> sa.Engine:
    try:
        from psycopg import pq
    except ImportError:
        raise ConfigurationError("the PostgreSQL driver is not installed: pip install 'psycopg[binary]'") from None
    url = parse_database_url(text)
    # The driver would name an unknown parameter, which may be the end of a password.
    if not url.query.keys() <= {option.keyword.decode() for option in pq.Conninfo.get_defaults()}:
        raise ConfigurationError("`database` has a parameter that libpq does not know: write & in a password as %26")
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL_TIMEOUTS, **url.query})
    return sa.create_engine(url, pool_pre_ping=True, hide_parameters=True)


def _create_sqlite_engine(path: Path, display_name: str) -> sa.Engine:
    return sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        creator=lambda: sqlite.open_database(path, _APPLICATION_ID, _FORMAT_VERSION, display_name=display_name),
        poolclass=QueuePool,
        hide_parameters=True,
    )


def _ensure_current_schema(connection: sa.Connection, display_name: str, migrate: bool) -> None:
    """Apply any pending migrations in the current transaction, under a lock that excludes other processes."""
    config = make_alembic_config(connection)
    scripts = ScriptDirectory.from_config(config)
    revision = MigrationContext.configure(connection).get_current_revision()
    if revision == scripts.get_current_head():
        return
    if revision and revision not in {script.revision for script in scripts.walk_revisions()}:
        raise ConfigurationError(f"cannot use {display_name}: a newer edge-reid wrote it; upgrade this one")
    if not migrate:
        raise DatabaseUnavailableError(f"{display_name} is not up to date: start this release's matcher on it first")
    lock_for_migration(connection)
    command.upgrade(config, "head")
    restore_set_aside_rows(connection)


def make_alembic_config(connection: sa.Connection) -> Config:
    """Return the configuration that runs the migrations in the current transaction of `connection`."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "edge_reid.central.db:migrations")
    return config


def lock_for_migration(connection: sa.Connection) -> None:
    """Exclude other processes' migrations until the current transaction ends."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK_ID)))
