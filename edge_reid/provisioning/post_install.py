"""The installation steps that must run on the target. Each release runs its own, through `prepare --finish`."""

from __future__ import annotations

import compileall
import importlib
import os
import re
import sys
import tempfile
from pathlib import Path

from edge_reid.errors import EdgeReidError
from edge_reid.provisioning.bundle_format import Release
from edge_reid.provisioning.compatibility import check_vendor_compatibility
from edge_reid.provisioning.recipes import VendorComponent
from edge_reid.provisioning.releases import FINISHED_MARKER_NAME, read_release, sync_file_system
from edge_reid.provisioning.subprocesses import run_command

_UNUSED_PACKAGES = re.compile(r"/(tests?|idlelib|pip|setuptools|tools|transformers)/")
_ZED_MISMATCH_ADVICE = "/usr/local/zed holds another version of the ZED SDK: move it away, and install again"


def run_post_install(release_directory: Path) -> None:
    """Install the deferred vendor components, verify the imports, compile bytecode and mark the release finished."""
    release = read_release(release_directory)
    check_vendor_compatibility(Path("/"), release)
    installers = {"system": _link_system_component, "source": _build_source_component, "installer": _run_installer}
    for component in release.components:
        installers[component.kind](component, release_directory)
    _verify_imports(release)
    _compile_bytecode(release_directory)
    sync_file_system(release_directory)
    (release_directory / FINISHED_MARKER_NAME).touch()


def _verify_imports(release: Release) -> None:
    importlib.invalidate_caches()
    for module in release.imports:
        try:
            importlib.import_module(module)
        except Exception as error:  # vendor bindings raise arbitrary exception types
            is_sdk_mismatch = module.startswith("pyzed") and "undefined symbol" in str(error)
            advice = _ZED_MISMATCH_ADVICE if is_sdk_mismatch else f"this bundle is for {release.system}"
            raise EdgeReidError(f"{module} does not load ({error}): {advice}") from None


def _compile_bytecode(release_directory: Path) -> None:
    """The daemons cannot write to the release, so without this they would compile every module at each start."""
    for library_directory in release_directory.glob("lib/python*.*/"):
        if not library_directory.is_symlink():
            compileall.compile_dir(library_directory, quiet=2, workers=0, rx=_UNUSED_PACKAGES)


def _link_system_component(component: VendorComponent, release_directory: Path) -> None:
    if not Path(component.path).exists():
        purpose = f"install {component.apt}, which provides the missing {component.name}"
        environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        run_command(purpose, "apt-get", "install", "-y", component.apt, env=environment)
    if not Path(component.path).exists():
        raise EdgeReidError(
            f"{component.path} is missing although {component.apt} is installed: use the bundle for this board"
        )
    link = release_directory / component.link
    if component.link and not link.is_symlink():
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(component.path)


def _build_source_component(component: VendorComponent, release_directory: Path) -> None:
    """Build a wheel and install it. The wheel stays in vendor/, so that the user can reuse it in later bundles."""
    pip = (sys.executable, "-I", "-m", "pip", "--isolated", "--no-cache-dir")
    offline_options = ("--no-index", "--no-deps", "--quiet")
    vendor_directory = release_directory / "vendor"
    wheel_pattern = f"{component.name}-*.whl"
    if not any(vendor_directory.glob(wheel_pattern)):
        with tempfile.TemporaryDirectory(dir=release_directory) as build_directory:
            purpose = f"compile {component.name}, which needs g++ and the CUDA toolkit"
            build_options = (*offline_options, "--no-build-isolation", "--wheel-dir", build_directory)
            run_command(purpose, *pip, "wheel", *build_options, vendor_directory / component.file)
            sync_file_system(Path(build_directory))
            for wheel in Path(build_directory).glob(wheel_pattern):
                wheel.replace(vendor_directory / wheel.name)
    wheels = vendor_directory.glob(wheel_pattern)
    run_command(f"install {component.name}", *pip, "install", *offline_options, "--force-reinstall", *wheels)


def _run_installer(component: VendorComponent, release_directory: Path) -> None:
    if Path(component.path).exists():
        return
    search_path = f"{os.environ['PATH']}:{release_directory / 'bin'}"  # for zstd, which JetPack does not have
    command = ("sh", str(release_directory / "vendor" / component.file), *component.arguments)
    run_command(f"install the {component.name}", *command, env={**os.environ, "PATH": search_path})
