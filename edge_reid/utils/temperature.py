"""Reads the machine's temperature from Linux's thermal zones."""

from __future__ import annotations

from pathlib import Path

_MIN_PLAUSIBLE_C = -60
_MAX_PLAUSIBLE_C = 200


def read_temperature_c(thermal_directory: Path = Path("/sys/class/thermal")) -> float | None:
    """Return the highest plausible zone temperature in degrees Celsius, or None if there is none."""
    temperatures_c = []
    for zone in thermal_directory.glob("thermal_zone*"):
        try:
            if not (zone / "type").read_bytes().startswith(b"PMIC"):  # a Jetson's PMIC always reads 100 or 50
                temperatures_c.append(int((zone / "temp").read_bytes()) / 1000)
        except (OSError, TypeError, ValueError):  # a powered-down component has no reading
            continue
    return max((value for value in temperatures_c if _MIN_PLAUSIBLE_C < value < _MAX_PLAUSIBLE_C), default=None)
