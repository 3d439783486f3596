"""Runs an MQTT broker inside the matcher's process, for a site that consists of one machine."""

import asyncio
import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from amqtt.broker import Broker
from amqtt.session import Session
from paho.mqtt.client import topic_matches_sub

from edge_reid.central.broker_access import LocalUserAccessPlugin
from edge_reid.errors import EdgeReidError
from edge_reid.messaging.topics import get_report_topic

HOST = "127.0.0.1"
_PLUGIN_PATHS = (f"{LocalUserAccessPlugin.__module__}.{LocalUserAccessPlugin.__name__}",)
_SUBACK_FAILURE = 0x80
_SHUTDOWN_TIMEOUT_S = 3


class _RetainedMessage(NamedTuple):
    payload: bytes
    qos: int | None


class _RetainingBroker(Broker):  # type: ignore[misc]
    """Keeps retained messages itself, and sends them only in response to a client's own subscription.

    amqtt would send each new client the retained messages that match any other client's subscriptions. Only public
    methods are overridden, and access control is left to the plugin.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._retained_by_topic: dict[str, _RetainedMessage] = {}
        self._delivery_tasks: set[asyncio.Task[Any]] = set()  # the event loop holds only weak references

    async def retain_message(self, _: Any, topic: str, payload: bytes | None, qos: int | None = None) -> None:
        """Store the retained message of `topic`, or clear it if `payload` is empty."""
        if payload:
            self._retained_by_topic[topic] = _RetainedMessage(payload, qos)
        else:
            self._retained_by_topic.pop(topic, None)

    async def add_subscription(self, subscription: tuple[str, int], session: Any) -> int:
        """Add a subscription, and send its retained messages if it is accepted. Return the SUBACK code."""
        return_code = int(await super().add_subscription(subscription, session))
        if return_code != _SUBACK_FAILURE:
            task = asyncio.create_task(self._send_retained_messages(subscription, session))
            self._delivery_tasks.add(task)
            task.add_done_callback(self._delivery_tasks.discard)
        return return_code

    async def _send_retained_messages(self, subscription: tuple[str, int], session: Any) -> None:
        topic_filter, max_qos = subscription
        _, handler = self.sessions[session.client_id]
        await asyncio.sleep(0)  # lets the SUBACK go first
        for topic in [topic for topic in self._retained_by_topic if topic_matches_sub(topic_filter, topic)]:
            if message := self._retained_by_topic.get(topic):
                await handler.mqtt_publish(topic, message.payload, min(max_qos, message.qos or max_qos), retain=True)


@contextmanager
def run_embedded_broker(port: int) -> Iterator[None]:
    """Run the broker on a background thread. It listens on loopback only, and uses no passwords."""
    for logger_name in "amqtt", "transitions", "asyncio":  # they log a traceback for each client that disappears
        logging.getLogger(logger_name).setLevel(logging.CRITICAL)
    _check_port_available(port)
    with _run_event_loop() as loop:
        broker = asyncio.run_coroutine_threadsafe(_start_broker(port), loop).result()
        try:
            yield
        finally:
            asyncio.run_coroutine_threadsafe(_stop_broker(broker), loop).result()


def _check_port_available(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise EdgeReidError(
            f"cannot start the embedded broker on {HOST}:{port} ({reason}): "
            "set embedded_port, or name a running broker in [broker]"
        ) from None


@contextmanager
def _run_event_loop() -> Iterator[asyncio.AbstractEventLoop]:
    loop = asyncio.new_event_loop()
    # amqtt awaits topic plugins while it iterates over its subscriptions. Eager tasks complete without suspending, so
    # no subscription can change in between and abort the delivery of a message.
    loop.set_task_factory(asyncio.eager_task_factory)
    thread = threading.Thread(target=loop.run_forever, name="broker", daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


async def _start_broker(port: int) -> Broker:
    config = {
        "listeners": {"default": {"type": "tcp", "bind": f"{HOST}:{port}"}},
        "plugins": {path: {} for path in _PLUGIN_PATHS},
        "session_expiry_interval": 0,
    }
    broker = _RetainingBroker(config)
    await _verify_access_control(broker)
    await broker.start()
    return broker


async def _verify_access_control(broker: Broker) -> None:
    """Raise unless the plugin is loaded and the broker refuses an unauthenticated subscription to embeddings."""
    is_loaded = any(isinstance(plugin, LocalUserAccessPlugin) for plugin in broker.plugins_manager.plugins)
    if not is_loaded or await broker.add_subscription((get_report_topic("+"), 0), Session()) != _SUBACK_FAILURE:
        raise EdgeReidError(
            "cannot start the embedded broker, because amqtt does not apply its access control plugin: "
            "reinstall edge-reid, or name a running broker in [broker]"
        )


async def _stop_broker(broker: Broker) -> None:
    # The timeout prevents an unresponsive client from blocking the shutdown.
    await asyncio.wait([asyncio.create_task(broker.shutdown())], timeout=_SHUTDOWN_TIMEOUT_S)
