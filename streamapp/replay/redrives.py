"""Finds the redrives that took their dead letter's place in line, under strict ordering.

Their records come later on the input topic than those of the messages that waited for them.
"""

import sqlite3
from collections.abc import Iterator, Sequence

from streamapp.connections.kafka import Consumer, TopicPartition
from streamapp.connections.kafka.ranges import read, watermarks
from streamapp.delivery.decode import read_records
from streamapp.delivery.dedup import deduplicate
from streamapp.delivery.item import Item
from streamapp.delivery.ports import Markers
from streamapp.records import ENVELOPE_HEADER, LocalRecord, Record
from streamapp.settings.plans import Plan

_SCHEMA = """
CREATE TABLE redrives (
    place INTEGER, offset INTEGER, part INTEGER, key BLOB, body BLOB, envelope BLOB,
    PRIMARY KEY (place, offset, part)
)
"""


class Redrives:
    """One partition's. They may be many and large, so they are kept on disk."""

    def __init__(self, plan: Plan, partition: int, table: Markers) -> None:
        self._plan = plan
        self._input = TopicPartition(plan.topics.input, partition)
        self._table = table
        self._next_place: int | None = None
        self._db = sqlite3.connect("")
        self._db.execute(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    async def find(self, consumer: Consumer, start: int) -> None:
        """To the topic's end, since a redrive may come long after its place."""
        end = (await watermarks(consumer, [self._input]))[self._input].stop
        async for records in read(consumer, {self._input: range(start, end)}):
            for item in filter(self._is_displaced, self._read(list(filter(_is_redrive, records)))):
                assert item.done
                [(_, envelope)] = item.envelope.as_headers()
                row = item.done.place, item.offset, item.part, item.key, item.message.body, envelope
                self._db.execute("INSERT INTO redrives VALUES (?, ?, ?, ?, ?, ?)", row)
        self._advance()

    def in_place(self, items: Sequence[Item]) -> Iterator[Item]:
        """The items in the order in which they were done."""
        for item in items:
            if item.topic == self._input.topic:
                yield from self._before(item.position)
            if not self._is_displaced(item):
                yield item

    def _is_displaced(self, item: Item) -> bool:
        own = item.restoring and not item.redundant and item.topic == self._input.topic
        return bool(own and item.done and 0 <= item.done.place < item.position)

    def _before(self, place: int) -> Iterator[Item]:
        """Those up to that place that have not been given yet, in order."""
        while self._next_place is not None and self._next_place <= place:
            query = (
                "SELECT offset, key, body, envelope FROM redrives WHERE place = ? ORDER BY 1, part"
            )
            rows = self._db.execute(query, (self._next_place,)).fetchall()
            self._db.execute("DELETE FROM redrives WHERE place = ?", (self._next_place,))
            self._advance()
            yield from self._read(
                [
                    LocalRecord(
                        key,
                        body,
                        [(ENVELOPE_HEADER, envelope)],
                        self._input.topic,
                        self._input.partition,
                        offset,
                    )
                    for offset, key, body, envelope in rows
                ]
            )

    def _advance(self) -> None:
        (self._next_place,) = self._db.execute("SELECT min(place) FROM redrives").fetchone()

    def _read(self, records: Sequence[Record]) -> list[Item]:
        items = read_records(self._plan.pipeline, records)
        deduplicate(items, self._table)
        return items


def _is_redrive(record: Record) -> bool:
    return any(
        name == ENVELOPE_HEADER and b'"repairs":' in (value or b"")
        for name, value in record.headers
    )
