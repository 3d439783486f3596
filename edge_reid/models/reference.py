"""A model's self-test reference: one synthetic image, and samples of the float32 model's outputs for it.

The file is MessagePack, so the field names are a stored format. The manifest lists it under REFERENCE_KEY.
"""

import math
from contextlib import closing
from typing import Dict, List, Mapping, Optional, Sequence

import cv2
import msgspec
import numpy as np

from edge_reid.engines.base import ONNX_FLOAT32, REFERENCE_ENGINE, Engine
from edge_reid.engines.selection import parse_engine
from edge_reid.errors import EdgeReidError
from edge_reid.models.manifest import REFERENCE_KEY, Manifest
from edge_reid.models.model import Model
from edge_reid.utils.array_types import FloatArray, ImageArray

# Tolerances are in the units of `compute_relative_error`, in which no constant output scores below 1.
MIN_TOLERANCE = 0.5
MAX_TOLERANCE = 0.9
_TOLERANCE_FACTOR = 2.0  # times the largest error measured when the reference is made
_MAX_SAMPLE_COUNT = 4096  # per output
_NOISE_AMPLITUDE = 2  # in pixel values
_NOISY_RUN_COUNT = 2


class ExpectedOutput(msgspec.Struct, frozen=True):
    """What one output tensor must resemble."""

    samples: bytes  # little-endian float32, from `infer_samples`
    tolerance: Optional[float]  # None if rounding alone changes the output too much for a comparison

    def decode_samples(self) -> FloatArray:
        """Return the samples, with shape [sample_count]."""
        return np.frombuffer(self.samples, "<f4")


class Reference(msgspec.Struct, frozen=True):
    """The contents of a reference file."""

    png: bytes  # the input before it is stretched to the model's size, with its channels stored in RGB order
    outputs: Dict[str, ExpectedOutput]  # by name

    def decode_image(self) -> ImageArray:
        """Return the RGB input image."""
        return np.asarray(cv2.imdecode(np.frombuffer(self.png, np.uint8), cv2.IMREAD_COLOR), np.uint8)


def read_reference(model: Model) -> Reference:
    """Return the reference that `model` ships."""
    try:
        return decode_reference(model.read_weights(REFERENCE_KEY))
    except msgspec.DecodeError as error:
        raise EdgeReidError(f"the reference of {model.name} is invalid ({error}): export it again") from None


def decode_reference(contents: bytes) -> Reference:
    """Parse the result of `make_reference`."""
    return msgspec.msgpack.decode(contents, type=Reference)


def make_reference(model: Model, image: ImageArray, converted_engines: Sequence[Engine] = ()) -> bytes:
    """Run the float32 weights of `model` on the RGB `image`, and return the contents of a reference file.

    Each output's tolerance allows for the error of `converted_engines`, and for its sensitivity to noise in the input:
    rounding can reorder the rows of a detector that sorts them by score.
    """
    manifest = model.manifest
    runtime = parse_engine(f"{REFERENCE_ENGINE}:float32")
    config = runtime.make_engine_config(model.read_weights(ONNX_FLOAT32.key), manifest.size)
    rng = np.random.default_rng(0)
    variants: List[Mapping[str, FloatArray]] = []
    with closing(runtime.load_engines(model.name, config)[0]) as engine:
        expected_samples = infer_samples(manifest, engine, image)
        for _ in range(_NOISY_RUN_COUNT):
            noise = rng.integers(-_NOISE_AMPLITUDE, _NOISE_AMPLITUDE + 1, image.shape)
            variants.append(infer_samples(manifest, engine, np.clip(image + noise, 0, 255).astype(np.uint8)))
    variants += [infer_samples(manifest, engine, image) for engine in converted_engines]

    outputs = {}
    for name, samples in expected_samples.items():
        max_error = max(compute_relative_error(variant[name], samples) for variant in variants)
        tolerance = max(MIN_TOLERANCE, _TOLERANCE_FACTOR * max_error)
        outputs[name] = ExpectedOutput(
            samples.astype("<f4").tobytes(), round(tolerance, 2) if tolerance <= MAX_TOLERANCE else None
        )
    return msgspec.msgpack.encode(Reference(cv2.imencode(".png", image)[1].tobytes(), outputs))


def infer_samples(manifest: Manifest, engine: Engine, image: ImageArray) -> Dict[str, FloatArray]:
    """Run `engine` on `image`, stretched to the model's size. Return at most 4096 values of each output, by name."""
    outputs = engine.infer(np.asarray(cv2.resize(image, manifest.size), np.uint8)[None])
    return {name: _sample_output(outputs[name]) for name in manifest.outputs}


def compute_relative_error(actual: FloatArray, expected: FloatArray) -> float:
    """Return the RMS error over the standard deviation of `expected`, or infinity if that is undefined."""
    if actual.shape != expected.shape or not (np.isfinite(actual).all() and np.isfinite(expected).all()):
        return math.inf
    deviation = float(np.std(expected, dtype=np.float64))
    rms_error = math.sqrt(np.mean(np.square(actual.astype(np.float64) - expected)))
    return rms_error / deviation if deviation else math.inf


def _sample_output(output: FloatArray) -> FloatArray:
    """Return evenly spaced values, or NaN for each if any value of `output` is not finite."""
    stride = math.ceil(output.size / _MAX_SAMPLE_COUNT) or 1
    while math.gcd(stride, output.size or 1) != 1:  # a shared factor would skip whole channels or columns
        stride += 1
    samples = output.ravel()[::stride].astype(np.float32)
    return samples if np.isfinite(output).all() else np.full_like(samples, np.nan)
