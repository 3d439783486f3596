"""Reads and writes the `.npz` file of a metric that `onboard` learned."""

import io
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_reid.errors import EdgeReidError
from edge_reid.evaluation.methods.metric_learning import Projection
from edge_reid.utils.array_types import FloatArray
from edge_reid.utils.files import write_atomically

FORMAT_VERSION = 1


@dataclass(frozen=True)
class SavedMetric:
    """A learned projection of one descriptor's features."""

    descriptor: str
    projection: Projection
    training_people: Sequence[str]

    @classmethod
    def read(cls, path: Path) -> SavedMetric:
        """Load a metric file. Raise EdgeReidError if it is damaged or has another format version."""
        try:
            with np.load(path) as arrays:
                version = int(arrays["format"])
                if version != FORMAT_VERSION:
                    raise EdgeReidError(f"{path} has format {version}, expected {FORMAT_VERSION}: upgrade edge-reid")
                projection = Projection(arrays["centre"], arrays["axes"])
                training_people = [str(name) for name in arrays.get("people", ())]  # optional in format 1
                return cls(str(arrays["descriptor"]), projection, training_people)
        except ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile:
            raise EdgeReidError(f"{path} is damaged, or was not written by `edge-reid onboard`") from None

    def write(self, path: Path) -> None:
        """Save the metric atomically."""
        buffer = io.BytesIO()
        np.savez(
            buffer,
            format=FORMAT_VERSION,
            descriptor=self.descriptor,
            people=self.training_people,
            centre=self.projection.mean,
            axes=self.projection.matrix,
        )
        write_atomically(path, buffer.getvalue())

    def project_features(self, descriptor: str, features: FloatArray) -> FloatArray:
        """Project [sample_count, dimension_count] `features`, after checking that they are of the saved descriptor."""
        expected_dimensions = len(self.projection.mean)
        if descriptor != self.descriptor or features.shape[1] != expected_dimensions:
            raise EdgeReidError(
                f"the saved file is a metric for {self.descriptor} ({expected_dimensions} dimensions), "
                f"but the descriptor is {descriptor} ({features.shape[1]} dimensions)"
            )
        return self.projection(features)
