"""Finds the messages that were received before a range of time, and done within it.

They were retried, waited behind a backlog, or were held through an outage. A backup from the
start of the range lacks them too. The changelog has their origins but not their offsets, so the
topics are searched backwards for them.
"""

import contextlib
import sqlite3
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from datetime import datetime

from streamapp.connections.kafka import Consumer, TopicPartition
from streamapp.connections.kafka.ranges import between, read, watermarks
from streamapp.records import Record, Topics, foreign_envelope, read_done, read_envelope

_STRIDE = 20_000

_SCHEMA = """
CREATE TABLE done (
    origin TEXT, redrive INTEGER, topic TEXT, offset INTEGER, PRIMARY KEY (origin, redrive)
) WITHOUT ROWID
"""
_NOTE = "INSERT OR IGNORE INTO done (origin, redrive) VALUES (?, ?)"
# The parts of a body that is split have its origin and "#N", which sorts just before "$".
_LOCATE = """
UPDATE done SET topic = :topic, offset = :offset
WHERE origin >= :origin AND origin < :origin || '$' AND redrive = :redrive AND topic IS NULL
"""
_INDEX = "CREATE INDEX places ON done (topic, offset)"
_EXTENT = "SELECT min(offset), max(offset) FROM done WHERE topic = ? AND offset < ?"
_AMONG = "SELECT offset FROM done WHERE topic = ? AND offset BETWEEN ? AND ?"


class Stragglers:
    """One partition's. They may be millions, so they are kept on disk."""

    def __init__(self, consumer: Consumer, topics: Topics, partition: int) -> None:
        self.unfound = 0
        """Done markers of the range for which no record has been seen."""
        self._consumer = consumer
        self._topics = topics
        self._partition = partition
        self._before: dict[str, int] = {}
        self._db = sqlite3.connect("")  # a temporary file, which goes even if we are killed
        self._db.execute(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    async def find(self, since: datetime, until: datetime | None, offsets: range) -> None:
        """``offsets`` are those of the range. Decodes no body, and stops when all are found."""
        changelog = TopicPartition(self._topics.changelog, self._partition)
        written = await between(self._consumer, [changelog], since, until)
        async for markers in read(self._consumer, written):
            self.unfound += self._db.executemany(_NOTE, _earners(markers)).rowcount
        # A retry record has the same origin and body, and can outlive the input record.
        for topic in (self._topics.input, *self._topics.retries):
            if self.unfound:
                await self._look_back(topic, offsets.start if topic == self._topics.input else None)
        self._db.execute(_INDEX)

    def first(self) -> int:
        """The offset of the oldest on the input topic."""
        first, _ = self._db.execute(_EXTENT, (self._topics.input, sys.maxsize)).fetchone()
        return sys.maxsize if first is None else int(first)

    async def records(self) -> AsyncIterator[list[Record]]:
        """Oldest first."""
        for topic, before in self._before.items():
            first, last = self._db.execute(_EXTENT, (topic, before)).fetchone()
            offsets = range(0) if first is None else range(first, last + 1)
            async for batch in read(self._consumer, {self._at(topic): offsets}):
                bounds = topic, batch[0].offset, batch[-1].offset
                wanted = {offset for (offset,) in self._db.execute(_AMONG, bounds)}
                if wanted:
                    yield [record for record in batch if record.offset in wanted]

    async def _look_back(self, topic: str, before: int | None) -> None:
        partition = self._at(topic)
        held = (await watermarks(self._consumer, [partition]))[partition]
        self._before[topic] = held.stop if before is None else before
        for stop in range(held.stop, held.start, -_STRIDE):
            stride = range(max(stop - _STRIDE, held.start), stop)
            async for batch in read(self._consumer, {partition: stride}):
                self.unfound -= self._db.executemany(_LOCATE, _places(batch)).rowcount
            if not self.unfound:
                return

    def _at(self, topic: str) -> TopicPartition:
        return TopicPartition(topic, self._partition)


def _earners(markers: Sequence[Record]) -> Iterator[tuple[str, int]]:
    for marker in markers:
        with contextlib.suppress(ValueError):  # a progress marker
            if (done := read_done(marker.value or b"")).origin:
                yield done.origin, min(done.redrive, 2**62)


def _places(batch: Sequence[Record]) -> Iterator[dict[str, object]]:
    for record in batch:
        with contextlib.suppress(ValueError, RecursionError):  # it became a dead letter
            envelope = read_envelope(record) or foreign_envelope(record)
            yield {
                "origin": envelope.origin,
                "redrive": min(envelope.redrive, 2**62),
                "topic": record.topic,
                "offset": record.offset,
            }
