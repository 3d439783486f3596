"""The skip marker and fixtures of tests that train networks."""

import importlib.util
import os

import pytest

from edge_reid.errors import EdgeReidError

requires_torch = pytest.mark.skipif(
    not importlib.util.find_spec("torchvision") and not os.environ.get("EDGE_REID_NO_SKIPS"),
    reason="needs the `torch` extra",
)


def raise_disabled_error(*_):
    """Replace a function that a test must not run."""
    raise EdgeReidError("disabled in this test")


@pytest.fixture
def offline_torch(monkeypatch):
    """Build backbones without downloading weights, and use one thread because tests run in parallel."""
    import timm
    import torch

    create_model = timm.create_model
    torch.set_num_threads(1)
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained=False, **options: create_model(name, **options))


@pytest.fixture
def without_int8(monkeypatch):
    """Skip the slow int8 quantisation of a trained model."""
    monkeypatch.setattr("edge_reid.export.exporter.equalise_channels", raise_disabled_error)
