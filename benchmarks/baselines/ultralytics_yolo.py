"""A baseline for speed only: Ultralytics' YOLO26n on OpenVINO, with its own ByteTrack.

Ultralytics is under the AGPL, so it is installed only in the baselines' environment (requirements.txt in this
directory). The network is built from its configuration and is untrained. Its inference cost is the same, but it detects
nobody, so its tracker has no work.

    ultralytics_yolo.py DIRECTORY VIDEO    prints JSON; DIRECTORY keeps the exported network and Ultralytics' settings
"""

from __future__ import annotations

import itertools
import json
import os
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

TIMED_FRAME_COUNT = 200  # every frame has the same cost


def measure_fps(cache_directory: Path, video: str) -> dict:
    """Return the frame count and frame rate of tracking in `video`."""
    sys.modules["openvino_telemetry"] = None
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", YOLO_CONFIG_DIR=str(cache_directory))
    from ultralytics import YOLO, settings

    settings.update({"sync": False})  # disables analytics and crash reports
    os.chdir(cache_directory)
    exported_model = Path("yolo26n_openvino_model")
    if not exported_model.exists():
        YOLO("yolo26n.yaml").export(format="openvino")
    # The default tracker also estimates camera motion, which a fixed camera does not need.
    results = YOLO(exported_model, task="detect").track(video, stream=True, classes=[0], tracker="bytetrack.yaml")
    next(results)  # the first frame includes loading the model
    started_s = time.perf_counter()
    frame_count = sum(1 for _ in itertools.islice(results, TIMED_FRAME_COUNT))
    return {"frames": frame_count + 1, "fps": frame_count / (time.perf_counter() - started_s)}


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        result = measure_fps(Path(sys.argv[1]).absolute(), str(Path(sys.argv[2]).absolute()))
    print(json.dumps(result))
