"""Basic and digest authentication (RFC 7617 and RFC 7616), which HTTP and RTSP share."""

from __future__ import annotations

import base64
import hashlib
import re
import secrets
from typing import Iterable
from urllib.parse import unquote_to_bytes

_HASH_NAMES = {"MD5": "md5", "SHA-256": "sha256"}
_CHALLENGE_TOKEN_PATTERN = re.compile(r'([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')


def list_credentials(user_info: str | None) -> list[bytes]:
    """Return the possible values of USER:PASSWORD: percent-decoded, and then as written if that differs."""
    if user_info is None:
        return []
    literal = (user_info if ":" in user_info else f"{user_info}:").encode(errors="surrogateescape")
    return list(dict.fromkeys([unquote_to_bytes(literal), literal]))


def build_authorization(challenge_headers: Iterable[str], credentials: bytes, method: str, uri: str) -> str | None:
    """Return the Authorization header that answers the WWW-Authenticate headers, or None if none is supported.

    Digest authentication is preferred, because it does not reveal the password.
    """
    challenges = _parse_challenges(", ".join(challenge_headers))
    for scheme, parameters in challenges:
        if scheme == "digest" and (header := _build_digest(parameters, credentials, method, uri)):
            return header
    if any(scheme == "basic" for scheme, _ in challenges):
        return f"Basic {base64.b64encode(credentials).decode()}"
    return None


def _parse_challenges(text: str) -> list[tuple[str, dict[str, str]]]:
    challenges: list[tuple[str, dict[str, str]]] = []
    for match in _CHALLENGE_TOKEN_PATTERN.finditer(re.sub(r"[\0-\x1f]", " ", text)):
        name, quoted_value, bare_value = match.groups()
        if quoted_value is None and bare_value is None:
            challenges.append((name.lower(), {}))
        elif challenges:
            challenges[-1][1][name.lower()] = bare_value or re.sub(r"\\(.)", r"\1", quoted_value or "")
    return challenges


def _build_digest(challenge: dict[str, str], credentials: bytes, method: str, uri: str) -> str | None:
    algorithm, session_suffix, _ = challenge.get("algorithm", "MD5").upper().partition("-SESS")
    has_qop = "auth" in re.split(r"[\s,]+", challenge.get("qop", ""))
    if algorithm not in _HASH_NAMES or (challenge.get("qop") and not has_qop):
        return None

    def compute_hash(*parts: str) -> str:
        return hashlib.new(_HASH_NAMES[algorithm], ":".join(parts).encode("latin-1")).hexdigest()

    user, _, password = credentials.decode("latin-1").partition(":")  # headers are bytes, represented as Latin-1
    realm = challenge.get("realm", "")
    nonce = challenge.get("nonce", "")
    client_nonce = secrets.token_hex(8)
    nonce_count = "00000001"
    secret_hash = compute_hash(user, realm, password)
    if session_suffix:
        secret_hash = compute_hash(secret_hash, nonce, client_nonce)
    qop_parts = (nonce_count, client_nonce, "auth") if has_qop else ()
    response = compute_hash(secret_hash, nonce, *qop_parts, compute_hash(method, uri))
    values = {"username": user, "realm": realm, "nonce": nonce, "uri": uri, "response": response}
    if "opaque" in challenge:
        values["opaque"] = challenge["opaque"]
    fields = [f"{name}={_quote_value(value)}" for name, value in values.items()]
    if "algorithm" in challenge:
        fields.append(f"algorithm={challenge['algorithm']}")
    if has_qop:
        fields += ["qop=auth", f"nc={nonce_count}", f'cnonce="{client_nonce}"']
    return f"Digest {', '.join(fields)}"


def _quote_value(value: str) -> str:
    escaped_value = re.sub(r'["\\]', r"\\\g<0>", re.sub(r"[\0-\x1f]", "", value))
    return f'"{escaped_value}"'
