"""Measures overhead depth counting on a real stereo recording and on simulated queues.

    python -m benchmarks.depth_counting [FIRST_SEED]

Exits with 1 if a target is missed.
"""

from __future__ import annotations

import itertools
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Iterator

import cv2
import numpy as np

from benchmarks.support import pets_data, runner, scoring
from benchmarks.support.processes import EDGE_REID_COMMAND
from benchmarks.support.tables import ResultRow, print_results_and_exit
from edge_reid import Line, Pipeline, open_source
from edge_reid.benchmark.scenes import CALIBRATION_FILE, render_stereo_scene
from edge_reid.metrics.counting import TrueCrossing, count_matches
from edge_reid.perception.overhead.ground_plane import fit_ground_plane
from edge_reid.perception.overhead.head_detector import detect_heads
from edge_reid.sources.simulated.camera import SimulatedCamera, format_simulated_address
from edge_reid.sources.simulated.scenario import CAMERA_NAMES, Scenario, get_true_journeys

_LEFT_VIDEO = pets_data.OAK_DIRECTORY / "left.mp4"
_RIGHT_VIDEO = pets_data.OAK_DIRECTORY / "right.mp4"
_CALIBRATION = pets_data.OAK_DIRECTORY / "calib.json"


def measure_plain_sgbm_fps() -> float:
    """Time decoding and OpenCV's fastest semi-global matching on every full frame at half size, unrectified."""
    captures = [cv2.VideoCapture(str(path)) for path in (_LEFT_VIDEO, _RIGHT_VIDEO)]
    matcher = cv2.StereoSGBM.create(0, 64, 5, 200, 800, mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY)
    cv2.setNumThreads(-1)
    frame_count = 0
    start_s = time.perf_counter()
    while True:
        images = [capture.read()[1] for capture in captures]
        if any(image is None for image in images):
            return frame_count / (time.perf_counter() - start_s)
        matcher.compute(*(cv2.resize(image[..., 0], None, fx=0.5, fy=0.5) for image in images))
        frame_count += 1


def measure_real_recording() -> Iterator[ResultRow]:
    """Yield the counting accuracy, height estimates and speed on the real recording."""
    outputs = []
    baseline_rates = []
    for _ in range(3):
        run = runner.run_edge_reid(
            _LEFT_VIDEO, pets_data.OAK_LINE, "--right", _RIGHT_VIDEO, "--calibration", _CALIBRATION
        )
        outputs.append(run.output)
        baseline_rates.append(measure_plain_sgbm_fps())
    crossings = outputs[0]["crossings"]

    truth = [TrueCrossing(time_s, direction, 0, True) for time_s, direction in pets_data.OAK_CROSSINGS]
    measured = [(crossing["time"], crossing["direction"]) for crossing in crossings]
    true_positives, false_positives, _ = count_matches(truth, measured)
    is_exact = (true_positives, false_positives) == (4, 0)
    yield "Real: true, false positives", f"{true_positives}, {false_positives}", "4, 0", is_exact

    camera_height_m = outputs[0]["mounting"]["height_m"]
    yield "Real: camera height", f"{camera_height_m:.2f} m", "2.55 to 2.85 m", abs(camera_height_m - 2.7) <= 0.15

    heights_m = [crossing["height_m"] for crossing in crossings]
    shorter_m = heights_m[::2]  # the two people cross alternately
    taller_m = heights_m[1::2]
    is_consistent = max(np.ptp(shorter_m), np.ptp(taller_m)) <= 0.05 and min(taller_m) - max(shorter_m) > 0.05
    text = "; ".join(" and ".join(f"{height_m:.2f}" for height_m in person) for person in (shorter_m, taller_m))
    yield "Real: each person's two heights", f"{text} m", "within 5 cm", is_consistent

    fps = median(output["fps"] for output in outputs)
    baseline_fps = median(baseline_rates)
    text = f"{fps:.0f}, {fps / baseline_fps:.1f}x plain SGBM's {baseline_fps:.0f}"
    yield "Real: frames per second", text, "3x, 30", fps > max(3 * baseline_fps, 30)


def measure_simulated_depth(seeds: Iterator[int]) -> Iterator[ResultRow]:
    """Yield the counting accuracy on rendered depth at each camera height."""
    for mount_m in 2.5, 3.0, 4.0, 5.0:
        counts = np.zeros(3, int)
        for seed in itertools.islice(seeds, 2):
            scenario = Scenario(seed, people=150, per_minute=40, mount_m=mount_m)
            camera = SimulatedCamera(format_simulated_address("entrance", scenario))
            measured = _list_crossings(Pipeline(camera, Line(*camera.line)))
            counts += count_matches(pets_data.get_simulated_crossings(camera), measured)
        yield _format_counting_row(f"Simulated, 40 a minute, camera at {mount_m:g} m", *counts)


def measure_simulated_stereo(seeds: Iterator[int]) -> Iterator[ResultRow]:
    """Yield the counting accuracy when depth comes from stereo matching on compressed video."""
    counts = np.zeros(3, int)
    for mount_m in 2.5, 3.0, 4.0:
        with tempfile.TemporaryDirectory() as directory:
            truth = render_stereo_scene(Path(directory), 70, next(seeds), mount_m)
            source = open_source(Path(directory, "15.mp4"), calibration=Path(directory, CALIBRATION_FILE))
            measured = _list_crossings(Pipeline(source, Line(*truth.line)))
        counts += count_matches([TrueCrossing(*crossing, 0, True) for crossing in truth.crossings], measured)
    yield _format_counting_row("Simulated stereo, 60 a minute, camera at 2.5 to 4 m", *counts)


def _list_crossings(pipeline: Pipeline) -> list[tuple[float, str]]:
    return [(crossing.time_s, crossing.direction) for crossing in pipeline.crossings()]


def _format_counting_row(name: str, true_positives: int, false_positives: int, false_negatives: int) -> ResultRow:
    true_count = true_positives + false_negatives
    is_met = max(false_negatives, false_positives) <= 0.01 * true_count
    return f"{name}: true, false positives", f"{true_positives} of {true_count}, {false_positives}", "99%", is_met


def measure_head_detection_time(seeds: Iterator[int]) -> Iterator[ResultRow]:
    """Yield the mean time of head detection on full frames that contain people."""
    for mount_m in 2.5, 5.0:
        scenario = Scenario(next(seeds), people=40, per_minute=40, mount_m=mount_m)
        source = open_source(format_simulated_address("entrance", scenario))
        ground_plane = None
        durations_ms = []
        for frame in source.frames():
            depth = frame.get_full_depth()
            ground_plane = ground_plane or fit_ground_plane(depth)
            start_s = time.perf_counter()
            if detect_heads(depth.crop_to_window(source.geometry.get_field_of_view(), mount_m - 1.8), ground_plane):
                durations_ms.append(1000 * (time.perf_counter() - start_s))
        mean_ms = np.mean(durations_ms)
        name = f"Simulated, camera at {mount_m:g} m: head detection in a full 672x376 frame"
        yield name, f"{mean_ms:.1f} ms", "2 ms", mean_ms < 2


def measure_end_to_end(seeds: Iterator[int]) -> Iterator[ResultRow]:
    """Yield the journey accuracy of two nodes, the broker and the matcher, and the default demo's duration."""
    for seed in itertools.islice(seeds, 2):
        scenario = Scenario(seed, people=300, per_minute=30, wait_s=200, dark=2 / 3)
        addresses = [format_simulated_address(camera, scenario) for camera in CAMERA_NAMES]
        entrance_line, exit_line = (Line(*SimulatedCamera(address).line) for address in addresses)
        line_options = "--entrance-line", entrance_line, "--exit-line", exit_line
        with tempfile.TemporaryDirectory() as directory:
            csv_path = Path(directory, "journeys.csv")
            runner.run_json_command(*EDGE_REID_COMMAND, "demo", *addresses, *line_options, "--csv", csv_path, "--json")
            measured = scoring.read_journey_times(csv_path)
        truth = get_true_journeys(scenario)
        f1 = 2 * scoring.count_matched_journeys(truth, measured) / (len(truth) + len(measured))
        name = f"Simulated end to end, 100 waiting, two thirds in dark clothes: journey F1, seed {seed}"
        yield name, f"{f1:.2f}", 0.9, f1 >= 0.9
    demo = runner.run_json_command(*EDGE_REID_COMMAND, "demo", "--json")
    waits = f"median wait {demo.output['median_wait_s']:.1f} s, true {demo.output['true_median_wait_s']:.1f} s"
    yield "`edge-reid demo`, simulated", f"{demo.wall_s:.0f} s; {waits}", "60 s", demo.wall_s < 60


def main() -> None:
    """Print all measurements."""
    seeds = itertools.count(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
    rows = [
        *measure_real_recording(),
        *measure_simulated_depth(seeds),
        *measure_head_detection_time(seeds),
        *measure_end_to_end(seeds),
        *measure_simulated_stereo(seeds),
    ]
    print_results_and_exit("Overhead depth", ["", "edge-reid", "Target"], rows)


if __name__ == "__main__":
    main()
