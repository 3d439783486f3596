"""Requests a camera's HTTP stream. FFmpeg's client is not used, so it never receives the URL."""

from __future__ import annotations

import http.client
from contextlib import closing

from edge_reid.sources.network.authentication import build_authorization, list_credentials
from edge_reid.sources.network.connection import (
    MAX_REDIRECT_COUNT,
    StreamError,
    describe_status,
    encode_target,
    open_socket,
    resolve_redirect,
    split_fingerprint,
)
from edge_reid.utils.urls import Url


def open_http_stream(first_url: Url) -> http.client.HTTPResponse:
    """Return the successful response for `first_url`, or raise StreamError or one of NETWORK_ERRORS."""
    url, fingerprint = split_fingerprint(first_url)
    for _ in range(MAX_REDIRECT_COUNT + 1):
        response = _send_authenticated_request(url, fingerprint)
        if response.status == http.HTTPStatus.OK:
            return response
        response.close()
        if response.status // 100 != 3 or "Location" not in response.headers:
            raise StreamError(describe_status(response.status, url, first_url))
        url = resolve_redirect(url, response.headers["Location"])
    raise StreamError(f"it redirects more than {MAX_REDIRECT_COUNT} times")


def _send_authenticated_request(url: Url, fingerprint: str | None) -> http.client.HTTPResponse:
    target = encode_target(url).replace("#", "%23")
    target = target if target.startswith("/") else f"/{target}"
    response = _send_request(url, target, fingerprint, {})
    for credentials in list_credentials(url.user_info):
        challenges = response.headers.get_all("WWW-Authenticate", [])
        authorization = build_authorization(challenges, credentials, "GET", target)
        if response.status != http.HTTPStatus.UNAUTHORIZED or authorization is None:
            break
        response.close()
        response = _send_request(url, target, fingerprint, {"Authorization": authorization})
    return response


def _send_request(url: Url, target: str, fingerprint: str | None, headers: dict[str, str]) -> http.client.HTTPResponse:
    fields = {"Host": url.origin.partition("://")[2], "User-Agent": "edge-reid", "Connection": "close", **headers}
    request = f"GET {target} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in fields.items()) + "\r\n"
    connection = open_socket(url, fingerprint)
    with closing(connection):  # the response keeps the socket open until it is closed itself
        connection.sendall(request.encode("latin-1"))
        response = http.client.HTTPResponse(connection, method="GET")
        try:
            response.begin()
        except BaseException:
            response.close()
            raise
    return response
