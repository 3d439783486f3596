"""The person segmenter: a small U-Net."""

import timm
from torch import Tensor, nn

from edge_reid.architectures.layers import DEFAULT_BACKBONE, make_conv_block, normalise_image, upsample_2x


class SegmenterNetwork(nn.Module):
    """Predicts, at half a crop's resolution, the logit that each pixel belongs to the person."""

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        backbone = timm.create_model(DEFAULT_BACKBONE, pretrained)
        # The encoder's stages, the skip connections and the decoder's stages.
        self.down = nn.ModuleList([nn.Sequential(backbone.conv_stem, backbone.bn1), *backbone.blocks[:3]])
        self.sides = nn.ModuleList([make_conv_block(64, 48), make_conv_block(32, 24), make_conv_block(32, 12)])
        self.up = nn.ModuleList([make_conv_block(96, 48), make_conv_block(48, 24, 3), make_conv_block(24, 12, 3)])
        self.mask = nn.Conv2d(12, 1, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        """Map [n, 3, height, width] to logits [n, 1, height / 2, width / 2]."""
        features = normalise_image(image)
        encoder_outputs = []
        for encoder_stage in self.down:
            features = encoder_stage(features)
            encoder_outputs.append(features)
        for skip_layer, decoder_stage, skip_features in zip(self.sides, self.up, reversed(encoder_outputs[:-1])):
            features = skip_layer(skip_features) + upsample_2x(decoder_stage(features))
        return self.mask(features)
