"""The `[broker]` table of a node's or a matcher's file, and validation of hosts and ports."""

import ipaddress
from datetime import datetime
from pathlib import Path
from typing import Optional, Tuple

from edge_reid.config import Settings

PLAIN_PORT = 1883
TLS_PORT = 8883


class BrokerSettings(Settings, frozen=True):
    """How to connect to the broker. Embeddings are personal data, so a remote broker requires TLS and credentials."""

    host: str = "127.0.0.1"
    port: Optional[int] = None
    ca_file: Optional[Path] = None  # the CA of the broker's certificate; by default the system's CAs
    username: Optional[str] = None
    password_file: Optional[Path] = None
    ca: Optional[str] = None  # as `ca_file`, but the PEM text itself
    identity: Optional[str] = None  # this client's private key and certificate, in PEM
    expires: Optional[datetime] = None  # the expiry time of that certificate

    def __post_init__(self) -> None:
        if self.port is not None:
            check_port("port", self.port)
        check_host("host", self.host)
        if self.password_file and not self.username:
            raise ValueError("password_file needs a username")
        if not (is_loopback(self.host) or self.identity or self.password_file):
            raise ValueError(
                f"host {self.host} is not loopback, so it needs credentials: use a file from `edge-reid enrol`, "
                "or set username and password_file"
            )

    def __repr__(self) -> str:
        """Omit the private key."""
        return f"BrokerSettings({self.host!r}, {self.port})"

    @property
    def address(self) -> Tuple[str, int]:
        """The host, and the port or its default."""
        default_port = TLS_PORT if self.uses_tls else PLAIN_PORT
        return self.host, self.port or default_port

    @property
    def uses_tls(self) -> bool:
        """Whether the broker is remote or any certificate is configured."""
        return bool(self.ca_file or self.ca or self.identity) or not is_loopback(self.host)


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or `localhost`, without a DNS lookup."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_port(key: str, port: int) -> None:
    """Raise ValueError unless `port`, the value of setting `key`, is a TCP port number."""
    if not 0 < port < 65536:
        raise ValueError(f"{key} is {port}: it must be 1 to 65535")


def check_host(key: str, host: str) -> None:
    """Raise ValueError unless `host`, the value of setting `key`, is a host name or an IP address.

    The message omits the value, which may be a URL with a password.
    """
    if not host or set(host) & set("/@ ") or host.count(":") == 1:
        raise ValueError(f"{key} must be a bare name or address, without a scheme, user or port")
    host.encode("idna")  # raises UnicodeError, a ValueError, for a name that is invalid in DNS
