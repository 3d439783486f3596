"""Drives a MessageIngestor without a broker."""

import time
from pathlib import Path

import sqlalchemy as sa

from benchmarks.support.message_factory import make_sighting
from edge_reid.central.ingest import MessageIngestor, ReceivedMessage
from edge_reid.central.settings import QueueSettings
from edge_reid.messaging.messages import Heartbeat, encode_message

QUEUES = {"q": QueueSettings(["entrance"], ["exit"])}


def create_ingestor(store, queues=QUEUES):
    """Return an ingestor that runs `queues`, as after a restart of the matcher."""
    ingestor = MessageIngestor(store)
    ingestor.set_queues(queues, 0)
    return ingestor


def deliver_messages(ingestor, *messages, now=0):
    """Process `messages` as one batch, match every queue, and return the replies."""
    batch = [ReceivedMessage(message.camera, encode_message(message), time.monotonic()) for message in messages]
    replies = ingestor.process_batch(batch, now)
    ingestor.advance_queues(now)
    return replies


def make_heartbeat(camera, watermark_s, ended=False, boot="boot"):
    """Return one camera's heartbeat."""
    return Heartbeat(camera, boot, watermark_s, ended)


def make_heartbeats(watermark_s):
    """Return heartbeats from both cameras of QUEUES."""
    return make_heartbeat("entrance", watermark_s), make_heartbeat("exit", watermark_s)


def make_steady_traffic(start, stop):
    """Return the sightings of people `start` to `stop` - 1, who enter every 10 s and wait 60 s."""
    return [
        make_sighting(camera, person, 10 * person + delay_s, person)
        for person in range(start, stop)
        for camera, delay_s in (("entrance", 0), ("exit", 60))
    ]


def fetch_rows_from_store(store, query):
    """Run the SQL text `query`, and return its rows as tuples."""
    with store.transaction():
        return [tuple(row) for row in store.connection.execute(sa.text(query))]


def count_rows(store, table_name):
    """Return the number of rows in a table."""
    [(row_count,)] = fetch_rows_from_store(store, f"SELECT count(*) FROM {table_name}")
    return row_count


def read_waits(store):
    """Return each journey's queue and wait in seconds."""
    return fetch_rows_from_store(store, "SELECT queue, left_s - entered_s FROM journeys")


def read_refusals(store):
    """Return the refusal counts as sorted (reason, count) pairs."""
    return sorted(fetch_rows_from_store(store, "SELECT reason, count FROM refusals"))


def contains_embedding(store, message):
    """Return whether the message's embedding is stored. On SQLite, this searches the bytes of all the files."""
    store.truncate_wal()
    if store.is_sqlite:
        return any(message.embedding[:32] in path.read_bytes() for path in Path(store.name).parent.iterdir())
    return (message.embedding,) in fetch_rows_from_store(store, "SELECT embedding FROM open_sightings")
