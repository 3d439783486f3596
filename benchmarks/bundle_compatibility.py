"""Resolves each recipe's wheels for its architecture, Python and glibc, and then runs them: the Arm ones under qemu.

    python -m benchmarks.bundle_compatibility [RECIPE ...] [--arch NAME] [--resolve-only] [--python DIRECTORY]

It needs network access, objdump and qemu-aarch64-static. Vendor components are left out, so the models run on the CPU.
`--python` is the prefix of an aarch64 Python, which is used if conda-forge's is unavailable.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from benchmarks.support.synthetic_video import MIDDLE_LINE, make_walker, write_synthetic_video
from benchmarks.support.tables import ResultRow, print_results_and_exit
from edge_reid.bundling import python_environment
from edge_reid.errors import EdgeReidError
from edge_reid.provisioning.recipes import BundleTarget, list_recipe_names, load_target
from edge_reid.provisioning.target_system import read_elf_architecture
from edge_reid.utils.versions import parse_version

_SYSROOT_GLIBC_VERSIONS = ("2.17", "2.28", "2.34")  # those that conda-forge has
_CPUINFO_ENTRY = (
    "processor\t: {}\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU part\t: 0xd03\n\n"
)
_EDGE_MODULES = (
    "edge_reid.node.daemon",
    "edge_reid.doctor.runner",
    "edge_reid.provisioning.installer",
    "edge_reid.setup_page.server",
    "zeroconf",
)
_SERVER_MODULES = ("edge_reid.central.daemon",)


def load_recipe_targets() -> dict[str, list[BundleTarget]]:
    """Return, by recipe name, one target for each of the recipe's architectures."""
    return {
        name: [load_target(name, architecture, with_zed=True) for architecture in load_target(name).recipe.machines]
        for name in list_recipe_names()
    }


def find_required_glibc(target: BundleTarget, site_packages: Path) -> str:
    """Return the newest glibc symbol version that any installed library needs. A wheel's tag can understate it."""
    libraries = []
    for path in site_packages.rglob("*.so*"):
        with path.open("rb") as file:
            if read_elf_architecture(file.read(20)) == target.architecture:
                libraries.append(path)
    headers = subprocess.run(["objdump", "-p", *libraries], capture_output=True, text=True, check=True).stdout
    return max(re.findall(r"\bGLIBC_([0-9.]+)", headers), key=parse_version)


def ensure_arm_sysroot(glibc_version: str, work_directory: Path) -> Path:
    """Install the C and C++ libraries of an Arm system unless they are present, and return their root directory."""
    prefix = work_directory / glibc_version
    sysroot = prefix / "aarch64-conda-linux-gnu/sysroot"
    if not sysroot.exists():
        specs = [f"sysroot_linux-aarch64={glibc_version}", "libstdcxx", "libzlib"]
        python_environment.install_conda_packages(specs, "aarch64", glibc_version, prefix)
        for name in ("libstdc++.so.6", "libgcc_s.so.1", "libz.so.1"):
            shutil.copy(prefix / "lib" / name, sysroot / "lib64")
        (sysroot / "proc").mkdir()  # qemu would expose the host's /proc/cpuinfo, which crashes ONNX Runtime
        cpuinfo = "".join(_CPUINFO_ENTRY.format(index) for index in range(os.cpu_count()))
        (sysroot / "proc/cpuinfo").write_text(cpuinfo)
    return sysroot


def run_smoke_test(target: BundleTarget, python_command: list, work_directory: Path) -> bool:
    """Import the target's modules, and return whether it counts one synthetic pedestrian."""
    modules = _EDGE_MODULES if target.platform else _SERVER_MODULES
    subprocess.run([*python_command, "-c", f"import {', '.join(modules)}"], check=True)
    video = write_synthetic_video(work_directory / "walk.mp4", [make_walker(0, 1.2)], 2.4, fps=5)
    arguments = ["run", video, "--line", MIDDLE_LINE, "--engine", "onnxruntime", "--json"]
    result = subprocess.run([*python_command, "-m", "edge_reid", *arguments], check=True, stdout=subprocess.PIPE)
    return [crossing["direction"] for crossing in json.loads(result.stdout)["crossings"]] == ["in"]


def install_python_or_fallback(target: BundleTarget, release_directory: Path, fallback_prefix: Path | None) -> None:
    """Install conda-forge's Python or, if that fails, copy the one at `fallback_prefix` if its version matches."""
    try:
        python_environment.install_python(target, release_directory)
    except EdgeReidError as error:
        print(error)
        if fallback_prefix and (fallback_prefix / target.site_packages).is_dir():
            shutil.copytree(fallback_prefix, release_directory, symlinks=True, dirs_exist_ok=True)


def check_target(
    recipe_name: str, target: BundleTarget, project_wheel: Path, work_directory: Path, options: argparse.Namespace
) -> ResultRow:
    """Resolve, install and run the wheels of one target, and return its table row."""
    pins = python_environment.resolve_requirements(target, project_wheel)
    cells = (recipe_name, target.architecture, target.interpreter.python, len(pins))
    if options.resolve_only:
        return (*cells, "", "", target.recipe.glibc, True)

    release_directory = work_directory / "release"
    shutil.rmtree(release_directory, ignore_errors=True)
    install_python_or_fallback(target, release_directory, options.python)
    python_environment.install_wheels(target, release_directory, [project_wheel, *pins])
    required_glibc = find_required_glibc(target, release_directory / target.site_packages)

    python = release_directory / "bin/python"
    emulator = []
    outcome = "counts"
    if target.architecture == "aarch64":  # every supported board has the Cortex-A53's instruction set
        sysroot_glibc = next(
            version for version in _SYSROOT_GLIBC_VERSIONS if parse_version(version) >= parse_version(required_glibc)
        )
        emulator = [
            "qemu-aarch64-static",
            "-cpu",
            "cortex-a53",
            "-L",
            ensure_arm_sysroot(sysroot_glibc, work_directory),
        ]
        outcome += f" under qemu, on glibc {sysroot_glibc}"
    has_counted = python.exists() and run_smoke_test(target, [*emulator, python, "-I"], work_directory)
    is_compatible = has_counted and parse_version(required_glibc) <= parse_version(target.recipe.glibc)
    return (*cells, outcome if has_counted else "no", required_glibc, target.recipe.glibc, is_compatible)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*")
    parser.add_argument("--arch", choices=("x86_64", "aarch64"))
    parser.add_argument("--resolve-only", action="store_true")
    parser.add_argument("--python", type=Path)
    options = parser.parse_args()
    targets_by_recipe = load_recipe_targets()
    with tempfile.TemporaryDirectory() as directory_name:
        work_directory = Path(directory_name)
        project_wheel = python_environment.build_project_wheel(work_directory)
        rows = [
            check_target(recipe_name, target, project_wheel, work_directory, options)
            for recipe_name in options.recipes or targets_by_recipe
            for target in targets_by_recipe[recipe_name]
            if options.arch in (None, target.architecture)
        ]
    header = ["Recipe", "Architecture", "Python", "Wheels", "Run", "Wheels need glibc", "Target has"]
    print_results_and_exit("Bundles", header, rows)


if __name__ == "__main__":
    main()
