"""Upgrades a running site from an earlier release under real systemd, rolls it back, and reverts a failed upgrade.

    sudo unshare --net python -m benchmarks.site_upgrade base VIDEO OLD-SERVER OLD-EDGE NEW-SERVER NEW-EDGE

`base` and the requirements are as for provisioning_end_to_end. VIDEO is PETS as H.264, in which each of two edge
devices counts one line. The four bundles must have one signing key.
"""

from __future__ import annotations

import shutil
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Iterator

from benchmarks.support.containers import SERVER_ADDRESS, STREAM_URL, Container, StepTimer, prepare_site
from benchmarks.support.processes import wait_until
from benchmarks.support.rtsp_camera import stream_video_file
from benchmarks.support.tables import print_table
from edge_reid.provisioning import paths

_BUNDLE_NAMES = ("old-server.run", "old-edge.run", "new-server.run", "new-edge.run")
_CAMERA_OPTIONS = {"door": "--entrance-of q --line 290,140,290,575", "desks": "--exit-of q --line 560,140,560,575"}
_JOURNEY_TIMEOUT_S = 400
_DELIVERY_TIMEOUT_S = 120
_CRASH_DELAY_S = 4  # shorter than the check of a release, and longer than its migrations


class Site:
    """A server and one edge device per camera, installed from the old bundles."""

    def __init__(self, directory: Path, resources: ExitStack) -> None:
        self.server, *edges = (
            resources.enter_context(Container(directory / name, directory / "bundles"))
            for name in ("server", *_CAMERA_OPTIONS)
        )
        self.edges = dict(zip(_CAMERA_OPTIONS, edges))
        self.server.run(f"sh /mnt/old-server.run --host {SERVER_ADDRESS}")
        for camera, edge in self.edges.items():
            self.server.run(f"edge-reid enrol {camera} --source {STREAM_URL} {_CAMERA_OPTIONS[camera]}")
            camera_directory = paths.join_root(self.server.root, paths.FLEET_DIRECTORY) / "cameras" / camera
            shutil.copy(camera_directory / "edge-reid-camera.toml", edge.root / "root")
            edge.run("sh /mnt/old-edge.run --camera /root/edge-reid-camera.toml")
        self._journeys: set[tuple] = set()

    def check_operation(self) -> None:
        """Check that every earlier journey is still stored, that a new one arrives, and that the commands work."""
        query = "SELECT entrance, exit, entered_s, left_s FROM journeys"
        count = len(self.server.query_database(query))
        wait_until(lambda: len(self.server.query_database(query)) > count, _JOURNEY_TIMEOUT_S)
        journeys = set(self.server.query_database(query))
        assert self._journeys <= journeys
        self._journeys = journeys
        print(self.server.run("cd /root; edge-reid camera && edge-reid report $(date +%F) && edge-reid backup b"))

    @contextmanager
    def hold_crossings(self) -> Iterator[None]:
        """Enter with unsent crossings in each outbox, and afterwards check that the server stores them."""
        self.server.run(f"systemctl stop {paths.BROKER_UNIT}")
        for camera, edge in self.edges.items():
            wait_until(lambda camera=camera, edge=edge: len(edge.read_outbox_keys(camera)) > 2, _DELIVERY_TIMEOUT_S)
        unsent_keys = {key for camera, edge in self.edges.items() for key in edge.read_outbox_keys(camera)}
        yield
        self.server.run(f"systemctl start {paths.BROKER_UNIT}")
        query = "SELECT boot, sequence FROM sightings"
        wait_until(lambda: unsent_keys <= set(self.server.query_database(query)), _DELIVERY_TIMEOUT_S)


def revert_crashing_release(machine: Container, unit: str) -> None:
    """Let the old installer activate a new release that is killed after it has migrated, and check the revert."""
    launcher = paths.PREVIOUS_LINK / paths.LAUNCHER
    command = f"case $1 in node|matcher) (sleep {_CRASH_DELAY_S}; kill -9 $$) & ;; esac"
    original_release = machine.get_current_release()
    machine.run(f"sed -i '1a {command}' {launcher}")
    assert "is back in use" in machine.run("edge-reid rollback", check=False)
    assert machine.get_current_release() == original_release
    machine.run(f"sed -i 2d {launcher}; systemctl is-active {unit}")


def main() -> None:
    base_image, video, *bundles = sys.argv[1:]
    timer = StepTimer()
    with ExitStack() as resources:
        machine_names = ("server", *_CAMERA_OPTIONS)
        directory = resources.enter_context(prepare_site(base_image, machine_names, dict(zip(_BUNDLE_NAMES, bundles))))
        resources.enter_context(stream_video_file(STREAM_URL, Path(video)))
        site = Site(directory, resources)
        site.check_operation()

        with timer.time_step("Upgrade the server"):
            print(site.server.run("edge-reid provision /mnt/new-server.run"))
        site.check_operation()
        with site.hold_crossings():
            for camera, edge in site.edges.items():
                with timer.time_step(f"Upgrade the edge device `{camera}`"):
                    edge.run("edge-reid provision /mnt/new-edge.run")
        site.check_operation()

        with site.hold_crossings():
            for camera, edge in site.edges.items():
                with timer.time_step(f"Roll back the edge device `{camera}`"):
                    edge.run("edge-reid rollback")
            with timer.time_step("Roll back the server"):
                print(site.server.run("edge-reid rollback"))
        site.check_operation()

        with timer.time_step("Revert a server's upgrade that crashes"):
            revert_crashing_release(site.server, paths.MATCHER_UNIT)
        with site.hold_crossings(), timer.time_step("Revert an edge device's upgrade that crashes"):
            revert_crashing_release(site.edges["door"], paths.NODE_UNIT)
        site.server.run("edge-reid rollback")  # to the new release
        site.check_operation()
    print_table("Upgrading a site", ["Step", "Duration"], timer.rows)


if __name__ == "__main__":
    main()
