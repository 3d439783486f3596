"""Selects a bundle's requirements from the dependency groups that edge-reid's package metadata declares.

The edge group is the default dependencies, apart from the reference to edge-reid's own extra `server`. A recipe adds
other groups by naming their extras.
"""

from __future__ import annotations

import importlib.metadata
import zipfile
from pathlib import Path
from typing import Iterable

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from edge_reid.provisioning.recipes import BundleTarget

DISTRIBUTION_NAME = "edge-reid"


def read_wheel_requirements(wheel_path: Path) -> list[str]:
    """Return the Requires-Dist entries of a wheel's metadata."""
    with zipfile.ZipFile(wheel_path) as wheel:
        (info_directory,) = (path for path in zipfile.Path(wheel).iterdir() if path.name.endswith(".dist-info"))
        return importlib.metadata.PathDistribution(info_directory).requires or []


def select_requirements(declared_requirements: Iterable[str], target: BundleTarget) -> list[str]:
    """Return those of edge-reid's Requires-Dist entries that `target` needs, without their environment markers.

    The other packages are omitted but not banned, because a selected package may depend on one of them.
    """
    omitted_names = {canonicalize_name(name) for name in (DISTRIBUTION_NAME, *target.recipe.without)}
    environments = [_build_marker_environment(target, extra) for extra in ("", *target.recipe.extras)]
    selected = []
    for requirement in map(Requirement, declared_requirements):
        if canonicalize_name(requirement.name) in omitted_names:
            continue
        if requirement.marker is None or any(map(requirement.marker.evaluate, environments)):
            requirement.marker = None
            selected.append(str(requirement))
    return selected


def _build_marker_environment(target: BundleTarget, extra: str) -> dict[str, str]:
    """Return the PEP 508 marker variables of `target`."""
    return {
        "extra": extra,
        "os_name": "posix",
        "platform_machine": target.architecture,
        "platform_system": "Linux",
        "python_full_version": f"{target.interpreter.python}.0",
        "python_version": target.interpreter.python,
        "sys_platform": "linux",
    }
