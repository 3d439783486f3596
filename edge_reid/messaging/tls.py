"""Builds TLS contexts from PEM text in a configuration file, and warns of certificates that will soon expire."""

from __future__ import annotations

import logging
import math
import ssl
import time

from edge_reid.config import raise_as_configuration_error, read_config_text
from edge_reid.errors import ConfigurationError
from edge_reid.messaging.broker_settings import BrokerSettings
from edge_reid.utils.files import open_memory_file

log = logging.getLogger(__name__)

_DAY_S = 86400.0
EXPIRY_WARNING_S = 90 * _DAY_S


def load_identity(context: ssl.SSLContext, pem: str) -> None:
    """Load `pem`, a private key and its certificate, into `context`."""
    with open_memory_file() as (file, path):  # `ssl` reads keys only from files
        file.write(pem.encode())
        file.flush()
        try:
            context.load_cert_chain(path, password="")
        except ssl.SSLError:
            raise ConfigurationError("identity is not a private key and its certificate, in PEM") from None


def create_client_context(broker: BrokerSettings) -> ssl.SSLContext:
    """Return a context that verifies the broker's certificate, and presents `broker.identity` if that is set."""
    if broker.ca_file and broker.ca_file.exists():
        with raise_as_configuration_error():
            read_config_text(broker.ca_file)  # OpenSSL has no size limit, and reports any read error as bad content
    try:
        context = ssl.create_default_context(cafile=broker.ca_file, cadata=broker.ca)
    except (OSError, TypeError, ValueError) as error:
        setting = f"ca_file {broker.ca_file}" if broker.ca_file else "ca"
        raise ConfigurationError(f"cannot use {setting}: {getattr(error, 'strerror', None) or error}") from None
    if broker.identity:
        load_identity(context, broker.identity)
    return context


def format_expiry(expires_s: float) -> str:
    """Describe an expiry at Unix time `expires_s`. Return "" if it is more than EXPIRY_WARNING_S away."""
    remaining_s = expires_s - time.time()
    if remaining_s > EXPIRY_WARNING_S:
        return ""
    if remaining_s > 0:
        return f"expires in {math.ceil(remaining_s / _DAY_S)} days"
    return "has expired"


class CertificateExpiryMonitor:
    """Logs a warning once a day for each certificate that has expired or will expire within EXPIRY_WARNING_S."""

    def __init__(self) -> None:
        self._warned_at: dict[str, float] = {}

    def warn_if_expiring(self, description: str, expires_s: float) -> None:
        """Check the certificate that `description` identifies. `expires_s` is Unix time."""
        expiry_text = format_expiry(expires_s)
        if expiry_text and time.monotonic() - self._warned_at.get(description, -math.inf) > _DAY_S:
            self._warned_at[description] = time.monotonic()
            log.warning("%s %s: renew it, as docs/fleet.md describes", description, expiry_text)
