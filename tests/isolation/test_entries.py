"""What a commit writes into the parked entries."""

import sqlite3
from types import SimpleNamespace

import msgspec
import pytest

from streamapp import Pipeline
from streamapp.delivery.decode import read_message
from streamapp.delivery.parked_store import ParkedStore
from streamapp.delivery.parking import Parking
from streamapp.records import VERSION, Envelope, Progress

PLAN = SimpleNamespace(topics=SimpleNamespace(input="in"), schedule=SimpleNamespace(delays=[1]))


@pytest.mark.parametrize(
    ("status", "owed", "failures"),
    [("retry", Progress(VERSION, 0, 2), 1), ("dead", Progress(VERSION, 1, 1), 0)],
)
def test_a_repeat_in_the_same_commit_does_not_erase_why_a_message_failed(status, owed, failures):
    failed, repeat = (
        read_message(Pipeline("jobs"), Envelope(VERSION, "origin", 0), b"{}", b"key")
        for _ in range(2)
    )
    failed.status, failed.error = status, ValueError("no stock")
    repeat.status, repeat.owed, repeat.in_line = "replayed", owed, True
    store = ParkedStore(sqlite3.connect(":memory:"))
    parking = Parking(PLAN, store, "strict")

    store.apply(parking.entries_for([failed, repeat]))
    store.apply(parking.updates_for([failed, repeat]))

    [(entry, envelope, _)] = store.line(b"key")
    assert (entry.state, entry.cause) == (status, "no stock")
    assert len(msgspec.json.decode(envelope, type=Envelope).history) == failures
