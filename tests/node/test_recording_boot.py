"""The boot id of a recording."""

import hashlib

import pytest
from msgspec.structs import replace

from edge_reid.node.recording_boot import compute_recording_boot
from edge_reid.node.settings import NodeSettings


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"video")
    return NodeSettings("a", str(tmp_path / "a.mp4"), (1.0, 0.0, 1.0, 99.0))


def test_boot_with_the_bundled_models_is_that_of_earlier_releases(settings):
    expected = hashlib.sha256(b"(1, (1.0, 0.0, 1.0, 99.0), 0.0, None)video5").hexdigest()[:32]
    assert compute_recording_boot(settings) == expected


@pytest.mark.parametrize("key", ["detector", "embedder", "calibration", "right"])
def test_boot_depends_on_the_content_of_each_input(settings, tmp_path, key):
    boots = {compute_recording_boot(settings)}
    for name, content in ("first", b"1"), ("copy", b"1"), ("second", b"2"):
        (tmp_path / name).write_bytes(content)
        boots.add(compute_recording_boot(replace(settings, **{key: tmp_path / name})))
    assert len(boots) == 3
