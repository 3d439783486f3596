"""The handover of a camera between a node and a tool."""

import threading

import pytest

from benchmarks.support.processes import wait_until
from edge_reid.errors import CameraUnavailableError
from edge_reid.node.camera_lock import CameraLock


@pytest.fixture
def camera_lock(tmp_path):
    return CameraLock(tmp_path / "node.toml")


def test_acquire_from_node_waits_until_the_node_releases(camera_lock, tmp_path):
    events = []

    def run_node():
        with camera_lock.hold_for_node():
            events.append("acquired")
            wait_until(camera_lock.is_requested)
            events.append("released")

    thread = threading.Thread(target=run_node)
    thread.start()
    wait_until(lambda: events)
    with CameraLock(tmp_path / "node.toml").acquire_from_node():
        assert events == ["acquired", "released"]
        assert camera_lock.is_requested()
    thread.join()
    assert not camera_lock.is_requested()


def test_acquire_from_node_while_another_tool_has_the_camera_raises(camera_lock):
    with camera_lock.acquire_from_node():  # noqa: SIM117 - only the second acquisition may raise
        with pytest.raises(CameraUnavailableError, match="close that first"), camera_lock.acquire_from_node():
            pass


def test_acquire_from_node_after_timeout_raises_and_withdraws_the_request(camera_lock):
    expected_error = pytest.raises(CameraUnavailableError, match="node is still starting")
    with camera_lock.hold_for_node(), expected_error, camera_lock.acquire_from_node(timeout_s=0.1):
        pass
    assert not camera_lock.is_requested()
