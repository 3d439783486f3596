"""Signs and verifies bundles with ECDSA P-256, through the `openssl` program that comes with each release's Python."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from pathlib import Path

from edge_reid.errors import EdgeReidError
from edge_reid.provisioning.subprocesses import run_command
from edge_reid.utils.files import PRIVATE_FILE_MODE, write_atomically

PUBLIC_KEY_NAME = "signer.pem"  # in a release's directory: the key that verifies the next upgrade


def get_default_key_path() -> Path:
    """Return the path of the user's own private signing key, which may not exist yet."""
    config_directory = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return config_directory / "edge-reid" / "bundle-key.pem"


def generate_key(key_path: Path) -> None:
    """Write a new private key that only its owner can read."""
    key_path.parent.mkdir(0o700, parents=True, exist_ok=True)
    key_pem = _run_openssl("generate a key", "ecparam", "-name", "prime256v1", "-genkey", "-noout")
    write_atomically(key_path, key_pem.encode(), PRIVATE_FILE_MODE)


def derive_public_key(key_path: Path) -> str:
    """Return, as PEM, the public key of the private key at `key_path`."""
    if not key_path.is_file():
        raise EdgeReidError(f"the signing key {key_path} does not exist")
    return _run_openssl(f"read the key {key_path}", "pkey", "-in", key_path, "-pubout")


def sign_text(key_path: Path, text: str) -> bytes:
    """Return the DER signature of the SHA-256 digest of `text`."""
    with tempfile.NamedTemporaryFile() as signature_file:
        arguments = ("dgst", "-sha256", "-sign", key_path, "-out", signature_file.name)
        _run_openssl(f"sign with {key_path}", *arguments, stdin_text=text)
        return signature_file.read()


def verify_signature(public_key_path: Path, text: str, signature: bytes) -> bool:
    """Return whether `signature` is valid for `text`. Raise EdgeReidError if `openssl` cannot run."""
    with tempfile.NamedTemporaryFile(buffering=0) as signature_file:
        signature_file.write(signature)
        arguments = ("dgst", "-sha256", "-verify", public_key_path, "-signature", signature_file.name)
        try:
            _run_openssl("verify a signature", *arguments, stdin_text=text)
        except EdgeReidError:
            _run_openssl("verify a signature", "version")  # a missing program must not be reported as a forgery
            return False
    return True


def _run_openssl(purpose: str, *arguments: str | Path, stdin_text: str = "") -> str:
    program = shutil.which("openssl", path=str(Path(sys.executable).parent)) or "openssl"
    return run_command(purpose, program, *arguments, input=stdin_text)
