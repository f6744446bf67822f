"""Reads the retries that one partition is still owed, from its retry topics."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple, cast

from streamapp.connections.kafka import Consumer, TopicPartition
from streamapp.connections.kafka.ranges import read, watermarks
from streamapp.deadletters.causes import normalise
from streamapp.delivery.batch import PartitionDelivery
from streamapp.delivery.dedup import deduplicate
from streamapp.delivery.item import Item
from streamapp.records import Question, Record, encode
from streamapp.waiting.exchange import MAX_CAUSE

PAGE = 100
PAGE_BYTES = 2**20


class Retry(NamedTuple):
    item: Item
    record: Record


class RetryScan:
    """Covers what the topics held at `begin`, so it never chases the retries that it causes."""

    def __init__(
        self,
        partition: PartitionDelivery,
        consumer: Consumer,
        positions: Mapping[TopicPartition, int],
    ) -> None:
        self.count = 0
        """The records that have been read."""
        self._partition = partition
        self._consumer = consumer
        self._positions = positions
        self._unread: dict[TopicPartition, range] = {}

    async def begin(self) -> None:
        number, topics = self._partition.table.partition, self._partition.delivery.plan.topics
        sources = [TopicPartition(topic, number) for topic in topics.retries]
        # Positions before ends: a record that moves to another topic is then met at least once.
        starts = {source: self._positions.get(source, 0) for source in sources}
        for source, held in (await watermarks(self._consumer, sources)).items():
            self._unread[source] = range(max(starts[source], held.start), held.stop)

    async def pages(self, question: Question) -> AsyncGenerator[list[Retry], None]:
        """Those that the question is about, and that have no parked entry. A page may be empty."""
        async with contextlib.aclosing(cast(Any, read(self._consumer, self._unread))) as batches:
            async for records in batches:
                self.count += len(records)
                if question.key is not None:
                    records = [record for record in records if record.key == question.key]
                while True:
                    retries, count = await self._owed(records[:PAGE])
                    yield [retry for retry in retries if _is_meant(retry.item, question)]
                    await asyncio.sleep(0)
                    if not (records := records[count:]):
                        break

    async def _owed(self, records: Sequence[Record]) -> tuple[list[Retry], int]:
        """A done marker is found by identity, so the bodies have to be decoded."""
        partition, by_offset = self._partition, {record.offset: record for record in records}
        items, count = await partition.delivery.reader.read(records, PAGE_BYTES)
        deduplicate(items, partition.table)
        return [
            Retry(item, by_offset[item.offset])
            for item in items
            if item.envelope.attempt > 1
            and not (item.status or item.restoring)
            and not (partition.parking and partition.parking.store.get(item.id))
        ], count


def waiting_since(item: Item) -> float:
    envelope = item.envelope
    return envelope.history[0].at.timestamp() if envelope.history else envelope.received


def cause_of(item: Item) -> tuple[str, str]:
    """An id and a text, as dead letters are grouped."""
    history, identity = item.envelope.history, item.message.identity
    text = normalise(history[-1].error[:MAX_CAUSE] if history else "", *identity[:1])
    return "c" + blake2b(encode(text), digest_size=4).hexdigest(), text


def _is_meant(item: Item, question: Question) -> bool:
    return (
        question.lane in ("", item.message.lane)
        and (not question.id or question.id == item.id)
        and (not question.cause or question.cause == cause_of(item)[0])
        and (not question.before or waiting_since(item) <= question.before)
    )
