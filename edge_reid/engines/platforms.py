"""Loads the platform profiles in platforms/, and detects which of them match this machine."""

import difflib
import functools
import platform as host_platform
from pathlib import Path
from typing import Dict, List, Literal, Optional, Sequence, Set, Tuple

import msgspec

from edge_reid.config import Settings, get_data_directory, read_toml
from edge_reid.errors import EdgeReidError
from edge_reid.utils.system import get_system_root, read_system_file

Precision = Literal["float32", "float16", "int8"]

PROFILE_DIRECTORY = get_data_directory("platforms")
_DEVICE_TREE_PATH = "proc/device-tree/compatible"
_TEGRA_COMPATIBLE = "nvidia,tegra"
_NCS1_USB_ID = "03e7:2150"


class DetectionRules(Settings, frozen=True):
    """How to detect a platform. Every non-empty list must have at least one entry that matches."""

    compatible: Tuple[str, ...] = ()  # substrings of the device tree's `compatible` property
    usb: Tuple[str, ...] = ()  # USB ids, as vendor:product
    files: Tuple[str, ...] = ()  # glob patterns, relative to the filesystem root
    machines: Tuple[str, ...] = ()  # as `uname -m` prints them

    def match_host(self) -> bool:
        """Return whether this machine satisfies the rules."""
        if self.compatible:
            device_tree = read_system_file(_DEVICE_TREE_PATH)
            if not any(substring in device_tree for substring in self.compatible):
                return False
        if self.usb and _list_usb_ids().isdisjoint(self.usb):
            return False
        if self.files and not any(any(get_system_root().glob(pattern)) for pattern in self.files):
            return False
        return not self.machines or host_platform.machine() in self.machines


class Price(Settings, frozen=True):
    """A platform's list price, for the benchmark's cost comparison."""

    usd: float
    date: str
    of: str  # what the price buys, such as a developer kit


class OldestRuntime(Settings, frozen=True):
    """The oldest release of a platform's inference library that installs on a PC. Export checks models on it."""

    python: str  # a version that it has wheels for
    packages: Tuple[str, ...]  # requirements: the library first, then whatever else its backend imports


class Platform(Settings, frozen=True):
    """A platform profile. The field names are the keys of its TOML file."""

    title: str
    runtime: str  # a backend module in edge_reid.engines
    precisions: Tuple[Precision, ...]  # the first is the default
    provisioning: str  # a recipe in platforms/provisioning/
    other_provisioning: Tuple[str, ...] = ()  # the recipes for other releases of the board's operating system
    devices: Tuple[str, ...] = ("cpu",)  # the first is the default
    operators: str = ""  # a file in platforms/operators/; without one, operators are only checked on loading
    automatic: bool = False  # whether the engine "auto" selects it
    runtime_default: bool = False  # whether the runtime's name, used as an engine name, selects this CPU profile
    stick: bool = False  # a USB accelerator, whose results and price depend on its host
    rails: Tuple[str, ...] = ()  # the power rails whose sum is the whole module's consumption
    decoders: Dict[str, str] = {}  # noqa: RUF012 - GStreamer elements for hardware decoding, by FFmpeg codec name
    oldest_runtime: Optional[OldestRuntime] = None
    found_by: DetectionRules = DetectionRules()
    price: Optional[Price] = None
    name: str = ""  # the file's stem

    @property
    def device(self) -> str:
        """The default device."""
        return self.devices[0]

    @property
    def is_present(self) -> bool:
        """Whether this machine matches the profile."""
        return self.found_by.match_host()

    def describe_absence(self) -> str:
        """Return the error message for a platform that is not present."""
        if self.device == "myriad" and (notice := get_ncs1_notice()):
            return notice
        if self.stick:
            return f"no {self.name} is plugged in"
        detected_names = ", ".join(platform.name for platform in detect_platforms())
        return f"this machine is not {self.name} (it is {detected_names})"


@functools.lru_cache(maxsize=None)
def _read_profiles(directory: Path) -> Dict[str, Platform]:
    paths = sorted(directory.glob("*.toml"))
    return {path.stem: msgspec.structs.replace(read_toml(path, Platform), name=path.stem) for path in paths}


def list_platforms() -> List[Platform]:
    """Return every profile, sorted by name."""
    return list(_read_profiles(PROFILE_DIRECTORY).values())


def get_cpu_engines() -> Dict[str, str]:
    """Return the backend names that are also engine names, each with the name of the CPU profile that it selects."""
    return {platform.runtime: platform.name for platform in list_platforms() if platform.runtime_default}


def load_platform(name: str, kind: str = "platform", other_names: Sequence[str] = ()) -> Platform:
    """Return the profile called `name`, in any letter case.

    For an unknown name, the error calls it a `kind`, and suggests the closest of the profiles and `other_names`.
    """
    profiles = _read_profiles(PROFILE_DIRECTORY)
    if name.lower() not in profiles:
        suggestions = difflib.get_close_matches(name.lower(), [*profiles, *other_names], n=1, cutoff=0.4)
        hint = f"did you mean {suggestions[0]}? " if suggestions else ""
        raise EdgeReidError(f"unknown {kind} {name!r}: {hint}`edge-reid platforms` lists them")
    return profiles[name.lower()]


def detect_platforms() -> List[Platform]:
    """Return the profiles that match this machine: accelerators first, and the generic CPU last."""
    detected = [platform for platform in list_platforms() if platform.is_present]
    return sorted(detected, key=lambda platform: (platform.device == "cpu", platform.found_by == DetectionRules()))


def check_board_has_profile() -> None:
    """Raise EdgeReidError if this is an NVIDIA Tegra board that no profile's device tree rules match."""
    device_tree = read_system_file(_DEVICE_TREE_PATH)
    if _TEGRA_COMPATIBLE not in device_tree or any(platform.found_by.compatible for platform in detect_platforms()):
        return
    raise EdgeReidError(
        f"this NVIDIA board ({device_tree}) has no platform profile, so its GPU cannot be used: "
        f"add a profile to {PROFILE_DIRECTORY}, or choose the engine onnxruntime to run on its CPU"
    )


def get_ncs1_notice() -> str:
    """Return a warning if an unsupported first-generation Neural Compute Stick is plugged in, and "" otherwise."""
    if _NCS1_USB_ID not in _list_usb_ids():
        return ""
    return (
        "a first-generation Neural Compute Stick is plugged in; it needs OpenVINO 2020.3, which has no Python 3.8, "
        "so edge-reid cannot use it: use an NCS2"
    )


def _list_usb_ids() -> Set[str]:
    vendor_paths = get_system_root().glob("sys/bus/usb/devices/*/idVendor")
    return {f"{read_system_file(path)}:{read_system_file(path.with_name('idProduct'))}" for path in vendor_paths}
