"""The kinds of damage that a worn SD card does to a file."""

from __future__ import annotations

import random

SECTOR_BYTES = 512


def truncate_data(data: bytes, rng: random.Random) -> bytes:
    """Cut `data` at a random offset."""
    return data[: rng.randrange(len(data))]


def flip_bit(data: bytes, rng: random.Random) -> bytes:
    """Invert one bit. In a third of the cases it is in the first 128 bytes, which hold the file's header."""
    offset = rng.randrange(min(len(data), 128) if rng.random() < 1 / 3 else len(data))
    return data[:offset] + bytes([data[offset] ^ 1 << rng.randrange(8)]) + data[offset + 1 :]


def overwrite_sectors(data: bytes, rng: random.Random) -> bytes:
    """Replace 1 or 8 sectors with zeros, ones or noise. In a third of the cases they are the first sectors."""
    length = rng.choice([1, 8]) * SECTOR_BYTES
    offset = 0 if rng.random() < 1 / 3 else rng.randrange(0, len(data), length)
    noise = rng.getrandbits(8 * length).to_bytes(length, "big")
    replacement = rng.choice([bytes(length), b"\xff" * length, noise])
    return (data[:offset] + replacement + data[offset + length :])[: len(data)]


DAMAGE_FUNCTIONS = (truncate_data, flip_bit, overwrite_sectors)
