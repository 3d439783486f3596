"""`edge-reid node` and `edge-reid matcher`."""

import logging
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator, List

import typer

from edge_reid.cli.common import install_stop_handler, require_server_dependencies
from edge_reid.errors import ConfigurationError, EdgeReidError
from edge_reid.provisioning import paths
from edge_reid.utils import systemd

log = logging.getLogger(__name__)

_CONFIG_OPTION = typer.Option(..., metavar="FILE", help="The TOML file described in docs/daemons.md.")
_CAMERA_CONFIG_OPTION = typer.Option(
    [],
    metavar="FILE",
    show_default=False,
    help="A camera's TOML file, as docs/daemons.md describes. Repeat it for several cameras. On a provisioned machine, "
    "the default is all the installed ones.",
)


def node(config: List[Path] = _CAMERA_CONFIG_OPTION) -> None:
    """Process one or more cameras and send their sightings to the matcher."""
    from edge_reid.node.camera_group import create_daemon

    config_paths = config or paths.list_node_config_files()
    if not config_paths:
        raise typer.BadParameter("it is required, because no provisioned camera is readable", param_hint="--config")
    with _run_as_service():
        daemon = create_daemon(config_paths)
        install_stop_handler(daemon.stop)
        daemon.run()


def matcher(config: Path = _CONFIG_OPTION) -> None:
    """Store the nodes' sightings and pair them into journeys."""
    require_server_dependencies("the matcher")
    from edge_reid.central.daemon import MatcherDaemon
    from edge_reid.operations.supervisor import supervise_operations

    with _run_as_service():
        daemon = MatcherDaemon(config)
        install_stop_handler(daemon.stop)
        with supervise_operations(config, daemon.stop) as stop_child_first:
            install_stop_handler(stop_child_first)
            daemon.run()


@contextmanager
def _run_as_service() -> Iterator[None]:
    """Format logs for journald, and turn an EdgeReidError into the exit status that systemd's units expect."""
    systemd.configure_journald_logging()
    try:
        yield
    except EdgeReidError as error:
        log.error("error: %s", error)
        raise typer.Exit(systemd.EXIT_BAD_CONFIGURATION if isinstance(error, ConfigurationError) else 1) from None


COMMANDS = (node, matcher)
