"""Parses PostgreSQL URLs, whose passwords may contain any character. No error message contains part of the URL."""

import re
from urllib.parse import unquote

import sqlalchemy as sa

from edge_reid.errors import ConfigurationError
from edge_reid.utils.urls import MAX_URL_LENGTH, has_url_syntax

_PARAMETER_START = r"[a-z_]+="
# The user info is as short as possible, and the rest contains no @ before its parameters.
_URL_PATTERN = re.compile(
    rf"""postgres(?:ql)?(?:\+\w+)?://
    (?:(?P<user>[^:/?]*?)(?::(?P<password>.*?))?@)??
    (?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<host>[\w.%,-]*))(?::(?P<port>[0-9]{{1,5}}))?
    (?:/(?P<name>[^@?]*))?
    (?:\?(?P<query>{_PARAMETER_START}.*))?""",
    re.VERBOSE | re.DOTALL,
)
_FORMAT_ERROR = "database must be a file's path, or a PostgreSQL URL as in docs/fleet.md"


def check_database_setting(database: str) -> None:
    """Raise ValueError if `database` is an invalid or mistyped URL, which must not be used as a file's name."""
    is_explicit_path = database.startswith(("/", "./", "../")) and "://" not in database
    if is_explicit_path or not ("://" in database or has_url_syntax(database) or "password=" in database.lower()):
        return
    try:
        parse_database_url(database)
    except ConfigurationError as error:
        raise ValueError(str(error)) from None


def parse_database_url(text: str) -> sa.URL:
    """Parse postgresql://USER:PASSWORD@HOST:PORT/NAME?KEY=VALUE, in which percent-encoding is optional."""
    match = _URL_PATTERN.fullmatch(text) if len(text) <= MAX_URL_LENGTH else None
    if not match:
        raise ConfigurationError(_FORMAT_ERROR)
    parameters = re.split(rf"&(?={_PARAMETER_START})", match["query"]) if match["query"] else []
    raw_query = dict(parameter.split("=", 1) for parameter in parameters)
    if any("@" in value for key, value in raw_query.items() if key not in ("user", "password", "sslpassword")):
        raise ConfigurationError("the host of `database` is ambiguous: write ? in its password as %3F, and @ as %40")
    return sa.URL.create(
        "postgresql",
        username=_decode(match["user"]),
        password=_decode(match["password"]),
        host=match["ipv6"] or _decode(match["host"]),
        port=int(match["port"]) if match["port"] else None,
        database=_decode(match["name"]),
        query={key: _decode(value) or "" for key, value in raw_query.items()},
    )


def _decode(text: str | None) -> str | None:
    try:
        return unquote(text, errors="strict") if text else None
    except UnicodeDecodeError:  # its % signs are literal
        return text
