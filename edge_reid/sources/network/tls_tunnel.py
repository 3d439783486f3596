"""Carries one loopback connection over a TLS connection whose certificate edge-reid has verified.

FFmpeg cannot check a fingerprint, and before libavformat 63 it accepts any certificate.
"""

from __future__ import annotations

import selectors
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from typing import Iterator

_CHUNK_BYTES = 65536  # more than a TLS record, so that no decrypted data stays buffered where `select` cannot see it
_POLL_INTERVAL_S = 0.1


@contextmanager
def open_tunnel(camera_socket: socket.socket) -> Iterator[int]:
    """Yield a loopback port whose first connection is relayed to `camera_socket`, and close that socket afterwards."""
    stopped = threading.Event()
    with camera_socket, socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=_relay_connection, args=(listener, camera_socket, stopped), daemon=True)
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            stopped.set()
            thread.join()


def _relay_connection(listener: socket.socket, camera_socket: socket.socket, stopped: threading.Event) -> None:
    """Copy data both ways until either side closes or fails, or `stopped` is set."""
    with suppress(OSError), selectors.DefaultSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        while not selector.select(_POLL_INTERVAL_S):
            if stopped.is_set():
                return
        selector.unregister(listener)
        with listener.accept()[0] as client_socket:
            client_socket.settimeout(camera_socket.gettimeout())
            for source, destination in (client_socket, camera_socket), (camera_socket, client_socket):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(source, selectors.EVENT_READ, (source, destination))
            camera_socket.setblocking(False)  # a readable TLS socket may hold only a session ticket
            while not stopped.is_set():
                for key, _ in selector.select(_POLL_INTERVAL_S):
                    source, destination = key.data
                    with suppress(ssl.SSLWantReadError):
                        if not (data := source.recv(_CHUNK_BYTES)):
                            return
                        destination.sendall(data)
