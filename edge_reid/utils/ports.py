"""TCP ports on the loopback interface, for the servers that the demo, benchmarks and tests start."""

import socket

_LOOPBACK_ADDRESS = "127.0.0.1"


def find_free_port() -> int:
    """Return a port that is unused at the time of the call."""
    with socket.create_server((_LOOPBACK_ADDRESS, 0)) as server:
        return int(server.getsockname()[1])


def is_port_listening(port: int) -> bool:
    """Return whether `port` accepts a connection."""
    with socket.socket() as probe:
        return probe.connect_ex((_LOOPBACK_ADDRESS, port)) == 0
