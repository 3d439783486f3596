"""Adds and removes the node files of a machine's cameras.

The first camera's file is `paths.NODE_CONFIG_FILE`, which is all that release 0.4.0 reads. Every file is in the state
directory, so a camera's outbox keeps its path whichever name its file has.
"""

from __future__ import annotations

import re
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable, Sequence

from edge_reid.errors import EdgeReidError
from edge_reid.messaging.messages import CountOnlySighting, MalformedMessageError, decode_message
from edge_reid.node.local_state import LocalState
from edge_reid.node.outbox.overflow_file import OverflowFile
from edge_reid.node.settings import CAMERA_CONFIG_NAME, SetupPageSettings
from edge_reid.provisioning import paths
from edge_reid.provisioning.target_system import TargetSystem
from edge_reid.sources.addresses import is_url

_CAMERA_KEY_PATTERN = re.compile(r"""^\s*camera\s*=\s*["']([^"'\n]+)""", re.MULTILINE)
_OUTBOX_FILE_SUFFIXES = ("", "-wal", "-shm", "-reserve", "-drift")


@dataclass(frozen=True)
class CameraChanges:
    """Node files to install, each of which replaces any file of the same camera, and cameras to remove first."""

    added_paths: Sequence[Path] = ()
    removed_names: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.added_paths or self.removed_names)


def expand_directories(config_paths: Iterable[Path]) -> list[Path]:
    """Replace each directory with the node files that `enrol` wrote in it or in its subdirectories."""
    file_paths = []
    for path in config_paths:
        found_paths = [*path.glob(CAMERA_CONFIG_NAME), *sorted(path.glob(f"*/{CAMERA_CONFIG_NAME}"))]
        if path.is_dir() and not found_paths:
            raise EdgeReidError(f"the directory {path} has no {CAMERA_CONFIG_NAME}, and nor has any in it")
        file_paths += found_paths or [path]
    return file_paths


def list_installed_cameras(system: TargetSystem) -> dict[str, Path]:
    """Return the local path of each camera's file, by camera. A first file that names no camera is omitted."""
    cameras = {}
    for path in paths.list_node_config_files(system.resolve_path(paths.STATE_DIRECTORY)):
        if path.name != paths.NODE_CONFIG_FILE.name:
            cameras[path.name[: -len(paths.NODE_CONFIG_SUFFIX)]] = path
        elif match := _CAMERA_KEY_PATTERN.search(path.read_text("utf-8-sig", "replace")):  # even if it is invalid
            cameras[match[1]] = path
    return cameras


def read_valid_states(config_paths: Iterable[Path]) -> list[LocalState]:
    """Return the state of each valid node file."""
    local_states = []
    for path in config_paths:
        with suppress(EdgeReidError):
            local_states.append(LocalState(path))
    return local_states


def check_camera_changes(system: TargetSystem, changes: CameraChanges) -> list[Path]:
    """Raise EdgeReidError unless `changes` can be applied. Return the files whose contents the node would then read."""
    installed_paths = list_installed_cameras(system)
    if not changes:
        return list(installed_paths.values())
    from edge_reid.node.camera_group import check_node_files  # it loads the vision libraries

    for name in changes.removed_names:
        if name not in installed_paths:
            names = ", ".join(installed_paths) or "none"
            raise EdgeReidError(f"cannot remove camera {name}: this machine's cameras are {names}")
        _check_outbox_is_empty(system, name)
    replaced_names = {*changes.removed_names, *(LocalState(path).file_settings.camera for path in changes.added_paths)}
    config_paths = [path for name, path in installed_paths.items() if name not in replaced_names]
    config_paths += changes.added_paths
    check_node_files(config_paths)
    _check_devices_are_distinct(read_valid_states(config_paths))
    return config_paths


def _check_devices_are_distinct(local_states: Iterable[LocalState]) -> None:
    """A webcam or a ZED serves one reader. Two files name the same one if the second was meant to replace the first."""
    cameras_by_source: dict[str, str] = {}
    for local_state in local_states:
        camera = local_state.file_settings.camera
        source = str(local_state.file_settings.source)
        if local_state.is_live and not is_url(source) and cameras_by_source.setdefault(source, camera) != camera:
            raise EdgeReidError(
                f"cameras {cameras_by_source[source]} and {camera} would both use the source {source}: "
                "remove one of them, or give each its own source"
            )


def _get_outbox_path(system: TargetSystem, camera: str) -> Path:
    return system.resolve_path(paths.STATE_DIRECTORY / f"{camera}-outbox.db")


def _check_outbox_is_empty(system: TargetSystem, camera: str) -> None:
    """Without its camera, the node could neither send those crossings nor erase their embeddings in time."""
    outbox_path = _get_outbox_path(system, camera)
    count = len(OverflowFile(outbox_path).read_records())
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{outbox_path.as_uri()}?mode=ro", uri=True)) as connection:
        count += connection.execute("SELECT count(*) FROM outbox WHERE embedded").fetchone()[0]
        for (payload,) in connection.execute("SELECT message FROM outbox WHERE NOT embedded"):
            with suppress(MalformedMessageError):
                count += isinstance(decode_message(payload), CountOnlySighting)
    if count:
        raise EdgeReidError(
            f"this machine has {count} unsent crossings of camera {camera}: let it reach the server first, or discard "
            f"them by deleting {paths.STATE_DIRECTORY / outbox_path.name}*"
        )


def apply_camera_changes(system: TargetSystem, changes: CameraChanges) -> None:
    """Apply `changes`, which must have passed `check_camera_changes`. A removal needs the node to be stopped."""
    first_path = system.resolve_path(paths.NODE_CONFIG_FILE)
    installed_paths = list_installed_cameras(system)
    for name in dict.fromkeys(changes.removed_names):
        _remove_camera(system, name, installed_paths.pop(name))
    for config_path in changes.added_paths:
        name = LocalState(config_path).file_settings.camera
        is_first = first_path not in installed_paths.values()
        new_path = first_path if is_first else first_path.with_name(f"{name}{paths.NODE_CONFIG_SUFFIX}")
        path = installed_paths.setdefault(name, new_path)
        system.write_file(paths.STATE_DIRECTORY / path.name, config_path.read_bytes(), private=True)
    if installed_paths and first_path not in installed_paths.values():
        path = next(iter(installed_paths.values()))
        if system.begin_change(f"rename {paths.STATE_DIRECTORY / path.name} to {first_path.name}"):
            path.replace(first_path)


def _remove_camera(system: TargetSystem, name: str, config_path: Path) -> None:
    """Delete a camera's file, its outbox and its state files, which hold its keys and its view of the scene."""
    if not system.begin_change(f"remove camera {name}, with its lines and its outbox"):
        return
    outbox_path = _get_outbox_path(system, name)
    state_paths = [path for state in read_valid_states([config_path]) for path in state.list_state_paths()]
    for path in (config_path, *state_paths, *(Path(f"{outbox_path}{suffix}") for suffix in _OUTBOX_FILE_SUFFIXES)):
        if path.parent == config_path.parent:  # a file's own `outbox` may be outside a disk image
            path.unlink(missing_ok=True)


def find_setup_page(system: TargetSystem) -> SetupPageSettings | None:
    """Return the first [setup] table among the installed cameras."""
    tables = (state.file_settings.setup for state in read_valid_states(list_installed_cameras(system).values()))
    return next(filter(None, tables), None)
