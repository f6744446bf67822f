"""A store that is loaded in bulk is the one that applying the compacted topic would give."""

import random
import sqlite3

import pytest

from streamapp.delivery.parked_store import BulkLoad, ParkedStore
from streamapp.records import ENVELOPE_HEADER, PARKED_HEADER, VERSION, Parked, encode


def record(dice):
    number = dice.randrange(40)
    if dice.random() < 0.3:
        return f"id{number}".encode(), None, ()
    entry = Parked(
        VERSION,
        f"id{number}",
        key=b"key%d" % (number % 5),
        place=f"{number * 7 % 11:020x}",
        state=dice.choice(["behind", "held", "retry", "dead"]),
        origin=f"origin{number}",
        since=0,
        lane=dice.choice("ab"),
        aside=dice.random() < 0.1,
    )
    headers = [(PARKED_HEADER, encode(entry)), (ENVELOPE_HEADER, b"{}")]
    return entry.id.encode(), dice.randbytes(dice.randrange(9)), headers


def contents(store):
    heads = store.heads(b"", 100)
    lines = [list(store.line(head.entry.line)) for head in heads]
    firsts = [store.first(head.entry.line) for head in heads]
    totals = store.messages, store.size, store.keys, store.blocked_keys()
    return heads, lines, firsts, totals, store.free_keys("a", 100), store.saved_checkpoint()


@pytest.mark.parametrize("seed", range(20))
def test_loading_equals_applying(seed):
    dice = random.Random(seed)
    records = [record(dice) for _ in range(10 * seed)]
    applied = ParkedStore(sqlite3.connect(":memory:"))
    applied.apply(records, b"checkpoint")

    bulk = BulkLoad(database := sqlite3.connect(":memory:"))
    bulk.add([*records[:50], (b"junk", b"junk", ())])
    bulk.add(records[50:])
    bulk.finish(b"checkpoint")
    loaded = ParkedStore(database)

    assert contents(loaded) == contents(applied)
    later = [record(dice) for _ in range(30)]
    for store in (loaded, applied):
        store.apply(later)
        assert store.messages
    assert contents(loaded) == contents(applied)
