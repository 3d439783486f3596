import struct

import cv2
import numpy as np
import pytest

from edge_reid import DamagedRecordingError, EdgeReidError, open_source


@pytest.fixture
def image_directory(tmp_path):
    """Four images whose red value is the number in their name, a corrupt f3.png, and a hidden file."""
    for number in 1, 2, 10, 11:
        cv2.imwrite(str(tmp_path / f"f{number}.png"), np.full((40, 40, 3), (0, 0, number), np.uint8))
    (tmp_path / "f3.png").write_text("corrupt")
    (tmp_path / "._f1.png").write_text("macOS metadata")
    return tmp_path


def test_image_directory_without_images_raises_error(tmp_path):
    with pytest.raises(EdgeReidError, match="contains no images"):
        open_source(tmp_path, fps=5)


def test_image_directory_without_fps_raises_error(image_directory):
    with pytest.raises(EdgeReidError, match="give its frame rate"):
        open_source(image_directory)


def test_image_directory_with_corrupt_image_names_it_after_others_in_natural_order(image_directory):
    frames = []
    with pytest.raises(DamagedRecordingError, match=r"1 image.*f3\.png"):
        frames.extend(open_source(image_directory, fps=5).frames())
    assert [frame.time_s for frame in frames] == [0, 0.2, 0.6, 0.8]
    assert [frame.to_rgb(frame.area, (4, 4))[..., 0].mean() for frame in frames] == [1, 2, 10, 11]


def test_image_directory_with_fractional_timestamps_gives_time_order(tmp_path):
    for index, name in enumerate(["1700000000.1", "1700000000.201", "1700000000.3"]):
        cv2.imwrite(str(tmp_path / f"{name}.png"), np.full((40, 40, 3), index, np.uint8))
    assert [frame.to_grey(frame.area, (1, 1)).item() for frame in open_source(tmp_path, fps=5).frames()] == [0, 1, 2]


def pack_app1_segment(payload):
    return b"\xff\xe1" + struct.pack(">H", len(payload) + 2) + payload


@pytest.mark.parametrize("preceding_segment", [b"", pack_app1_segment(b"http://ns.adobe.com/xap/1.0/\0<x/>")])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_image_directory_with_exif_orientation_gives_upright_frames(
    tmp_path, orientation, quarter_turns, preceding_segment
):
    upright_image = np.zeros((48, 64, 3), np.uint8)
    upright_image[:16, :16] = 255
    jpeg = cv2.imencode(".jpg", np.rot90(upright_image, quarter_turns))[1].tobytes()
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, orientation, 0, 0)
    (tmp_path / "1.jpg").write_bytes(jpeg[:2] + preceding_segment + pack_app1_segment(exif) + jpeg[2:])

    (frame,) = open_source(tmp_path, fps=5).frames()

    assert frame.area == (0, 0, 64, 48)
    assert frame.to_rgb(frame.area, (64, 48)) == pytest.approx(upright_image, abs=10)
