"""The embedded broker's retained messages and access control."""

import os
import socket
import subprocess
import sys

import paho.mqtt.client
import paho.mqtt.publish
import paho.mqtt.subscribe
import pytest
from amqtt.plugins.manager import PluginManager

from benchmarks.support.processes import wait_until
from edge_reid import EdgeReidError
from edge_reid.central import broker_access, embedded_broker
from edge_reid.central.embedded_broker import HOST, run_embedded_broker
from edge_reid.messaging.broker_settings import BrokerSettings
from edge_reid.messaging.mqtt_client import MqttClient
from edge_reid.utils.ports import find_free_port, is_port_listening

OTHER_UID = 12345


@pytest.fixture
def port():
    """The port of a running embedded broker."""
    port = find_free_port()
    with run_embedded_broker(port):
        yield port


@pytest.fixture
def received_messages(port):
    """The (topic, payload) pairs that a trusted client, subscribed to every topic, has received."""
    messages = []
    with MqttClient(BrokerSettings(port=port), ["#"], lambda *message: messages.append(message)) as client:
        wait_until(lambda: client.session_id)
        yield messages


def publish(port, topic, payload, retain=False):
    paho.mqtt.publish.single(topic, payload, qos=1, retain=retain, hostname=HOST, port=port)


def read_first_payload(port, topic_filter):
    return paho.mqtt.subscribe.simple(topic_filter, hostname=HOST, port=port).payload


def can_subscribe(port, topic_filter):
    with MqttClient(BrokerSettings(port=port), [topic_filter], print) as client:
        wait_until(lambda: client.error_message or client.session_id)
        return bool(client.session_id)


def test_broker_with_port_in_use_raises():
    with socket.create_server((HOST, 0)) as listener, pytest.raises(EdgeReidError, match="already in use"):
        run_embedded_broker(listener.getsockname()[1]).__enter__()


@pytest.mark.parametrize(
    "target, attribute, value",
    [(embedded_broker, "_PLUGIN_PATHS", ()), (PluginManager, "is_topic_filtering_enabled", lambda _: False)],
    ids=["not-loaded", "not-consulted"],
)
def test_broker_without_access_plugin_refuses_to_start(monkeypatch, target, attribute, value):
    monkeypatch.setattr(target, attribute, value)
    port = find_free_port()
    with pytest.raises(EdgeReidError, match="access control"):
        run_embedded_broker(port).__enter__()
    assert not is_port_listening(port)


def test_new_client_gets_only_retained_messages_that_it_subscribed_to(port):
    with MqttClient(BrokerSettings(port=port), ["a/#"], print) as other_client:
        wait_until(lambda: other_client.session_id)
        publish(port, "a/1", "unrequested", retain=True)
        publish(port, "b/1", "requested", retain=True)
        assert read_first_payload(port, "b/#") == b"requested"


def test_empty_retained_message_clears_topic(port):
    publish(port, "a/1", "cleared", retain=True)
    publish(port, "a/2", "retained", retain=True)
    publish(port, "a/1", "", retain=True)
    assert read_first_payload(port, "a/#") == b"retained"


def test_other_user_can_subscribe_only_to_non_camera_topics(port, monkeypatch):
    assert can_subscribe(port, "#")
    monkeypatch.setattr(broker_access, "find_socket_uid", lambda *_: OTHER_UID)
    assert can_subscribe(port, "edge-reid/queues/#")
    camera_filters = [
        "#",
        "edge-reid/+/+/+",
        "edge-reid/cameras/#",
        "edge-reid/cameras/a/report",
        "edge-reid/cameras/a/ack",
    ]
    for topic_filter in camera_filters:
        assert not can_subscribe(port, topic_filter), topic_filter


def test_other_user_can_read_retained_waits(port, monkeypatch):
    publish(port, "edge-reid/queues/q", "waits", retain=True)
    monkeypatch.setattr(broker_access, "find_socket_uid", lambda *_: OTHER_UID)
    assert read_first_payload(port, "edge-reid/queues/#") == b"waits"


def test_last_will_is_published_only_for_trusted_user(port, received_messages, monkeypatch):
    def connect_and_drop(will_payload):
        client = paho.mqtt.client.Client(paho.mqtt.client.CallbackAPIVersion.VERSION2)
        client.will_set("will", will_payload)
        client.connect(HOST, port)
        while not client.is_connected():
            assert client.loop() == paho.mqtt.client.MQTT_ERR_SUCCESS
        client.socket().close()

    with monkeypatch.context() as patch:
        patch.setattr(broker_access, "find_socket_uid", lambda *_: OTHER_UID)
        connect_and_drop("untrusted")
    connect_and_drop("trusted")
    wait_until(lambda: received_messages)
    assert received_messages == [("will", b"trusted")]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a process as another user")
def test_message_from_other_user_is_neither_delivered_nor_retained(port, received_messages):
    script = f"""
import encodings.idna, os, paho.mqtt.publish
os.setuid({OTHER_UID})
paho.mqtt.publish.single("waits", "untrusted", qos=1, retain=True, hostname="{HOST}", port={port})
"""
    publish(port, "waits", "trusted", retain=True)
    subprocess.run([sys.executable, "-c", script], check=True)
    publish(port, "end", "")
    wait_until(lambda: ("end", b"") in received_messages)
    assert received_messages == [("waits", b"trusted"), ("end", b"")]
    assert read_first_payload(port, "waits") == b"trusted"
