"""Measures the bundled models' self-test on each engine. Exits with 1 if one fails it.

python -m benchmarks.self_test
"""

from __future__ import annotations

import time
from contextlib import closing

from benchmarks.int8_accuracy import ENGINE_NAMES, load_engine
from benchmarks.support.tables import print_results_and_exit
from edge_reid.engines.base import REFERENCE_ENGINE
from edge_reid.engines.selection import parse_engine
from edge_reid.errors import SelfTestError
from edge_reid.models.model import open_model
from edge_reid.models.self_test import run_self_test

MODEL_NAMES = ["detector", "embedder"]


def measure_self_test(model_name: str, engine_name: str) -> tuple[str, bool]:
    """Return the relative error and the CPU time on a freshly loaded engine as a table cell, and whether it passed."""
    model = open_model(model_name)
    with closing(load_engine(model, engine_name)) as engine:
        started_s = time.process_time()
        try:
            result = run_self_test(model, parse_engine(REFERENCE_ENGINE), engine)
        except SelfTestError:
            return "failed", False
        return f"{result.relative_error:.2f}, {1000 * (time.process_time() - started_s):.0f} ms", True


def main() -> None:
    """Print each model's result on every engine."""
    rows = []
    for engine_name in ENGINE_NAMES:
        cells, pass_flags = zip(*(measure_self_test(model_name, engine_name) for model_name in MODEL_NAMES))
        rows.append((engine_name, *cells, "passes", all(pass_flags)))
    print_results_and_exit("Self-test", ["Engine", *MODEL_NAMES, "Expected"], rows)


if __name__ == "__main__":
    main()
