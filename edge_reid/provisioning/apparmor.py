"""Lets a distribution's Mosquitto read the site's broker configuration, where AppArmor confines it as on Ubuntu."""

from __future__ import annotations

import re
from pathlib import Path

from edge_reid.provisioning import paths
from edge_reid.provisioning.target_system import TargetSystem

_PROFILE_DIRECTORY = Path("/etc/apparmor.d")
_PROFILE_NAMES = ("mosquitto", "usr.sbin.mosquitto")
_LOCAL_INCLUDE = re.compile(r"^\s*#?include\s+(?:if exists\s+)?<(local/\w[\w.-]*)>", re.MULTILINE)
_KERNEL_INTERFACE = Path("/sys/kernel/security/apparmor")
_RULES = f"# Added by edge-reid, for its broker.\n{paths.FLEET_DIRECTORY}/ r,\n{paths.FLEET_DIRECTORY}/** r,\n"


def allow_broker_configuration(system: TargetSystem) -> None:
    """Append read rules for the fleet directory to the profile's local include file, and reload the profile."""
    for profile_path in (_PROFILE_DIRECTORY / name for name in _PROFILE_NAMES):
        include = _LOCAL_INCLUDE.search(_read_optional_file(system, profile_path))
        if include is None:
            continue
        rules_path = _PROFILE_DIRECTORY / include[1]
        existing_rules = _read_optional_file(system, rules_path)
        if _RULES in existing_rules:
            continue
        system.write_file(rules_path, f"{existing_rules}\n{_RULES}".lstrip("\n").encode("utf-8", "surrogateescape"))
        if system.resolve_path(_KERNEL_INTERFACE).exists():
            system.run_if_booted("reload Mosquitto's AppArmor profile", "apparmor_parser", "-r", str(profile_path))


def _read_optional_file(system: TargetSystem, path: Path) -> str:
    local_path = system.resolve_path(path)
    return local_path.read_text("utf-8", "surrogateescape") if local_path.is_file() else ""
