"""Kafka in memory: logs with offsets and compaction, and a consumer group that fences commits."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from random import Random

from streamapp import clock
from streamapp.records import LocalRecord, Outgoing

TOMBSTONES = 30.0
"""The seconds for which compaction keeps a deletion."""


class Signal:
    """Wakes its waiters in whichever process they are."""

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future] = []

    def wait(self) -> asyncio.Future:
        self._waiters.append(asyncio.get_running_loop().create_future())
        return self._waiters[-1]

    def send(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)


class Log:
    """One partition of one topic, and the group's offset in it."""

    def __init__(self) -> None:
        self.records: list[LocalRecord] = []
        self.end = 0
        self.committed = 0

    def read(self, start: int) -> list[LocalRecord]:
        return [record for record in self.records if record.offset >= start]

    def latest(self) -> dict[bytes | None, LocalRecord]:
        return {record.key: record for record in self.records}

    def compact(self, before: int) -> None:
        """As in Kafka, the newest records are left alone and the others keep their offsets."""
        latest = {record.key: record for record in self.records if record.offset < before}
        forgotten = (clock.now() - TOMBSTONES) * 1000
        self.records = [
            record
            for record in self.records
            if record.offset >= before
            or (
                latest[record.key] is record
                and (record.value is not None or record.timestamp > forgotten)
            )
        ]


class Broker:
    def __init__(self) -> None:
        self.logs: defaultdict[tuple[str, int], Log] = defaultdict(Log)
        self.appended: defaultdict[object, Signal] = defaultdict(Signal)
        """By topic and partition. Under None, the first record of any."""

    def append(self, topic: str, partition: int, records: Sequence[Outgoing]) -> int:
        log, now = self.logs[topic, partition], int(clock.now() * 1000)
        for record in records:
            log.records.append(LocalRecord(*record, topic, partition, log.end, now))
            log.end += 1
        self.appended[topic, partition].send()
        if log.end == len(records):
            self.appended[None].send()
        return log.end - 1


class Group:
    """A generation begins once every member has given up its partitions, or has been evicted."""

    def __init__(self, partitions: int, random: Random) -> None:
        self.shares: dict[object, list[int]] = {}
        """Of the members that have not rejoined or been evicted since the generation began."""
        self.rebalancing = True
        self.changed = Signal()
        self._joined: list[object] = []
        self._partitions = partitions
        self._random = random

    def rebalance(self) -> None:
        self.rebalancing = True
        if self._joined and not self.shares:
            self.shares = {member: [] for member in self._joined}
            for partition in range(self._partitions):
                self.shares[self._random.choice(self._joined)].append(partition)
            self._joined, self.rebalancing = [], False
        self.changed.send()

    async def join(self, member: object) -> list[int]:
        self.shares.pop(member, None)
        self._joined.append(member)
        self.rebalance()
        while member in self._joined:
            await self.changed.wait()
        return self.shares.get(member, [])

    def evict(self, member: object) -> None:
        self.shares.pop(member, None)
        if member in self._joined:
            self._joined.remove(member)
        self.rebalance()
