"""Describes the machine, and reads its temperature, clocks and throttling."""

from __future__ import annotations

import importlib.metadata
import platform
import re
import subprocess
from contextlib import suppress
from typing import NamedTuple

import psutil

from edge_reid.benchmark import nvml
from edge_reid.benchmark.results import Machine
from edge_reid.engines.platforms import detect_platforms
from edge_reid.engines.selection import Runtime
from edge_reid.utils.system import count_cpu_cores, get_system_root, read_system_file
from edge_reid.utils.temperature import read_temperature_c

_PASSIVE_COOLING_TYPES = re.compile("cpufreq|devfreq|balanced|throttle|Processor|powerclamp")  # not fans
_PI_THROTTLED_MASK = 0b1110  # frequency capped, throttled, or at the soft temperature limit
_FREQUENCY_DOMAINS = (  # directory pattern, file prefix, units per MHz
    ("sys/devices/system/cpu/cpufreq/policy*", "scaling_", 1e3),
    ("sys/class/devfreq/*", "", 1e6),
)


def describe_machine(runtime: Runtime) -> Machine:
    """Collect the hardware, power mode, clocks and software versions of this machine."""
    gpu = _find_discrete_gpu(runtime)
    accelerator = None if runtime.device == "cpu" else runtime.device
    power_mode = None
    clocks = _describe_clocks()
    if gpu:
        accelerator = gpu.read_name()
        power_mode = gpu.describe_power_limit()
        clocks.update(gpu.describe_clocks())
    if jetson_mode := re.search(r"NV Power Mode: *(.*)", read_command_output("nvpmodel", "-q")):
        power_mode = jetson_mode[1]

    board = read_system_file("proc/device-tree/model") or read_system_file("sys/class/dmi/id/product_name")
    cpu_model = re.search(r"^model name\s*: (.*)", read_system_file("proc/cpuinfo"), re.M)
    versions = {
        **{name: importlib.metadata.version(name) for name in ("edge-reid", "numpy")},
        runtime.name: runtime.version,
        "python": platform.python_version(),
        "system": platform.platform(),
        "l4t": read_system_file("etc/nv_tegra_release").split(", GCID")[0].lstrip("# "),
    }
    return Machine(
        board=board or "unknown",
        cpu=cpu_model[1] if cpu_model else platform.machine(),
        cores=count_cpu_cores(),
        memory_mb=round(psutil.virtual_memory().total / 1e6),
        platforms=[profile.name for profile in detect_platforms()],
        accelerator=accelerator,
        power_mode=power_mode,
        clocks=clocks,
        versions={name: version for name, version in versions.items() if version},
    )


def _find_discrete_gpu(runtime: Runtime) -> nvml.NvmlDevice | None:
    is_discrete_gpu = "nvml" in runtime.backend.power_meters and not runtime.platform.rails
    return nvml.find_gpu() if is_discrete_gpu else None


def _describe_clocks() -> dict[str, str]:
    """Describe each frequency domain's range and governor. After `jetson_clocks` the minimum equals the maximum."""
    clocks = {}
    for pattern, prefix, units_per_mhz in _FREQUENCY_DOMAINS:
        for directory in sorted(get_system_root().glob(pattern)):
            with suppress(ValueError):
                min_mhz = int(read_system_file(directory / f"{prefix}min_freq")) / units_per_mhz
                max_mhz = int(read_system_file(directory / f"{prefix}max_freq")) / units_per_mhz
                governor = read_system_file(directory / f"{prefix}governor")
                clocks[directory.name] = f"{min_mhz:.0f} to {max_mhz:.0f} MHz, {governor}"
    return clocks


def read_command_output(*command: str) -> str:
    """Return the command's stdout, or an empty string if the program is missing or times out."""
    with suppress(OSError, subprocess.TimeoutExpired):
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=5).stdout
    return ""


def _read_integers(pattern: str) -> list[int]:
    return [int(text) for text in map(read_system_file, get_system_root().glob(pattern)) if text.isdigit()]


def _count_throttle_events() -> int:
    return sum(_read_integers("sys/devices/system/cpu/cpu0/thermal_throttle/*_throttle_count"))


def _is_passive_cooling_active() -> bool:
    for device in get_system_root().glob("sys/class/thermal/cooling_device*"):
        if _PASSIVE_COOLING_TYPES.search(read_system_file(device / "type")):
            state = read_system_file(device / "cur_state")
            if state.isdigit() and int(state):
                return True
    return bool(_read_pi_throttle_flags() & _PI_THROTTLED_MASK)


def _read_pi_throttle_flags() -> int:
    """Return the Raspberry Pi firmware's flags, or 0 on another machine."""
    # The SoC's node is `soc` on a Pi 4, and `soc@107c000000` on a Pi 5.
    path = next(get_system_root().glob("sys/devices/platform/soc*/soc*:firmware/get_throttled"), None)
    text = read_system_file(path) if path else ""
    if not text and "raspberrypi" in read_system_file("proc/device-tree/compatible"):
        text = read_command_output("vcgencmd", "get_throttled").partition("throttled=")[2]
    try:
        return int(text, 16)
    except ValueError:
        return 0


class ThermalState(NamedTuple):
    """One reading of `ThermalMonitor`."""

    temperature_c: float | None
    cpu_mhz: float | None
    is_throttled: bool  # now, or on Intel CPUs at any time since the previous reading


class ThermalMonitor:
    """Reads the thermal state of the device that `runtime` uses."""

    def __init__(self, runtime: Runtime) -> None:
        self._gpu = _find_discrete_gpu(runtime)
        self._throttle_event_count = _count_throttle_events()

    def read_state(self) -> ThermalState:
        """Return the current temperature, the fastest core's clock, and whether the device is throttled."""
        previous_event_count = self._throttle_event_count
        self._throttle_event_count = _count_throttle_events()
        is_throttled = _is_passive_cooling_active() or self._throttle_event_count > previous_event_count
        if self._gpu:
            temperature_c = self._gpu.read_temperature_c()
            is_throttled = is_throttled or self._gpu.is_throttled()
        else:
            temperature_c = read_temperature_c(get_system_root() / "sys/class/thermal")
        cpu_khz = max(_read_integers("sys/devices/system/cpu/cpufreq/policy*/scaling_cur_freq"), default=0)
        return ThermalState(temperature_c, cpu_khz / 1000 or None, is_throttled)
