"""The dashboard's TLS certificate, which is reloaded when it is renewed."""

import logging
import math
import ssl
import time
from pathlib import Path

from cryptography import x509

from edge_reid.errors import ConfigurationError
from edge_reid.operations.queries.time_ranges import DAY_S

log = logging.getLogger(__name__)

_EXPIRY_WARNING_S = 21 * DAY_S


class ServerCertificate:
    """Keeps `ssl_context` loaded with the PEM files' current contents. Without `key_file`, `cert_file` holds both."""

    def __init__(self, cert_file: Path, key_file: Path | None) -> None:
        self.ssl_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._cert_file = cert_file
        self._key_file = key_file or cert_file
        self._loaded_pems: tuple[bytes, bytes] | None = None
        self._expires_s = math.inf
        self._warned_at = -math.inf
        self.reload_if_changed()

    @property
    def expiry_warning(self) -> str | None:
        """A warning if the certificate has expired or expires within three weeks, and otherwise None."""
        if self._expires_s - time.time() > _EXPIRY_WARNING_S:
            return None
        expiry_date = time.strftime("%Y-%m-%d", time.gmtime(self._expires_s))
        return f"the dashboard's certificate expires on {expiry_date}: renew it"

    def reload_if_changed(self) -> None:
        """Load the files if their contents changed, and log any expiry warning at most once a day."""
        try:
            self._load_files()
        except ssl.SSLError, ValueError:
            paths = " and ".join(dict.fromkeys([str(self._cert_file), str(self._key_file)]))
            raise ConfigurationError(f"{paths} must hold a certificate and its unencrypted key, in PEM") from None
        except OSError as error:
            raise ConfigurationError(f"cannot read {error.filename}: {error.strerror}") from None
        warning = self.expiry_warning
        if warning and time.monotonic() - self._warned_at > DAY_S:
            self._warned_at = time.monotonic()
            log.warning("%s", warning)

    def _load_files(self) -> None:
        cert_pem = self._cert_file.read_bytes()
        key_pem = self._key_file.read_bytes()
        if (cert_pem, key_pem) == self._loaded_pems:
            return
        # A failed load corrupts a context, so validate the pair on a temporary one first.
        validation_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        validation_context.load_cert_chain(self._cert_file, self._key_file, password="")
        self.ssl_context.load_cert_chain(self._cert_file, self._key_file, password="")
        self._loaded_pems = (cert_pem, key_pem)
        self._expires_s = x509.load_pem_x509_certificate(cert_pem).not_valid_after_utc.timestamp()
