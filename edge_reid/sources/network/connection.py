"""What HTTP and RTSP connections to a camera share: sockets, redirects, and errors that contain no secret."""

from __future__ import annotations

import hashlib
import http.client
import re
import socket
import ssl
import string
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote, urljoin

from edge_reid.errors import EdgeReidError
from edge_reid.utils.urls import Url, get_port, is_same_origin, parse_url

TIMEOUT_S = 5.0
MAX_REDIRECT_COUNT = 5
NETWORK_ERRORS = (OSError, UnicodeError, http.client.HTTPException)
TLS_SCHEMES = ("https", "rtsps")

_FINGERPRINT_PATTERN = re.compile(r"#sha256=([0-9a-f]{64})\Z", re.IGNORECASE)


class StreamError(Exception):
    """A camera's stream cannot be read now. The message is the reason, and contains no secret."""


def describe_network_error(error: Exception) -> str:
    """Return the reason for one of NETWORK_ERRORS. A library's own message could quote the request."""
    if isinstance(error, socket.timeout):
        return f"timed out after {TIMEOUT_S:g} s"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    if isinstance(error, OSError):
        return error.strerror or "the connection was closed"
    return "its host name is invalid" if isinstance(error, UnicodeError) else "its response is invalid"


def describe_status(status: int, url: Url, first_url: Url) -> str:
    """Return the reason for the error `status` from `url`, which redirects from `first_url` may have led to."""
    if status != http.HTTPStatus.UNAUTHORIZED:
        return f"it responded with status {status}" + (
            ": check the path" if status == http.HTTPStatus.NOT_FOUND else ""
        )
    if not is_same_origin(url, first_url):
        return f"it redirects to {url.origin}, which requires a password: use that address as the source"
    return "it requires a user name and password" if url.user_info is None else "it rejected the user name or password"


def encode_target(url: Url) -> str:
    """Return the path and query of `url` for a request line: spaces, control and non-ASCII characters are encoded."""
    return quote(url.target, safe=string.punctuation, errors="surrogateescape")


def resolve_redirect(url: Url, location: str) -> Url:
    """Return the target of a redirect from `url`. It has the credentials of `url` only if it has the same origin."""
    try:
        if "://" not in location:
            location = url.origin + urljoin(url.target or "/", location)
        new_url = parse_url(location)
    except (EdgeReidError, ValueError):
        raise StreamError("it redirects to an invalid URL") from None
    if new_url.scheme not in (url.scheme, f"{url.scheme}s"):
        raise StreamError("it redirects to another protocol, or from TLS to an unencrypted connection")
    return replace(new_url, user_info=url.user_info) if is_same_origin(url, new_url) else new_url


def split_fingerprint(url: Url) -> tuple[Url, str | None]:
    """Return `url` without its final `#sha256=HEX`, and that certificate fingerprint if it has one."""
    match = _FINGERPRINT_PATTERN.search(url.target)
    return (replace(url, target=url.target[: match.start()]), match[1].lower()) if match else (url, None)


def open_socket(url: Url, fingerprint: str | None) -> socket.socket:
    """Connect to `url`. With TLS, the certificate must have the SHA-256 `fingerprint`, or without one be trusted."""
    if url.scheme not in TLS_SCHEMES:
        return _open_tcp_socket(url)
    host = url.host.strip("[]")
    if fingerprint is None:
        with suppress(ssl.SSLCertVerificationError):  # a second connection then reads the fingerprint, for the error
            return ssl.create_default_context().wrap_socket(_open_tcp_socket(url), server_hostname=host)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    tls_socket = context.wrap_socket(_open_tcp_socket(url), server_hostname=host)
    actual_fingerprint = hashlib.sha256(tls_socket.getpeercert(binary_form=True) or b"").hexdigest()
    if actual_fingerprint == fingerprint:
        return tls_socket
    tls_socket.close()
    problem = "is not trusted" if fingerprint is None else "has changed"
    raise StreamError(
        f"its certificate {problem}: if it is the camera's, end the URL with #sha256={actual_fingerprint}"
    )


def _open_tcp_socket(url: Url) -> socket.socket:
    return socket.create_connection((url.host.strip("[]"), get_port(url)), TIMEOUT_S)
