"""Finds the messages that an id names."""

import contextlib
import re
from datetime import datetime

from streamapp.connections.kafka import Consumer
from streamapp.deadletters.parsing import parse
from streamapp.delivery.decode import read_records
from streamapp.delivery.item import Item
from streamapp.pipeline import Pipeline
from streamapp.records import DeadLetter, LocalRecord, Record, read_parked
from streamapp.settings.bounds import START
from streamapp.settings.plans import Plan
from streamapp.trace.evidence import Matches
from streamapp.trace.scan import last_delivery, scan

_DEAD_LETTER_ID = re.compile(r"[0-9a-f]{20}-\d+")


async def search(
    consumer: Consumer,
    plan: Plan,
    id: str,
    since: datetime,
    until: datetime,
    *,
    thorough: bool,
    parks: bool,
) -> Matches:
    """Unless ``thorough``, only the records that show the id's first word are decoded."""
    matches, query, topics = Matches(), _Query(plan.pipeline, id), plan.topics
    if _DEAD_LETTER_ID.fullmatch(query.folded) and not thorough:
        # Dead letters never expire and their ids never recur, so the range does not apply.
        async for record in scan(consumer, [topics.dead_letters], [0], START):
            if record.key == query.folded.encode():
                _add_dead_letter(matches, plan, record, None)
        return matches

    partitions = range(plan.settings.kafka.partitions)
    # A parked message can outlive its input record.
    sources = [topics.input, *topics.retries, *[topics.parked] * parks]
    async for record in scan(consumer, sources, partitions, since, until):
        if record.topic == topics.parked:
            if not (entry := read_parked(record)) or entry.state == "dead":
                continue
            record = LocalRecord(
                entry.key,
                record.value,
                record.headers,
                record.topic,
                record.partition,
                record.offset,
                record.timestamp,
            )
        if thorough or _shows(record, query.first_word):
            for item in filter(query.matches, read_records(plan.pipeline, [record])):
                matches.add(item, record.partition, record.timestamp / 1000, make_room=True)
    async for record in scan(consumer, [topics.dead_letters], [0], since, until):
        if thorough or _shows(record, query.first_word):
            _add_dead_letter(matches, plan, record, query)
    return matches


class _Query:
    def __init__(self, pipeline: Pipeline, id: str) -> None:
        self.folded = id.casefold()
        word = re.search(r"[a-z0-9]+", self.folded) if id.isascii() else None
        self.first_word = word[0].encode() if word else b""
        self._pipeline = pipeline
        self._is_entry = bool(_DEAD_LETTER_ID.fullmatch(self.folded))
        self._key = id.encode(errors="replace").lower()
        self._mention = re.compile(rb"(?<![\w.:-])%s(?![\w:-])" % re.escape(self._key), re.I)

    def matches(self, item: Item) -> bool:
        message = item.message
        whole = message.origin.partition("#")[0]
        names = (message.origin, whole, message.transport_id, *message.identity[:1])
        if any(name.casefold() == self.folded for name in names):
            return True
        if self._is_entry and item.id == self.folded:  # as `streamapp waiting list` shows it
            return True
        if message.identity:
            return False
        # Filtered and unreadable messages have no identity, and are the ones that people miss.
        if (item.key or b"").lower() == self._key:
            return True
        with contextlib.suppress(Exception):
            found = self._pipeline.identity(message) if self._pipeline.identity else None
            if name := found[0] if isinstance(found, tuple | list) else found:
                return str(name).casefold() == self.folded
        return item.status != "filtered" and bool(self._mention.search(message.body))


def _shows(record: Record, clue: bytes) -> bool:
    return clue in (record.value or b"").lower() or any(
        clue in (value or b"").lower() for _, value in record.headers
    )


def _add_dead_letter(matches: Matches, plan: Plan, record: Record, query: _Query | None) -> None:
    entry = parse(plan.name, record).fact
    if isinstance(entry, DeadLetter) and entry.partition in range(plan.settings.kafka.partitions):
        item = last_delivery(plan.pipeline, entry)
        if query is None or query.matches(item):
            matches.add(item, entry.partition, record.timestamp / 1000, make_room=True)
