"""The person detector: an anchor-free head on a feature pyramid."""

import timm
from torch import Tensor, nn

from edge_reid.architectures.layers import DEFAULT_BACKBONE, make_conv_block, normalise_image, upsample_2x

_INITIAL_SCORE_BIAS = -4.5  # a prior of about one person per hundred cells


class DetectorNetwork(nn.Module):
    """Predicts, for each cell of a stride-8 grid, a person logit and the log distances in cells to the box's sides."""

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        backbone = timm.create_model(DEFAULT_BACKBONE, pretrained)
        # Backbone stages, ending at strides 8, 16 and 32.
        self.stem = nn.Sequential(backbone.conv_stem, backbone.bn1, *backbone.blocks[:2])
        self.s16 = backbone.blocks[2]
        self.s32 = backbone.blocks[3]
        # The pyramid's lateral convolutions, and its smoothing convolution at stride 16.
        self.top32 = make_conv_block(128, 64)
        self.side16 = make_conv_block(96, 64)
        self.side8 = make_conv_block(64, 48)
        self.mix16 = make_conv_block(64, 48, 3)
        # The head, with its classification and box regression outputs.
        self.head = nn.Sequential(make_conv_block(48, 48, 3), make_conv_block(48, 48, 3))
        self.score = nn.Conv2d(48, 1, 1)
        self.sides = nn.Conv2d(48, 4, 1)
        nn.init.constant_(self.score.bias, _INITIAL_SCORE_BIAS)
        nn.init.constant_(self.sides.bias, 1.0)

    def get_first_layers(self) -> nn.Module:
        """Return the low-level layers that fine-tuning freezes."""
        return self.stem[:3]

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Map [n, 3, height, width] to logits [n, 1, rows, columns] and log distances [n, 4, rows, columns]."""
        stride8_features = self.stem(normalise_image(image))
        stride16_features = self.s16(stride8_features)
        stride32_pyramid = self.top32(self.s32(stride16_features))
        stride16_pyramid = self.mix16(self.side16(stride16_features) + upsample_2x(stride32_pyramid))
        head_features = self.head(self.side8(stride8_features) + upsample_2x(stride16_pyramid))
        return self.score(head_features), self.sides(head_features)
