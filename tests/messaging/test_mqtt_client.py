"""The MQTT client against a scripted broker socket."""

import socket

import pytest

from benchmarks.support.processes import wait_until
from edge_reid.messaging import mqtt_client
from edge_reid.messaging.broker_settings import BrokerSettings
from edge_reid.messaging.mqtt_client import ConnectionFailure, MqttClient

CONNACK_ACCEPTED = b"\x20\x02\0\0"
CONNACK_NOT_AUTHORISED = b"\x20\x02\0\x05"
PUBLISH_TO_TOPIC_A = b"\x30\x03\0\x01a"
SUBSCRIPTION_GRANTED = 0
SUBSCRIPTION_REFUSED = 0x80


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(mqtt_client, "_MIN_RECONNECT_DELAY_S", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(20)
        yield server


def get_broker_settings(server, **settings):
    return BrokerSettings(port=server.getsockname()[1], **settings)


def complete_handshake(connection, subscription_code):
    connection.recv(1000)
    connection.sendall(CONNACK_ACCEPTED)
    packet_id = connection.recv(1000)[2:4]
    connection.sendall(b"\x90\x03" + packet_id + bytes([subscription_code]))


def raise_key_error(topic, payload):
    raise KeyError(topic)


@pytest.mark.parametrize(
    "subscription_code, next_packet, expected_log",
    [
        (SUBSCRIPTION_REFUSED, b"", "refused a subscription"),
        (SUBSCRIPTION_GRANTED, PUBLISH_TO_TOPIC_A, "could not be handled (KeyError)"),
    ],
    ids=["refused subscription", "exception in callback"],
)
def test_client_reconnects_after_a_failure(server, subscription_code, next_packet, expected_log, caplog):
    client = MqttClient(get_broker_settings(server), ["a"], raise_key_error)
    with client, server.accept()[0] as first_connection:
        complete_handshake(first_connection, subscription_code)
        first_connection.sendall(next_packet)
        with server.accept()[0] as second_connection:
            complete_handshake(second_connection, SUBSCRIPTION_GRANTED)
            wait_until(lambda: client.session_id)
            assert expected_log in caplog.text


def test_refusal_is_not_replaced_by_the_following_disconnection(server):
    with MqttClient(get_broker_settings(server), [], print) as client:
        with server.accept()[0] as connection:
            connection.recv(1000)
            connection.sendall(CONNACK_NOT_AUTHORISED)
        with server.accept()[0]:
            assert client.failure is ConnectionFailure.REFUSED
            assert "Not authorized" in client.error_message


def test_password_file_is_read_without_bom_or_crlf(server, tmp_path):
    (tmp_path / "password").write_bytes("\ufeffsécret\r\n".encode())
    broker = get_broker_settings(server, username="door", password_file=tmp_path / "password")
    with MqttClient(broker, [], print), server.accept()[0] as connection:
        assert connection.recv(1000).endswith("door\0\x07sécret".encode())
