"""A tiny video with non-square pixels."""

import numpy as np

from edge_reid.utils.video_writer import VideoWriter

DISPLAY_SIZE = (128, 96)  # width and height in square pixels


def write_half_width_video(directory):
    """Write three frames that are stored at half of DISPLAY_SIZE's width, and return the file's path."""
    width, height = DISPLAY_SIZE
    path = directory / "half-width.mp4"
    with VideoWriter(path, 10, {"preset": "ultrafast"}) as writer:
        writer.set_pixel_aspect_ratio(2)
        for _ in range(3):
            writer.write(np.zeros((height, width // 2, 3), np.uint8))
    return path
