"""Containers that boot systemd in an empty network namespace, for the installation benchmarks."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Iterable, Iterator, Mapping

import psutil

from benchmarks.support.processes import find_executable, run_process, wait_until
from benchmarks.support.servers import fetch_rows
from edge_reid.provisioning import paths
from edge_reid.utils.ports import is_port_listening

SERVER_ADDRESS = "192.0.2.1"  # on the namespace's loopback interface, which all containers share
_RTSP_PORT = 8554
STREAM_URL = f"rtsp://127.0.0.1:{_RTSP_PORT}/cam"


class Container:
    """Boots the root file system `root` with systemd-nspawn, with `bundle_directory` mounted at /mnt."""

    def __init__(self, root: Path, bundle_directory: Path) -> None:
        self.root = root
        options = ["--boot", "--register=no", "--console=passive", "-D", root, f"--bind-ro={bundle_directory}:/mnt"]
        self._nspawn = subprocess.Popen(
            [os.environ.get("NSPAWN", "systemd-nspawn"), *options], stdout=subprocess.DEVNULL
        )
        self._init_pid = wait_until(self._find_init_pid)
        wait_until(lambda: self.run("systemctl is-active basic.target", check=False) == "active")

    def _find_init_pid(self) -> int | None:
        children = psutil.Process(self._nspawn.pid).children()
        return next((child.pid for child in children if child.name() == "systemd"), None)

    def run(self, command: str, check: bool = True) -> str:
        """Run a shell command in the container, and return its output."""
        nsenter_command = ["nsenter", "--all", f"--target={self._init_pid}", "env", "-i", "sh", "-lc", command]
        result = subprocess.run(nsenter_command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if check and result.returncode:
            raise SystemExit(f"{command}:\n{result.stdout}")
        return result.stdout.strip()

    def get_node_property(self, name: str) -> str:
        """Return a systemd property of the node's unit."""
        return self.run(f"systemctl show --value -p {name} {paths.NODE_UNIT}")

    def get_current_release(self) -> str:
        """Return the path of the active release."""
        return self.run(f"readlink {paths.CURRENT_LINK}")

    def query_database(self, query: str) -> list[tuple]:
        """Return the rows of `query` on the server's database."""
        return fetch_rows(paths.join_root(self.root, paths.DATABASE_FILE), query)

    def read_outbox_keys(self, camera: str) -> set[tuple]:
        """Return the boot and sequence number of each entry in the outbox of `camera`."""
        outbox_path = paths.join_root(self.root, paths.STATE_DIRECTORY) / f"{camera}-outbox.db"
        return set(fetch_rows(outbox_path, "SELECT boot, sequence FROM outbox"))

    def __enter__(self) -> Container:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type:
            print(self.run("journalctl -n 40 -u 'edge-reid*' --no-pager", check=False))
        self._nspawn.send_signal(signal.SIGTERM)
        self._nspawn.wait()


class StepTimer:
    """Collects the duration of each step as a table row."""

    def __init__(self) -> None:
        self.rows: list[list[str]] = []

    @contextmanager
    def time_step(self, name: str) -> Iterator[None]:
        """Time the context, and print the result at once."""
        started_s = time.monotonic()
        yield
        self.rows.append([name, f"{time.monotonic() - started_s:.0f} s"])
        print(*self.rows[-1], flush=True)


@contextmanager
def prepare_site(base_image: str, machine_names: Iterable[str], bundles: Mapping[str, str]) -> Iterator[Path]:
    """Yield a directory with a copy of `base_image` for each machine, while an RTSP server accepts STREAM_URL.

    Its subdirectory `bundles` has each value of `bundles` under its key.
    """
    if set(psutil.net_if_stats()) - {"lo"}:
        raise SystemExit("run this under `unshare --net`")
    subprocess.run(f"ip link set lo up && ip address add {SERVER_ADDRESS} dev lo", shell=True, check=True)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        (directory / "bundles").mkdir()
        for name, bundle in bundles.items():
            shutil.copy(bundle, directory / "bundles" / name)
        for name in machine_names:
            subprocess.run(["cp", "--archive", base_image, directory / name], check=True)
        (directory / "mediamtx.yml").write_text("paths:\n  cam:\n")
        with run_process([find_executable("mediamtx"), "mediamtx.yml"], directory / "mediamtx.log"):
            wait_until(lambda: is_port_listening(_RTSP_PORT))
            yield directory
