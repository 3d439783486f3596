"""Runs edgetpu_compiler and parses its log, since it reports success even when it maps no operation."""

from __future__ import annotations

import re
import subprocess
import tempfile
from pathlib import Path
from typing import Sequence

from edge_reid.engines.base import ModelCompiler, WeightsFormat
from edge_reid.errors import EdgeReidError

_EXECUTABLE = "edgetpu_compiler"
_MODEL_SECTION_PREFIX = "Input model: "  # starts each model's part of the log
_MAPPED_STATUS = "Mapped to Edge TPU"
_OPERATOR_ROW_PATTERN = r"^([A-Z][A-Z0-9_]*) +([0-9]{1,9}) +(.*\S)"  # operator, count and status
_STREAMED_SIZE_PATTERN = r"streaming uncached model parameters: ([0-9.]+[KM]iB)"


class EdgeTpuCompiler(ModelCompiler):
    """Compiles int8 TFLite for a Coral. An uncompiled file would silently run on the CPU."""

    executable = _EXECUTABLE
    target_name = "the Edge TPU"
    host_description = "an x86-64 machine"
    install_hint = (
        "Google's apt repository is reported closed, and a third party's copy of version 16.0 is at "
        "https://github.com/ultralytics/assets/releases/download/v0.0.0/edgetpu-compiler_16.0_amd64.tar.gz"
    )
    weights_format = WeightsFormat("edgetpu", "tflite")

    def make_command(self, input_paths: Sequence[Path]) -> list[str]:
        return [self.executable, "-s", "-o", str(input_paths[0].parent), *map(str, input_paths)]

    def get_output_path(self, input_path: Path) -> Path:
        return input_path.with_name(f"{input_path.stem}_edgetpu.tflite")

    def compile_weights(self, models: Sequence[bytes]) -> list[tuple[bytes, list[str]]]:
        with tempfile.TemporaryDirectory() as directory:
            input_paths = [Path(directory) / f"model{index}.tflite" for index in range(len(models))]
            output_paths = [self.get_output_path(path) for path in input_paths]
            for path, weights in zip(input_paths, models):
                path.write_bytes(weights)
            command = self.make_command(input_paths)
            result = subprocess.run(
                command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
            )
            model_logs = result.stdout.split(_MODEL_SECTION_PREFIX)[1:]
            if result.returncode or len(model_logs) != len(models) or not all(map(Path.is_file, output_paths)):
                raise EdgeReidError(f"{self.executable} failed: {' '.join(result.stdout.split())[-400:]}")
            return [(path.read_bytes(), parse_compiler_log(log)) for path, log in zip(output_paths, model_logs)]


def parse_compiler_log(compiler_log: str) -> list[str]:
    """Return notes on how much of the model runs on the Edge TPU. Raise EdgeReidError if none of it does."""
    mapped_count = 0
    unmapped_count = 0
    unmapped_operators = []
    for operator, count, status in re.findall(_OPERATOR_ROW_PATTERN, compiler_log, re.MULTILINE):
        if status == _MAPPED_STATUS:
            mapped_count += int(count)
        else:
            unmapped_count += int(count)
            unmapped_operators.append(f"{int(count)} {operator} ({status})")
    reasons = "; ".join(unmapped_operators)
    if not mapped_count:
        raise EdgeReidError(f"{_EXECUTABLE} put no operation on the Edge TPU: {reasons or 'its log lists none'}")
    if unmapped_operators:
        total_count = mapped_count + unmapped_count
        notes = [f"only {mapped_count} of {total_count} operations run on the Edge TPU; on the CPU are {reasons}"]
    else:
        notes = [f"all {mapped_count} operations run on the Edge TPU"]
    if streamed_size := re.search(_STREAMED_SIZE_PATTERN, compiler_log):
        notes.append(f"{streamed_size[1]} of weights do not fit on the chip, and are transferred for every inference")
    return notes
