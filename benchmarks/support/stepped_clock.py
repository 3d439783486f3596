"""Runs `edge-reid` with a wall clock that another process can step. The machine's own clock is not changed.

python -m benchmarks.support.stepped_clock OFFSET_FILE ARGUMENT...
"""

from __future__ import annotations

import math
import sys
import time
from pathlib import Path

import numpy as np

STEP_UNIT_S = 3600.0  # offsets are multiples of this, so that a stored time shows which one it has


class SteppedClock:
    """Controls the offset in the file `path`, and remembers when each offset ended, on the monotonic clock."""

    def __init__(self, path: Path) -> None:
        self.command = [sys.executable, "-m", __name__, path]
        self.ended_at_by_offset = {0.0: math.inf}
        self._offset_s = np.memmap(path, np.float64, "w+", shape=1)

    def set_offset(self, offset_s: float) -> None:
        """Step the clock to the real time plus `offset_s`."""
        self.ended_at_by_offset[float(self._offset_s[0])] = time.monotonic()
        self.ended_at_by_offset[offset_s] = math.inf
        self._offset_s[0] = offset_s


def main() -> None:
    offset_s = np.memmap(sys.argv.pop(1), np.float64, "r", shape=1)
    read_real_time_s = time.time
    time.time = lambda: read_real_time_s() + offset_s.item()
    from edge_reid.cli.main import main as run_command

    run_command()


if __name__ == "__main__":
    main()
