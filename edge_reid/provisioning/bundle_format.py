"""Reads and writes bundle files.

A bundle is a fixed-size text header followed by a payload, which is the release's directory as a gzipped tar archive.
The header holds a self-extracting shell script, a signature line and a JSON line that describes the release. The
signature covers the rest of the header, and the header holds the SHA-256 of the payload.

A bundle is a single file so that it can be carried on a FAT drive, which stores neither links nor permissions.
"""

import hashlib
import re
import tarfile
from pathlib import Path
from typing import BinaryIO, Optional, Tuple

import msgspec

from edge_reid.errors import EdgeReidError
from edge_reid.provisioning import signing
from edge_reid.provisioning.paths import Role
from edge_reid.provisioning.recipes import VendorComponent
from edge_reid.provisioning.subprocesses import run_command

_HEADER_BYTES = 16384
_HASH_BLOCK_BYTES = 1 << 20
_SIGNATURE_PREFIX = b"\n# signature: "
_RELEASE_PREFIX = b"\n# release: "
_SIGNED_HEADER = re.compile(
    b"(?P<script>.*?)%s(?P<signature>(?:[0-9a-f]{2})+)(?P<release>\n.*)" % _SIGNATURE_PREFIX, re.DOTALL
)
_DAMAGED_MESSAGE = "is damaged or incomplete: copy it again"
_SCRIPT_TEMPLATE = """#!/bin/sh
# edge-reid {version} for {platform}. Install it with: sudo sh THIS-FILE [--dry-run] [--help]
set -eu
fail() {{ echo "error: $*" >&2; exit 1; }}
read_payload() {{ tail -c +{payload_start} -- "$0"; }}
[ "$(uname -m)" = {architecture} ] || fail "$0 is for {architecture} and this machine is $(uname -m): \\
for a mounted image, run edge-reid provision $0 --root DIRECTORY"
[ "$(read_payload | sha256sum)" = "{sha256}  -" ] || fail "$0 {damaged_message}"
unpacked=$(mktemp -d "${{TMPDIR:-/var/tmp}}/edge-reid.XXXXXX")
trap 'rm -rf "$unpacked"' EXIT
trap 'exit 130' INT TERM HUP
read_payload | tar -xzpmf - --no-same-owner -C "$unpacked" \\
    || fail "cannot unpack into $unpacked, which needs {size_mb} MB"
PYTHONDONTWRITEBYTECODE=1 "$unpacked/bin/edge-reid" provision --unpacked "$unpacked" "$@" -- "$0"
exit"""


class Release(msgspec.Struct, frozen=True, omit_defaults=True):
    """The metadata of a bundle.

    Other releases read it, so its JSON keys never change. A key can be added, but an older installer omits it from the
    release.json that it writes.
    """

    version: str
    platform: str
    role: Role
    architecture: str = msgspec.field(name="machine")
    glibc: str
    system: str  # the supported operating systems, for messages
    groups: Tuple[str, ...]  # Unix groups of the service user
    imports: Tuple[str, ...]  # modules that must import on the target before activation
    components: Tuple[VendorComponent, ...] = msgspec.field(name="parts")  # deferred; `file` is a name in vendor/
    size_mb: int = msgspec.field(name="megabytes")  # unpacked
    sha256: str = ""  # of the payload
    l4t: Optional[Tuple[str, str]] = None  # as in ProvisioningRecipe

    @property
    def name(self) -> str:
        """The name of the release's directory, which differs between two builds of one version."""
        return f"{self.version}-{self.sha256[:8]}"


def compute_sha256(file: BinaryIO) -> str:
    """Return the hexadecimal SHA-256 of `file`, from its current position to its end."""
    digest = hashlib.sha256()
    while block := file.read(_HASH_BLOCK_BYTES):
        digest.update(block)
    return digest.hexdigest()


def write_bundle(path: Path, release_directory: Path, release: Release, key_path: Path) -> Release:
    """Pack `release_directory` into a signed bundle at `path`. Return `release` with the payload's hash."""
    (release_directory / signing.PUBLIC_KEY_NAME).write_text(signing.derive_public_key(key_path))
    with path.open("w+b") as file:
        file.seek(_HEADER_BYTES)
        with tarfile.open("", "w:gz", file, compresslevel=4) as tar:
            for entry in sorted(release_directory.iterdir()):
                tar.add(entry, entry.name, filter=_normalise_ownership)
        file.seek(_HEADER_BYTES)
        release = msgspec.structs.replace(release, sha256=compute_sha256(file))
        file.seek(0)
        file.write(_build_header(release, key_path))
    return release


def _build_header(release: Release, key_path: Path) -> bytes:
    script = _SCRIPT_TEMPLATE.format(
        **msgspec.structs.asdict(release), payload_start=_HEADER_BYTES + 1, damaged_message=_DAMAGED_MESSAGE
    ).encode()
    release_line = _RELEASE_PREFIX + msgspec.json.encode(release)
    signature = signing.sign_text(key_path, (script + release_line).hex())
    header = script + _SIGNATURE_PREFIX + signature.hex().encode() + release_line
    assert len(header) < _HEADER_BYTES
    return header.ljust(_HEADER_BYTES - 1) + b"\n"


def _normalise_ownership(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Make `entry` owned by root and world-readable, whatever the builder's user and umask."""
    entry.uid = 0
    entry.gid = 0
    entry.uname = "root"
    entry.gname = "root"
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    return entry


def read_bundle(path: Path, verify_payload: bool = True) -> Release:
    """Return the release that the bundle's header describes, by default after checking the payload's hash."""
    with path.open("rb") as file:
        try:
            release = msgspec.json.decode(file.read(_HEADER_BYTES).partition(_RELEASE_PREFIX)[2], type=Release)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise EdgeReidError(f"{path} is not a file that `edge-reid bundle` made, or {_DAMAGED_MESSAGE}") from None
        if verify_payload and compute_sha256(file) != release.sha256:
            raise EdgeReidError(f"{path} {_DAMAGED_MESSAGE}")
    return release


def is_signed_by(path: Path, public_key_path: Path) -> bool:
    """Return whether the bundle's header has a valid signature. `read_bundle` checks the payload against the header."""
    with path.open("rb") as file:
        header = _SIGNED_HEADER.fullmatch(file.read(_HEADER_BYTES).rstrip())
    if header is None:
        return False
    signed_text = (header["script"] + header["release"]).hex()
    return signing.verify_signature(public_key_path, signed_text, bytes.fromhex(header["signature"].decode()))


def unpack_bundle(path: Path, directory: Path) -> None:
    """Extract the bundle's payload into the existing `directory`."""
    with path.open("rb", buffering=0) as file:
        file.seek(_HEADER_BYTES)
        run_command(f"unpack {path}", "tar", "-xzpmf", "-", "--no-same-owner", "-C", directory, stdin=file)
