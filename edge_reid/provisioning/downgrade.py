"""Converts a machine's stored state for release 0.4.0, which reads neither checksums nor the newer database."""

from __future__ import annotations

import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Sequence

from edge_reid.errors import EdgeReidError
from edge_reid.node.outbox.schema import drop_checksum_column
from edge_reid.node.state_files import read_state_file
from edge_reid.provisioning import node_config, paths
from edge_reid.provisioning.bundle_format import Release
from edge_reid.provisioning.target_system import TargetSystem
from edge_reid.utils.files import PRIVATE_FILE_MODE, get_file_owner, write_atomically

_DAEMON_UNITS = {paths.EDGE_ROLE: paths.NODE_UNIT, paths.SERVER_ROLE: paths.MATCHER_UNIT}  # that own the state
_VOLATILE_UNIT_DIRECTORY = Path("/run/systemd/system")


def is_release_0_4(system: TargetSystem, release: Release) -> bool:
    """Return whether `release` is unpacked and is 0.4.0 or earlier, whose node unit has one camera or is absent.

    Its metadata cannot say, because that installer drops new keys and later builds had the same version.
    """
    release_directory = system.get_release_directory(release.name)
    unit_path = paths.join_root(release_directory / "system", paths.UNIT_DIRECTORY / paths.NODE_UNIT)
    if not unit_path.is_file():
        return release.role == paths.SERVER_ROLE and release_directory.is_dir()
    return f"--config {paths.NODE_CONFIG_FILE}" in unit_path.read_text("utf-8", "replace")


def check_cameras_are_supported(system: TargetSystem, release: Release, config_paths: Sequence[Path]) -> None:
    """Raise EdgeReidError if an earlier `release` would stop counting any camera or line in `config_paths`."""
    if not config_paths or not is_release_0_4(system, release):
        return
    local_states = node_config.read_valid_states(config_paths)
    names = ", ".join(state.file_settings.camera for state in local_states)
    advice = "with `sudo edge-reid provision --remove-camera NAME`"
    if release.role == paths.SERVER_ROLE:
        raise EdgeReidError(f"{release.name} runs no cameras on a server: first remove {names}, {advice}")
    if len(config_paths) > 1:
        raise EdgeReidError(f"{release.name} runs only one camera: first remove all but one of {names}, {advice}")
    if any(state.file_settings.lines or state.get_effective_settings().lines for state in local_states):
        raise EdgeReidError(f"{release.name} cannot count named lines, which camera {names} has")


def downgrade_system(system: TargetSystem, release: Release, stop_daemon: bool) -> None:
    """Convert the state for `release`, which `is_release_0_4`. A refusal is raised before anything changes."""
    is_server = release.role == paths.SERVER_ROLE
    if is_server and not _convert_database(system, check_only=True):
        return
    unit = _DAEMON_UNITS[release.role]
    if stop_daemon:
        system.control_unit("stop", unit)
    subject = "the database" if is_server else "the outbox and the remote configuration"
    if not system.begin_change(f"convert {subject} for {release.name}"):
        return
    if not is_server:
        _convert_node_state(system.resolve_path(paths.STATE_DIRECTORY))
        return
    try:
        _convert_database(system, check_only=False)
    except EdgeReidError:
        if stop_daemon:
            system.control_unit("start", unit)
        raise


def install_revert_hook(system: TargetSystem, release: Release) -> None:
    """Make the daemon run `prepare --revert` of the new `release` before each start, until the next boot.

    The installer of 0.4.0 reverts a failed upgrade without converting the state, which the new daemon has migrated.
    """
    launcher = paths.RELEASES_DIRECTORY / release.name / paths.LAUNCHER
    drop_in_path = _VOLATILE_UNIT_DIRECTORY / f"{_DAEMON_UNITS[release.role]}.d/revert.conf"
    system.write_file(drop_in_path, f"[Service]\nExecStartPre=-{launcher} prepare --revert\n".encode())


def _convert_database(system: TargetSystem, check_only: bool) -> bool:
    from edge_reid.central.db.connection import is_database_url  # an edge device lacks the server's libraries
    from edge_reid.central.db.downgrade import downgrade_database
    from edge_reid.central.settings import load_settings

    config_path = system.resolve_path(paths.MATCHER_CONFIG_FILE)
    if not system.is_fleet_initialised():
        return False
    database = load_settings(config_path).database
    if not is_database_url(database) and system.root not in Path(database).parents:
        database = str(system.resolve_path(Path(database)))
    return downgrade_database(database, check_only)


def _convert_node_state(state_directory: Path) -> None:
    """Remove the checksums from the outbox and the remote configuration.

    Errors are ignored, since the check of the release that then starts reports their effect.
    """
    for local_state in node_config.read_valid_states(paths.list_node_config_files(state_directory)):
        if local_state.outbox_path.parent != state_directory:  # it may be outside a disk image
            continue
        with suppress(sqlite3.Error):
            drop_checksum_column(local_state.outbox_path)
        if content := read_state_file(local_state.remote_config_path):
            with suppress(EdgeReidError):
                owner = get_file_owner(state_directory)
                write_atomically(local_state.remote_config_path, content, PRIVATE_FILE_MODE, owner)
