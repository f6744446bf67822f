"""Numbered JSON events, as a bridge would write them to an input topic."""

import os
import time
from collections.abc import Iterable
from typing import TypeAlias

import msgspec

from benchmarks.bench.traffic import PARTITIONS
from streamapp.records import VERSION, Envelope, Outgoing, encode, partition_for

Partitions: TypeAlias = dict[int, list[Outgoing]]


class Event(msgspec.Struct, omit_defaults=True, gc=False):
    number: int
    key: str
    lane: str = ""
    trouble: str = ""
    """What the handler is to suffer: see `pipelines.events`."""
    padding: str = ""


def spread(numbers: Iterable[int], keys: int, name: str = "key", trouble: str = "") -> list[Event]:
    """The keys take turns, so a number's remainder gives its key."""
    return [Event(number, f"{name}-{number % keys}", trouble=trouble) for number in numbers]


def records(events: Iterable[Event], size: int = 0) -> Partitions:
    """Bodies are padded to ``size`` bytes, with random digits."""
    partitions: Partitions = {}
    received = time.time()
    for event in events:
        key, body = event.key.encode(), encode(event)
        if size:
            padding = os.urandom((size - len(body) - len(',"padding":""')) // 2).hex()
            body = encode(msgspec.structs.replace(event, padding=padding))
        origin = f"js:EVENTS:{event.number}:{received * 1e9:.0f}"
        headers = Envelope(VERSION, origin, received, "events", "EVENTS").as_headers()
        partitions.setdefault(partition_for(key, PARTITIONS), []).append((key, body, headers))
    return partitions
