"""A fake pycuda.driver that needs no GPU, modelled on pycuda's src/wrapper/wrap_cudadrv.cpp.

As on a real GPU, each call needs a context that is current in its thread, and a stream runs its work asynchronously.
"""

import atexit
import itertools
import os
import threading
import weakref

import numpy as np

ALLOCATIONS = weakref.WeakValueDictionary()  # by address
STREAMS = weakref.WeakValueDictionary()  # by handle
LEAKED_OBJECTS = []  # "in out-of-thread context could not be cleaned up"
_PINNED_ARRAYS = weakref.WeakValueDictionary()
_handles = itertools.count(4096, 4096)
_thread_state = threading.local()


class LogicError(Exception):
    pass


def _get_context_stack():
    return vars(_thread_state).setdefault("stack", [])


def require_context():
    if not _get_context_stack():
        raise LogicError("explicit_context_dependent failed: invalid device context - no currently active context?")


@atexit.register
def _abort_if_context_is_pushed():
    if _get_context_stack():
        os.abort()


def init():
    Device.is_initialised = True


class Context:
    def __init__(self):
        self.thread = threading.current_thread()

    def push(self):
        _get_context_stack().append(self)

    @staticmethod
    def pop():
        _get_context_stack().pop()


class Device:
    is_initialised = False

    def __init__(self, index):
        assert self.is_initialised, "cuDeviceGet failed: initialization error"

    def name(self):
        return os.environ.get("FAKE_GPU", "Fake GPU")

    def compute_capability(self):
        return 5, 3

    def total_memory(self):
        return 4 << 30

    def retain_primary_context(self):
        return Context()


class _ContextDependent:
    """Records a leak where scoped_context_activation in src/cpp/cuda.hpp would cause one."""

    def __init__(self):
        require_context()
        self._context = _get_context_stack()[-1]

    def __del__(self):
        if _get_context_stack()[-1:] != [self._context] and threading.current_thread() is not self._context.thread:
            LEAKED_OBJECTS.append(type(self).__name__)


class Stream(_ContextDependent):
    def __init__(self):
        super().__init__()
        self.handle = next(_handles)
        self.pending_operations = []
        STREAMS[self.handle] = self

    def synchronize(self):
        while self.pending_operations:
            self.pending_operations.pop(0)()


class DeviceAllocation(_ContextDependent):
    def __init__(self, size):
        super().__init__()
        self.address = next(_handles)
        self.bytes = np.full(size, 255, np.uint8)
        ALLOCATIONS[self.address] = self

    def __int__(self):
        return self.address


def mem_alloc(size):
    return DeviceAllocation(size)


def pagelocked_empty(shape, dtype):
    require_context()
    array = np.empty(shape, dtype)
    _PINNED_ARRAYS[id(array)] = array
    return array


def _enqueue_copy(stream, host, copy):
    require_context()
    assert id(host) in _PINNED_ARRAYS, "an asynchronous copy requires pinned host memory"
    stream.pending_operations.append(lambda: copy(host.reshape(-1).view(np.uint8)))


def memcpy_htod_async(dest, src, stream):
    _enqueue_copy(stream, src, lambda host: np.copyto(ALLOCATIONS[int(dest)].bytes, host))


def memcpy_dtoh_async(dest, src, stream):
    _enqueue_copy(stream, dest, lambda host: np.copyto(host, ALLOCATIONS[int(src)].bytes))
