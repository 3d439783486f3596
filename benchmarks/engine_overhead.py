"""Measures the overhead of the engine interface and of the benchmark harness. Exits with 1 if a target is not met.

python -m benchmarks.engine_overhead [direct_call] [benchmark_app] [power_sampler]
"""

from __future__ import annotations

import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any, Callable, Iterator

import numpy as np

from benchmarks.support.paired_timing import compare_timings, time_call
from benchmarks.support.tables import ResultRow, print_results_and_exit
from edge_reid.benchmark import model_timing
from edge_reid.benchmark.power.board_sensors import open_hwmon_meter
from edge_reid.benchmark.power.meter import PowerSampler
from edge_reid.benchmark.results import Case
from edge_reid.engines.platforms import load_platform
from edge_reid.engines.selection import choose_runtime
from edge_reid.models.model import open_model
from edge_reid.models.processing import preprocess
from edge_reid.sources.simulated.side_view import render_sample_images
from edge_reid.utils.array_types import ImageArray
from edge_reid.utils.system import count_cpu_cores, set_system_root

IMAGES = render_sample_images(8)
MODEL_NAMES = ("detector", "embedder")
MAX_CALL_RATIO = 1.05
MAX_BENCHMARK_APP_DEVIATION = 0.05
MAX_SAMPLER_RATIO = 1.01
BENCHMARK_APP_WITHOUT_TELEMETRY = (
    "import sys; sys.modules['openvino_telemetry'] = None; from openvino.tools.benchmark.main import main; main()"
)


def make_direct_call(engine_name: str, engine: Any, images: ImageArray) -> Callable[[], object]:
    """Return the library's own inference call, on an input that is already in the library's format."""
    if engine_name == "onnxruntime":
        planes = np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32)
        return lambda: engine.session.run(None, {"image": planes})
    if engine_name == "openvino":
        return lambda: engine.request.infer([images], share_inputs=True, share_outputs=True)
    interpreter = engine.interpreter
    int8_images = (images ^ 128).view(np.int8)
    input_index = interpreter.get_input_details()[0]["index"]
    output_indices = [details["index"] for details in interpreter.get_output_details()]

    def invoke_interpreter() -> object:
        interpreter.set_tensor(input_index, int8_images)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in output_indices]

    return invoke_interpreter


def compare_with_direct_call(model_name: str, engine_name: str) -> ResultRow:
    """Time `Engine.infer` against the library's own call."""
    model = open_model(model_name)
    images = preprocess(model.manifest, IMAGES[0])[0][None].copy()
    with closing(model.load_engines(choose_runtime(engine_name))[0]) as engine:
        direct_call = make_direct_call(engine_name, engine, images)
        timing = compare_timings(
            lambda: time_call(lambda: engine.infer(images)), lambda: time_call(direct_call), round_count=60
        )
    return (
        f"{model_name} on {engine_name}, ms",
        f"{1000 * timing.candidate_s:.2f}",
        f"{1000 * timing.baseline_s:.2f}",
        f"{timing.ratio:.3f}",
        MAX_CALL_RATIO,
        timing.ratio <= MAX_CALL_RATIO,
    )


def measure_direct_calls() -> Iterator[ResultRow]:
    """Compare both bundled models with a direct call, on each library that `make_direct_call` supports."""
    for engine_name in "openvino", "onnxruntime", "tflite":
        for model_name in MODEL_NAMES:
            yield compare_with_direct_call(model_name, engine_name)


def run_benchmark_app(model_path: Path, label: str, options: list[str]) -> float:
    """Run OpenVINO's benchmark_app for one second, and return the value printed after `label`. Times are in ms."""
    command = [sys.executable, "-c", BENCHMARK_APP_WITHOUT_TELEMETRY, "-m", str(model_path), "-t", "1"]
    command += ["-hint", "none", "-infer_precision", "f32", "-nthreads", str(count_cpu_cores()), *options]
    match = re.search(label + r": +([0-9.]+) (\w+)", subprocess.check_output(command, text=True))
    assert match, f"benchmark_app did not print {label}"
    value, unit = match.groups()
    return float(value) / (1000 if unit == "us" else 1)


def compare_with_benchmark_app(model_name: str, directory: Path) -> Iterator[ResultRow]:
    """Compare the latency and throughput that `edge-reid benchmark` reports with benchmark_app's."""
    from edge_reid.engines.openvino.engine import ov, read_model

    model = open_model(model_name)
    runtime = choose_runtime("openvino")
    model_path = directory / "model.xml"
    ov.save_model(read_model(model.make_engine_config(runtime)), model_path, compress_to_fp16=False)
    latency_pairs = []
    throughput_pairs = []
    for _ in range(13):
        case = Case(model_name, runtime.precision)
        model_timing.time_model(case, model, runtime, IMAGES, 1)
        assert case.latency_ms
        assert case.fps
        baseline_latency_ms = run_benchmark_app(model_path, "Median", ["-api", "sync", "-nstreams", "1"])
        baseline_fps = run_benchmark_app(model_path, "Throughput", ["-nstreams", str(count_cpu_cores())])
        latency_pairs.append((case.latency_ms.inference_alone, baseline_latency_ms))
        throughput_pairs.append((case.fps.value, baseline_fps))
    for quantity, pairs in ("latency, ms", latency_pairs), ("frames per second", throughput_pairs):
        ratio = median(value / baseline_value for value, baseline_value in pairs)
        yield (
            f"{model_name} against benchmark_app: {quantity}",
            *(f"{value:.4g}" for value in np.median(pairs, axis=0)),
            f"{ratio:.3f}",
            f"{1 - MAX_BENCHMARK_APP_DEVIATION:g} to {1 + MAX_BENCHMARK_APP_DEVIATION:g}",
            abs(ratio - 1) <= MAX_BENCHMARK_APP_DEVIATION,
        )


def measure_benchmark_app() -> Iterator[ResultRow]:
    """Compare both bundled models with benchmark_app."""
    with tempfile.TemporaryDirectory() as directory:
        for model_name in MODEL_NAMES:
            yield from compare_with_benchmark_app(model_name, Path(directory))


def run_power_sampler(system_root: Path) -> None:
    """Sample the simulated sensor under `system_root` until the process is killed."""
    set_system_root(system_root)
    meter = open_hwmon_meter(load_platform("cpu"))
    assert meter
    PowerSampler(meter)
    signal.pause()


def measure_power_sampler() -> Iterator[ResultRow]:
    """Time the detector on every core, with and without a process that samples a simulated power sensor."""
    model = open_model("detector")
    engines = model.load_engines(choose_runtime(), instance_count=count_cpu_cores())
    inputs = [preprocess(model.manifest, image)[0][None] for image in IMAGES]
    model_timing.WARM_UP_S = 0.02  # the engines stay warm between the short rounds

    def time_without_sampler() -> float:
        completion_times = model_timing.run_saturated(engines, inputs, 0.3)
        return float(np.mean([np.diff(times_s).mean() for times_s in completion_times]))

    def time_with_sampler() -> float:
        assert sampler_process.pid
        os.kill(sampler_process.pid, signal.SIGCONT)
        try:
            return time_without_sampler()
        finally:
            os.kill(sampler_process.pid, signal.SIGSTOP)

    with tempfile.TemporaryDirectory() as directory:
        sensor_directory = Path(directory, "sys/class/hwmon/hwmon0")
        sensor_directory.mkdir(parents=True)
        (sensor_directory / "name").write_text("ina226")
        (sensor_directory / "power1_input").write_text("5000000")
        sampler_process = multiprocessing.get_context("spawn").Process(target=run_power_sampler, args=[Path(directory)])
        sampler_process.start()
        try:
            time.sleep(2)  # for the process to start
            timing = compare_timings(time_with_sampler, time_without_sampler, round_count=150)
        finally:
            sampler_process.kill()
    yield (
        "detector with and without the power sampler, ms",
        f"{1000 * timing.candidate_s:.3f}",
        f"{1000 * timing.baseline_s:.3f}",
        f"{timing.ratio:.3f}",
        MAX_SAMPLER_RATIO,
        timing.ratio <= MAX_SAMPLER_RATIO,
    )


def main() -> None:
    """Run the measurements named on the command line, or all of them."""
    measurements = {
        "direct_call": measure_direct_calls,
        "benchmark_app": measure_benchmark_app,
        "power_sampler": measure_power_sampler,
    }
    rows = [row for name in sys.argv[1:] or measurements for row in measurements[name]()]
    print_results_and_exit("Engine overhead", ["", "edge-reid", "Baseline", "Ratio", "Target"], rows)


if __name__ == "__main__":
    main()
