"""Receives the cameras' MQTT messages, with a rate limit for each camera."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field

from edge_reid.central.ingest import ReceivedMessage
from edge_reid.messaging.broker_settings import BrokerSettings
from edge_reid.messaging.messages import MAX_MESSAGE_BYTES
from edge_reid.messaging.mqtt_client import MqttClient
from edge_reid.messaging.token_bucket import MAX_MESSAGES_PER_S, TokenBucket
from edge_reid.messaging.topics import get_report_topic

log = logging.getLogger(__name__)

_MAX_PENDING_MESSAGES = 10_000  # further messages are dropped unacknowledged, so their nodes resend them
_MAX_BATCH_SIZE = 2000
_BURST_S = 2
_MIN_BAN_S = 10.0
_MAX_BAN_S = 600.0
_BAN_GROWTH_FACTOR = 4
_LINGER_S = 0.005
_MAX_LINGER_COUNT = 20
_MIN_MESSAGES_PER_LINGER = 25


@dataclass
class _Sender:
    camera: str
    token_bucket: TokenBucket = field(default_factory=lambda: TokenBucket(MAX_MESSAGES_PER_S, _BURST_S))
    ban_duration_s: float = 0.0
    banned_until: float = -math.inf  # on the monotonic clock


class RateLimitedSubscriber:
    """Queues messages on the MQTT client's thread for `get_batch`. Enter `client` to connect it.

    Discarding a flood would still cost the time to read it. A camera that exceeds its limit is therefore unsubscribed
    for a while, so that the broker discards its messages.
    """

    def __init__(self, broker: BrokerSettings) -> None:
        self.client = MqttClient(broker, (), self._on_message)
        self.ban_events: deque[str] = deque()  # the camera of each ban, for the consumer to pop and count
        self._senders_by_topic: dict[str, _Sender] = {}
        self._pending: deque[ReceivedMessage] = deque()
        self._message_event = threading.Event()
        self._subscription_lock = threading.Lock()

    def set_cameras(self, cameras: Collection[str]) -> None:
        """Subscribe to exactly these cameras. Call it every few seconds, because it also lifts expired bans."""
        cameras_by_topic = {get_report_topic(camera): camera for camera in cameras}
        self._senders_by_topic = {
            topic: self._senders_by_topic.get(topic) or _Sender(camera) for topic, camera in cameras_by_topic.items()
        }
        self._update_subscriptions()

    def get_batch(self, timeout_s: float) -> list[ReceivedMessage]:
        """Return the pending messages, waiting up to `timeout_s` if there are none."""
        if self._pending or not timeout_s:
            self._linger()
        else:
            # No lingering follows this wait, because the client's thread has just had the GIL to itself.
            self._message_event.wait(timeout_s)
        self._message_event.clear()
        return [self._pending.popleft() for _ in range(min(len(self._pending), _MAX_BATCH_SIZE))]

    def _linger(self) -> None:
        """Sleep while messages arrive quickly: the client's thread rarely gets the GIL while this one computes."""
        for _ in range(_MAX_LINGER_COUNT):
            previous_count = len(self._pending)
            time.sleep(_LINGER_S)
            if len(self._pending) - previous_count < _MIN_MESSAGES_PER_LINGER or previous_count >= _MAX_BATCH_SIZE:
                break

    def _update_subscriptions(self) -> None:
        with self._subscription_lock:
            now = time.monotonic()
            topics = [topic for topic, sender in self._senders_by_topic.items() if sender.banned_until < now]
            self.client.set_subscriptions(topics)

    def _on_message(self, topic: str, payload: bytes) -> None:
        sender = self._senders_by_topic.get(topic)
        now = time.monotonic()
        if not sender or now < sender.banned_until:
            return
        if not sender.token_bucket.try_consume(payload, now):
            self._ban_sender(sender, now)
        elif len(self._pending) < _MAX_PENDING_MESSAGES:
            # One byte over the limit is enough for the decoder to reject an oversized message.
            self._pending.append(ReceivedMessage(sender.camera, payload[: MAX_MESSAGE_BYTES + 1], now))
            if not self._message_event.is_set():
                self._message_event.set()

    def _ban_sender(self, sender: _Sender, now: float) -> None:
        if now - sender.banned_until < _MAX_BAN_S:  # it was banned recently
            sender.ban_duration_s = min(_BAN_GROWTH_FACTOR * sender.ban_duration_s, _MAX_BAN_S)
        else:
            sender.ban_duration_s = _MIN_BAN_S
        sender.banned_until = now + sender.ban_duration_s
        self._update_subscriptions()
        self.ban_events.append(sender.camera)
        log.warning(
            "camera %s exceeded its rate limit, so it is ignored for %.0f s", sender.camera, sender.ban_duration_s
        )
