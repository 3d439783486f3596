"""The workflows behind the `provision`, `rollback` and `prepare` commands."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from edge_reid.errors import EdgeReidError
from edge_reid.messaging.broker_settings import check_host
from edge_reid.provisioning import downgrade, node_config, paths, releases, signing, upgrade_check
from edge_reid.provisioning.apparmor import allow_broker_configuration
from edge_reid.provisioning.boot_partition import import_from_boot_partition
from edge_reid.provisioning.bundle_format import Release, is_signed_by, read_bundle
from edge_reid.provisioning.compatibility import check_compatibility
from edge_reid.provisioning.node_config import CameraChanges
from edge_reid.provisioning.post_install import run_post_install
from edge_reid.provisioning.recipes import load_target
from edge_reid.provisioning.subprocesses import run_command
from edge_reid.provisioning.target_system import InstallationInProgressError, TargetSystem
from edge_reid.utils.network import list_reachable_addresses

_ROLE_DESCRIPTIONS = {paths.EDGE_ROLE: "an edge device", paths.SERVER_ROLE: "a server"}


def install_bundle(
    system: TargetSystem,
    bundle_path: Path,
    camera_changes: CameraChanges | None = None,
    host: str | None = None,
    unpacked_directory: Path | None = None,
    accept_new_signer: bool = False,
) -> Release:
    """Install or upgrade `system`. The active release keeps running until the new one is unpacked and finished.

    `host` is for a new server. `unpacked_directory` is set when the bundle's own script has verified and extracted it.
    """
    camera_changes = camera_changes or CameraChanges()
    release = read_bundle(bundle_path, verify_payload=unpacked_directory is None)
    check_compatibility(system, release, bundle_path)
    _check_role(system, release, bundle_path)
    if not (accept_new_signer or unpacked_directory):  # a self-extracting bundle is already running as root
        _check_signature(system, bundle_path)
    with system.lock_installation():
        _check_host_option(system, release, host)
        config_paths = node_config.check_camera_changes(system, camera_changes)
        original_names = set(node_config.list_installed_cameras(system))
        system.add_service_user(release.groups)
        system.create_private_directory(paths.STATE_DIRECTORY)
        try:
            releases.unpack_release(system, release, bundle_path, unpacked_directory)
            downgrade.check_cameras_are_supported(system, release, config_paths)
            releases.finish_release(system, release)
            if host:
                system.write_file(paths.HOST_FILE, f"{host}\n".encode())
            _configure_role(system, release)
            # A node that counts must do so under the new release before its cameras change, so that a revert works.
            if paths.NODE_UNIT in upgrade_check.read_system_health(system, release).units:
                releases.switch_release(system, release)
                if _write_camera_files(system, release, camera_changes):
                    releases.restart_node(system, release, was_counting=bool(original_names))
            else:
                _write_camera_files(system, release, camera_changes)
                releases.switch_release(system, release)
        finally:
            releases.prune_releases(system)
        if set(node_config.list_installed_cameras(system)) - original_names:
            _open_setup_page(system)
    return release


def change_cameras(system: TargetSystem, changes: CameraChanges) -> Release:
    """Add and remove cameras under the active release, and return that release. Only the node restarts."""
    with system.lock_installation():
        release = releases.read_linked_release(system, paths.CURRENT_LINK)
        if release is None:
            raise EdgeReidError(f"{system.root} has no bundle installed: run `sudo sh BUNDLE` first")
        was_counting = paths.NODE_UNIT in upgrade_check.read_system_health(system, release).units
        has_changed = _write_camera_files(system, release, changes)
        if has_changed or paths.NODE_UNIT in upgrade_check.list_stopped_units(system, release):
            releases.restart_node(system, release, was_counting)
        if changes.added_paths:  # an unchanged file's camera may have new lines to draw
            _open_setup_page(system)
    return release


def _write_camera_files(system: TargetSystem, release: Release, changes: CameraChanges) -> bool:
    """Apply `changes`, and then those on an edge device's boot partition. Return whether anything changed."""
    original_change_count = system.change_count
    if changes:
        _apply_changes(system, release, changes)
    if system.is_native and release.role == paths.EDGE_ROLE:
        import_from_boot_partition(system, lambda boot_changes: _apply_changes(system, release, boot_changes))
    return system.change_count != original_change_count


def _apply_changes(system: TargetSystem, release: Release, changes: CameraChanges, stop_node: bool = True) -> None:
    downgrade.check_cameras_are_supported(system, release, node_config.check_camera_changes(system, changes))
    if changes.removed_names and stop_node:
        system.control_unit("stop", paths.SETUP_UNIT)
        system.control_unit("stop", paths.NODE_UNIT)
    node_config.apply_camera_changes(system, changes)


def _open_setup_page(system: TargetSystem) -> None:
    """Start the set-up page, unless it is open, and print its link."""
    if not system.is_booted or system.dry_run:
        return
    if page := node_config.find_setup_page(system):
        system.control_unit("start", paths.SETUP_UNIT)
        upgrade_check.confirm_units_running([paths.SETUP_UNIT])
        address = next(iter(list_reachable_addresses("0.0.0.0")), "127.0.0.1")
        system.log(f"To draw the lines, scan a camera's label, or open {replace(page, host=address).url}")


def roll_back(system: TargetSystem) -> Release:
    """Switch to the previous release and return it. A second rollback returns to the newer release."""
    with system.lock_installation():
        release = releases.read_linked_release(system, paths.PREVIOUS_LINK)
        if release is None:
            raise EdgeReidError(f"{system.root} has no earlier release of edge-reid to roll back to")
        downgrade.check_cameras_are_supported(
            system, release, list(node_config.list_installed_cameras(system).values())
        )
        releases.finish_release(system, release)
        releases.switch_release(system, release)
    return release


def finish_installation(system: TargetSystem, release_directory: Path) -> None:
    """Run the post-install steps of the release in `release_directory`, for the installer of any release."""
    run_post_install(release_directory)
    current = releases.read_linked_release(system, paths.CURRENT_LINK)
    if system.is_booted and current and downgrade.is_release_0_4(system, current):
        downgrade.install_revert_hook(system, releases.read_release(release_directory))


def complete_revert(system: TargetSystem) -> None:
    """Convert the stored state if release 0.4.0 is the active one. Its daemon must be about to start."""
    current = releases.read_linked_release(system, paths.CURRENT_LINK)
    if current and downgrade.is_release_0_4(system, current):
        downgrade.downgrade_system(system, current, stop_daemon=False)


def prepare_boot(system: TargetSystem) -> None:
    """Complete any deferred installation steps before the daemons start.

    It does nothing while the installation lock is held: that installer is starting the daemons, and has done all this.
    """
    with suppress(InstallationInProgressError), system.lock_installation():
        release = releases.read_linked_release(system, paths.CURRENT_LINK)
        previous = releases.read_linked_release(system, paths.PREVIOUS_LINK)
        if release is None:
            raise EdgeReidError(f"{paths.CURRENT_LINK} is missing: install a bundle")
        try:
            releases.finish_release(system, release)
        except EdgeReidError as error:
            if previous is None:
                raise
            system.log(f"{error}; rolling back to {previous.name}")
            releases.finish_release(system, previous)
            release = previous
            previous = None
        # Activate even the current release again, because a vendor's installer may have deleted the calibrations.
        releases.activate_release(system, release, previous, stop_daemon=False)
        if system.change_count:
            releases.reload_system_files(system, release)
        _configure_role(system, release)
        if release.role == paths.EDGE_ROLE:  # the node has not started, and stopping it would cancel its start
            import_from_boot_partition(
                system, lambda changes: _apply_changes(system, release, changes, stop_node=False)
            )


def _check_role(system: TargetSystem, release: Release, bundle_path: Path) -> None:
    current = releases.read_linked_release(system, paths.CURRENT_LINK)
    if current and current.role != release.role:
        raise EdgeReidError(
            f"{bundle_path} is for {_ROLE_DESCRIPTIONS[release.role]}, "
            f"and {system.root} is {_ROLE_DESCRIPTIONS[current.role]}"
        )


def _check_signature(system: TargetSystem, bundle_path: Path) -> None:
    public_key_path = system.resolve_path(paths.CURRENT_LINK / signing.PUBLIC_KEY_NAME)
    if public_key_path.is_file() and not is_signed_by(bundle_path, public_key_path):
        raise EdgeReidError(
            f"{bundle_path} was altered, or not signed with the key of the active release: build it with that key, "
            "or pass --new-signer if you trust it"
        )


def _check_host_option(system: TargetSystem, release: Release, host: str | None) -> None:
    if host and release.role != paths.SERVER_ROLE:
        raise EdgeReidError(
            "--host is for the server: an edge device reads the broker's address from its --camera file"
        )
    if host:
        try:
            check_host("--host", host)
        except ValueError:
            raise EdgeReidError(f"--host must be a bare host name or address, got {host!r}") from None
        if system.is_fleet_initialised() and host != _read_host(system):
            raise EdgeReidError(
                f"this server already has its certificates: omit --host {host}, and pass it to `edge-reid enrol`"
            )
    elif release.role == paths.SERVER_ROLE and not (system.is_fleet_initialised() or _read_host(system)):
        raise EdgeReidError("--host is required: pass the name or address at which edge devices will reach this server")


def _read_host(system: TargetSystem) -> str:
    host_file = system.resolve_path(paths.HOST_FILE)
    return host_file.read_text("utf-8").strip() if host_file.exists() else ""


def _configure_role(system: TargetSystem, release: Release) -> None:
    """Set up the configuration and keys. A disk image gets its keys at first boot, so that its clones share none."""
    if release.role == paths.SERVER_ROLE:
        _configure_server(system, release)
    elif system.is_booted and not system.dry_run:
        _run_boot_commands(release)


def _run_boot_commands(release: Release) -> None:
    """Run the `boot_commands` of the release's recipe, ignoring failures.

    They are read from the running installer's recipes, because an older installer would drop them from release.json.
    """
    try:
        commands = load_target(release.platform).recipe.boot_commands
    except EdgeReidError:  # a newer release added this platform
        return
    for command in commands:
        with suppress(EdgeReidError):
            run_command(f"run {command[0]}", *command)


def _configure_server(system: TargetSystem, release: Release) -> None:
    matcher_config = system.resolve_path(paths.MATCHER_CONFIG_FILE)
    if not matcher_config.exists():
        system.write_file(paths.MATCHER_CONFIG_FILE, f'database = "{paths.DATABASE_FILE}"\n'.encode(), private=True)
    system.create_private_directory(paths.FLEET_DIRECTORY)
    if any(component.apt == "mosquitto" for component in release.components):
        allow_broker_configuration(system)
    description = "create the site's certificates and the broker's configuration"
    if system.is_native and not system.is_fleet_initialised() and system.begin_change(description):
        launcher = system.get_release_directory(release.name) / paths.LAUNCHER
        run_command(description, launcher, "enrol", "--config", matcher_config, f"--host={_read_host(system)}")
