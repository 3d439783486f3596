from fractions import Fraction

import av
import numpy as np
import pytest

from edge_reid.utils.video_writer import VideoWriter

ENCODER_OPTIONS = {"preset": "ultrafast"}
IMAGE = np.zeros((48, 64, 3), np.uint8)


def read_frame_times(path):
    with av.open(str(path)) as container:
        return [frame.time for frame in container.decode(video=0)]


def test_write_without_times_uses_nominal_rate(tmp_path):
    with VideoWriter(tmp_path / "video.mp4", 5, ENCODER_OPTIONS) as writer:
        for _ in range(3):
            writer.write(IMAGE)
    assert read_frame_times(tmp_path / "video.mp4") == pytest.approx([0, 0.2, 0.4])


def test_write_with_repeated_time_keeps_timestamps_increasing(tmp_path):
    with VideoWriter(tmp_path / "video.mkv", 5, ENCODER_OPTIONS, time_base=Fraction(1, 1000)) as writer:
        for time_s in 0, 0.5, 0.5:
            writer.write(IMAGE, time_s)
    assert read_frame_times(tmp_path / "video.mkv") == pytest.approx([0, 0.5, 0.501])


def test_size_when_odd_is_rounded_down_to_even(tmp_path):
    with VideoWriter(tmp_path / "video.mp4", 5, ENCODER_OPTIONS, size=(65, 49)) as writer:
        assert writer.size == (64, 48)
