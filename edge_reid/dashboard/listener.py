"""Binds the dashboard's listening socket."""

import os
import socket

from edge_reid.central.operations_settings import DashboardSettings
from edge_reid.errors import EdgeReidError

_LISTEN_BACKLOG = 1024


def bind_listener(settings: DashboardSettings, use_any_port: bool = False) -> socket.socket:
    """Return a socket that listens on the configured address, or raise EdgeReidError."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    address = (settings.host, 0 if use_any_port else settings.port)
    try:
        listener = socket.create_server(address, family=family, backlog=_LISTEN_BACKLOG)
    except OSError as error:
        # `create_server` appends the address to `strerror`. A failed name lookup has a negative errno.
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise EdgeReidError(f"the dashboard cannot listen on {settings.url} ({reason}): set [dashboard] port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
