"""CUDA graph capture through the driver API, which pycuda does not wrap.

A graph replaces one launch per layer by a single launch. The CUDA context must be current for every call here.
"""

from __future__ import annotations

import ctypes
import importlib
from typing import Callable

from edge_reid.errors import EdgeReidError

_CAPTURE_MODE_THREAD_LOCAL = 1  # other threads may allocate and synchronise during the capture


class CudaGraph:
    """An instantiated graph, bound to the stream on which it was captured."""

    def __init__(self, driver: ctypes.CDLL, executable: ctypes.c_void_p, stream: ctypes.c_void_p) -> None:
        self._driver = driver
        self._executable = executable
        self._stream = stream

    def launch_async(self) -> None:
        """Enqueue the captured work on its stream."""
        if status := self._driver.cuGraphLaunch(self._executable, self._stream):
            raise EdgeReidError(f"cuGraphLaunch failed with CUDA error {status}")

    def __del__(self) -> None:
        self._driver.cuGraphExecDestroy(self._executable)


def load_driver() -> ctypes.CDLL:
    """Return the driver library that pycuda is linked against, which is the one that owns its stream handles."""
    return ctypes.CDLL(importlib.import_module("pycuda._driver").__file__)


def capture_graph(stream_handle: int, enqueue: Callable[[], bool]) -> CudaGraph | None:
    """Record the work that `enqueue` puts on a stream. Return None if the driver or that work cannot be captured."""
    try:
        driver = load_driver()
        instantiate = driver.cuGraphInstantiateWithFlags  # from CUDA 11.4 on, so not on JetPack 4
    except (ImportError, AttributeError):
        return None
    stream = ctypes.c_void_p(stream_handle)
    graph = ctypes.c_void_p()
    executable = ctypes.c_void_p()
    if driver.cuStreamBeginCapture_v2(stream, _CAPTURE_MODE_THREAD_LOCAL):
        return None
    try:
        is_enqueued = enqueue()
    except Exception:  # pycuda raises for a transfer that follows an operation which invalidated the capture
        is_enqueued = False
    if driver.cuStreamEndCapture(stream, ctypes.byref(graph)):
        return None
    is_instantiated = is_enqueued and not instantiate(ctypes.byref(executable), graph, ctypes.c_ulonglong(0))
    driver.cuGraphDestroy(graph)
    return CudaGraph(driver, executable, stream) if is_instantiated else None
