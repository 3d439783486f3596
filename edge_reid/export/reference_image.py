"""Draws the synthetic input of a model's self-test reference, so that an exported model contains no footage."""

from __future__ import annotations

import numpy as np

from edge_reid.models.manifest import Manifest
from edge_reid.sources.simulated.side_view import Walker, render_sample_images, render_side_view
from edge_reid.utils.array_types import ImageArray

_PERSON_HEIGHT_PX = 120
_CROP_WIDTH_PX = 64
_CROP_HEIGHT_PX = 128


def draw_reference_image(manifest: Manifest) -> ImageArray:
    """Return an RGB image of one person if the model takes crops, and otherwise of several."""
    if not manifest.takes_crops:
        return render_sample_images(1)[0]
    walker = Walker(0, [(0, _CROP_WIDTH_PX / 2, _CROP_HEIGHT_PX / 2)], _PERSON_HEIGHT_PX)
    _, image = next(render_side_view([walker], [0]))
    return np.ascontiguousarray(image[:_CROP_HEIGHT_PX, :_CROP_WIDTH_PX])
