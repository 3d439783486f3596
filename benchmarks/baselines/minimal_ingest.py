"""A lower bound for ingest: an MQTT client that commits each batch to one SQLite table and acknowledges it.

python -m benchmarks.baselines.minimal_ingest MATCHER.toml
"""

from __future__ import annotations

import queue
import sqlite3
import sys
from pathlib import Path

from benchmarks.support.processes import wait_until
from edge_reid.central.settings import load_settings
from edge_reid.messaging.messages import Acknowledgement, SightingMessage, decode_message, encode_message
from edge_reid.messaging.mqtt_client import MqttClient
from edge_reid.messaging.topics import get_acknowledgement_topic, get_report_topic


def main(config_path: Path) -> None:
    """Store and acknowledge sightings until killed. Print "ready" once subscribed."""
    connection = sqlite3.connect(config_path.with_name("minimal.db"))
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE sightings (camera, embedding)"
    )
    payloads: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    broker = load_settings(config_path).effective_broker
    with MqttClient(broker, [get_report_topic("+")], lambda _, payload: payloads.put(payload)) as client:
        wait_until(lambda: client.session_id)
        print("ready", flush=True)
        while True:
            batch = [payloads.get()]
            batch += [payloads.get() for _ in range(payloads.qsize())]
            sightings = [message for message in map(decode_message, batch) if isinstance(message, SightingMessage)]
            with connection:
                rows = [(sighting.camera, sighting.embedding) for sighting in sightings]
                connection.executemany("INSERT INTO sightings VALUES (?, ?)", rows)
            for sighting in sightings:
                acknowledgement = Acknowledgement([(sighting.boot, sighting.sequence)])
                client.publish(get_acknowledgement_topic(sighting.camera), encode_message(acknowledgement))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
