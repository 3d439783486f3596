"""Renders the simulated entrance as a stereo pair."""

from edge_reid.sources.simulated.camera import SimulatedCamera
from edge_reid.sources.simulated.renderer import IMAGE_SIZE
from edge_reid.sources.simulated.stereo_rig import SimulatedStereoRig

STEREO_SCENE_ADDRESS = "simulated:entrance?people=3&seed=3&mount_m=3"


def render_stereo_pairs():
    """Yield the time, the left image and the right image of each frame."""
    rig = SimulatedStereoRig()
    for frame in SimulatedCamera(STEREO_SCENE_ADDRESS).frames():
        left_image, right_image = rig.render_pair(frame.to_rgb(frame.area, IMAGE_SIZE), frame.true_depth_m)
        yield frame.time_s, left_image, right_image
