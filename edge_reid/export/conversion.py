"""Supplies a float32 model to a backend's converter, with the ONNX tools that the converter may need."""

from __future__ import annotations

from dataclasses import dataclass

from edge_reid.engines import onnx_transforms
from edge_reid.engines.onnxruntime.engine import fold_constants
from edge_reid.export import quantisation
from edge_reid.models.box_ops import Size
from edge_reid.utils.array_types import ImageArray


@dataclass(frozen=True)
class OnnxSource:
    """Implements `engines.base.ConversionSource`."""

    onnx: bytes
    size: Size
    calibration_images: ImageArray | None = None

    def make_static_onnx(self) -> bytes:
        """Return the model with a batch size of 1, the input size `size`, and its constants folded."""
        return fold_constants(onnx_transforms.parse_with_input_shape(self.onnx, self.size, 1).SerializeToString())

    def quantise_onnx(self, symmetric: bool) -> bytes:
        """Return the model as int8 QDQ ONNX, calibrated on `calibration_images`."""
        assert self.calibration_images is not None
        return quantisation.quantise_onnx(self.onnx, self.calibration_images, symmetric)
