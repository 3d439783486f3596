"""Times HTTP requests to a local dashboard, with a client that adds little overhead."""

from __future__ import annotations

import time
from contextlib import closing
from http.client import HTTPConnection


def open_http_connection(port: int) -> closing[HTTPConnection]:
    """Return a context manager for a keep-alive connection to `port` on loopback."""
    return closing(HTTPConnection("127.0.0.1", port))


def time_request(connection: HTTPConnection, path: str) -> float:
    """GET `path`, check that the status is 200, and return the seconds until the whole body had arrived."""
    started_at = time.perf_counter()
    connection.request("GET", path, headers={"Accept-Encoding": "gzip"})
    response = connection.getresponse()
    body = response.read()
    assert response.status == 200, f"GET {path} returned status {response.status}: {body!r}"
    return time.perf_counter() - started_at
