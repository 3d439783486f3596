"""On-board power sensors: a Jetson's rails, a Raspberry Pi 5's PMIC, and an external INA2xx."""

from __future__ import annotations

import re
import shutil
import subprocess
from functools import partial
from pathlib import Path
from typing import Callable, Mapping, Sequence

from edge_reid.benchmark.power.meter import PowerMeter
from edge_reid.benchmark.system_info import read_command_output
from edge_reid.engines.platforms import Platform, detect_platforms
from edge_reid.utils.system import get_system_root, read_system_file

_TEGRASTATS_INTERVAL_MS = 200


def _get_module_rails(platform: Platform) -> Sequence[str]:
    """Return the rails that sum to the whole Jetson module. They also cover a CPU platform on that Jetson."""
    return next((candidate.rails for candidate in [platform, *detect_platforms()] if candidate.rails), ())


def _describe_module(rails: Sequence[str]) -> str:
    return f"the Jetson module ({' + '.join(rails)}), without USB devices or the camera"


def _read_product(paths: Sequence[Path], scale: float) -> float:
    """Return `scale` times the product of the numbers in the sysfs files."""
    product = scale
    for path in paths:
        product *= float(path.read_text())
    return product


def _sum_rails(watts_by_rail: Mapping[str, float], rails: Sequence[str]) -> float:
    missing_rails = set(rails) - set(watts_by_rail)
    if missing_rails:
        raise ValueError(f"it has no rail {' or '.join(sorted(missing_rails))}")
    return sum(watts_by_rail[rail] for rail in rails)


def open_ina3221_meter(platform: Platform) -> PowerMeter | None:
    """Open a Jetson's INA3221 monitors through sysfs."""
    drivers_directory = get_system_root() / "sys/bus/i2c/drivers"
    readers: dict[str, Callable[[], float]] = {}
    for label in drivers_directory.glob("ina3221x/*/iio:device*/rail_name_[0-2]"):  # JetPack 4: mW
        paths = [label.with_name(f"in_power{label.name[-1]}_input")]
        readers[label.read_text().strip()] = partial(_read_product, paths, 1e-3)
    for label in drivers_directory.glob("ina3221/*/hwmon/hwmon*/in[1-3]_label"):  # JetPack 5 and later: mV and mA
        paths = [label.with_name(f"{quantity}{label.name[2]}_input") for quantity in ("in", "curr")]
        readers[label.read_text().strip()] = partial(_read_product, paths, 1e-6)
    rails = _get_module_rails(platform)
    if not readers or not rails:
        return None

    def read_watts() -> float:
        return _sum_rails({rail: readers[rail]() for rail in rails if rail in readers}, rails)

    return PowerMeter("INA3221", "module", _describe_module(rails), read_watts)


def parse_tegrastats(line: str) -> dict[str, float]:
    """Return the instantaneous watts by rail. Memory fields have the same form, but end in MB or kB."""
    rails = re.findall(r"\b([A-Z][A-Z0-9_]*) ([0-9]{1,9})(?:mW)?(?:/[0-9]+(?:mW)?){1,2}(?=\s|$)", line)
    return {name: int(milliwatts) / 1000 for name, milliwatts in rails}


def open_tegrastats_meter(platform: Platform) -> PowerMeter | None:
    """Start `tegrastats`, and read the rails from its output."""
    rails = _get_module_rails(platform)
    if not rails or not shutil.which("tegrastats"):
        return None
    command = ["tegrastats", "--interval", str(_TEGRASTATS_INTERVAL_MS)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, errors="replace")

    def read_watts() -> float:
        assert process.stdout
        line = process.stdout.readline()
        if not line:
            raise OSError("tegrastats has exited")
        return _sum_rails(parse_tegrastats(line), rails)

    def stop_process() -> None:
        process.kill()
        process.wait()

    # A read blocks until the next line, so poll at twice the output rate to avoid a backlog.
    period_s = _TEGRASTATS_INTERVAL_MS / 2000
    return PowerMeter(
        "tegrastats", "module", _describe_module(rails), read_watts, period_s=period_s, close=stop_process
    )


def parse_pmic(text: str) -> float:
    """Return the total watts of the rails that have a current in the output of `vcgencmd pmic_read_adc`."""

    def parse_readings(unit: str) -> dict[str, float]:
        return {name: float(value) for name, value in re.findall(rf"(\w+)_{unit} \w+\([0-9]+\)=([0-9.]+){unit}", text)}

    amps = parse_readings("A")
    volts = parse_readings("V")
    if not amps or not set(amps) <= set(volts):
        raise ValueError("`vcgencmd pmic_read_adc` gave an incomplete reading; it needs the group `video`")
    return sum(amps[name] * volts[name] for name in amps)


def open_pmic_meter(platform: Platform) -> PowerMeter | None:
    """Open a Raspberry Pi 5's power management IC."""
    if "bcm2712" not in read_system_file("proc/device-tree/compatible"):
        return None

    def read_watts() -> float:
        return parse_pmic(read_command_output("vcgencmd", "pmic_read_adc"))

    coverage = "the Pi 5's own rails, without USB devices or the losses of its converters"
    return PowerMeter("PMIC", "board rails", coverage, read_watts, period_s=0.5)


def open_hwmon_meter(platform: Platform) -> PowerMeter | None:
    """Open the first INA2xx shunt monitor that hwmon lists."""
    for directory in sorted(get_system_root().glob("sys/class/hwmon/hwmon*")):
        chip = read_system_file(directory / "name")
        if re.fullmatch("ina2[0-9]{2}", chip):
            coverage = f"the load wired through the {chip}, if its shunt_resistor is set correctly"
            return PowerMeter(chip, "shunt", coverage, partial(_read_product, [directory / "power1_input"], 1e-6))
    return None
