"""Checks for optional dependencies."""

import importlib.util
import os

from edge_reid.errors import EdgeReidError
from edge_reid.utils.versions import SERVER_PYTHON

_TORCH_PACKAGES = ("torch", "timm", "torchvision", "safetensors", "transformers")


def require_torch(feature: str) -> None:
    """Raise EdgeReidError, naming `feature`, unless the `torch` extra is installed.

    Call it before importing any of those packages, since it also disables Hugging Face's telemetry.
    """
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    if not all(importlib.util.find_spec(package) for package in _TORCH_PACKAGES):
        raise EdgeReidError(
            f"{feature} needs PyTorch: in edge-reid's directory, on Python {SERVER_PYTHON}, "
            "run `pip install '.[torch]'`"
        )
