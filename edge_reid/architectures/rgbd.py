"""Lejbølle's RGB-D re-identification networks: RGB-D-CNN, MAT and SLATT.

Their input is one image, with colour on the left and JET-coded depth on the right, so that any engine can run them.
"""

import logging

import timm
import torch
from torch import Tensor, nn

from edge_reid.architectures.layers import EMBEDDING_SIZE, normalise_image

logging.getLogger("timm").setLevel(logging.ERROR)  # it warns about the classifier weights that a stream omits

_STAGE_INDICES = (-4, -3, -2, -1)  # of the backbone: three for spatial attention, and the last for the global feature
_LOCAL_FEATURE_SIZE = 128


class _Stream(nn.Module):
    """Embeds one modality.

    In MAT and SLATT the global feature predicts spatial attention over each earlier stage. MAT concatenates the
    resulting local features, and SLATT sums them with layer-wise attention.
    """

    def __init__(self, backbone: str, size: tuple[int, int], fusion: str, pretrained: bool) -> None:
        super().__init__()
        self.body = timm.create_model(
            backbone, pretrained, features_only=True, out_indices=_STAGE_INDICES, exportable=True
        )
        width, height = size
        with torch.no_grad():
            *feature_maps, last_feature_map = self.body.eval()(torch.zeros(1, 3, height, width))
        attended_maps = feature_maps if fusion in ("mat", "slatt") else []
        global_size = last_feature_map.shape[1]
        # For each attended stage: the spatial attention's logits, and the projection of the attended feature.
        self.where = nn.ModuleList(nn.Linear(global_size, feature_map[0, 0].numel()) for feature_map in attended_maps)
        self.local = nn.ModuleList(
            nn.Sequential(nn.Linear(feature_map.shape[1], _LOCAL_FEATURE_SIZE), nn.BatchNorm1d(_LOCAL_FEATURE_SIZE))
            for feature_map in attended_maps
        )
        # The layer-wise attention's logit.
        self.weigh = nn.Linear(_LOCAL_FEATURE_SIZE, 1, bias=False) if fusion == "slatt" else None
        # The projection of the concatenated global and local features.
        local_count = 1 if self.weigh else len(attended_maps)
        concatenated_size = global_size + _LOCAL_FEATURE_SIZE * local_count
        self.join = nn.Sequential(
            nn.Linear(concatenated_size, EMBEDDING_SIZE, bias=False), nn.BatchNorm1d(EMBEDDING_SIZE)
        )

    def forward(self, image: Tensor) -> Tensor:
        *feature_maps, last_feature_map = self.body(image)
        global_feature = last_feature_map.mean((2, 3))
        local_features = []
        for feature_map, attention_layer, projection in zip(feature_maps, self.where, self.local):
            flat_map = feature_map.flatten(2)
            spatial_weights = attention_layer(global_feature).softmax(1)[:, None]
            local_features.append(projection((flat_map * spatial_weights).sum(2)))
        if self.weigh:
            layer_weights = torch.cat([self.weigh(feature) for feature in local_features], 1).softmax(1)
            weighted_sum = sum(
                layer_weights[:, index : index + 1] * feature for index, feature in enumerate(local_features)
            )
            local_features = [weighted_sum]
        return self.join(torch.cat([global_feature, *local_features], 1))


class RgbdNetwork(nn.Module):
    """Fuses a colour stream and a depth stream.

    `fusion` is cnn, mat, slatt, or depth, which has no colour stream. `size` is the width and height of both halves.
    """

    def __init__(self, backbone: str, size: tuple[int, int], fusion: str, pretrained: bool) -> None:
        super().__init__()
        width, height = size
        self._stream_width = width // 2
        self._column_offsets = [self._stream_width] if fusion == "depth" else [0, self._stream_width]
        self.streams = nn.ModuleList(
            _Stream(backbone, (self._stream_width, height), fusion, pretrained) for _ in self._column_offsets
        )
        self.fuse = nn.Linear(EMBEDDING_SIZE * len(self.streams), EMBEDDING_SIZE, bias=False)
        self.neck = nn.BatchNorm1d(EMBEDDING_SIZE)

    def forward(self, image: Tensor) -> Tensor:
        """Map [n, 3, height, width] to unnormalised embeddings [n, EMBEDDING_SIZE]."""
        image = normalise_image(image)
        stream_embeddings = [
            stream(image[..., offset : offset + self._stream_width])
            for stream, offset in zip(self.streams, self._column_offsets)
        ]
        return self.neck(self.fuse(torch.cat(stream_embeddings, 1)))
