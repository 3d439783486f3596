"""Manages the release directories of a system: unpacking, activation with automatic rollback, and pruning."""

from __future__ import annotations

import os
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator

import msgspec

from edge_reid.errors import EdgeReidError
from edge_reid.provisioning import downgrade, paths, upgrade_check
from edge_reid.provisioning.bundle_format import Release, unpack_bundle
from edge_reid.provisioning.subprocesses import run_command
from edge_reid.provisioning.target_system import TargetSystem

METADATA_NAME = "release.json"
FINISHED_MARKER_NAME = "finished"  # exists once the post-install steps have succeeded
_STAGING_DIRECTORY = paths.RELEASES_DIRECTORY / ".partial"  # so that an incomplete release never has a release's name
_DISK_HEADROOM_MB = 300  # for compiled components and the outbox


def read_release(release_directory: Path) -> Release:
    """Read the metadata of an unpacked release."""
    return msgspec.json.decode((release_directory / METADATA_NAME).read_bytes(), type=Release)


def read_linked_release(system: TargetSystem, link: Path) -> Release | None:
    """Return the release that `paths.CURRENT_LINK` or `paths.PREVIOUS_LINK` points to, or None if there is none."""
    release_directory = system.resolve_path(link)
    return read_release(release_directory) if (release_directory / METADATA_NAME).is_file() else None


def unpack_release(system: TargetSystem, release: Release, bundle_path: Path, unpacked_directory: Path | None) -> None:
    """Unpack a bundle beside the installed releases, unless it is already there.

    `unpacked_directory` is a copy that the bundle's script has extracted. If it is on the same file system, its files
    are hard-linked instead of extracted again.
    """
    release_directory = system.get_release_directory(release.name)
    staging_directory = system.resolve_path(_STAGING_DIRECTORY)
    if release_directory.is_dir() or not system.begin_change(f"unpack {release.name} into {paths.RELEASES_DIRECTORY}"):
        return
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir(parents=True)
    try:
        if unpacked_directory and unpacked_directory.stat().st_dev == staging_directory.stat().st_dev:
            _check_free_space(staging_directory, release, _DISK_HEADROOM_MB)
            source = f"{unpacked_directory}/."
            run_command(f"unpack {bundle_path}", "cp", "--archive", "--link", source, staging_directory)
        else:
            _check_free_space(staging_directory, release, _DISK_HEADROOM_MB + release.size_mb)
            unpack_bundle(bundle_path, staging_directory)
        staging_directory.chmod(0o755)
        (staging_directory / METADATA_NAME).write_bytes(msgspec.json.encode(release))
        sync_file_system(staging_directory)
        staging_directory.rename(release_directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _check_free_space(staging_directory: Path, release: Release, required_mb: int) -> None:
    free_mb = shutil.disk_usage(staging_directory).free // 10**6
    if free_mb < required_mb:
        raise EdgeReidError(
            f"{staging_directory.parent} has {free_mb} MB free, and {release.name} needs {required_mb} MB"
        )


def sync_file_system(path: Path) -> None:
    """Flush the file system that contains `path` to disk."""
    run_command(f"write {path}", "sync", "--file-system", path)


def finish_release(system: TargetSystem, release: Release) -> None:
    """Run the release's own post-install steps, unless they have succeeded. A disk image defers them to first boot."""
    release_directory = system.get_release_directory(release.name)
    if not system.is_native or (release_directory / FINISHED_MARKER_NAME).exists():
        return
    purpose = f"finish {release.name}"
    slow_components = " and ".join(component.name for component in release.components if component.kind != "system")
    description = f"{purpose}, which takes some minutes for {slow_components}" if slow_components else purpose
    if system.begin_change(description):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        launcher = release_directory / paths.LAUNCHER
        run_command(purpose, launcher, "prepare", "--finish", release_directory, env=environment)


def activate_release(
    system: TargetSystem, release: Release, previous: Release | None, stop_daemon: bool = True
) -> None:
    """Install the release's system files and make it current, with `previous` as the rollback target.

    It does not restart the daemons. A return to 0.4.0 converts the stored state. With `stop_daemon`, its daemon
    is stopped first.
    """
    current = read_linked_release(system, paths.CURRENT_LINK)
    if current not in (None, release) and downgrade.is_release_0_4(system, release):
        downgrade.downgrade_system(system, release, stop_daemon)
    _replace_system_files(system, current, release)
    previous_link = system.resolve_path(paths.PREVIOUS_LINK)
    if previous:
        system.write_symlink(paths.PREVIOUS_LINK, f"{paths.RELEASES_DIRECTORY.name}/{previous.name}")
    elif previous_link.is_symlink() and system.begin_change(f"remove {paths.PREVIOUS_LINK}"):
        previous_link.unlink()
    system.write_symlink(paths.CURRENT_LINK, f"{paths.RELEASES_DIRECTORY.name}/{release.name}")


def _replace_system_files(system: TargetSystem, old_release: Release | None, new_release: Release) -> None:
    new_files = _list_system_files(system, new_release)
    for path, source in new_files.items():
        if source.is_symlink():
            system.write_symlink(path, os.readlink(source))
        else:
            system.write_file(path, source.read_bytes())
    if system.dry_run and not new_files:  # a dry run has not unpacked the release
        system.begin_change(f"install its units in {paths.UNIT_DIRECTORY}, its udev rules, and {paths.COMMAND_LINK}")
    old_files = _list_system_files(system, old_release) if old_release else {}
    for path in old_files.keys() - new_files.keys():
        is_calibration = path.parent == paths.ZED_SETTINGS_DIRECTORY  # kept, because the camera has not changed
        if not is_calibration and system.begin_change(f"remove {path}"):
            system.resolve_path(path).unlink(missing_ok=True)


def _list_system_files(system: TargetSystem, release: Release) -> dict[Path, Path]:
    """Map each path that the release installs outside its directory to the source file in its system/ directory."""
    source_root = system.get_release_directory(release.name) / "system"
    sources = (path for path in sorted(source_root.rglob("*")) if path.is_symlink() or path.is_file())
    return {"/" / source.relative_to(source_root): source for source in sources}


def switch_release(system: TargetSystem, release: Release) -> None:
    """Activate `release` and restart the daemons. If it does not work, restore the active release and raise.

    A first installation has nothing to restore, and only raises. Nothing restarts if the system has not changed and its
    daemons are running.
    """
    current = read_linked_release(system, paths.CURRENT_LINK)
    previous = read_linked_release(system, paths.PREVIOUS_LINK)
    health = upgrade_check.read_system_health(system, release)
    activate_release(system, release, previous if current == release else current)
    if not (system.change_count or upgrade_check.list_stopped_units(system, release)):
        return
    if current is None or current == release:
        _start_first_installation(system, release)
        return
    try:
        _restart_daemons(system, release)
        upgrade_check.verify_release(system, health)
    except EdgeReidError as error:
        activate_release(system, current, previous)
        with suppress(EdgeReidError):
            _restart_daemons(system, current)
        raise EdgeReidError(f"{release.name} did not work, so {current.name} is back in use ({error})") from None
    # A daemon that the previous release did not run either is reported, but is no reason to roll back.
    with _report_as_installed(release):
        upgrade_check.confirm_daemons_running(system, release, health.units)


def _start_first_installation(system: TargetSystem, release: Release) -> None:
    with _report_as_installed(release):
        try:
            _restart_daemons(system, release)
        except EdgeReidError:
            upgrade_check.confirm_daemons_running(system, release)  # its error has the cause, which systemctl's lacks
            raise
        upgrade_check.confirm_daemons_running(system, release)
        upgrade_check.verify_release(system, upgrade_check.SystemHealth())


def restart_node(system: TargetSystem, release: Release, was_counting: bool) -> None:
    """Restart the node after a change of its cameras. Unless it `was_counting`, also self-test its models."""
    system.control_unit("stop", paths.SETUP_UNIT)
    with suppress(EdgeReidError):  # the next check's error has the cause, which systemctl's lacks
        system.control_unit("restart", paths.NODE_UNIT)
    with _report_as_installed(release):
        upgrade_check.confirm_daemons_running(system, release)
        if not was_counting:
            upgrade_check.verify_release(system, upgrade_check.SystemHealth())


@contextmanager
def _report_as_installed(release: Release) -> Iterator[None]:
    try:
        yield
    except EdgeReidError as error:
        raise EdgeReidError(f"{release.name} is installed, but {error}") from None


def reload_system_files(system: TargetSystem, release: Release) -> None:
    """Make systemd reload its units and, on an edge device, udev its rules."""
    system.run_if_booted("reload systemd", "systemctl", "daemon-reload")
    if release.role == paths.EDGE_ROLE and system.resolve_path(Path("/run/udev/control")).exists():
        system.run_if_booted("reload udev", "udevadm", "control", "--reload")
        system.run_if_booted("apply the udev rules", "udevadm", "trigger", "-s", "usb", "-s", "hidraw")


def _restart_daemons(system: TargetSystem, release: Release) -> None:
    """Restart the daemons, and wait until they report readiness."""
    reload_system_files(system, release)
    units = upgrade_check.list_daemon_units(system, release)
    if paths.NODE_UNIT in units:
        system.control_unit("stop", paths.SETUP_UNIT)
    for unit in units:
        system.control_unit("restart", unit)


def prune_releases(system: TargetSystem) -> None:
    """Delete every release except the current and the previous one."""
    linked_releases = [read_linked_release(system, link) for link in (paths.CURRENT_LINK, paths.PREVIOUS_LINK)]
    linked_names = {release.name for release in linked_releases if release}
    for directory in sorted(system.resolve_path(paths.RELEASES_DIRECTORY).glob("[!.]*")):
        if directory.name not in linked_names and system.begin_change(f"remove the release {directory.name}"):
            staging_directory = system.resolve_path(_STAGING_DIRECTORY)
            shutil.rmtree(staging_directory, ignore_errors=True)
            shutil.rmtree(directory.rename(staging_directory))
