"""Reads a discrete NVIDIA GPU through NVML. NVML also initialises on an Orin, but reports no power there."""

from __future__ import annotations

import importlib.util
import os
from contextlib import suppress
from typing import Any

_THERMAL_SLOWDOWN_MASK = 0x20 | 0x40  # by software, and by hardware


class NvmlDevice:
    """CUDA device 0. An unsupported reading is None, except for energy and power, which raise OSError."""

    def __init__(self, nvml: Any) -> None:
        device_id = (os.environ.get("CUDA_VISIBLE_DEVICES") or "0").split(",")[0]
        self._nvml = nvml
        if device_id.isdigit():
            self._handle = nvml.nvmlDeviceGetHandleByIndex(int(device_id))
        else:
            self._handle = nvml.nvmlDeviceGetHandleByUUID(device_id)

    def _query_device(self, quantity: str, *arguments: int) -> Any:
        with suppress(self._nvml.NVMLError):
            return getattr(self._nvml, f"nvmlDeviceGet{quantity}")(self._handle, *arguments)
        return None

    def _query_milli_units(self, quantity: str) -> float:
        value = self._query_device(quantity)
        if value is None:
            raise OSError(f"NVML does not report {quantity}")
        return float(value) / 1000

    def read_joules(self) -> float:
        """Return the energy consumed since the driver was loaded."""
        return self._query_milli_units("TotalEnergyConsumption")

    def read_watts(self) -> float:
        """Return the current power draw."""
        return self._query_milli_units("PowerUsage")

    def read_name(self) -> str:
        """Return the product name."""
        return str(self._query_device("Name"))

    def describe_power_limit(self) -> str | None:
        """Return the enforced power limit as text."""
        milliwatts = self._query_device("EnforcedPowerLimit")
        return f"limited to {milliwatts / 1000:.0f} W" if milliwatts else None

    def describe_clocks(self) -> dict[str, str]:
        """Return the maximum SM clock as an entry of `Machine.clocks`."""
        max_mhz = self._query_device("MaxClockInfo", self._nvml.NVML_CLOCK_SM)
        return {"gpu": f"up to {max_mhz} MHz"} if max_mhz else {}

    def read_temperature_c(self) -> float | None:
        """Return the die temperature."""
        temperature_c: float | None = self._query_device("Temperature", self._nvml.NVML_TEMPERATURE_GPU)
        return temperature_c

    def is_throttled(self) -> bool:
        """Return whether the clocks are currently reduced for thermal reasons."""
        reasons = self._query_device("CurrentClocksThrottleReasons") or 0
        return bool(reasons & _THERMAL_SLOWDOWN_MASK)


def find_gpu() -> NvmlDevice | None:
    """Return CUDA device 0, or None without NVML or a driver."""
    if not importlib.util.find_spec("pynvml"):
        return None
    import pynvml

    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return NvmlDevice(pynvml)
    return None
