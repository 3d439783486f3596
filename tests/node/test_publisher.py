"""The publisher against a real broker and a fake matcher."""

import queue
import time

import pytest

from benchmarks.support.message_factory import make_sighting
from benchmarks.support.processes import wait_until
from benchmarks.support.servers import run_mosquitto
from edge_reid.messaging.broker_settings import BrokerSettings
from edge_reid.messaging.messages import (
    Acknowledgement,
    Heartbeat,
    LastWill,
    SightingMessage,
    decode_message,
    encode_message,
)
from edge_reid.messaging.mqtt_client import MqttClient
from edge_reid.messaging.topics import get_acknowledgement_topic, get_report_topic
from edge_reid.node.health import HealthReporter
from edge_reid.node.publisher import OutboxPublisher
from edge_reid.utils.ports import find_free_port
from tests.node.helpers import SERVER_TIME_S, open_outbox, synchronise_clock

ACKNOWLEDGEMENT_TOPIC = get_acknowledgement_topic("entrance")


@pytest.fixture
def broker(tmp_path):
    port = find_free_port()
    with run_mosquitto(tmp_path, port):
        yield BrokerSettings(port=port)


@pytest.fixture
def outbox(outbox_path):
    with open_outbox(outbox_path) as outbox:
        yield outbox


def create_publisher(outbox, broker):
    return OutboxPublisher(HealthReporter("entrance", "boot"), outbox, broker, is_live=False)


def test_unacknowledged_sighting_is_resent_and_limits_the_watermark(broker, outbox):
    received_messages = queue.Queue()

    def receive_next(message_type):
        while not isinstance(message := received_messages.get(timeout=30), message_type):
            pass
        return message

    matcher = MqttClient(broker, [get_report_topic("+")], lambda _, data: received_messages.put(decode_message(data)))
    with matcher:
        with create_publisher(outbox, broker) as publisher:
            publisher.send_entries([make_sighting(time_s=5)])
            publisher.set_watermark(20)
            matcher.publish(ACKNOWLEDGEMENT_TOPIC, b"\x01malformed")
            assert receive_next(SightingMessage) == receive_next(SightingMessage)
            assert receive_next(Heartbeat).complete_s == 5
            assert len(outbox) == 1
            assert outbox.unflushed_count == 0

            matcher.publish(ACKNOWLEDGEMENT_TOPIC, encode_message(Acknowledgement([("boot", 0)])))
            wait_until(lambda: receive_next(Heartbeat).complete_s == 20)
            assert len(outbox) == 0
        assert receive_next(LastWill).boot == "boot"


def test_quickly_acknowledged_sighting_is_never_written_to_disk(broker, outbox, tmp_path, monkeypatch):
    def acknowledge_sighting(_, payload):
        if isinstance(message := decode_message(payload), SightingMessage):
            matcher.publish(ACKNOWLEDGEMENT_TOPIC, encode_message(Acknowledgement([(message.boot, message.sequence)])))

    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("o.db*") if "shm" not in path.name}

    monkeypatch.setattr("edge_reid.node.publisher._FAST_ACK_TIMEOUT_S", 30)  # enough on a loaded machine
    with MqttClient(broker, [get_report_topic("+")], acknowledge_sighting) as matcher:
        wait_until(lambda: matcher.session_id)
        with create_publisher(outbox, broker) as publisher:
            publisher.send_entries([make_sighting()])
            wait_until(lambda: len(outbox) == 0)
            outbox.flush()
            initial_times = get_modification_times()
            for sequence in range(1, 30):
                publisher.send_entries([make_sighting(sequence=sequence)])
                assert len(outbox) == 0
            assert get_modification_times() == initial_times


def test_heartbeat_follows_a_step_of_the_server_clock(broker, outbox):
    def collect_watermark(_, payload):
        if isinstance(message := decode_message(payload), Heartbeat):
            watermarks_s.put(message.complete_s)

    watermarks_s = queue.Queue()
    synchronise_clock(outbox, SERVER_TIME_S)
    synchronise_clock(outbox, SERVER_TIME_S - 3600)
    publisher = OutboxPublisher(HealthReporter("entrance", "boot"), outbox, broker, is_live=True)
    publisher.set_watermark(time.monotonic())
    with MqttClient(broker, [get_report_topic("+")], collect_watermark), publisher:
        assert watermarks_s.get(timeout=30) == pytest.approx(SERVER_TIME_S - 3600, abs=60)
