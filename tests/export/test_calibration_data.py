"""The images that export calibrates on."""

from edge_reid.export import calibration_data
from tests.helpers.anamorphic_video import DISPLAY_SIZE, write_half_width_video


def test_video_with_non_square_pixels_gives_images_in_display_proportions(tmp_path):
    images = calibration_data._load_images(write_half_width_video(tmp_path))
    assert {image.shape[1::-1] for image in images} == {DISPLAY_SIZE}
