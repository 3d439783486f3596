"""Passes mutated messages through the decoder, and those that it accepts through the server's ingestion.

python -m benchmarks.message_fuzzing [COUNT]
"""

from __future__ import annotations

import itertools
import logging
import math
import random
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Iterator

import msgspec

from benchmarks.support.message_factory import make_sighting
from benchmarks.support.tables import print_results_and_exit
from edge_reid.messaging.messages import (
    Acknowledgement,
    AvailabilityChange,
    CountOnlySighting,
    HealthReply,
    HealthReport,
    Heartbeat,
    LastWill,
    MalformedMessageError,
    Message,
    RemoteConfig,
    SightingMessage,
    decode_message,
    encode_message,
)

_SEED_MESSAGES: list[Message] = [
    make_sighting(),
    make_sighting("exit", 1, 60),
    Heartbeat("entrance", "boot", 500, False),
    Heartbeat("exit", "boot", 500, False),
    CountOnlySighting("exit", "boot", 2, 1, 1, "in", "space"),
    AvailabilityChange("exit", "boot", 3, 1, 1, "stopped", 1),
    HealthReport("exit", "boot", 1, 15, 0, 40, 1, 0, 0.1, "m", {"a": "1"}, (0, 0, 9, 9), "dark", True, "x", 1e9, "d"),
    LastWill("exit", "boot"),
    Acknowledgement([("boot", 1)], "boot"),
    HealthReply("boot", 1, 2, 3, RemoteConfig((0, 0, 9, 9), "cpu", "rtsp://host/a", "d", "v")),
]
_NUMBERS = [0, 1, -1, 3, 7, 2**31, 2**53 - 1, 2**63, 1e-320, 1e9, 1e11, -1e11, 1e308, math.inf, math.nan]
_STRINGS = ["", "out", "exit", "\0", "a" * 64, "a" * 9000, "é", "'; --"]
_BYTE_STRINGS = [b"", b"\xff\x7b" * 9, b"\x01\x00" * 16000]
_CONTAINERS: list[object] = [[], [1] * 4, [[]] * 9000, {}, {"a": 1}]
_FIELD_VALUES = [*_NUMBERS, None, True, False, *_STRINGS, *_BYTE_STRINGS, *_CONTAINERS]

_SEQUENCE_FIELD_INDEX = 3
_MAX_ACCEPTED_COUNT = 20_000
_BATCH_SIZE = 10
_RESTART_INTERVAL = 200  # messages


def generate_mutations(seed: int) -> Iterator[tuple[str, bytes]]:
    """Yield endless (camera, payload) pairs, with up to two fields replaced and up to four byte ranges overwritten."""
    rng = random.Random(seed)
    while True:
        message = rng.choice(_SEED_MESSAGES)
        fields = msgspec.msgpack.decode(encode_message(message)[1:])
        if isinstance(message, SightingMessage):
            fields[_SEQUENCE_FIELD_INDEX] = rng.randrange(10**6)  # so that it is not dropped as a duplicate
        for _ in range(rng.randrange(3)):
            fields[rng.randrange(len(fields))] = rng.choice(_FIELD_VALUES)
        payload = bytearray(b"\1" + msgspec.msgpack.encode(fields))
        for _ in range(rng.choice([0, 0, 1, 4])):
            offset = rng.randrange(min(len(payload), 90) + 1)
            random_byte = bytes([rng.randrange(256)])
            payload[offset : offset + rng.randrange(3)] = random_byte * rng.choice([0, 1, 1, 1, 5, 30_000])
        yield getattr(message, "camera", "exit"), bytes(payload)


def fuzz_decoder(count: int) -> tuple[list[tuple[str, bytes]], float]:
    """Decode `count` mutations. Return the accepted (camera, payload) pairs and the maximum CPU seconds for one.

    Assert that each payload either gives a message that survives a round trip, or is rejected in one printable line.
    """
    accepted: list[tuple[str, bytes]] = []
    max_decode_s = 0.0
    for camera, payload in itertools.islice(generate_mutations(0), count):
        started_s = time.thread_time()
        try:
            message = decode_message(payload)
        except MalformedMessageError as error:
            max_decode_s = max(max_decode_s, time.thread_time() - started_s)
            assert str(error).isprintable(), payload
            continue
        max_decode_s = max(max_decode_s, time.thread_time() - started_s)
        assert decode_message(encode_message(message)) == message, payload
        if len(accepted) < _MAX_ACCEPTED_COUNT:
            accepted.append((camera, payload))
    return accepted, max_decode_s


def fuzz_server(accepted: list[tuple[str, bytes]], database: str) -> int:
    """Ingest `accepted` into `database`, check that each reply decodes, and return the number of replies.

    The ingestor is restarted periodically, since whatever was stored must load again.
    """
    from edge_reid.central.db.store import Store
    from edge_reid.central.ingest import MessageIngestor, ReceivedMessage
    from edge_reid.central.settings import QueueSettings

    reply_count = 0
    with closing(Store(database)) as store:
        for start in range(0, len(accepted), _BATCH_SIZE):
            now = float(start)  # the simulated clock advances by a second per message
            if start % _RESTART_INTERVAL == 0:
                ingestor = MessageIngestor(store)
                ingestor.set_queues({"q": QueueSettings(["entrance"], ["exit"])}, now)
            batch = [
                ReceivedMessage(camera, payload, time.monotonic())
                for camera, payload in accepted[start : start + _BATCH_SIZE]
            ]
            for _, reply in ingestor.process_batch(batch, now):
                decode_message(encode_message(reply))
                reply_count += 1
            ingestor.advance_queues(now)
            with store.transaction():
                ingestor.refresh_cameras(now)
    return reply_count


def main() -> None:
    logging.disable()
    count = int(sys.argv[1]) if sys.argv[1:] else 300_000
    accepted, max_decode_s = fuzz_decoder(count)
    with tempfile.TemporaryDirectory() as directory:
        fuzz_server(accepted, str(Path(directory, "server.db")))
    rows = [
        ("Decoded, or rejected in one line", count, "all", True),
        ("Ingested by the server without an exception", len(accepted), "all", True),
        ("Maximum decoding time", f"{1000 * max_decode_s:.1f} ms", "< 20 ms", max_decode_s < 0.02),
    ]
    print_results_and_exit("Fuzzing", ["", "Result", "Target"], rows)


if __name__ == "__main__":
    main()
