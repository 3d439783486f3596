"""Checks that a release fits a system, by reading only files, so that a mounted disk image is checked too."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from edge_reid.engines.platforms import list_platforms
from edge_reid.errors import EdgeReidError
from edge_reid.provisioning import paths
from edge_reid.provisioning.bundle_format import Release
from edge_reid.provisioning.target_system import TargetSystem
from edge_reid.utils.versions import parse_version

_JETPACK_BY_L4T_MAJOR = {32: 4, 34: 5, 35: 5, 36: 6, 38: 7, 39: 7}
_TX2_CHIP_ID = "0x18"  # its profile matches the chip, because its modules have several part numbers


def check_compatibility(system: TargetSystem, release: Release, bundle_path: Path) -> None:
    """Raise EdgeReidError, naming the mismatch, if `release` cannot run on `system`."""
    glibc_versions = system.read_glibc_versions()
    if release.architecture not in glibc_versions:
        architectures = " and ".join(glibc_versions) or "not a system with glibc"
        raise EdgeReidError(f"{bundle_path} is for {release.architecture}, and {system.root} is {architectures}")
    if release.l4t:
        _check_l4t_version(system, release.l4t, f"{bundle_path} is for {release.system}")
    glibc_version = glibc_versions[release.architecture]
    if parse_version(glibc_version) < parse_version(release.glibc):
        raise EdgeReidError(
            f"{bundle_path} is for {release.system}: it needs glibc {release.glibc}, "
            f"and {system.root} has {glibc_version}"
        )
    if not system.resolve_path(paths.UNIT_DIRECTORY).is_dir():
        raise EdgeReidError(f"{system.root} has no {paths.UNIT_DIRECTORY}: edge-reid's services need systemd")
    check_vendor_compatibility(system.root, release)


def check_vendor_compatibility(root: Path, release: Release) -> None:
    """Check the Jetson module and the ZED SDK of the system at `root`. A disk image repeats this at first boot."""
    if release.l4t:
        _check_jetson_module(root)
    _check_zed_sdk(root, release)


def read_l4t_version(root: Path) -> str | None:
    """Return the Jetson Linux version of the system at `root`, such as "36.4.3", or None if it is not a Jetson."""
    match = re.search(r"R(\d+) \(release\), REVISION: (\d+(?:\.\d+)*)", _read_text(root, "etc/nv_tegra_release"))
    return f"{match[1]}.{match[2]}" if match else None


def read_zed_sdk_version(root: Path) -> str | None:
    """Return the major and minor version of the ZED SDK at `root`, or None if no file of the SDK states it."""
    cmake_text = _read_text(root, "usr/local/zed/zed-config-version.cmake")
    header_text = _read_text(root, "usr/local/zed/include/sl/Camera.hpp")
    match = re.search(r'PACKAGE_VERSION "(\d+)\.(\d+)', cmake_text) or re.search(
        r"ZED_SDK_MAJOR_VERSION (\d+).*?ZED_SDK_MINOR_VERSION (\d+)", header_text, re.DOTALL
    )
    return f"{match[1]}.{match[2]}" if match else None


def _read_text(root: Path, relative_path: str) -> str:
    with suppress(OSError):
        return (root / relative_path).read_text("utf-8", "replace").replace("\0", " ").strip()
    return ""


def _check_l4t_version(system: TargetSystem, l4t_range: tuple[str, str], bundle_description: str) -> None:
    version = read_l4t_version(system.root)
    if version is None:
        raise EdgeReidError(f"{bundle_description}, and {system.root} is not a Jetson: it has no etc/nv_tegra_release")
    minimum, limit = map(parse_version, l4t_range)
    if minimum <= parse_version(version) < limit:
        return
    jetpack = _JETPACK_BY_L4T_MAJOR.get(parse_version(version)[0])
    description = f"JetPack {jetpack} (L4T {version})" if jetpack else f"L4T {version}"
    if jetpack and jetpack != _JETPACK_BY_L4T_MAJOR.get(minimum[0]):
        advice = f"build a bundle with --platform jetpack{jetpack}, or flash the bundle's JetPack"
    else:
        advice = "flash a supported JetPack"
    raise EdgeReidError(f"{bundle_description}, and {system.root} has {description}: {advice}")


def _check_jetson_module(root: Path) -> None:
    module = _read_text(root, "proc/device-tree/compatible") or _read_flashed_module(root)
    profiles = [platform for platform in list_platforms() if platform.provisioning.startswith("jetpack")]
    if module and not any(substring in module for profile in profiles for substring in profile.found_by.compatible):
        raise EdgeReidError(
            f"this Jetson ({module}) has no platform profile, so its GPU would not be used: "
            f"the supported boards are {', '.join(profile.name for profile in profiles)}"
        )


def _read_flashed_module(root: Path) -> str:
    """Return the module that a disk image was flashed for, in the device tree's notation, or "" if it is unknown."""
    boot_control = _read_text(root, "etc/nv_boot_control.conf")
    if re.search(rf"^TEGRA_CHIPID {_TX2_CHIP_ID}$", boot_control, re.MULTILINE):
        return "nvidia,tegra186"
    modules = re.findall(r"^(?:TNSPEC|COMPATIBLE_SPEC) (\d{4})-\w*-(\d{4})-", boot_control, re.MULTILINE)
    return " ".join(dict.fromkeys(f"nvidia,p{board_id}-{sku}" for board_id, sku in modules))


def _check_zed_sdk(root: Path, release: Release) -> None:
    """pyzed is compiled for one minor version of the SDK, which is in the name of the bundled installer."""
    installed_version = read_zed_sdk_version(root)
    for component in release.components:
        match = re.search(r"_v(\d+\.\d+)", component.file) if component.zed else None
        if match and installed_version not in (None, match[1]):
            raise EdgeReidError(
                f"{root / 'usr/local/zed'} holds ZED SDK {installed_version}, and this bundle's Python API is for "
                f"{match[1]}: move that directory away, so that the bundle installs its own SDK"
            )
