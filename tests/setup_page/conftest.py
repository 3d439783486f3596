import pytest

from benchmarks.support.synthetic_video import make_walker, write_synthetic_video


@pytest.fixture(scope="session")
def lane_video(tmp_path_factory):
    """A 480x320 video in which one person crosses the middle."""
    return write_synthetic_video(tmp_path_factory.mktemp("setup") / "lane.mp4", [make_walker(0, 1.5)], 3)
