"""The overflow file's record format."""

import random

from edge_reid.node.outbox.overflow_file import OverflowFile


def test_read_records_with_one_corrupt_byte_loses_one_record(outbox_path, tmp_path):
    rows = [["boot", sequence, b"EROR" * sequence] for sequence in range(20)]
    overflow_file = OverflowFile(outbox_path)
    overflow_file.preallocate()
    overflow_file.append_records(rows)
    overflow_path = tmp_path / "o.db-reserve"
    intact_bytes = overflow_path.read_bytes().rstrip(b"\0")
    for offset in random.Random(0).sample(range(4, len(intact_bytes)), 100):
        corrupt_bytes = bytearray(intact_bytes)
        corrupt_bytes[offset] ^= 0xFF
        overflow_path.write_bytes(corrupt_bytes)
        recovered_rows = OverflowFile(outbox_path).read_records()
        assert len(recovered_rows) == 19
        assert all(row in rows for row in recovered_rows)
