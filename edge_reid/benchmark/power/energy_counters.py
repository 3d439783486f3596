"""Energy counters of PCs: RAPL for the CPU, and NVML for an NVIDIA card."""

from __future__ import annotations

from pathlib import Path

from edge_reid.benchmark.nvml import find_gpu
from edge_reid.benchmark.power.meter import PowerMeter
from edge_reid.engines.platforms import Platform
from edge_reid.utils.system import get_system_root, read_system_file


class _RaplZone:
    """Unwraps one zone's microjoule counter."""

    def __init__(self, directory: Path) -> None:
        self._counter_path = directory / "energy_uj"
        self._range_uj = int((directory / "max_energy_range_uj").read_text())
        self._previous_uj = int(self._counter_path.read_text())
        self._total_uj = 0

    def read_joules(self) -> float:
        current_uj = int(self._counter_path.read_text())
        self._total_uj += (current_uj - self._previous_uj) % self._range_uj
        self._previous_uj = current_uj
        return self._total_uj / 1e6


def open_rapl_meter(platform: Platform) -> PowerMeter | None:
    """Open the RAPL package zones. The other zones are contained in them, or overlap them."""
    directories = get_system_root().glob("sys/class/powercap/intel-rapl:*")
    zones = [_RaplZone(path) for path in directories if read_system_file(path / "name").startswith("package")]
    if not zones:
        return None

    def read_joules() -> float:
        return sum(zone.read_joules() for zone in zones)

    coverage = "the CPU package with its integrated GPU and NPU, without memory, cards or the rest of the machine"
    return PowerMeter("RAPL", "cpu package", coverage, read_joules, is_energy_counter=True)


def open_nvml_meter(platform: Platform) -> PowerMeter | None:
    """Open the GPU's energy counter, or its power reading if it has no counter."""
    gpu = find_gpu()
    if gpu is None:
        return None
    coverage = "the graphics card, without the CPU or the rest of the machine"
    try:
        gpu.read_joules()
    except OSError:  # GPUs before Volta report only power, averaged over up to a second
        return PowerMeter("NVML", "gpu", coverage, gpu.read_watts, lag_s=1)
    return PowerMeter("NVML", "gpu", coverage, gpu.read_joules, is_energy_counter=True, period_s=0.25)
