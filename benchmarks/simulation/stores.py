"""The real tables, with their files in memory and their reads from the simulated Kafka."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from benchmarks.simulation.kafka import TOMBSTONES, Broker
from streamapp.delivery.parked_store import ParkedStore
from streamapp.settings.plans import Plan
from tables.changelog import Changelog, Checkpoint
from tables.parked import ParkedTopic
from tables.processed import ProcessedTable

Disk = dict[tuple[str, int], object]
"""One worker's local stores, which outlive its process."""


class Reader:
    """The part of a Kafka consumer that recovery uses. It returns a few records at a time."""

    throttle = SimpleNamespace(timeout=lambda _: contextlib.nullcontext())

    def __init__(self, broker: Broker, pace) -> None:
        self._logs = broker.logs
        self._pace = pace

    def assign(self, partitions) -> None:
        (self._partition,) = partitions

    def seek(self, partition, offset: int) -> None:
        self._position = offset

    def pause(self, partition) -> None:
        pass

    async def beginning_offsets(self, partitions):
        return {self._partition: 0}

    async def end_offsets(self, partitions):
        return {self._partition: self._logs[self._partition].end}

    async def position(self, partition) -> int:
        return self._position

    async def take(self, room, timeout: float):
        seconds, count = self._pace()
        await asyncio.sleep(seconds)
        log = self._logs[self._partition]
        records = log.read(self._position)[:count]
        self._position = records[-1].offset + 1 if records else log.end
        return records and SimpleNamespace(partition=self._partition, records=records)


class _Markers:
    """Stands in for RocksDB."""

    def __init__(self) -> None:
        self.clear()

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        return list(map(self._markers.get, keys))

    def write(self, markers: Iterable[tuple[bytes, bytes]], checkpoint: Checkpoint) -> None:
        self._markers.update(markers)
        self._checkpoint = checkpoint

    def size(self) -> tuple[int, int]:
        return len(self._markers), 0

    def checkpoint(self) -> Checkpoint | None:
        return self._checkpoint

    def clear(self) -> None:
        self._markers, self._checkpoint = {}, None


class Parked(ParkedTopic):
    def __init__(self, plan: Plan, partition: int, kafka, disk: Disk) -> None:
        self._disk = disk
        super().__init__(plan, partition, kafka, Path(), TOMBSTONES)

    async def load(self) -> None:
        """That takes files and a thread. `catch_up` gives the same store."""

    def _open(self) -> ParkedStore:
        if self._source not in self._disk:
            database = sqlite3.connect(":memory:")
            database.deserialize(_empty_database())
            self._disk[self._source] = ParkedStore(database)
        return self._disk[self._source]

    def _start_afresh(self) -> None:
        del self._disk[self._source]
        self.store = self._open()


class Table(ProcessedTable):
    def __init__(self, plan: Plan, partition: int, kafka, disk: Disk, *, parks: bool) -> None:
        Changelog.__init__(self, plan.name, plan.topics.changelog, partition, kafka)
        self.store = disk.setdefault(self._source, _Markers())
        self.parked = Parked(plan, partition, kafka, disk) if parks else None

    def close(self) -> None:
        """The disk keeps the stores open for the next process."""


@cache
def _empty_database() -> bytes:
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        ParkedStore(database)
        return database.serialize()
