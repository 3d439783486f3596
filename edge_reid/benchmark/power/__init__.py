"""Power meters, and the selection of one that covers a platform's device. Power is measured, never estimated."""

from __future__ import annotations

from typing import Callable, Sequence

from edge_reid.benchmark.power import board_sensors, energy_counters, smart_plugs
from edge_reid.benchmark.power.meter import PowerMeter
from edge_reid.engines.platforms import Platform
from edge_reid.engines.selection import get_backend
from edge_reid.errors import EdgeReidError

# Each factory returns None if this machine has no such sensor.
_SENSOR_FACTORIES: dict[str, Callable[[Platform], PowerMeter | None]] = {
    "ina3221": board_sensors.open_ina3221_meter,
    "tegrastats": board_sensors.open_tegrastats_meter,
    "pmic": board_sensors.open_pmic_meter,
    "nvml": energy_counters.open_nvml_meter,
    "rapl": energy_counters.open_rapl_meter,
    "hwmon": board_sensors.open_hwmon_meter,
}
_RAIL_SENSORS = ("ina3221", "tegrastats")
_HOST_SENSORS = ("ina3221", "pmic", "rapl", "hwmon")
_SMART_PLUG_HINT = "plug the machine into a smart plug, and give --meter tasmota:HOST or --meter shelly:HOST"


def validate_meter_name(name: str) -> None:
    """Raise EdgeReidError unless `name` is a valid value of --meter."""
    kind, _, host = name.partition(":")
    is_valid = bool(host) if kind in smart_plugs.PLUG_FACTORIES else name in ("auto", "none", *_SENSOR_FACTORIES)
    if not is_valid:
        raise EdgeReidError(
            f"unknown meter {name!r}: use auto, none, {', '.join(_SENSOR_FACTORIES)}, tasmota:HOST or shelly:HOST"
        )


def find_meter(platform: Platform, name: str) -> tuple[PowerMeter | None, str | None]:
    """Return a meter that has just been read successfully, or None and the reason.

    Raise EdgeReidError if `name` selects a specific meter and that meter fails.
    """
    if name == "none":
        return None, "not measured, as --meter is none"
    errors = []
    for candidate in _list_candidates(platform) if name == "auto" else [name]:
        kind, _, host = candidate.partition(":")
        meter = None
        try:
            meter = smart_plugs.PLUG_FACTORIES[kind](host) if host else _SENSOR_FACTORIES[kind](platform)
            if meter:
                meter.read()
                return meter, None
        except (OSError, ValueError) as error:
            if meter:
                meter.close()
            errors.append(describe_meter_error(kind, error))
    if name != "auto":
        raise EdgeReidError(errors[0] if errors else f"this machine has no {name} meter")
    reason = (
        "no sensor in a host covers its USB accelerators" if platform.stick else "this machine has no sensor for it"
    )
    return None, f"not measured, as {'; '.join(errors) or reason}; for the whole system, {_SMART_PLUG_HINT}"


def describe_meter_error(name: str, error: Exception) -> str:
    """Return a one-line description of the error that the meter `name` raised."""
    if isinstance(error, PermissionError) and error.filename:
        return f"only root can read {error.filename} (use sudo, or `sudo chmod a+r` that file)"
    return f"the {name} meter cannot be read ({getattr(error, 'reason', error)})"


def _list_candidates(platform: Platform) -> Sequence[str]:
    """List the sensors that can cover the device that runs inference."""
    if platform.stick:
        return ()
    if platform.rails:
        return _RAIL_SENSORS
    return get_backend(platform.runtime).power_meters or _HOST_SENSORS
