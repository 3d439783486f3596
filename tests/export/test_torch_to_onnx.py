"""Exports each kind of PyTorch network, and compares the result with the network's own library."""

import importlib.util
import os

import numpy as np
import pytest

from benchmarks.support import pets_data
from edge_reid.engines.selection import parse_engine
from edge_reid.errors import EdgeReidError
from edge_reid.export.accuracy_check import run_model
from edge_reid.export.operators import check_operators
from edge_reid.export.recipes import find_recipe, load_float_model
from edge_reid.models.box_ops import compute_ious
from edge_reid.models.model import BUNDLED_DIRECTORY, open_model
from edge_reid.models.processing import postprocess, preprocess
from edge_reid.sources.simulated.side_view import render_sample_images

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("torchvision") and not os.environ.get("EDGE_REID_NO_SKIPS"),
    reason="needs the `torch` extra",
)
RUNTIME = parse_engine("onnxruntime")
SAMPLE_IMAGE = render_sample_images(1)[0]


def export_and_run(source, **overrides):
    """Export `source`, and check that TensorRT 8.2 has its operators. Return the model, an input and the outputs."""
    model = load_float_model(*find_recipe(str(source), **overrides))
    assert not check_operators(model, parse_engine("jetson-nano"))
    image = preprocess(model.manifest, SAMPLE_IMAGE)[0]
    return model, image, model.load_engines(RUNTIME)[0].infer(image[None])


def make_unit_range_batch(image):
    import torchvision

    return torchvision.transforms.functional.to_tensor(image)[None]


def make_imagenet_batch(image):
    import torchvision

    batch = make_unit_range_batch(image)
    return torchvision.transforms.functional.normalize(batch, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@pytest.mark.slow
@pytest.mark.parametrize("name", [pytest.param("detector", marks=pytest.mark.exhaustive), "embedder"])
def test_exported_checkpoint_matches_bundled_model(name):
    _, image, outputs = export_and_run(BUNDLED_DIRECTORY / f"{name}.safetensors")
    for output_name, expected in open_model(name).load_engines(RUNTIME)[0].infer(image[None]).items():
        assert np.abs(outputs[output_name] - expected).max() < 1e-3


def test_exported_timm_classifier_with_custom_head_matches_timm(tmp_path):
    import timm
    import torch

    network = timm.create_model("resnet10t", num_classes=7).eval()
    state_dict = {f"module.{key}": tensor for key, tensor in network.state_dict().items()}
    torch.save({"state_dict": state_dict}, tmp_path / "custom.pth")
    _, image, outputs = export_and_run("timm:resnet10t", weights=tmp_path / "custom.pth")
    assert outputs["logits"] == pytest.approx(network(make_imagenet_batch(image)).detach().numpy(), abs=1e-4)


@pytest.mark.slow
def test_exported_ssdlite_matches_torchvision_boxes(tmp_path):
    import torch
    import torchvision

    anchor_count = 6
    class_count = 91
    torch.manual_seed(1)
    network = torchvision.models.get_model("ssdlite320_mobilenet_v3_large", weights_backbone=None, score_thresh=0.25)
    for name, parameter in network.head.classification_head.named_parameters():
        if name.endswith(".1.bias") and len(parameter) == anchor_count * class_count:
            parameter.data[1::class_count] = torch.linspace(2, 5, anchor_count)  # makes it detect people
    for name, parameter in network.head.regression_head.named_parameters():
        if name.endswith(".1.bias") and len(parameter) == anchor_count * 4:
            parameter.data.normal_()
    torch.save(network.state_dict(), tmp_path / "ssd.pt")

    model, image, outputs = export_and_run("ssdlite", weights=tmp_path / "ssd.pt")
    expected_boxes = network.eval()(make_unit_range_batch(image))[0]["boxes"].detach().numpy()
    assert model.manifest.layout == "ssd"
    assert model.manifest.person == 1
    assert len(expected_boxes) > 20
    assert compute_ious(expected_boxes, np.clip(outputs["boxes"][0] * 320, 0, 320)).max(1).min() > 0.99


@pytest.mark.slow
def test_exported_segmenter_matches_torchvision_logits(tmp_path):
    import torch
    import torchvision

    network = torchvision.models.get_model("lraspp_mobilenet_v3_large", weights_backbone=None).eval()
    torch.save(network.state_dict(), tmp_path / "lraspp.pt")
    model, image, outputs = export_and_run("lraspp", weights=tmp_path / "lraspp.pt", size=(96, 64))
    assert np.abs(outputs["logits"] - network(make_imagenet_batch(image))["out"].detach().numpy()).max() < 1e-4
    assert postprocess(model.manifest, outputs, (96, 64)).shape == (64, 96)
    assert model.manifest.person == 15


@pytest.mark.exhaustive
def test_exported_detr_finds_same_people_as_bundled_detector(shared):
    frame = next(pets_data.iter_pets_frames())[1]

    def detect_people(model):
        return run_model(model.manifest, model.load_engines(RUNTIME)[0], [frame])[0]

    detr_boxes = detect_people(export_and_run("detr")[0]).boxes / 640
    expected = detect_people(open_model("detector"))
    expected_boxes = expected.boxes[expected.scores > 0.65] / 416
    assert len(expected_boxes) >= 2
    assert compute_ious(expected_boxes, detr_boxes).max(1).min() > 0.5


def test_checkpoint_with_pickled_code_is_rejected_without_running_it(tmp_path):
    import torch

    marker_path = tmp_path / "executed"

    class CreatesDirectoryWhenUnpickled:
        def __reduce__(self):
            return os.mkdir, (str(marker_path),)

    torch.save({"sides.weight": CreatesDirectoryWhenUnpickled()}, tmp_path / "unsafe.pt")
    with pytest.raises(EdgeReidError, match="would run its code"):
        export_and_run(tmp_path / "unsafe.pt")
    assert not marker_path.exists()
