"""A fake Linux root file system, and small bundles whose Python is a script that runs the test's interpreter."""

import itertools
import os
import platform
import shlex
import sys

import msgspec
import pytest

from edge_reid.bundling.builder import assemble_release
from edge_reid.provisioning import signing
from edge_reid.provisioning.bundle_format import write_bundle
from edge_reid.provisioning.recipes import load_target

requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="provisioning a disk image needs root")

_ELF_MACHINE_CODES = {"x86_64": 62, "aarch64": 183, "armhf": 40}


def create_root_filesystem(root, architecture=None, glibc_version="2.36"):
    """Create the files that the installer inspects under `root`, and return `root`."""
    architecture = architecture or platform.machine()
    library_directory = f"usr/lib/{architecture}-linux-gnu"
    for directory in ("etc/systemd/system", "boot/firmware", library_directory):
        (root / directory).mkdir(parents=True)
    (root / "lib").symlink_to("usr/lib")
    (root / "etc/passwd").write_text("root:x:0:0:root:/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\nvideo:x:44:pi\n")
    elf_header = b"\x7fELF".ljust(18, b"\0") + bytes([_ELF_MACHINE_CODES[architecture], 0])
    banner = f"GNU C Library (Debian GLIBC {glibc_version}-9) stable release version {glibc_version}.\n"
    (root / library_directory / "libc.so.6").write_bytes(elf_header + banner.encode())
    return root


def write_script(path, body=""):
    """Write an executable shell script, creating its directory, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def snapshot_tree(root):
    """Return the mode, modification time and inode of each path under `root`."""
    statuses = {path: path.lstat() for path in root.rglob("*")}
    return {path: (status.st_mode, status.st_mtime_ns, status.st_ino) for path, status in statuses.items()}


class BundleFactory:
    """Builds signed bundles in `directory`, with the versions 1.0, 2.0 and so on."""

    def __init__(self, directory):
        self._directory = directory
        self._versions = itertools.count(1)
        self._key_path = directory / "key.pem"
        signing.generate_key(self._key_path)

    def create_release_directory(self, target):
        """Return a new directory that has only a fake Python."""
        release_directory = self._directory / str(next(self._versions))
        (release_directory / target.site_packages).mkdir(parents=True)
        write_script(release_directory / "bin/python", f'exec {shlex.quote(sys.executable)} "$@"')
        return release_directory

    def build_bundle(self, name="cpu", architecture=None, calibration_files=(), edit=None, key_path=None, **overrides):
        """Return a bundle's path. `edit` is called with the release's directory; `overrides` are fields of Release."""
        target = load_target(name, architecture or platform.machine())
        release_directory = self.create_release_directory(target)
        release = assemble_release(target, release_directory, {}, calibration_files)
        if edit:
            edit(release_directory)
        overrides = {"version": f"{release_directory.name}.0", "imports": ("edge_reid.errors",), **overrides}
        path = release_directory.with_name(f"release {release_directory.name}.run")
        write_bundle(path, release_directory, msgspec.structs.replace(release, **overrides), key_path or self._key_path)
        return path
