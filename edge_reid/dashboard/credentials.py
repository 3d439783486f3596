"""Logins, sessions and tokens. The database stores only their digests."""

import hashlib
import hmac
import secrets
import time
import unicodedata
from typing import Literal, NamedTuple

import sqlalchemy as sa

from edge_reid.central.db.dashboard_tables import SESSION_LIFETIME_S, credentials
from edge_reid.errors import EdgeReidError

TokenKind = Literal["token", "sign"]
"""A `token` can read everything, and a `sign` token only the signs."""
CredentialKind = Literal["login", "session"] | TokenKind

_MIN_PASSWORD_LENGTH = 8
_MAX_PASSWORD_LENGTH = 256
_MAX_NAME_LENGTH = 64
_SALT_BYTES = 16
_SECRET_BYTES = 24

# Stored digests do not record these parameters, so changing one invalidates every password.
_SCRYPT_COST = 2**14
_SCRYPT_BLOCK_SIZE = 8
_SCRYPT_PARALLELISM = 5


class CredentialSummary(NamedTuple):
    """A login or a token, without its digest."""

    name: str
    kind: str
    created_s: float


def add_login(connection: sa.Connection, name: str, password: str) -> None:
    """Add a login. If it exists, change its password and end its sessions."""
    if not _MIN_PASSWORD_LENGTH <= len(password) <= _MAX_PASSWORD_LENGTH:
        raise EdgeReidError(f"a password must have {_MIN_PASSWORD_LENGTH} to {_MAX_PASSWORD_LENGTH} characters")
    _reserve_name(connection, name, "login")
    _insert_credential(connection, _hash_password(password, secrets.token_hex(_SALT_BYTES)), name, "login")


def add_token(connection: sa.Connection, name: str, kind: TokenKind) -> str:
    """Add or replace the token `name`, and return its secret."""
    _reserve_name(connection, name, kind)
    return _issue_secret(connection, name, kind)


def revoke_credential(connection: sa.Connection, name: str) -> None:
    """Delete the token `name`, or the login `name` with its sessions."""
    if not connection.execute(credentials.delete().filter_by(name=name)).rowcount:
        raise EdgeReidError(f"there is no login or token named {name!r}")


def list_credentials(connection: sa.Connection) -> list[CredentialSummary]:
    """Return the logins and tokens, sorted by name."""
    query = (
        sa.select(credentials.c.name, credentials.c.kind, credentials.c.created_s)
        .where(credentials.c.kind != "session")
        .order_by(credentials.c.name)
    )
    return [CredentialSummary(*row) for row in connection.execute(query)]


def create_session(engine: sa.Engine, name: str, password: str) -> str | None:
    """Verify a login's password and return a new session's secret, or None if the name or password is wrong.

    The password is hashed for an unknown name too, so the response time does not reveal which names exist.
    """
    query = sa.select(credentials.c.name, credentials.c.digest).filter_by(kind="login")
    with engine.connect() as connection:
        digests_by_name = dict(connection.execute(query).all())
    stored_digest = digests_by_name.get(name, "")
    salt, _, _ = stored_digest.partition(":")
    if not hmac.compare_digest(stored_digest, _hash_password(password, salt)):
        return None
    with engine.begin() as connection:
        return _issue_secret(connection, name, "session")


def delete_session(connection: sa.Connection, secret: str) -> None:
    """End the session with this secret, if it exists."""
    connection.execute(credentials.delete().filter_by(digest=hash_secret(secret), kind="session"))


def read_valid_digests(connection: sa.Connection) -> dict[str, str]:
    """Return the kind of every token and unexpired session, by its digest."""
    is_token = credentials.c.kind.in_(["token", "sign"])
    is_live_session = (credentials.c.kind == "session") & (credentials.c.created_s > time.time() - SESSION_LIFETIME_S)
    query = sa.select(credentials.c.digest, credentials.c.kind).where(is_live_session | is_token)
    return dict(connection.execute(query).all())


def hash_secret(secret: str) -> str:
    """Return the digest of a token or session. Those secrets are random, so they need no salt or key stretching."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _hash_password(password: str, salt: str) -> str:
    """Return the stored form of a password: `salt`, a colon, and the scrypt key in hexadecimal."""
    normalised = unicodedata.normalize("NFKC", password).encode(errors="replace")
    key = hashlib.scrypt(normalised, salt=salt.encode(), n=_SCRYPT_COST, r=_SCRYPT_BLOCK_SIZE, p=_SCRYPT_PARALLELISM)
    return f"{salt}:{key.hex()}"


def _reserve_name(connection: sa.Connection, name: str, kind: CredentialKind) -> None:
    """Check that `name` is valid and not used by another kind of credential, and delete its existing rows."""
    if not (0 < len(name) <= _MAX_NAME_LENGTH and name.isprintable() and name == name.strip()):
        raise EdgeReidError(
            f"the name {name!r} must be 1 to {_MAX_NAME_LENGTH} printable characters, with no space at either end"
        )
    conflict_query = sa.select(credentials.c.kind).where(
        credentials.c.name == name, credentials.c.kind.not_in([kind, "session"])
    )
    if conflicting_kind := connection.scalar(conflict_query):
        description = "sign token" if conflicting_kind == "sign" else conflicting_kind
        raise EdgeReidError(f"{name!r} already names a {description}: choose another name")
    connection.execute(credentials.delete().filter_by(name=name))


def _issue_secret(connection: sa.Connection, name: str, kind: CredentialKind) -> str:
    secret = f"er_{secrets.token_urlsafe(_SECRET_BYTES)}"
    _insert_credential(connection, hash_secret(secret), name, kind)
    return secret


def _insert_credential(connection: sa.Connection, digest: str, name: str, kind: CredentialKind) -> None:
    connection.execute(credentials.insert().values(digest=digest, name=name, kind=kind, created_s=time.time()))
