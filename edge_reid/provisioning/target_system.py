"""File, user and service operations on the system being provisioned: this machine, or a mounted disk image."""

from __future__ import annotations

import fcntl
import os
import re
from contextlib import contextmanager
from pathlib import Path
from typing import Callable, Iterator

from edge_reid.errors import EdgeReidError
from edge_reid.provisioning import paths
from edge_reid.provisioning.subprocesses import run_command
from edge_reid.utils.files import PRIVATE_FILE_MODE, replace_symlink, write_atomically

_ELF_MAGIC = b"\x7fELF"
_ELF_MACHINE_OFFSET = 18  # of the low byte of e_machine, in a little-endian file
_ELF_ARCHITECTURES = {3: "i386", 40: "32-bit arm", 62: "x86_64", 183: "aarch64"}
_LIBC_PATTERNS = ("lib*/libc[.-]*so*", "lib/*-linux-gnu*/libc[.-]*so*")


class InstallationInProgressError(EdgeReidError):
    """Another process holds the installation lock."""


def read_elf_architecture(content: bytes) -> str | None:
    """Return the architecture of the ELF file that starts with `content`, or None if it is not an ELF file."""
    if not content.startswith(_ELF_MAGIC):
        return None
    return _ELF_ARCHITECTURES.get(content[_ELF_MACHINE_OFFSET], "another architecture")


class TargetSystem:
    """The Linux system whose root directory is `root`. Methods take paths that are absolute on that system.

    Every modification is announced through `begin_change`, so that a dry run lists exactly what a real run does.
    """

    def __init__(self, root: Path, dry_run: bool = False, log: Callable[[str], None] = print) -> None:
        self.root = root.resolve()
        self.dry_run = dry_run
        self.log = log
        self.change_count = 0
        self.is_native = self.root == Path("/")  # its programs can be executed
        self.is_booted = self.is_native and Path("/run/systemd/system").is_dir()  # its systemd is running
        if not self.resolve_path(Path("/etc/passwd")).is_file():
            raise EdgeReidError(f"{root} is not the root of a Linux system: it has no etc/passwd")

    def resolve_path(self, path: Path) -> Path:
        """Return the local path of `path`. Raise EdgeReidError if a symbolic link leads out of the root directory."""
        local_path = paths.join_root(self.root, path)
        if self.root not in (local_path.parent.resolve() / local_path.name).parents:
            raise EdgeReidError(f"{local_path.parent} is a symbolic link that leads out of {self.root}")
        return local_path

    def get_release_directory(self, release_name: str) -> Path:
        """Return the local path of a release's directory."""
        return self.resolve_path(paths.RELEASES_DIRECTORY / release_name)

    def is_fleet_initialised(self) -> bool:
        """Return whether a server's keys and broker configuration exist, without which it has never run."""
        return self.resolve_path(paths.BROKER_CONFIG_FILE).exists()

    def begin_change(self, description: str) -> bool:
        """Log and count a change. Return whether the caller should apply it, which is False in a dry run."""
        self.change_count += 1
        self.log(f"would {description}" if self.dry_run else description)
        return not self.dry_run

    @contextmanager
    def lock_installation(self) -> Iterator[None]:
        """Hold the system-wide installation lock and set the umask to 022. All changes belong in this context."""
        if not self.dry_run and os.geteuid() != 0:
            raise EdgeReidError("this command modifies the system: run it with sudo")
        lock_fd = os.open(self.resolve_path(Path("/etc")), os.O_RDONLY)
        original_umask = os.umask(0o022)
        try:
            try:
                fcntl.flock(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InstallationInProgressError(
                    "another installation is in progress on this machine: wait for it to finish"
                ) from None
            yield
        finally:
            os.umask(original_umask)
            os.close(lock_fd)

    def write_file(self, path: Path, content: bytes, private: bool = False) -> None:
        """Write a file atomically, unless it has that content. Only the service user can read a `private` file."""
        local_path = self.resolve_path(path)
        if local_path.is_file() and not local_path.is_symlink() and local_path.read_bytes() == content:
            return
        if self.begin_change(f"write {path}"):
            local_path.parent.mkdir(parents=True, exist_ok=True)
            if private:
                write_atomically(local_path, content, PRIVATE_FILE_MODE, self.get_service_ids())
            else:
                write_atomically(local_path, content, 0o644)

    def write_symlink(self, path: Path, target: str) -> None:
        """Point the symbolic link `path` at `target` atomically, unless it already does."""
        local_path = self.resolve_path(path)
        if local_path.is_symlink() and os.readlink(local_path) == target:
            return
        if self.begin_change(f"link {path} to {target}"):
            local_path.parent.mkdir(parents=True, exist_ok=True)
            replace_symlink(local_path, target)

    def create_private_directory(self, path: Path) -> None:
        """Create a directory that only the service user can access, unless it exists."""
        local_path = self.resolve_path(path)
        if not local_path.is_dir() and self.begin_change(f"create {path}"):
            local_path.mkdir(0o700, parents=True)
            os.chown(local_path, *self.get_service_ids())

    def get_service_ids(self) -> tuple[int, int]:
        """Return the service user's user id and group id."""
        fields = self._read_account_file("passwd")[paths.SERVICE_USER]
        return int(fields[2]), int(fields[3])

    def add_service_user(self, groups: tuple[str, ...]) -> None:
        """Create the service user and any missing `groups`, and add the user to them."""
        user = paths.SERVICE_USER
        existing_groups = self._read_account_file("group")
        for group in (user, *groups):
            if group not in existing_groups:
                self._run_account_tool(f"add the group {group}", "groupadd", "--system", group)
        if user not in self._read_account_file("passwd"):
            home_options = ("--home-dir", str(paths.STATE_DIRECTORY), "--no-create-home")
            options = ("--system", "--gid", user, *home_options, "--no-log-init", "--shell", "/usr/sbin/nologin")
            self._run_account_tool(f"add the user {user}", "useradd", *options, user)
        for group in groups:
            members = existing_groups[group][-1].split(",") if group in existing_groups else []
            if user not in members:
                description = f"add {user} to the group {group}"
                self._run_account_tool(description, "usermod", "--append", "--groups", group, user)

    def _read_account_file(self, name: str) -> dict[str, list[str]]:
        """Return the fields of each entry of /etc/passwd or /etc/group, by entry name."""
        lines = self.resolve_path(Path("/etc", name)).read_text("utf-8", "replace").splitlines()
        return {line.partition(":")[0]: line.split(":") for line in lines}

    def _run_account_tool(self, description: str, tool: str, *arguments: str) -> None:
        """Run this machine's own `tool`, which can edit a disk image of any architecture."""
        if self.begin_change(description):
            prefix_options = () if self.root == Path("/") else ("--prefix", str(self.root))
            environment = {**os.environ, "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
            run_command(description, tool, *prefix_options, *arguments, env=environment)

    def read_glibc_versions(self) -> dict[str, str]:
        """Return the glibc version by architecture. It parses the libraries, since a disk image's cannot be run."""
        versions = {}
        for pattern in _LIBC_PATTERNS:
            for path in (*self.root.glob(pattern), *self.root.glob(f"usr/{pattern}")):
                if self.root not in path.resolve().parents or not path.is_file():
                    continue
                content = path.read_bytes()
                version = re.search(rb"release version (\d+\.\d+)", content)
                if version and (architecture := read_elf_architecture(content)):
                    versions[architecture] = version[1].decode()
        return versions

    def control_unit(self, action: str, unit: str) -> None:
        """Run `systemctl` with `action`, such as "restart", on `unit`, unless this is a disk image."""
        self.run_if_booted(f"{action} {unit}", "systemctl", action, unit)

    def run_if_booted(self, description: str, *command: str) -> None:
        """Run a systemd or udev `command`. A disk image skips it, and reads the new files when it boots."""
        if self.is_booted and self.begin_change(description):
            run_command(description, *command)
