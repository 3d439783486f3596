"""Times one video through the Python API, then only its decoding, then only a replay of its engine calls.

    python -m benchmarks.baselines.pipeline_lower_bound VIDEO LINE|everywhere ENGINE [CALIBRATION]

It prints JSON, in which "pipeline", "decoding" and "engines" each have "wall" and "cpu" times in seconds.
"""

from __future__ import annotations

import importlib
import json
import sys
import threading
import time
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Callable, Hashable

import av

from edge_reid import Line, Pipeline, open_source
from edge_reid.models.model_cache import open_camera_models
from edge_reid.sources.stereo import StereoMatcher

_ENGINE_CLASS_NAMES = {"openvino": "OpenVinoEngine", "onnxruntime": "OnnxRuntimeEngine", "tflite": "TfliteEngine"}


def time_call(function: Callable[[], object]) -> dict[str, float]:
    """Call `function`, and return its "wall" and "cpu" times in seconds."""
    wall_started_s = time.perf_counter()
    cpu_started_s = time.process_time()
    function()
    return {"wall": time.perf_counter() - wall_started_s, "cpu": time.process_time() - cpu_started_s}


def decode_video(video: object) -> int:
    """Decode every frame as fast as FFmpeg can, and return the frame count."""
    with av.open(str(video)) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        return sum(1 for _ in container.decode(video=0))


class CallRecorder:
    """Records method calls in groups, and replays each group on its own thread."""

    def __init__(self) -> None:
        self._calls_by_group: dict[Hashable, list[Callable[[], object]]] = defaultdict(list)

    def patch_method(self, owner: type, method_name: str, get_group: Callable[[object], Hashable]) -> None:
        """Record every later call of the method. `get_group` maps the instance to the call's group."""
        method = getattr(owner, method_name)

        def record_call(instance: object, *arguments: object) -> object:
            call = partial(method, instance, *arguments)
            self._calls_by_group[get_group(instance)].append(call)
            return call()

        setattr(owner, method_name, record_call)

    def clear_calls(self) -> None:
        """Discard the calls that have been recorded so far."""
        self._calls_by_group.clear()

    def replay_calls(self) -> None:
        """Repeat the recorded calls, in order within each group."""

        def replay_group(calls: list[Callable[[], object]]) -> None:
            for call in calls:
                call()

        with ThreadPoolExecutor(len(self._calls_by_group)) as pool:
            list(pool.map(replay_group, self._calls_by_group.values()))


def measure_video(video: str, line_text: str, engine: str, calibration: str | None = None) -> dict:
    """Return the script's JSON output."""
    engine_class = getattr(importlib.import_module(f"edge_reid.engines.{engine}.engine"), _ENGINE_CLASS_NAMES[engine])
    recorder = CallRecorder()
    recorder.patch_method(engine_class, "infer", get_group=id)
    recorder.patch_method(StereoMatcher, "compute_depth", get_group=lambda matcher: threading.get_ident())
    line = None if line_text == "everywhere" else Line.parse(line_text)
    with open_camera_models(engine) as models:  # the engines must stay open for the replay
        pipeline = Pipeline(open_source(video, calibration=calibration), line, models=models)
        pipeline_times = time_call(lambda: deque(pipeline.crossings(), maxlen=0))
        return {
            "frames": pipeline.frames_read,
            "crossings": sum(pipeline.get_counts().values()),
            "pipeline": pipeline_times,
            "decoding": time_call(partial(decode_video, video)),
            "engines": time_call(recorder.replay_calls),
        }


if __name__ == "__main__":
    print(json.dumps(measure_video(*sys.argv[1:])))
