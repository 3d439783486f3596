"""The contract that every backend must satisfy. It also runs on any accelerator that this machine has."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from benchmarks.support.synthetic_video import Walker, render_side_view
from edge_reid.engines.platforms import detect_platforms, get_cpu_engines
from edge_reid.engines.selection import choose_runtime, parse_engine
from edge_reid.errors import EdgeReidError
from edge_reid.models.detector import Detector
from edge_reid.models.embedder import Embedder
from edge_reid.models.model import open_model
from edge_reid.models.processing import postprocess, preprocess
from tests.helpers import fake_platforms

PERSON_CENTRES = [(100, 160), (300, 160)]
WALKERS = [Walker(index, [(0, x, y)]) for index, (x, y) in enumerate(PERSON_CENTRES)]
IMAGE = next(render_side_view(WALKERS, [0]))[1]
CROPS = [IMAGE[y - 55 : y + 55, x - 25 : x + 25] for x, y in PERSON_CENTRES]
ACCELERATOR_ENGINES = [
    f"{platform.name}:{precision}"
    for platform in detect_platforms()
    if platform.device != "cpu"
    for precision in platform.precisions
]
REAL_ENGINES = [*get_cpu_engines(), "openvino:float32", "onnxruntime:int8", *ACCELERATOR_ENGINES]
FAKE_TENSORRT_ENGINES = {  # by test id: the engine name and the TensorRT version
    "fake-8.2": ("jetson-nano", "8.2.1.9"),
    "fake-8.5": ("jetson-xavier-nx:int8", "8.5.2.2"),
    "fake-10": ("jetson-agx-orin:dla1", "10.3.0"),
    "fake-11": ("jetson-orin-nano", "11.4.1"),
}


@pytest.fixture(scope="module", params=[*REAL_ENGINES, *FAKE_TENSORRT_ENGINES])
def runtime(request, tmp_path_factory):
    if request.param in REAL_ENGINES:
        yield choose_runtime(request.param)
        return
    engine, version = FAKE_TENSORRT_ENGINES[request.param]
    with pytest.MonkeyPatch.context() as monkeypatch:
        fake_platforms.fake_platform(monkeypatch, tmp_path_factory.mktemp("board"), engine.split(":")[0])
        fake_platforms.fake_tensorrt(monkeypatch, version)
        yield choose_runtime(engine)
    fake_platforms.unload_tensorrt()


def make_embedder_batch(crops):
    manifest = open_model("embedder").manifest
    return np.array([preprocess(manifest, crop)[0] for crop in crops])


def test_detector_finds_people_at_any_image_size(runtime):
    with closing(Detector(runtime)) as detector:
        for height, width in (320, 480), (251, 377), (320, 480):
            detections = detector(IMAGE[:height, :width])
            boxes = detections.boxes[detections.scores > 0.6]
            centres = sorted(((boxes[:, :2] + boxes[:, 2:]) / 2).tolist())
            assert np.array(centres) == pytest.approx(np.array(PERSON_CENTRES), abs=4)
        assert len(detector(np.full((64, 64, 3), 128, np.uint8)).scores) == 0


def test_embedder_agrees_with_float32_reference(runtime):
    with closing(Embedder(parse_engine("onnxruntime"))) as reference, closing(Embedder(runtime)) as embedder:
        first_embedding, second_embedding = (embedder([crop]) for crop in CROPS)
        reference_embedding = reference([CROPS[0]])
    assert embedder.space == reference.space
    assert np.linalg.norm(first_embedding) == pytest.approx(1)
    assert first_embedding @ reference_embedding > 0.95
    assert first_embedding @ second_embedding < 0.7


def test_concurrent_instances_keep_their_inputs_separate(runtime):
    engines = open_model("embedder").load_engines(runtime, instance_count=2)
    images = make_embedder_batch(CROPS)
    expected_embeddings = [engines[0].infer(image[None])["embedding"].copy() for image in images]

    def infer_repeatedly(index):
        return [engines[index].infer(images[index : index + 1])["embedding"].copy() for _ in range(5)]

    with ThreadPoolExecutor(2) as pool:
        for expected, embeddings in zip(expected_embeddings, pool.map(infer_repeatedly, range(2))):
            assert np.array(embeddings) == pytest.approx(np.array([expected] * 5), abs=1e-3)

    # Closing one instance, even twice, must not affect the other.
    engines[0].close()
    engines[0].close()
    assert engines[1].infer(images[1:])["embedding"] == pytest.approx(expected_embeddings[1], abs=1e-3)


def test_batch_gives_each_image_its_own_outputs(runtime):
    if runtime.compiler:
        pytest.skip("a compiled model has a fixed batch size of 1")
    model = open_model("detector")
    outputs = model.load_engines(runtime, batch_size=2)[0].infer(np.array([IMAGE[:, :416], IMAGE[:, 64:]]))
    for index, expected_xs in enumerate([[100, 300], [36, 236]]):
        detections = postprocess(model.manifest, outputs, (416, 320), index)
        centre_xs = detections.boxes[detections.scores > 0.6, ::2].mean(1)
        assert sorted(centre_xs) == pytest.approx(expected_xs, abs=4)


def test_profile_operators_reports_convolution_time(runtime):
    config = open_model("embedder").make_engine_config(runtime)
    durations_s = runtime.profile_operators(config, make_embedder_batch(CROPS[:1]))
    if runtime.name == "tflite":
        assert durations_s == {}
    else:
        assert sum(duration_s for name, duration_s in durations_s.items() if "conv" in name.lower()) > 0


def test_load_engines_reports_corrupt_weights_on_one_line(runtime):
    with pytest.raises(EdgeReidError, match=r"\A[^\n]*cannot load corrupt-model[^\n]*\Z"):
        runtime.load_engines("corrupt-model", runtime.make_engine_config(b"not a network", (64, 64)))
