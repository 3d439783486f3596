"""The syntax of source addresses: classification, validation and parsing."""

from __future__ import annotations

import enum
import os
import re
from pathlib import Path
from typing import Union

from edge_reid.errors import EdgeReidError
from edge_reid.utils.urls import has_url_syntax, parse_url, redact_url

Address = Union[str, "os.PathLike[str]"]

ZED_PREFIX = "zed:"
SIMULATED_PREFIX = "simulated:"
_SVO_SUFFIXES = (".svo", ".svo2")


class SourceKind(enum.Enum):
    """The kind of source that an address names, judged only by its syntax."""

    RTSP = enum.auto()
    HTTP = enum.auto()
    WEBCAM = enum.auto()
    ZED = enum.auto()
    UNSUPPORTED_URL = enum.auto()
    MISTYPED_URL = enum.auto()
    SIMULATED = enum.auto()
    PATH = enum.auto()


# The first pattern that matches the start of an address gives its kind.
_PATTERNS = {
    SourceKind.RTSP: re.compile(r"rtsps?://", re.IGNORECASE),
    SourceKind.HTTP: re.compile(r"https?://", re.IGNORECASE),
    SourceKind.WEBCAM: re.compile(r"/dev/v|[0-9]{1,2}$", re.IGNORECASE),
    SourceKind.ZED: re.compile(ZED_PREFIX, re.IGNORECASE),
    SourceKind.UNSUPPORTED_URL: re.compile(r".*://", re.DOTALL),
    SourceKind.SIMULATED: re.compile(SIMULATED_PREFIX),
    SourceKind.PATH: re.compile(r"\.{0,2}/"),
}
_LIVE_KINDS = {SourceKind.RTSP, SourceKind.HTTP, SourceKind.WEBCAM, SourceKind.ZED}


def classify_address(address: str) -> SourceKind:
    """Return the kind of source that `address` names."""
    for kind, pattern in _PATTERNS.items():
        if pattern.match(address):
            return kind
    return SourceKind.MISTYPED_URL if has_url_syntax(address) else SourceKind.PATH


def validate_address(address: str) -> None:
    """Raise EdgeReidError, with no secret in its message, if `address` is a URL that no source can open."""
    kind = classify_address(address)
    if kind in (SourceKind.UNSUPPORTED_URL, SourceKind.MISTYPED_URL):
        raise EdgeReidError(
            f"source {redact_url(address)} is not a supported URL: its scheme must be rtsp, rtsps, http or https, "
            "followed by a colon and two slashes (for a file, start the path with ./)"
        )
    if kind in (SourceKind.RTSP, SourceKind.HTTP):
        parse_url(address)


def is_live(address: str) -> bool:
    """Return whether `address` names a camera rather than a recording."""
    return classify_address(address) in _LIVE_KINDS


def is_path(address: str) -> bool:
    """Return whether `address` is the path of a recording."""
    return classify_address(address) is SourceKind.PATH


def is_url(address: str) -> bool:
    """Return whether `address` is a URL, with any scheme."""
    return "://" in address


def is_svo_file(path: Path) -> bool:
    """Return whether `path` has the suffix of a ZED recording."""
    return path.suffix.lower() in _SVO_SUFFIXES


def resolve_webcam_device(address: str) -> str:
    """Return the device path for a webcam's index or path."""
    return f"/dev/video{address}" if address.isdigit() else address


def parse_zed_serial(address: str) -> str:
    """Return the serial number in `zed:SERIAL`, which is empty for the first camera."""
    serial = address[len(ZED_PREFIX) :]
    if not re.fullmatch("[0-9]{0,9}", serial):
        raise EdgeReidError(f"source {address} must be zed:SERIAL with up to 9 digits, or zed: for the first camera")
    return serial


def split_simulated_address(address: str) -> tuple[str, str]:
    """Return the camera name and the query string of `simulated:CAMERA?QUERY`."""
    camera_name, _, query = address[len(SIMULATED_PREFIX) :].partition("?")
    return camera_name, query
