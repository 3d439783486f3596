"""Runs one CPU engine for `export.subprocess_engine`, in an environment with only numpy and the backend's library.

Its arguments are the backend, the precision, and the input's width and height. Tensors are files in the working
directory. It replies with the library's version, again once the model is loaded, and then after each inference, which
a line on its standard input requests.
"""

from __future__ import annotations

import importlib
import sys
from pathlib import Path

import numpy as np

from edge_reid.engines.base import EngineConfig
from edge_reid.errors import summarise_exception
from edge_reid.utils.system import count_cpu_cores

WEIGHTS_FILE = "weights"
INPUT_FILE = "images.npy"
OUTPUT_FILE = "outputs.npz"
REPLY_PREFIX = "edge-reid: "  # distinguishes replies from whatever the library prints


def main() -> None:
    """Load the model, and serve requests until standard input is closed."""
    backend_name, precision, width, height = sys.argv[1:]
    backend = importlib.import_module(f"edge_reid.engines.{backend_name}").BACKEND
    _send_reply(backend.get_version())
    config = EngineConfig(
        weights=Path(WEIGHTS_FILE).read_bytes(),
        size=(int(width), int(height)),
        batch_size=1,
        instance_count=1,
        thread_count=count_cpu_cores(),
        device="cpu",
        precision=precision,
    )
    (engine,) = backend.load_engines(config)
    _send_reply("loaded")
    for _ in sys.stdin:
        outputs = engine.infer(np.load(INPUT_FILE))
        np.savez(OUTPUT_FILE, *outputs.values(), names=list(outputs))
        _send_reply("done")


def _send_reply(text: str) -> None:
    print(f"\n{REPLY_PREFIX}{text}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:  # each vendor has its own exception classes
        sys.exit(summarise_exception(error))
