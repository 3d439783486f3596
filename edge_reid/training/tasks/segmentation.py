"""The person segmenter's training task."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from torch import Tensor
from torch.nn import functional

from edge_reid.training.augmentations import apply_random_affine, jitter_colour
from edge_reid.training.trainer import Batch, TrainingTask, to_float_nchw
from edge_reid.utils.array_types import ImageArray

_AUGMENTATION_STRENGTH = 1.6
_BACKGROUND_SWAP_PROBABILITY = 0.3


class SegmentationTask(TrainingTask):
    """Binary segmentation of `masked_crops`: RGB at the network's input size, with the mask as a fourth channel."""

    def __init__(self, network: Any, masked_crops: Sequence[ImageArray]) -> None:
        checksum = sum(int(crop.sum()) for crop in masked_crops)
        super().__init__(network, fingerprint=f"{len(masked_crops)} {checksum}")
        self._masked_crops = masked_crops

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        """Return augmented crops with their masks, as [batch_size, height, width, 4]."""
        return [np.array([self._sample_crop(rng) for _ in range(batch_size)])]

    def _sample_crop(self, rng: np.random.Generator) -> ImageArray:
        crop, other_crop = (self._masked_crops[index] for index in rng.integers(len(self._masked_crops), size=2))
        crop = apply_random_affine(crop, rng, _AUGMENTATION_STRENGTH)
        # Swapping backgrounds and shuffling channels prevent overfitting to one site's ground and clothing colours.
        if rng.random() < _BACKGROUND_SWAP_PROBABILITY:
            background = apply_random_affine(other_crop[::-1, :, :3].copy(), rng, strength=6)
            background = jitter_colour(background, rng, strength=3)
            alpha = crop[..., 3].astype(np.float32) / 255
            crop[..., :3] = cv2.blendLinear(crop[..., :3], background, alpha, 1 - alpha)
        crop[..., :3] = crop[..., rng.permutation(3)]
        return jitter_colour(crop, rng, _AUGMENTATION_STRENGTH)

    def forward(self, *batch: Tensor) -> dict[str, Tensor]:
        """Return the binary cross-entropy against the masks, averaged down to the output's resolution."""
        masked_crops = to_float_nchw(batch[0])
        logits = self.network(masked_crops[:, :3]).float()
        targets = functional.adaptive_avg_pool2d(masked_crops[:, 3:] / 255, logits.shape[2:])
        return {"mask": functional.binary_cross_entropy_with_logits(logits, targets)}
