"""Lightweight simulated nodes for load tests, each with its own TLS connection to Mosquitto."""

from __future__ import annotations

import itertools
import selectors
import socket
import ssl
import time
from contextlib import suppress
from typing import Iterator, NamedTuple

from benchmarks.support.local_deployment import LocalDeployment
from edge_reid.config import read_toml
from edge_reid.messaging.messages import (
    Acknowledgement,
    HealthReport,
    Heartbeat,
    Message,
    SightingMessage,
    decode_message,
    encode_message,
)
from edge_reid.messaging.tls import create_client_context
from edge_reid.messaging.topics import get_acknowledgement_topic, get_report_topic
from edge_reid.node.settings import NodeSettings

BOOT = "b"
_RESEND_TIMEOUT_S = 2.0
_MAX_RESENDS_PER_HEARTBEAT = 8
# The first bytes of MQTT 3.1.1 packets.
_CONNECT = 0x10
_PUBLISH = 0x30
_SUBSCRIBE = 0x82
_CONNECT_OPTIONS = b"\4\2\xff\xff"  # protocol level 4, a clean session, and the longest keep-alive


class MinimalMqttClient:
    """A QoS 0 client for one camera. A thousand paho clients would take the CPU from the server under test."""

    def __init__(self, deployment: LocalDeployment, camera: str) -> None:
        broker = read_toml(deployment.get_camera_config_path(camera), NodeSettings).broker
        self.camera = camera
        self._encoded_topic = _encode_string(get_report_topic(camera))
        self._receive_buffer = b""
        tcp_socket = socket.create_connection(broker.address)
        self.socket = create_client_context(broker).wrap_socket(tcp_socket, server_hostname=broker.host)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connect = _encode_packet(_CONNECT, _encode_string("MQTT") + _CONNECT_OPTIONS + _encode_string(""))
        # Packet id 1 and QoS 0.
        subscribe = _encode_packet(_SUBSCRIBE, b"\0\1" + _encode_string(get_acknowledgement_topic(camera)) + b"\0")
        self.socket.sendall(connect + subscribe)

    def encode_publish(self, payload: bytes) -> bytes:
        """Return a PUBLISH packet for the camera's report topic."""
        return _encode_packet(_PUBLISH, self._encoded_topic + payload)

    def publish(self, payload: bytes) -> None:
        """Send `payload` to the camera's report topic."""
        self.socket.sendall(self.encode_publish(payload))

    def read_replies(self) -> Iterator[Message]:
        """Yield the complete messages that have arrived, without blocking. Each must be under 16 KiB."""
        self.socket.setblocking(False)
        with suppress(ssl.SSLWantReadError):
            self._receive_buffer += self.socket.recv(65536)
        self.socket.setblocking(True)
        while len(buffer := self._receive_buffer) > 3:
            if buffer[1] < 128:
                body_start = 2
                body_end = body_start + buffer[1]
            else:
                body_start = 3
                body_end = body_start + buffer[1] - 128 + 128 * buffer[2]
            if len(buffer) < body_end:
                return
            self._receive_buffer = buffer[body_end:]
            if buffer[0] == _PUBLISH:
                topic_length = int.from_bytes(buffer[body_start : body_start + 2], "big")
                yield decode_message(buffer[body_start + 2 + topic_length : body_end])


class _PendingSighting(NamedTuple):
    scheduled_at: float  # on the monotonic clock
    sighting: SightingMessage


class SimulatedNodes:
    """Nodes that resend each sighting until it is acknowledged, and record that latency in `latencies_s`."""

    def __init__(self, deployment: LocalDeployment, cameras: list[str]) -> None:
        self.cameras = cameras
        self.latencies_s: list[float] = []
        self._clients = {camera: MinimalMqttClient(deployment, camera) for camera in cameras}
        self._pending: dict[str, dict[int, _PendingSighting]] = {camera: {} for camera in cameras}
        self._selector = selectors.DefaultSelector()
        for client in self._clients.values():
            self._selector.register(client.socket, selectors.EVENT_READ, client)

    def send_sighting(self, sighting: SightingMessage, scheduled_at: float) -> None:
        """Publish `sighting`. Its latency counts from `scheduled_at`, which avoids coordinated omission."""
        self._pending[sighting.camera][sighting.sequence] = _PendingSighting(scheduled_at, sighting)
        self._clients[sighting.camera].publish(encode_message(sighting))

    def send_heartbeat(self, camera: str, max_watermark_s: float, with_health_report: bool = False) -> None:
        """Resend overdue sightings, and publish a watermark that does not pass any unacknowledged sighting."""
        client = self._clients[camera]
        now = time.monotonic()
        pending = self._pending[camera].values()
        overdue = (entry.sighting for entry in pending if now - entry.scheduled_at > _RESEND_TIMEOUT_S)
        for sighting in itertools.islice(overdue, _MAX_RESENDS_PER_HEARTBEAT):
            client.publish(encode_message(sighting))
        watermark_s = min([max_watermark_s, *(entry.sighting.time_s for entry in pending)])
        client.publish(encode_message(Heartbeat(camera, BOOT, watermark_s, False)))
        if with_health_report:
            report = HealthReport(
                camera, BOOT, now, fps=15.0, dropped_fps=0.0, temperature_c=50.0, versions={"edge-reid": "simulated"}
            )
            client.publish(encode_message(report))

    def receive_acknowledgements(self, timeout_s: float) -> None:
        """Wait up to `timeout_s` for replies, and record the latency of each acknowledged sighting."""
        for key, _ in self._selector.select(timeout_s):
            client = key.data
            for reply in client.read_replies():
                if not isinstance(reply, Acknowledgement):
                    continue
                for _, sequence in reply.stored_keys:
                    if entry := self._pending[client.camera].pop(sequence, None):
                        self.latencies_s.append(time.monotonic() - entry.scheduled_at)

    def close(self) -> None:
        """Close every connection."""
        for client in self._clients.values():
            client.socket.close()


def _encode_packet(first_byte: int, body: bytes) -> bytes:
    """Return an MQTT packet, whose length is a base-128 variable-length integer."""
    header = bytearray([first_byte])
    remaining_length = len(body)
    while remaining_length > 127:
        remaining_length, low_bits = divmod(remaining_length, 128)
        header.append(low_bits | 128)
    header.append(remaining_length)
    return bytes(header) + body


def _encode_string(text: str) -> bytes:
    encoded = text.encode()
    return len(encoded).to_bytes(2, "big") + encoded
