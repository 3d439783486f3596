"""Installs a site under real systemd, up to a stored crossing; then upgrades, rolls back and injects faults.

    debootstrap --variant=minbase --include=systemd,systemd-sysv,udev,dbus bookworm base
    sudo unshare --net python -m benchmarks.provisioning_end_to_end base SERVER.run EDGE.run EDGE-UPGRADE.run

The server and the edge device are containers in an otherwise empty network namespace. It needs mediamtx and
systemd-nspawn, or the command in $NSPAWN, which must add --keep-unit on a host without systemd. Both edge bundles are
for the platform `cpu`.
"""

from __future__ import annotations

import http.client
import json
import shutil
import ssl
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from benchmarks.support.containers import SERVER_ADDRESS, STREAM_URL, Container, StepTimer, prepare_site
from benchmarks.support.processes import wait_until
from benchmarks.support.rtsp_camera import stream_rtsp_camera
from benchmarks.support.runner import EDGE_REID_COMMAND
from benchmarks.support.tables import print_table
from edge_reid.node.local_state import LocalState
from edge_reid.provisioning import paths
from edge_reid.utils.ports import is_port_listening

_SETUP_PORT = 8443
_BUNDLE_NAMES = ("server.run", "edge.run", "edge-upgrade.run")  # in /mnt of each container
_FIRST_BOOT_TIMEOUT_S = 300
_WATCHDOG_TIMEOUT_S = 200


def request_setup_page(edge: Container, path: str, body: object = None) -> bytes:
    """Send a request as the installer's phone would. Return the response's body, or b"" on failure."""
    settings = LocalState(paths.join_root(edge.root, paths.NODE_CONFIG_FILE)).file_settings.setup
    context = ssl.create_default_context()
    context.check_hostname = False  # the installer accepts the self-signed certificate
    context.verify_mode = ssl.CERT_NONE
    headers = {"Authorization": f"Bearer {settings.token}"}
    connection = http.client.HTTPSConnection(SERVER_ADDRESS, settings.port, context=context)
    with closing(connection), suppress(ConnectionError):
        if body is None:
            connection.request("GET", path, headers=headers)
        else:
            connection.request("POST", path, json.dumps(body), headers)
        response = connection.getresponse()
        if response.status == 200:
            return response.read()
    return b""


def count_stored_sightings(server: Container) -> int:
    """Return the number of sightings in the server's database."""
    return server.query_database("SELECT count(*) FROM sightings")[0][0]


def install_site(directory: Path, containers: ExitStack, timer: StepTimer) -> tuple[Container, Container]:
    """Install the server and the edge device, draw the line and wait for a crossing. Return both containers."""
    server = containers.enter_context(Container(directory / "server", directory / "bundles"))
    with timer.time_step("Install the server, until its broker and matcher run"):
        server.run(f"sh /mnt/server.run --host {SERVER_ADDRESS}")
    server.run(f"edge-reid enrol door --entrance-of q --source {STREAM_URL}")
    server.run("edge-reid enrol desks --exit-of q --source 0")

    with timer.time_step("Provision a mounted disk image"):
        arguments = ["provision", directory / "bundles/edge.run", "--root", directory / "edge"]
        subprocess.run([*EDGE_REID_COMMAND, *arguments], check=True)
    fleet_directory = paths.join_root(server.root, paths.FLEET_DIRECTORY)
    shutil.copy(fleet_directory / "cameras/door/edge-reid-camera.toml", directory / "edge/boot")

    with timer.time_step("First boot of the edge device, until a phone receives a preview image"):
        edge = containers.enter_context(Container(directory / "edge", directory / "bundles"))
        wait_until(
            lambda: is_port_listening(_SETUP_PORT) and request_setup_page(edge, "/picture"), _FIRST_BOOT_TIMEOUT_S
        )
    assert request_setup_page(edge, "/lines", [{"name": None, "coordinates": [240, 0, 240, 320]}])
    assert not any((edge.root / "boot").iterdir())

    with timer.time_step("From Save to a crossing stored on the server, with one person passing every 4 s"):
        assert request_setup_page(edge, "/finish", {})
        wait_until(lambda: count_stored_sightings(server))
    with timer.time_step("Run `doctor`"):
        print(edge.run("edge-reid doctor"))
    return server, edge


def switch_releases_offline(server: Container, edge: Container, timer: StepTimer) -> None:
    """Upgrade and roll back while the broker is down, and check that the outbox survives."""
    server.run("systemctl stop edge-reid-broker")
    wait_until(lambda: len(edge.read_outbox_keys("door")) > 2)
    unsent_keys = edge.read_outbox_keys("door")
    stored_count = count_stored_sightings(server)
    original_release = edge.get_current_release()

    with timer.time_step("Upgrade a running edge device"):
        edge.run("edge-reid provision /mnt/edge-upgrade.run")
    assert edge.get_current_release() != original_release
    assert edge.get_node_property("ActiveState") == "active"

    with timer.time_step("Roll back"):
        edge.run("edge-reid rollback")
    assert edge.get_current_release() == original_release
    assert unsent_keys <= edge.read_outbox_keys("door")

    edge.run(f"truncate -s 0 {paths.PREVIOUS_LINK}/lib/python3*/site-packages/edge_reid/models/bundled/embedder*.onnx")
    with timer.time_step("Revert a release that starts but cannot count"):
        assert "is back in use" in edge.run("edge-reid rollback", check=False)

    edge.run(f"printf '#!/bin/sh\\nexit 1\\n' > {paths.PREVIOUS_LINK / paths.LAUNCHER}")
    with timer.time_step("Revert a release that does not start"):
        assert "is back in use" in edge.run("edge-reid rollback", check=False)
    assert edge.get_current_release() == original_release
    assert edge.get_node_property("ActiveState") == "active"

    server.run("systemctl start edge-reid-broker")
    wait_until(
        lambda: unsent_keys.isdisjoint(edge.read_outbox_keys("door")) and count_stored_sightings(server) > stored_count
    )


def check_restart_policy(edge: Container, timer: StepTimer) -> None:
    """Check that systemd restarts a hung node, but not one with an invalid configuration."""
    hung_pid = edge.get_node_property("MainPID")

    def has_restarted() -> bool:
        time.sleep(1)
        return edge.get_node_property("MainPID") != hung_pid and edge.get_node_property("SubState") == "running"

    with timer.time_step("The watchdog replaces a hung node"):
        edge.run(f"kill -STOP {hung_pid}")
        wait_until(has_restarted, _WATCHDOG_TIMEOUT_S)

    edge.run(f"echo invalid >> {paths.NODE_CONFIG_FILE}; systemctl restart {paths.NODE_UNIT}; sleep 8", check=False)
    assert edge.get_node_property("ActiveState") == "failed", "systemd keeps restarting the node"
    assert edge.get_node_property("ExecMainStatus") == "78"


def main() -> None:
    base_image, *bundles = sys.argv[1:]
    timer = StepTimer()
    with ExitStack() as resources:
        directory = resources.enter_context(
            prepare_site(base_image, ("server", "edge"), dict(zip(_BUNDLE_NAMES, bundles)))
        )
        resources.enter_context(stream_rtsp_camera(STREAM_URL))
        server, edge = install_site(directory, resources, timer)
        switch_releases_offline(server, edge, timer)
        check_restart_policy(edge, timer)
    print_table("Installation and upgrade", ["Step", "Duration"], timer.rows)


if __name__ == "__main__":
    main()
