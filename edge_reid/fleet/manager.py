"""Manages the fleet directory: issues and revokes credentials, and keeps the broker's files consistent with them."""

import fcntl
import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from edge_reid.central.registry import (
    CA_CERTIFICATE_FILE,
    MATCHER_IDENTITY_FILE,
    REGISTRY_COPY_FILE,
    REGISTRY_FILE,
    Member,
    get_fleet_directory,
    read_registry,
)
from edge_reid.central.settings import MatcherSettings, list_unused_settings
from edge_reid.config import read_config_text, read_toml
from edge_reid.errors import EdgeReidError
from edge_reid.fleet import mosquitto
from edge_reid.fleet.certificate_authority import CertificateAuthority, create_authority_identity
from edge_reid.messaging.broker_settings import BrokerSettings, check_host, check_port
from edge_reid.utils.files import PRIVATE_FILE_MODE, get_file_owner, write_atomically

_CA_KEY_FILE = "ca-key.pem"
_PRIVATE_DIRECTORY_MODE = 0o700
_NEW_CONFIG_TEXT = b"# The matcher's settings. Its cameras and broker are in fleet/.\n"


class FleetManager:
    """Stages changes to the fleet directory, and writes nothing until `save`. Obtain one from `open_fleet`.

    Attributes:
        notices: What `save` changed or found beyond the request, for the operator to read.
    """

    def __init__(self, config_path: Path, hosts: Sequence[str], port: int | None) -> None:
        self.directory = get_fleet_directory(config_path)
        self.registry = read_registry(config_path)
        self._config_path = config_path
        self._settings = read_toml(config_path, MatcherSettings) if config_path.exists() else MatcherSettings()
        self._staged_files: dict[Path, str] = {}
        self.notices: list[str] = []
        self._check_listener(hosts, port)
        self._preserve_broker_edits()
        self._authority = self._load_or_create_authority()

        previous_hosts = self.registry.hosts
        previous_port = self.registry.port
        self.registry.hosts = list(dict.fromkeys([*hosts, *previous_hosts]))
        self.registry.port = port or previous_port
        has_listener_changed = self.registry.hosts != previous_hosts or self.registry.port != previous_port
        self.needs_broker_restart = bool(previous_hosts) and has_listener_changed
        self._stage_service_identities(has_new_hosts=set(self.registry.hosts) != set(previous_hosts))

    def issue_credentials(self, name: str, member: Member, validity_days: int) -> str:
        """Add a certificate to `member`, keeping any that it has, and return the new identity."""
        identity, credential = self._authority.issue_member_identity(name, validity_days)
        member.credentials = [*member.credentials, credential]
        return identity

    def revoke_credentials(self, member: Member, keep_latest: bool = False) -> None:
        """Revoke all of the member's certificates, or all but the newest."""
        retained = member.credentials[-1:] if keep_latest else []
        revoked_serials = [credential.serial for credential in member.credentials if credential not in retained]
        self.registry.revoked = [*self.registry.revoked, *revoked_serials]
        member.credentials = retained

    def build_broker_settings(self, identity: str, member: Member) -> BrokerSettings:
        """Return the `[broker]` table for a member whose newest certificate is in `identity`."""
        return BrokerSettings(
            self.registry.hosts[0],
            self.registry.port,
            ca=self._authority.certificate_pem,
            identity=identity,
            expires=member.credentials[-1].expires,
        )

    def stage_file(self, path: Path, text: str) -> None:
        """Write `text` to `path` at `save`. The services' user cannot read the members' files."""
        self._staged_files[path] = text

    def save(self) -> bool:
        """Validate the queues, write every file, and return whether a running broker was reloaded."""
        self.notices += list_unused_settings(self._settings, self.registry)
        directory = self.directory
        revocation_list = self._authority.build_revocation_list(self.registry.revoked)
        self.stage_file(directory / CA_CERTIFICATE_FILE, self._authority.certificate_pem)
        self.stage_file(directory / mosquitto.REVOCATION_LIST_FILE, revocation_list)
        self.stage_file(directory / mosquitto.ACCESS_LIST_FILE, mosquitto.build_access_list(self.registry))
        self.stage_file(directory / mosquitto.CONFIG_FILE, mosquitto.build_config(directory, self.registry))
        # The registry is written last, because a running matcher reloads when it changes.
        registry_json = msgspec.json.format(msgspec.json.encode(self.registry).decode())
        self.stage_file(directory / REGISTRY_COPY_FILE, f"{registry_json}\n")
        self.stage_file(directory / REGISTRY_FILE, f"{registry_json}\n")

        service_owner = get_file_owner(directory)
        if not self._config_path.exists():
            write_atomically(self._config_path, _NEW_CONFIG_TEXT, owner=service_owner)
        include_directory = directory / mosquitto.INCLUDE_DIRECTORY
        if not include_directory.exists():
            include_directory.mkdir(_PRIVATE_DIRECTORY_MODE)
            if os.geteuid() == 0:
                os.chown(include_directory, *service_owner)
        for path, text in self._staged_files.items():
            path.parent.mkdir(_PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
            is_for_services = path.parent in (directory, include_directory) and path.name != _CA_KEY_FILE
            write_atomically(path, text.encode(), PRIVATE_FILE_MODE, service_owner if is_for_services else None)
        return mosquitto.reload_broker(directory)

    def _check_listener(self, hosts: Sequence[str], port: int | None) -> None:
        if self._settings.embedded_port:
            raise EdgeReidError(
                f"{self._config_path} has embedded_port, but a fleet's broker is Mosquitto: remove that key"
            )
        if not hosts and not self.registry.hosts:
            raise EdgeReidError(
                "the first enrolment needs --host: the name or address at which edge devices reach this machine"
            )
        for host in hosts:
            check_host("--host", host)
        check_port("--port", self.registry.port if port is None else port)

    def _preserve_broker_edits(self) -> None:
        """Move the lines that were added to the generated broker configuration into its include directory."""
        path = self.directory / mosquitto.CONFIG_FILE
        if not self.registry.hosts or not path.exists():
            return
        added_lines, changed_keys = mosquitto.split_manual_edits(
            path.read_text("utf-8", errors="replace"), mosquitto.build_config(self.directory, self.registry)
        )
        if changed_keys:
            self.notices.append(f"restored the generated value of {', '.join(changed_keys)} in {path}")
        if added_lines:
            paths = (
                self.directory / mosquitto.INCLUDE_DIRECTORY / f"moved-{index}.conf" for index in itertools.count(1)
            )
            new_path = next(candidate for candidate in paths if not candidate.exists())
            self.stage_file(new_path, "\n".join(added_lines) + "\n")
            self.notices.append(f"moved the {len(added_lines)} lines that were added to {path} into {new_path}")

    def _load_or_create_authority(self) -> CertificateAuthority:
        path = self.directory / _CA_KEY_FILE
        if self.registry.hosts or path.exists():
            identity = read_config_text(path)
        else:
            identity = create_authority_identity()
            self.stage_file(path, identity)
        try:
            return CertificateAuthority(identity)
        except ValueError, TypeError:
            raise EdgeReidError(f"{path} is damaged: restore it from a backup") from None

    def _stage_service_identities(self, has_new_hosts: bool) -> None:
        broker_path = self.directory / mosquitto.BROKER_IDENTITY_FILE
        if has_new_hosts or not broker_path.exists():
            self.stage_file(broker_path, self._authority.issue_broker_identity([*self.registry.hosts, "127.0.0.1"]))
        matcher_path = self.directory / MATCHER_IDENTITY_FILE
        if not matcher_path.exists():
            self.stage_file(matcher_path, self._authority.issue_matcher_identity())


@contextmanager
def open_fleet(config_path: Path, hosts: Sequence[str] = (), port: int | None = None) -> Iterator[FleetManager]:
    """Lock the fleet directory of the matcher's file `config_path`, and yield its manager.

    `hosts` are put before the broker's existing host names, which stay valid because nodes may still use them. A
    ValueError in the context is raised as an EdgeReidError.
    """
    directory = get_fleet_directory(config_path)
    directory.mkdir(_PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield FleetManager(config_path, hosts, port)
    except ValueError as error:
        raise EdgeReidError(str(error)) from None
    finally:
        os.close(descriptor)
