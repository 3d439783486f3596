"""Measures the bundled models' accuracy in int8 on each engine. Exits with 1 if one loses more than a point.

python -m benchmarks.int8_accuracy [MARKET_1501_DIRECTORY]
"""

from __future__ import annotations

import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Callable

import numpy as np

from benchmarks.support import pets_data, reid_data
from benchmarks.support.tables import print_results_and_exit
from edge_reid.datasets.reid import open_dataset
from edge_reid.datasets.splits import EvaluationItems, make_splits
from edge_reid.engines.base import Engine
from edge_reid.engines.selection import parse_engine
from edge_reid.engines.tensorrt.builder import prepare_onnx
from edge_reid.export.accuracy_check import run_model
from edge_reid.metrics.detection import evaluate_detections
from edge_reid.metrics.ranking import evaluate_ranking
from edge_reid.models.model import Model, open_model

TENSORRT_PROXY = "TensorRT's int8 graph, on ONNX Runtime"
# The first is the reference.
ENGINE_NAMES = ["onnxruntime:float32", "onnxruntime:int8", "openvino:int8", "tflite:int8", TENSORRT_PROXY]
MAX_LOSS_POINTS = 1


def load_engine(model: Model, engine_name: str) -> Engine:
    """Load `model` on one of ENGINE_NAMES."""
    if engine_name != TENSORRT_PROXY:
        return model.load_engines(parse_engine(engine_name))[0]
    runtime = parse_engine("onnxruntime:int8")
    config = model.make_engine_config(runtime)
    weights = prepare_onnx(config, strongly_typed=True, uint8_input=False)
    return runtime.load_engines(model.name, replace(config, weights=weights))[0]


def measure_ap50(engine_name: str) -> float:
    """Return the detector's AP50 on PETS, in percent."""
    model = open_model("detector")
    with closing(load_engine(model, engine_name)) as engine:
        return 100 * evaluate_detections(reid_data.detect_in_pets(model.manifest, engine)).ap50


def measure_rank1(engine_name: str, dataset_directory: Path, both_directions: bool = False) -> float:
    """Return the embedder's rank-1, in percent. `both_directions` averages in a run with query and gallery swapped."""
    items = EvaluationItems(open_dataset(dataset_directory), multi_shot=False)
    (split,) = make_splits(items, False, None, 0)
    splits = [split]
    if both_directions:
        splits.append(replace(split, queries=split.gallery, gallery=split.queries))

    model = open_model("embedder")
    item_indices = np.union1d(split.queries, split.gallery)
    crops = (items.samples[index][0].file.read() for index in item_indices)
    with closing(load_engine(model, engine_name)) as engine:
        embeddings = dict(zip(item_indices, run_model(model.manifest, engine, crops)))

    rank1_scores = []
    for split in splits:
        query_embeddings = np.array([embeddings[index] for index in split.queries])
        gallery_embeddings = np.array([embeddings[index] for index in split.gallery])
        ranking = evaluate_ranking(
            -query_embeddings @ gallery_embeddings.T,
            items.person_ids[split.queries],
            items.person_ids[split.gallery],
            items.compute_ignore_mask(split),
        )
        rank1_scores += ranking.compute_cmc(1)
    return 100 * float(np.mean(rank1_scores))


def main() -> None:
    """Print every metric on every engine."""
    metrics: dict[str, Callable[[str], float]] = {
        "PETS AP50": measure_ap50,
        "PKU-Reid rank-1": partial(measure_rank1, dataset_directory=pets_data.PKU_DIRECTORY, both_directions=True),
    }
    if sys.argv[1:]:
        metrics["Market-1501 rank-1"] = partial(measure_rank1, dataset_directory=Path(sys.argv[1]))
    scores = np.array([[measure(engine_name) for measure in metrics.values()] for engine_name in ENGINE_NAMES])
    rows = []
    for engine_name, engine_scores in zip(ENGINE_NAMES, scores):
        cells = [f"{score:.1f}" for score in engine_scores]
        max_loss = (scores[0] - engine_scores).max()
        rows.append((engine_name, *cells, f"{MAX_LOSS_POINTS} point", max_loss <= MAX_LOSS_POINTS))
    print_results_and_exit("Accuracy in int8", ["Engine", *metrics, "Maximum loss"], rows)


if __name__ == "__main__":
    main()
