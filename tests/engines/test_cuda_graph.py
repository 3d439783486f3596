"""Graph capture against a fake CUDA driver. benchmarks/tensorrt_gpu.py runs it on a real one."""

from unittest import mock

import pytest

from edge_reid.engines.tensorrt import cuda_graph
from edge_reid.errors import EdgeReidError

STREAM_HANDLE = 7
CUDA_ERROR = 900
CAPTURE_FUNCTIONS = ["cuStreamBeginCapture_v2", "cuStreamEndCapture", "cuGraphInstantiateWithFlags"]


@pytest.fixture
def driver(monkeypatch):
    names = [*CAPTURE_FUNCTIONS, "cuGraphDestroy", "cuGraphLaunch", "cuGraphExecDestroy"]
    fake_driver = mock.Mock(spec=names, **{f"{name}.return_value": 0 for name in names})
    monkeypatch.setattr(cuda_graph, "load_driver", lambda: fake_driver)
    return fake_driver


def test_graph_launches_on_the_captured_stream(driver):
    cuda_graph.capture_graph(STREAM_HANDLE, lambda: True).launch_async()
    assert driver.cuGraphLaunch.call_args.args[1].value == STREAM_HANDLE


def test_dropped_graph_is_destroyed(driver):
    cuda_graph.capture_graph(STREAM_HANDLE, lambda: True)
    driver.cuGraphDestroy.assert_called_once()
    driver.cuGraphExecDestroy.assert_called_once()


@pytest.mark.parametrize("function", CAPTURE_FUNCTIONS)
def test_driver_error_gives_no_graph(driver, function):
    getattr(driver, function).return_value = CUDA_ERROR
    assert cuda_graph.capture_graph(STREAM_HANDLE, lambda: True) is None


def test_failed_enqueue_ends_the_capture_and_gives_no_graph(driver):
    assert cuda_graph.capture_graph(STREAM_HANDLE, lambda: False) is None
    driver.cuStreamEndCapture.assert_called_once()


def test_invalidated_capture_gives_no_graph_when_enqueue_raises(driver):
    driver.cuStreamEndCapture.return_value = CUDA_ERROR
    assert cuda_graph.capture_graph(STREAM_HANDLE, mock.Mock(side_effect=RuntimeError)) is None


def test_driver_before_cuda_11_4_gives_no_graph(driver):
    del driver.cuGraphInstantiateWithFlags
    assert cuda_graph.capture_graph(STREAM_HANDLE, lambda: True) is None
    driver.cuStreamBeginCapture_v2.assert_not_called()


def test_failed_launch_is_an_error(driver):
    driver.cuGraphLaunch.return_value = CUDA_ERROR
    with pytest.raises(EdgeReidError, match="CUDA error 900"):
        cuda_graph.capture_graph(STREAM_HANDLE, lambda: True).launch_async()
