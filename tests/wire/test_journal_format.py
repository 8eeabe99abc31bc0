"""The encoding of a journal record is a stored format, which no rename may change."""

import msgspec

from streamising.wire.events import Availability, Gap, JournalRecord, ReportBatch

BATCH = {
    "names": ["pump", 3],
    "origins": ["plant", "plant"],
    "codes": bytes(4),
    "times": bytes(8),
    "states": b"\1",
    "timing": "stamped",
    "reliable": True,
    "producer": "p",
    "sequence": 7,
    "from_devices": False,
}
FORMAT_1_RECORD = {
    "arrival": 1.5,
    "events": [
        {"type": "reports", **BATCH},
        {"type": "availability", "scope": "node", "online": False},
        {"type": "gap", "everything": True},
    ],
    "counts": {"used": 2},
    "receipts": {9: 1234},
    "analog": ["boiler"],
    "flush": False,
    "last": True,
}


def test_records_keep_journal_format_1():
    events = [ReportBatch(*BATCH.values()), Availability("node", False), Gap(True)]
    record = JournalRecord(1.5, events, {"used": 2}, {9: 1234}, ["boiler"], False, True)
    stored_bytes = msgspec.msgpack.encode(FORMAT_1_RECORD)
    assert msgspec.msgpack.encode(record) == stored_bytes
    assert msgspec.msgpack.decode(stored_bytes, type=JournalRecord) == record
