"""Measures what training and adaptation achieve on a CPU. Needs the `torch` extra, and about an hour of two cores.

    python -m benchmarks.training WORK [detector] [backbone] [rgbd] [embedder] [segmenter] [recipes] [--market DIR]

Models and simulated data are stored in the directory WORK. `segmenter` needs --masks, and `recipes` needs --market.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import subprocess
from pathlib import Path

import cv2
import numpy as np

from benchmarks.support import pets_data, reid_data
from benchmarks.support.processes import EDGE_REID_COMMAND
from benchmarks.support.tables import print_table
from benchmarks.support.video_writer import write_video
from edge_reid.engines.selection import choose_runtime
from edge_reid.metrics.detection import MAX_BACKGROUND_IOU, MIN_CONFIDENT_SCORE, MIN_MATCH_IOU, evaluate_detections
from edge_reid.models.box_ops import compute_ious
from edge_reid.models.model import open_model
from edge_reid.models.segmenter import Segmenter
from edge_reid.sources.simulated.camera import SimulatedCamera, format_simulated_address
from edge_reid.sources.simulated.scenario import CAMERA_NAMES, Scenario

_PETS_MIDDLE_FRAME = 397
_FOREGROUND_THRESHOLD = 40  # in grey levels
_MIN_MOVING_FRACTION = 0.15  # of a box's pixels
_REID_COLUMNS = ["Rank-1", "mAP", "CPU time"]


def run_command(*arguments: object) -> tuple[dict, str]:
    """Run an edge-reid command, and return its JSON output and its formatted CPU time."""
    start_times = os.times()
    result = subprocess.run([*EDGE_REID_COMMAND, *map(str, arguments), "--json"], stdout=subprocess.PIPE, check=True)
    end_times = os.times()
    user_s = end_times.children_user - start_times.children_user
    system_s = end_times.children_system - start_times.children_system
    return json.loads(result.stdout), f"{user_s + system_s:.0f} s"


def score_detector_on_pets(name: str, model_name: str | Path, cpu_time: str = "") -> list[object]:
    """Return a table row for the second half of PETS, with false positives divided into static and moving ones."""
    model = open_model(model_name, "detection")
    images = [image for image, _ in reid_data.iter_labelled_pets_frames(_PETS_MIDDLE_FRAME)]
    results = reid_data.detect_in_pets(model.manifest, model.load_engines(choose_runtime())[0], _PETS_MIDDLE_FRAME)
    background = np.median(images[::4], axis=0).astype(np.uint8)
    is_detected = []
    is_moving = []
    for image, (detections, labels) in zip(images, results):
        ious = compute_ious(detections.boxes, labels.person_boxes)
        is_detected += list(ious.max(0, initial=0) >= MIN_MATCH_IOU)
        is_false_positive = (detections.scores >= MIN_CONFIDENT_SCORE) & (ious.max(1) < MAX_BACKGROUND_IOU)
        foreground = cv2.absdiff(image, background).max(2) > _FOREGROUND_THRESHOLD
        for left, top, right, bottom in detections.boxes[is_false_positive].astype(int):
            is_moving.append(foreground[top:bottom, left:right].mean() > _MIN_MOVING_FRACTION)
    ap50 = evaluate_detections(results).ap50
    moving_count = sum(is_moving)
    static_count = len(is_moving) - moving_count
    return [name, f"{100 * ap50:.1f}", f"{100 * np.mean(is_detected):.1f}", static_count, moving_count, cpu_time]


def adapt_detector_on_pets(work_directory: Path, name: str, *adapt_options: str) -> None:
    """Adapt on the first half of PETS, and print the scores on the second half."""
    video_path = work_directory / "first-half.mp4"
    if not video_path.exists():
        write_video(video_path, itertools.islice(pets_data.iter_pets_frames(), _PETS_MIDDLE_FRAME), pets_data.PETS_FPS)
    output_directory = work_directory / "pets"
    _, cpu_time = run_command("adapt", video_path, "--out", output_directory, *adapt_options)
    rows = [score_detector_on_pets("Bundled", "detector"), score_detector_on_pets(name, output_directory, cpu_time)]
    header = ["Detector", "AP50", "Recall", "Static false positives", "Moving false positives", "CPU time"]
    print_table("PETS, second half", header, rows)


def benchmark_detector_adaptation(options: argparse.Namespace) -> None:
    """Fine-tune the bundled detector."""
    adapt_detector_on_pets(options.work, "Adapted")


def benchmark_detector_from_backbone(options: argparse.Namespace) -> None:
    """Train a detector from the backbone."""
    adapt_detector_on_pets(options.work, "From the backbone", "--from-backbone", "--steps", "800")


def ensure_overhead_dataset(work_directory: Path) -> Path:
    """Return the simulated overhead data set's root, after writing any missing part."""
    root = work_directory / "overhead"
    for seed in range(3000, 3009):
        subset_directory = root / ("train" if seed < 3007 else "test")
        if not any(subset_directory.glob(f"{seed}-*")):
            scenario = Scenario(seed, people=50, per_minute=45, wait_s=20, dark=2 / 3)
            reid_data.write_overhead_dataset(subset_directory, scenario)
    return root


def score_embedder(name: str, dataset: Path, model_name: str | Path, cpu_time: str = "") -> list[object]:
    """Return a table row with the embedder's scores on `dataset`."""
    scores, _ = run_command("evaluate", dataset, "--method", model_name)
    return [name, f"{100 * scores['rank1']:.1f}", f"{100 * scores['mAP']:.1f}", cpu_time]


def benchmark_rgbd_networks(options: argparse.Namespace) -> None:
    """Train each RGB-D network, and a colour-only one, on simulated overhead crops."""
    dataset = ensure_overhead_dataset(options.work)
    variants = {"Colour only": ["--size", "64x128"]}
    variants.update({fusion: ["--rgbd", fusion] for fusion in ("depth", "cnn", "mat", "slatt")})
    rows = [score_embedder("Bundled", dataset, "embedder")]
    for name, arguments in variants.items():
        output_directory = options.work / name
        _, cpu_time = run_command("train", "embedder", dataset, "--out", output_directory, "--steps", 300, *arguments)
        rows.append(score_embedder(name, dataset, output_directory, cpu_time))
        print(rows[-1], flush=True)
    print_table("Overhead RGB-D, simulated", ["Network", *_REID_COLUMNS], rows)


def benchmark_embedder_adaptation(options: argparse.Namespace) -> None:
    """Adapt on one simulated queue's confident journeys, and score on other queues' true identities."""
    dataset = ensure_overhead_dataset(options.work)
    scenario = Scenario(4000, people=120, per_minute=40, dark=2 / 3)
    addresses = [format_simulated_address(camera, scenario) for camera in CAMERA_NAMES]
    entrance_line, exit_line = (",".join(map(str, SimulatedCamera(address).line)) for address in addresses)
    command = ["adapt", *addresses, "--entrance-line", entrance_line, "--exit-line", exit_line, "--only", "embedder"]
    rows = [score_embedder("Bundled", dataset, "embedder")]
    for name, arguments in ("Adapted", []), ("From the backbone", ["--from-backbone", "--steps", "150"]):
        output, cpu_time = run_command(*command, "--out", options.work / name, *arguments)
        print(output, flush=True)
        rows.append(score_embedder(name, dataset, options.work / name, cpu_time))
    print_table("Embedder adaptation, simulated", ["Embedder", *_REID_COLUMNS], rows)


def benchmark_segmenter(options: argparse.Namespace) -> None:
    """Score on the isolated, upright people of V. Shenoy's Human Segmentation Dataset, against their mean mask."""
    crops = []
    true_masks = []
    for path in sorted((options.masks / "Training_Images").glob("*.jpg")):
        image = cv2.imread(str(path))
        mask = cv2.imread(str(options.masks / f"Ground_Truth/{path.stem}.png"), cv2.IMREAD_GRAYSCALE)
        mask = cv2.resize(mask, image.shape[1::-1])
        for x, y, width, height, _ in cv2.connectedComponentsWithStats((mask > 127).view(np.uint8))[2][1:]:
            if height >= max(2 * width, 64):
                region = slice(y, y + height), slice(max(0, x - width // 10), x + width + width // 10)
                crops.append(np.ascontiguousarray(image[region][..., ::-1]))
                true_masks.append(cv2.resize(mask[region], (32, 64), interpolation=cv2.INTER_AREA) > 127)
    predictions = {"Mean mask": [np.mean(true_masks, 0) > 0.5] * len(true_masks)}
    for engine in "onnxruntime:float32", "openvino:int8", "tflite:int8":
        predictions[engine] = list(map(Segmenter(choose_runtime(engine)), crops))
    rows = []
    for name, masks in predictions.items():
        ious = [(mask & truth).sum() / (mask | truth).sum() for mask, truth in zip(masks, true_masks)]
        rows.append([name, f"{np.mean(ious):.3f}"])
    print_table(f"Masks of {len(true_masks)} people", ["", "Mean IoU"], rows)


def benchmark_embedder_recipes(options: argparse.Namespace) -> None:
    """Run each embedder recipe briefly on Market-1501, and score it on an unseen site."""
    command = ["train", "embedder", options.market, "--size", "64x128"]
    recipes = {
        "ResNet-50": ["--backbone", "resnet50", "--steps", "80", "--rate", "5e-4"],
        "Default backbone, one step": ["--steps", "1"],
        "Default backbone": ["--steps", "200"],
        "Default backbone, distilled from the bundled embedder": ["--steps", "200", "--teacher", "embedder"],
    }
    rows = []
    for name, arguments in recipes.items():
        _, cpu_time = run_command(*command, "--out", options.work / name, *arguments)
        rows.append(score_embedder(name, pets_data.PKU_DIRECTORY, options.work / name, cpu_time))
        print(rows[-1], flush=True)
    print_table("Short runs on Market-1501, scored on PKU-Reid", ["Run", *_REID_COLUMNS], rows)


def main() -> None:
    """Run the parts named on the command line."""
    parts = {
        "detector": benchmark_detector_adaptation,
        "backbone": benchmark_detector_from_backbone,
        "rgbd": benchmark_rgbd_networks,
        "embedder": benchmark_embedder_adaptation,
        "segmenter": benchmark_segmenter,
        "recipes": benchmark_embedder_recipes,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--market", type=Path)
    parser.add_argument("--masks", type=Path)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
