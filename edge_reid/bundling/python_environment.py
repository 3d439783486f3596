"""Assembles a Python environment for another machine, from conda-forge and PyPI, without executing any of it."""

from __future__ import annotations

import asyncio
import importlib.metadata
import shutil
import sys
import zipfile
from pathlib import Path
from typing import Sequence

import msgspec

from edge_reid.bundling.requirements import DISTRIBUTION_NAME, read_wheel_requirements, select_requirements
from edge_reid.errors import EdgeReidError
from edge_reid.provisioning import paths
from edge_reid.provisioning.recipes import BundleTarget
from edge_reid.provisioning.subprocesses import run_command
from edge_reid.utils.versions import parse_version

_CONDA_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
_DOCUMENTATION_DIRECTORIES = ("share/man", "share/doc", "share/info", "man")
_WHEEL_METADATA_NAMES = ("METADATA", "WHEEL", "LICENSE")


def install_python(target: BundleTarget, release_directory: Path) -> None:
    """Install the target's Python from conda-forge, whose builds are relocatable and run on an old glibc.

    An edge device's own Python can be as old as 3.6.
    """
    specs = [f"python={target.interpreter.python}", *target.interpreter.conda]
    install_conda_packages(specs, target.architecture, target.recipe.glibc, release_directory)
    for name in _DOCUMENTATION_DIRECTORIES:
        shutil.rmtree(release_directory / name, ignore_errors=True)


def install_conda_packages(specs: Sequence[str], architecture: str, glibc_version: str, prefix: Path) -> None:
    """Solve `specs` for a Linux system with that architecture and glibc, and install the packages into `prefix`."""
    import rattler

    subdir = rattler.Subdir(_CONDA_SUBDIRS[architecture])
    virtual_packages = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in (("__glibc", glibc_version), ("__linux", "4.9"), ("__unix", "0"))
    ]

    async def solve_and_install() -> None:
        records = await rattler.solve(
            ["conda-forge"], specs, platforms=[subdir, "noarch"], virtual_packages=virtual_packages
        )
        await rattler.install(
            records,
            prefix,
            platform=subdir,
            execute_link_scripts=False,
            show_progress=False,
            alternative_target_prefix=paths.CURRENT_LINK,
        )

    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # rattler's exceptions have no common base class
        reason = " ".join(str(error).split())
        raise EdgeReidError(f"cannot get {', '.join(specs)} for {architecture} from conda-forge: {reason}") from None


def resolve_requirements(target: BundleTarget, project_wheel: Path) -> list[str]:
    """Return a pinned requirement for each wheel that `target` needs besides `project_wheel`.

    Raise EdgeReidError if a package has no wheel for the target.
    """
    requirements = select_requirements(read_wheel_requirements(project_wheel), target)
    requirements += target.additional_requirements
    arguments = ("pip", "compile", "-", "--no-header", "--no-annotate", *_get_uv_target_options(target))
    return _run_uv(f"resolve wheels for {target.name}", *arguments, stdin_text="\n".join(requirements)).split()


def install_wheels(target: BundleTarget, release_directory: Path, wheels: Sequence[str | Path]) -> None:
    """Install `wheels`, which are pinned requirements or files, without their dependencies."""
    site_packages = release_directory / target.site_packages
    options = ("--no-deps", "--link-mode", "copy", "--target", str(site_packages), *_get_uv_target_options(target))
    _run_uv(f"unpack wheels for {target.name}", "pip", "install", *options, *wheels)
    shutil.rmtree(site_packages / "bin", ignore_errors=True)  # their shebangs name the workstation's Python


def locate_source_distribution(requirement: str) -> tuple[str, str]:
    """Return the URL and SHA-256 of a source distribution, on the package index that this machine uses."""
    options = ("--no-deps", "--no-binary", ":all:", "--format", "pylock.toml")
    lock_file = _run_uv(f"find {requirement}", "pip", "compile", "-", *options, stdin_text=requirement)
    sdist = msgspec.toml.decode(lock_file)["packages"][0]["sdist"]
    return sdist["url"], sdist["hashes"]["sha256"]


def build_project_wheel(output_directory: Path) -> Path:
    """Build a wheel of the running edge-reid, from its checkout or from its installed files, and return its path."""
    checkout = Path(__file__).parents[2]
    if not (checkout / "pyproject.toml").is_file():
        return repack_distribution(importlib.metadata.distribution(DISTRIBUTION_NAME), output_directory)
    _run_uv("build edge-reid's wheel", "build", "--wheel", "--out-dir", output_directory, checkout)
    return next(output_directory.glob("edge_reid-*.whl"))


def repack_distribution(distribution: importlib.metadata.Distribution, output_directory: Path) -> Path:
    """Pack an installed edge-reid into a wheel, and return its path."""
    wheel_path = output_directory / f"edge_reid-{distribution.version}-py3-none-any.whl"
    record_name = f"edge_reid-{distribution.version}.dist-info/RECORD"
    files = [
        file
        for file in distribution.files or ()
        if (file.parts[0] == "edge_reid" and file.suffix != ".pyc") or file.name in _WHEEL_METADATA_NAMES
    ]
    with zipfile.ZipFile(wheel_path, "w", strict_timestamps=False) as wheel:
        for file in files:
            wheel.write(str(file.locate()), str(file))
        wheel.writestr(record_name, "".join(f"{name},,\n" for name in [*files, record_name]))
    return wheel_path


def _get_uv_target_options(target: BundleTarget) -> list[str]:
    glibc_minor = parse_version(target.recipe.glibc)[1]
    tag_minor = 17 if glibc_minor < 28 else glibc_minor  # uv has no manylinux tag between 2.17 and 2.28
    platform_tag = f"{target.architecture}-manylinux_2_{tag_minor}"
    return ["--only-binary", ":all:", "--python-version", target.interpreter.python, "--python-platform", platform_tag]


def _run_uv(purpose: str, *arguments: str | Path, stdin_text: str = "") -> str:
    command = (sys.executable, "-m", "uv", *arguments, "--quiet", "--python", sys.executable)
    return run_command(purpose, *command, input=stdin_text)
