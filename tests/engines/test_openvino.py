import gc
import weakref
from contextlib import closing

import numpy as np
import pytest

from edge_reid.engines.openvino.engine import ov
from edge_reid.engines.selection import choose_runtime
from edge_reid.models.model import open_model
from edge_reid.models.model_cache import open_camera_models
from tests.helpers.fake_platforms import fake_platform, make_usb_device_files


@pytest.fixture
def ncs2_owners(monkeypatch, tmp_path):
    """Simulate an NCS2 on the CPU. Return the set of live Cores that have opened it."""
    owners = weakref.WeakSet()

    class FakeNcs2Core(ov.Core):
        """Like a real NCS2, the device serves only the Core that opened it, until that Core is destroyed."""

        available_devices = ("CPU", "MYRIAD")

        def compile_model(self, model, device, properties):
            if set(owners) - {self}:
                raise RuntimeError("Can not init Myriad device: NC_ERROR")
            owners.add(self)
            return super().compile_model(model, "CPU", {"PERF_COUNT": properties.get("PERF_COUNT", "NO")})

    fake_platform(monkeypatch, tmp_path, files=make_usb_device_files("03e7", "2485"))
    monkeypatch.setattr(ov, "Core", FakeNcs2Core)
    return owners


def test_ncs2_is_shared_by_both_models_until_they_are_closed(ncs2_owners):
    with open_camera_models("intel-ncs2") as models:
        networks = [models.get_detector(), models.get_embedder()]
        gc.collect()
        assert len(ncs2_owners) == 1
    assert not ncs2_owners, f"closing must release the device without garbage collection of {networks}"


def test_ncs2_is_released_when_an_unclosed_engine_is_dropped(ncs2_owners):
    engines = open_model("embedder").load_engines(choose_runtime("intel-ncs2"))
    assert ncs2_owners
    del engines
    gc.collect()
    assert not ncs2_owners


def test_ncs2_uses_the_model_cache_except_when_profiling(ncs2_owners, monkeypatch):
    cache_directories = []
    monkeypatch.setattr(ov.Core, "set_property", lambda _core, values: cache_directories.append(values["CACHE_DIR"]))
    runtime = choose_runtime("intel-ncs2")
    config = open_model("segmenter").make_engine_config(runtime)
    with closing(runtime.load_engines("segmenter", config)[0]):
        runtime.profile_operators(config, np.zeros((1, 128, 64, 3), np.uint8))
    assert [bool(directory) for directory in cache_directories] == [True, False]
