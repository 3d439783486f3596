"""Follows a camera's RTSP redirects before FFmpeg connects.

FFmpeg 6.1, which PyAV has on Python 3.8, sends the password to whichever host a redirect names, and has no option to
refuse redirects. So its requests are sent here first, and it gets only the final URL.
"""

from __future__ import annotations

import http.client
import re
import socket
import string
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO, NamedTuple
from urllib.parse import quote

from edge_reid.errors import EdgeReidError
from edge_reid.sources.network.authentication import build_authorization, list_credentials
from edge_reid.sources.network.connection import (
    MAX_REDIRECT_COUNT,
    NETWORK_ERRORS,
    TLS_SCHEMES,
    StreamError,
    describe_status,
    encode_target,
    open_socket,
    resolve_redirect,
)
from edge_reid.utils.urls import Url

_MAX_LINE_BYTES = 4096
_MAX_BODY_BYTES = 65536
_MAX_USER_INFO_LENGTH = 127  # FFmpeg truncates a longer one
_UNENCODED_CHARACTERS = re.sub(r"[@/?#%+]", "", string.punctuation)
_VIDEO_CONTROL_PATTERN = re.compile(r"^m=video(?:(?!^m=).)*?^a=control:[ \t]*([!-~]+)", re.MULTILINE | re.DOTALL)


class _Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: str


def resolve_rtsp_url(first_url: Url, fingerprint: str | None) -> Url:
    """Return the URL for FFmpeg, secrets included, or raise StreamError or one of NETWORK_ERRORS.

    `fingerprint` is as for `open_socket`.
    """
    url = first_url
    if url.user_info is None and url.scheme not in TLS_SCHEMES:
        return _encode_for_ffmpeg(url, None)
    for _ in range(MAX_REDIRECT_COUNT + 1):
        connection = open_socket(url, fingerprint)
        with connection, connection.makefile("rb") as reader:
            session = _Session(url, connection, reader)
            response = session.negotiate_stream()
        if response.status // 100 == 2:
            return _encode_for_ffmpeg(url, session.credentials)
        if response.status // 100 != 3 or "Location" not in response.headers:
            raise StreamError(describe_status(response.status, url, first_url))
        url = resolve_redirect(url, response.headers["Location"])
    raise StreamError(f"it redirects more than {MAX_REDIRECT_COUNT} times")


class _Session:
    """One RTSP connection. `credentials` is the value of USER:PASSWORD that the camera has not rejected."""

    def __init__(self, url: Url, connection: socket.socket, reader: BinaryIO) -> None:
        self._uri = url.origin + encode_target(url)
        self._connection = connection
        self._reader = reader
        self._sequence_number = 0
        self._untried_credentials = list_credentials(url.user_info)
        self.credentials = self._untried_credentials.pop(0) if self._untried_credentials else None
        self._challenges: list[str] = []

    def negotiate_stream(self) -> _Response:
        """Send each request that FFmpeg accepts a redirect for. Return the first redirect or error, or a success."""
        response = self._send_authenticated_request("OPTIONS", self._uri)
        if response.status // 100 != 2:
            return response
        description = self._send_authenticated_request("DESCRIBE", self._uri, "Accept: application/sdp")
        if description.status // 100 != 2:
            return description
        # A camera that refuses this transport may close the connection, and FFmpeg then tries another transport.
        with suppress(*NETWORK_ERRORS):
            transport = "Transport: RTP/AVP/TCP;unicast;interleaved=0-1"
            response = self._send_authenticated_request("SETUP", self._get_video_uri(description), transport)
            if response.status // 100 == 3:
                return response
            if session_match := re.match(r"[!-:<-~]+", response.headers.get("Session", "")):
                self._send_authenticated_request("TEARDOWN", self._uri, f"Session: {session_match[0]}")
        return description

    def _get_video_uri(self, description: _Response) -> str:
        base_uri = "".join(description.headers.get("Content-Base", self._uri).split())
        control_match = _VIDEO_CONTROL_PATTERN.search(description.body)
        if control_match is None:
            return base_uri
        return control_match[1] if "://" in control_match[1] else f"{base_uri.rstrip('/')}/{control_match[1]}"

    def _send_authenticated_request(self, method: str, uri: str, *headers: str) -> _Response:
        response = self._send_request(method, uri, headers)
        is_challenge_answered = False
        while response.status == http.HTTPStatus.UNAUTHORIZED and self.credentials is not None:
            if is_challenge_answered:
                if not self._untried_credentials:
                    break
                self.credentials = self._untried_credentials.pop(0)
            self._challenges = response.headers.get_all("WWW-Authenticate", [])
            is_challenge_answered = True
            response = self._send_request(method, uri, headers)
        return response

    def _send_request(self, method: str, uri: str, headers: tuple[str, ...]) -> _Response:
        self._sequence_number += 1
        lines = [f"{method} {uri} RTSP/1.0", f"CSeq: {self._sequence_number}", "User-Agent: edge-reid", *headers]
        if self.credentials and (authorization := build_authorization(self._challenges, self.credentials, method, uri)):
            lines.append(f"Authorization: {authorization}")
        self._connection.sendall("\r\n".join([*lines, "", ""]).encode("latin-1"))
        return read_response(self._reader)


def read_response(reader: BinaryIO) -> _Response:
    """Read one RTSP response, or raise one of NETWORK_ERRORS."""
    status_line = reader.readline(_MAX_LINE_BYTES)
    if status_line.isspace():  # some cameras end a body with a line break that its length excludes
        status_line = reader.readline(_MAX_LINE_BYTES)
    if not status_line:
        raise ConnectionError
    status_match = re.match(rb"RTSP/\S+ +([0-9]{3})", status_line)
    if status_match is None:
        raise http.client.HTTPException
    headers = http.client.parse_headers(reader)  # type: ignore[arg-type, unused-ignore]
    length_match = re.match(r"[0-9]{1,9}", str(headers.get("Content-Length", "")))
    body = reader.read(min(int(length_match[0]), _MAX_BODY_BYTES)) if length_match else b""
    return _Response(int(status_match[1]), headers, body.decode("latin-1"))


def _encode_for_ffmpeg(url: Url, credentials: bytes | None) -> Url:
    user_info = None if credentials is None else quote(credentials, safe=_UNENCODED_CHARACTERS)
    if user_info and len(user_info) > _MAX_USER_INFO_LENGTH:
        raise EdgeReidError(
            f"the user name and password for {url.origin} exceed {_MAX_USER_INFO_LENGTH} encoded characters"
        )
    return replace(url, user_info=user_info, target=encode_target(url))
