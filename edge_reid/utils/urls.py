"""Parses URLs whose passwords may contain any character, and selects the parts that are safe to show or send.

Recorders accept passwords in paths and queries under any name, so every rule here is an allowlist.
"""

from __future__ import annotations

import errno
import ipaddress
import os
import re
from dataclasses import dataclass, field, replace

from edge_reid.errors import EdgeReidError

MAX_URL_LENGTH = 2000

_REDACTED = "[redacted]"
_MAX_PORT = 65535
_KNOWN_SCHEME = r"(?:rtsps?|rtmps?|https?|mqtts?|wss?|s?ftp|smtps?|srt|udp|tcp|file|sqlite|mysql|postgres(?:ql)?)"
_KNOWN_SCHEME_PATTERN = re.compile(rf"{_KNOWN_SCHEME}(?:\+(?:psycopg2?|pg8000|asyncpg))?(?=[:;/\\])", re.IGNORECASE)
_SCHEME_PATTERN = re.compile(r"([a-z][a-z0-9+.-]{0,31})://", re.IGNORECASE | re.ASCII)
_HOST_PORT_PATTERN = re.compile(
    r"(\[[0-9a-f:.]+(?:%[\w.-]+)?\]|[\w.-]+)(?::([0-9]{1,5}))?(?=[/?]|\Z)", re.IGNORECASE | re.ASCII
)
_URL_START_PATTERN = re.compile(
    rf"""(?<![a-z0-9+.-])[a-z0-9+.-]*:/{{2}}                    # any scheme
    | (?<![a-z0-9]){_KNOWN_SCHEME}(?:\+\w+)?(?:[:;][^\s]|//)    # a mistyped separator
    | (?<![^\s'"=(/])[^\s'"=(/:]+:[^\s@]*@                      # user info without a scheme
    | (?<![\w.-])(?:[\w.-]*[a-z][\w.-]*|[0-9]+(?:\.[0-9]+){{3}}):[0-9]{{1,5}}[/?]  # HOST:PORT/ without a scheme
    | (?<![\w./-])[0-9]+(?:\.[0-9]+){{3}}[/?][^\s]*[=:@]        # an IP address and parameters
    """,
    re.IGNORECASE | re.VERBOSE,
)
# A complete address is less likely than free text to resemble a URL by accident, so these patterns are broader.
_SCHEMELESS_URL_PATTERN = re.compile(
    r"[^/]*:.*@|[\w-]+(?:\.[\w-]+)+[/?].*=|[\w-]+[/?][^/]*=.*[&_].*=|\[[0-9a-fA-F:]+\][:/]", re.DOTALL
)
_WORD_PATTERN = re.compile(r"\S*")

# The words in the stream paths of Axis, Bosch, Dahua, Hanwha, Hikvision, Reolink, TP-Link, Uniview and others.
_PATH_WORD = (
    "access|action|amp|asp|av|avc|axis|bin|c|cam|camera|cgi|ch|channel|channels|default|defaultprimary|h|hd|hevc|high|"
    "httppreview|input|isapi|live|livemedia|low|main|media|mediainput|mjpeg|mjpg|mpeg|onvif|preview|primary|profile|"
    "realmonitor|rtsp|s|sd|sdp|secondary|smp|stream|streaming|sub|tunnel|unicast|video|videomain|videosub"
)
_PATH_SEGMENT = rf"(?:[0-9]{{1,4}}|(?:(?:{_PATH_WORD})[0-9]{{0,3}}(?:[_.-](?:[0-9]{{1,3}}[_.-]?)?)?){{1,4}})"
_PARAMETER = (
    r"(?:(?:camera|ch|chn|channel|compression|fps|h26x|inst|line|profile|stream|streamid|subtype)=[0-9]{1,3}"
    r"|(?:profile=profile_?[0-9]{1,3}|resolution=[0-9]{2,4}x[0-9]{2,4}|videocodec=(?:h26[45]|jpeg)|action=stream"
    r"|stream(?:type)?=(?:main|sub)|streamtype=[aumv]|transportmode=unicast|unicast=true|proto=onvif))"
)
_SAFE_TARGET_PATTERN = re.compile(
    rf"(?:/{_PATH_SEGMENT}){{0,5}}/?(?:\?{_PARAMETER}(?:&{_PARAMETER}){{0,7}})?"
    r"(?:#sha256=[0-9a-f]{64})?",  # a certificate's fingerprint is public
    re.IGNORECASE | re.ASCII,
)
_MAX_SAFE_TARGET_LENGTH = 230
_SAFE_REASONS = (
    *(os.strerror(code) for code in errno.errorcode),
    "Server returned 401 Unauthorized (authorization failed)",
    "Server returned 404 Not Found",
)


@dataclass(frozen=True)
class Url:
    """A parsed URL. Its `repr` omits the fields that can contain a secret."""

    scheme: str  # lower case
    host: str  # an IPv6 address keeps its brackets
    port: int | None
    user_info: str | None = field(repr=False)  # USER:PASSWORD as written
    target: str = field(repr=False)  # the path and query as written

    @property
    def origin(self) -> str:
        """The scheme, host and port."""
        return f"{self.scheme}://{self.host}" + ("" if self.port is None else f":{self.port}")


def parse_url(text: str) -> Url:
    """Parse `text`, whose password need not be percent-encoded. Raise EdgeReidError unless it has exactly one host.

    The error message contains no part of `text` that could be secret.
    """
    if len(text) > MAX_URL_LENGTH:
        raise EdgeReidError(f"the URL has {len(text)} characters: the limit is {MAX_URL_LENGTH}")
    candidates = _list_candidates(text)
    if not candidates:
        raise EdgeReidError(f"{_redact_to_scheme(text)} is not a valid URL: check its scheme, host and port")
    plausible_candidates = [url for url in candidates if not _is_outranked(url, candidates)]
    if len(plausible_candidates) != 1:
        raise EdgeReidError(
            f"the host of {_redact_to_scheme(text)} is ambiguous: write each at sign that does not precede the host "
            "as %40, and each / or ? in the password as %2F or %3F"
        )
    return plausible_candidates[0]


def has_url_syntax(address: str) -> bool:
    """Return whether the complete `address` is a URL, even a mistyped one or one without a scheme."""
    address = address[:MAX_URL_LENGTH]
    return bool(_URL_START_PATTERN.search(address) or _SCHEMELESS_URL_PATTERN.match(address))


def redact_url(address: str) -> str:
    """Return the scheme, host and port of a URL, or at most its scheme if it is mistyped or ambiguous.

    An address without URL syntax, such as a file's path, is unchanged.
    """
    if not has_url_syntax(address) or address == _redact_to_scheme(address):
        return address
    candidates = _list_candidates(address) if len(address) <= MAX_URL_LENGTH else []
    if len(candidates) == 1 and _KNOWN_SCHEME_PATTERN.match(address) and "@" not in candidates[0].target:
        return candidates[0].origin
    return _redact_to_scheme(address)


def is_safe_url(address: str) -> bool:
    """Return whether `address` is a URL with no user info, and only an ordinary stream path and channel parameters."""
    candidates = _list_candidates(address) if len(address) <= MAX_URL_LENGTH and "@" not in address else []
    return any(
        len(url.target) <= _MAX_SAFE_TARGET_LENGTH and _SAFE_TARGET_PATTERN.fullmatch(url.target) for url in candidates
    )


def scrub_text(text: str, keep_hosts: bool = True) -> str:
    """Redact the URLs in free `text`. Scrubbing the result again does not change it.

    A password can contain spaces, so the text after a URL that is not known to be safe is removed, except for a final
    operating system error. Set `keep_hosts` to false for text from release 0.4 or earlier, whose redaction could leave
    the end of a password in the host's position.
    """
    position = 0
    while match := _URL_START_PATTERN.search(text, position):
        remainder = text[match.start() :]
        word = _WORD_PATTERN.findall(remainder)[0].rstrip(".,:;'\")")
        is_known_safe = word == _redact_to_scheme(word) or (keep_hosts and is_safe_url(word))
        if "@" in remainder or not is_known_safe:
            reason = next((f": {reason}" for reason in _SAFE_REASONS if remainder.endswith(f": {reason}")), "")
            is_host_certain = keep_hosts and "@" not in remainder[len(word) :] and _SCHEME_PATTERN.match(word)
            return text[: match.start()] + (redact_url(word) if is_host_certain else _redact_to_scheme(word)) + reason
        position = match.start() + len(word)
    return text


def inherit_credentials(old_address: str, new_address: str) -> str:
    """Return `new_address` with the user info of `old_address`, but only if both have one scheme, host and port."""
    try:
        old_url = parse_url(old_address)
        new_url = parse_url(new_address)
    except EdgeReidError:
        return new_address
    if old_url.user_info is None or new_url.user_info is not None or not is_same_origin(old_url, new_url):
        return new_address
    return format_url(replace(new_url, user_info=old_url.user_info))


def is_same_origin(first: Url, second: Url) -> bool:
    """Return whether two URLs have the same scheme, host and port."""
    return (first.scheme, first.host.lower(), get_port(first)) == (second.scheme, second.host.lower(), get_port(second))


def get_port(url: Url) -> int:
    """Return the port of `url`, or else the default for a camera's scheme, or else 0."""
    return url.port or {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}.get(url.scheme, 0)


def format_url(url: Url) -> str:
    """Return the complete URL, secrets included, with the delimiters in its user info percent-encoded."""
    if url.user_info is None:
        return url.origin + url.target
    user_info = re.sub(r"[@/?#]", lambda match: f"%{ord(match[0]):02X}", url.user_info)
    return url.origin.replace("://", f"://{user_info}@", 1) + url.target


def _list_candidates(text: str) -> list[Url]:
    """Return every valid way to split `text`: the host follows the scheme or any `@`."""
    scheme_match = _SCHEME_PATTERN.match(text)
    if not scheme_match:
        return []
    remainder = text[scheme_match.end() :]
    candidates = []
    for host_index in (0, *(match.end() for match in re.finditer("@", remainder))):
        match = _HOST_PORT_PATTERN.match(remainder, host_index)
        if not match or (match[2] and not 0 < int(match[2]) <= _MAX_PORT):
            continue
        user_info = remainder[: host_index - 1] if host_index else None
        port = int(match[2]) if match[2] else None
        candidates.append(Url(scheme_match[1].lower(), match[1], port, user_info, remainder[match.end() :]))
    return candidates


def _is_outranked(url: Url, candidates: list[Url]) -> bool:
    """Return whether another of `candidates` is certainly the intended one."""
    if url.user_info is not None and re.match(r"[^:]*[/?]", url.user_info):  # a user name contains no path
        return True
    is_bare_word = not re.search(r"[.\[]", url.host)
    return is_bare_word and any(
        _is_ip_address(other.host) and "=" not in (other.user_info or "") for other in candidates
    )


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host.strip("[]").partition("%")[0])
    except ValueError:
        return False
    return True


def _redact_to_scheme(text: str) -> str:
    match = _KNOWN_SCHEME_PATTERN.match(text)
    return f"{match[0].lower()}://{_REDACTED}" if match else _REDACTED
