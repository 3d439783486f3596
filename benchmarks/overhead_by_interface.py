"""Times each interface of edge-reid, on small and large inputs, against a lower bound.

    python -m benchmarks.overhead_by_interface [video] [commands] [matcher] [mqtt] [history] [--inputs DIR]

Inputs are generated on the first run and cached in DIR. Exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Iterable, Iterator, Sequence

import av
import numpy as np

from benchmarks.baselines.pipeline_lower_bound import decode_video, time_call
from benchmarks.support import pets_data, server_timings, video_clips
from benchmarks.support.processes import EDGE_REID_COMMAND, find_executable, run_process
from benchmarks.support.runner import run_json_command, time_command, time_imports
from benchmarks.support.servers import run_rtsp_server
from benchmarks.support.tables import Timing, print_timings_and_exit
from benchmarks.support.video_clips import Clip
from benchmarks.support.video_writer import write_looped_video
from edge_reid import Detector, Line, Pipeline
from edge_reid.benchmark.scenes import CALIBRATION_FILE, TRUTH_FILE, get_scene_directory
from edge_reid.engines.selection import choose_runtime
from edge_reid.models.embedder import Embedder
from edge_reid.utils.images import read_image
from edge_reid.utils.ports import find_free_port

_LOWER_BOUND_COMMAND = (sys.executable, "-m", "benchmarks.baselines.pipeline_lower_bound")
_SINGLE_CORE_PREFIX = ("taskset", "-c", "0")
_LIVE_WARM_UP_S = 3
_LIVE_DURATION_S = 8
_MAX_EMPTY_SCENE_RATIO = 1.2
_MAX_HELP_TIME_S = 0.15


def time_edge_reid(*arguments: object, run_count: int = 3) -> float:
    """Return a command's median time from launch to exit, in seconds."""
    return time_command(*EDGE_REID_COMMAND, *arguments, run_count=run_count)


def time_video(
    name: str, video: Path, line: object, *arguments: object, engine: str = "openvino", prefix: Sequence[str] = ()
) -> Timing:
    """Time the pipeline per frame. Decoding and the engines share the cores, so the lower bound is their sum."""
    output = run_json_command(*prefix, *_LOWER_BOUND_COMMAND, video, line, engine, *arguments).output
    pipeline_s, decoding_s, engines_s = (output[part]["wall"] for part in ("pipeline", "decoding", "engines"))
    lower_bound_s = decoding_s + engines_s
    description = f"Decoding {decoding_s / lower_bound_s:.0%}, engines {engines_s / lower_bound_s:.0%}"
    return Timing(f"{name}, per frame", pipeline_s / output["frames"], lower_bound_s / output["frames"], description)


def time_empty_scene(name: str, clip: Clip, repeat_count: int, input_directory: Path) -> Timing:
    """Measure CPU time per frame. The clip is looped, because real scenes stay empty for much longer than start-up."""
    video = write_looped_video(input_directory / "loop.mp4", repeat_count, clip.ensure_file(input_directory))
    timings = []
    for _ in range(3):
        pipeline = Pipeline(video, clip.get_line())
        pipeline_s = time_call(partial(_exhaust_iterable, pipeline.steps()))["cpu"]
        decoding_s = time_call(partial(decode_video, video))["cpu"]
        timings.append((pipeline_s / pipeline.frames_read, decoding_s / pipeline.frames_read))
    median_timing = sorted(timings, key=lambda timing: timing[0] / timing[1])[1]
    return Timing(f"{name}, CPU time per frame", *median_timing, "Decoding", _MAX_EMPTY_SCENE_RATIO)


def _exhaust_iterable(items: Iterable[object]) -> None:
    for _ in items:
        pass


@contextmanager
def stream_video(video: Path, directory: Path) -> Iterator[str]:
    """Loop `video` in real time through a local RTSP server, and yield its URL."""
    with run_rtsp_server(directory) as url:
        input_options = "-re", "-stream_loop", -1, "-i", video
        output_options = "-c", "copy", "-f", "rtsp", "-rtsp_transport", "tcp", url
        with run_process([find_executable("ffmpeg"), *input_options, *output_options], directory / "ffmpeg.log"):
            time.sleep(1)
            yield url


def time_live_stream(clip: Clip, input_directory: Path) -> Timing:
    """Measure the CPU time per frame on an RTSP stream."""

    def measure_cpu_s_per_frame(frame_times_s: Iterator[float]) -> float:
        start_s = next(time_s for time_s in frame_times_s if time_s > _LIVE_WARM_UP_S)
        elapsed = time_call(lambda: next(time_s for time_s in frame_times_s if time_s > start_s + _LIVE_DURATION_S))
        return elapsed["cpu"] / elapsed["wall"] / clip.fps

    video = clip.ensure_file(input_directory)
    with tempfile.TemporaryDirectory() as directory, stream_video(video, Path(directory)) as url:
        with closing(Pipeline(url, clip.get_line()).steps()) as steps:
            pipeline_s = measure_cpu_s_per_frame(step.frame.time_s for step in steps)
        with av.open(url, options={"rtsp_transport": "tcp"}) as container:
            container.streams.video[0].codec_context.thread_type = "AUTO"
            decoding_s = measure_cpu_s_per_frame(frame.time or 0 for frame in container.decode(video=0))
    name = "RTSP, 1080p H.264 in real time, CPU time per frame"
    return Timing(name, pipeline_s, decoding_s, "Receiving and decoding")


def time_videos(input_directory: Path) -> Iterator[Timing]:
    """Time the Python API on each clip."""
    video = video_clips.SMALL_CLIP.ensure_file(input_directory)
    line = video_clips.SMALL_CLIP.get_line()
    yield time_video("768x432", video, line)
    yield time_video("768x432 on one core", video, line, prefix=_SINGLE_CORE_PREFIX)
    yield time_video("768x432 on ONNX Runtime", video, line, engine="onnxruntime")
    yield time_video("768x432 on TFLite", video, line, engine="tflite")
    yield time_video("768x432, diagonal line", video, video_clips.SMALL_CLIP.get_line(diagonal=True))
    yield time_video("768x432, full frames", video, "everywhere")
    yield time_video("768x432, dense crowd", video_clips.CROWD_CLIP.ensure_file(input_directory), line)
    large_clips = {
        "1080p H.264": video_clips.H264_1080P_CLIP,
        "1080p H.265": video_clips.H265_1080P_CLIP,
        "4K H.264": video_clips.H264_4K_CLIP,
        "4K H.265": video_clips.H265_4K_CLIP,
    }
    for name, clip in large_clips.items():
        yield time_video(name, clip.ensure_file(input_directory), clip.get_line())
    scene = get_scene_directory("stereo", 20)
    scene_line = Line(*json.loads((scene / TRUTH_FILE).read_text())["line"])
    yield time_video("Simulated stereo, 60 people a minute", scene / "15.mp4", scene_line, scene / CALIBRATION_FILE)
    yield time_empty_scene("Empty scene, 768x432", video_clips.EMPTY_CLIP, 15, input_directory)
    yield time_empty_scene("Empty scene, 1080p", video_clips.EMPTY_1080P_CLIP, 2, input_directory)
    yield time_live_stream(video_clips.H264_1080P_CLIP, input_directory)


def time_commands(input_directory: Path) -> Iterator[Timing]:
    """Time each command from launch to exit."""
    cli_imports_s, imports_name = time_imports("typer")
    help_s = time_edge_reid("--help", run_count=21)
    yield Timing("`--help`", help_s, cli_imports_s, imports_name, _MAX_HELP_TIME_S / cli_imports_s)
    yield Timing("`platforms`", time_edge_reid("platforms"), cli_imports_s, imports_name)

    imports_s, _ = time_imports("typer", "av", "cv2", "openvino")
    for name, clip in ("768x432", video_clips.SMALL_CLIP), ("4K", video_clips.H264_4K_CLIP):
        yield from time_run_and_measure(name, clip.ensure_file(input_directory), clip.get_line(), imports_s)

    yield time_scoring("TUD-Stadtmitte", Line(320, 0, 320, 480), imports_s)
    yield time_scoring("MOT16-02", Line(640, 0, 640, 720), imports_s)

    video = video_clips.SMALL_CLIP.ensure_file(input_directory)
    line = video_clips.SMALL_CLIP.get_line()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        yield time_annotation(video, line, directory / "annotated.mp4", imports_s)
        for person_count in 5, 74:
            yield time_match(person_count, directory, imports_s)
        yield from time_workstation_commands(directory)
        config_path = directory / "node.toml"
        config_path.write_text(f'camera = "a"\nsource = "{video}"\nline = [{line}]\nbroker.port = {find_free_port()}\n')
        startup_s = server_timings.measure_startup_s("node", config_path)
        yield Timing("`node`, until it is ready", startup_s, imports_s, imports_name)
        yield from server_timings.time_fleet_commands(directory)


def time_run_and_measure(name: str, video: Path, line: Line, imports_s: float) -> Iterator[Timing]:
    """Time `run` on `video`, and `measure` with it as both cameras."""
    output = run_json_command(*_LOWER_BOUND_COMMAND, video, line, "openvino").output
    processing_s = output["decoding"]["wall"] + output["engines"]["wall"]
    description = "Imports, decoding and engines"
    run_s = time_edge_reid("run", video, "--line", line)
    yield Timing(f"`run`, 20 s of {name}", run_s, imports_s + processing_s, description)
    options = "--entrance-line", line, "--exit-line", line, "--exit-start", 60, "--entrance-start", 0
    measure_s = time_edge_reid("measure", video, video, *options, run_count=1)
    yield Timing(f"`measure`, twice 20 s of {name}", measure_s, imports_s + 2 * processing_s, description)


def time_scoring(clip_name: str, line: Line, imports_s: float) -> Timing:
    """Time `score` on a MOTChallenge clip. Each of its three stages decodes the clip and runs the engines."""
    video = pets_data.SHARED_DIRECTORY / "data/mot" / clip_name / "video.mp4"
    lower_bound_s = imports_s
    for region in line, "everywhere":
        output = run_json_command(*_LOWER_BOUND_COMMAND, video, region, "openvino").output
        lower_bound_s += output["decoding"]["wall"] + output["engines"]["wall"]
    with Detector() as detector:
        image = np.zeros((234, 416, 3), np.uint8)  # a 16:9 frame at the input size
        detection_s = median(time_call(partial(detector, image))["wall"] for _ in range(30))
    lower_bound_s += output["decoding"]["wall"] + output["frames"] * detection_s
    elapsed_s = time_edge_reid("score", video, "--truth", video.with_name("gt.txt"), "--line", line, run_count=1)
    return Timing(f"`score`, {output['frames']} frames", elapsed_s, lower_bound_s, "Imports, decoding and engines")


def time_annotation(video: Path, line: Line, output_path: Path, imports_s: float) -> Timing:
    """Time `run --annotate` against full-frame inference plus transcoding by FFmpeg."""
    engines_s = run_json_command(*_LOWER_BOUND_COMMAND, video, "everywhere", "openvino").output["engines"]["wall"]
    ffmpeg = find_executable("ffmpeg")
    transcoding_s = time_command(ffmpeg, "-y", "-i", video, "-preset", "veryfast", output_path, run_count=1)
    elapsed_s = time_edge_reid("run", video, "--line", line, "--annotate", output_path, run_count=1)
    lower_bound_s = imports_s + engines_s + transcoding_s
    return Timing("`run --annotate`, 20 s", elapsed_s, lower_bound_s, "Imports, engines and transcoding")


def time_match(person_count: int, directory: Path, imports_s: float) -> Timing:
    """Time `match` on the crops of `person_count` people from PKU-Reid."""
    rows = ["sighting,camera,time,image"]
    crop_paths = []
    for person_index, person_directory in enumerate(sorted(pets_data.PKU_DIRECTORY.glob("*/"))[:person_count]):
        for camera_index, camera in enumerate(("entrance", "exit")):
            paths = sorted(person_directory.glob(f"0{camera_index + 1}_*.png"))
            time_s = 5 * person_index + 60 * camera_index
            rows += [f"{person_index}-{camera_index},{camera},{time_s},{path}" for path in paths]
            crop_paths += paths
    csv_path = directory / "sightings.csv"
    csv_path.write_text("\n".join(rows))
    with closing(Embedder(choose_runtime())) as embedder:
        embedding_s = time_call(lambda: [embedder([read_image(path)]) for path in crop_paths])["wall"]
    elapsed_s = time_edge_reid("match", csv_path, "--images", pets_data.PKU_DIRECTORY)
    name = f"`match`, {len(crop_paths):,} crops"
    return Timing(name, elapsed_s, imports_s + embedding_s, "Imports, reading and embedding")


def time_workstation_commands(directory: Path) -> Iterator[Timing]:
    """Time `record`, `export` and `benchmark compare`, with their outputs in `directory`."""
    scene = get_scene_directory("stereo", 20)
    record_options = "--calibration", scene / CALIBRATION_FILE, "--seconds", 5
    record_s = time_edge_reid("record", scene / "15.mp4", directory / "recording.mkv", *record_options, run_count=1)
    yield Timing("`record`, 5 s of stereo", record_s, 5, "Real time")

    export_s = time_edge_reid("export", "detector", "--platform", "cpu", "--out", directory / "out", run_count=1)
    yield Timing("`export`, the detector", export_s, *time_imports("onnx", "onnxruntime", "cv2"))

    result_paths = sorted(Path(__file__).with_name("results").glob("*.json"))
    compare_s = time_edge_reid("benchmark", "compare", *result_paths, "--html", directory / "report.html", run_count=1)
    yield Timing("`benchmark compare`", compare_s, *time_imports("matplotlib.pyplot"))


def main() -> None:
    """Run the parts named on the command line, or all of them."""
    parts = {
        "video": time_videos,
        "commands": time_commands,
        "matcher": server_timings.time_matcher,
        "mqtt": server_timings.time_mqtt,
        "history": server_timings.time_history,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--inputs", type=Path, default=Path("build/inputs"), metavar="DIR")
    options = parser.parse_args()
    if unknown_parts := set(options.parts) - set(parts):
        parser.error(f"{', '.join(unknown_parts)} is not one of {', '.join(parts)}")
    options.inputs.mkdir(parents=True, exist_ok=True)
    input_directory = options.inputs.absolute()
    print_timings_and_exit(timing for name in options.parts or parts for timing in parts[name](input_directory))


if __name__ == "__main__":
    main()
