"""Feeds one partition's delivery, and decides when it has room for more."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence
from functools import partial

from streamapp.delivery.batch import PartitionDelivery
from streamapp.delivery.crashes import GUILTY
from streamapp.delivery.decode import refuse
from streamapp.delivery.item import Item
from streamapp.delivery.release import Releaser
from streamapp.delivery.retry import sort_by_due
from streamapp.errors import PermanentError
from streamapp.records import Record

log = logging.getLogger(__name__)

_PATIENCE = 0.1
"""How long a batch may keep the next one waiting, once nothing but slow calls is left of it."""
_BRISK = 100
"""Messages finished in that time at which the batch is not slow, only large."""
_SWEEP_INTERVAL = 0.25


class Intake:
    """One partition's back-pressure. Each method returns when the next batch may be fetched."""

    def __init__(self, partition: PartitionDelivery) -> None:
        self.partition = partition
        self.full = False
        """The input waits because the parked messages have reached ``max_parked``."""
        self._delivery = partition.delivery
        self._plan = partition.delivery.plan
        self._scope = partition.dispatcher.scope
        self._releasing = False
        if partition.releaser:
            self._scope.spawn(partial(self._release_continually, partition.releaser))

    @property
    def idle(self) -> bool:
        """Nothing more will happen until a record, a resumption or a probe comes."""
        releaser, partition = self.partition.releaser, self.partition
        waiting = partition.unfinished.weight or self._releasing or (releaser and releaser.has_work)
        return partition.at_rest and (self._delivery.breaker.paused or not waiting)

    async def deliver(self, records: Sequence[Record]) -> None:
        """A batch of the input topic. Raises `Revoked`, like all the methods here."""
        async with self._scope.waiting():
            await self._delivery.breaker.back_off("input")
            await self._until_hungry(await self._take(records, records[0].topic))

    async def deliver_retries(self, records: Sequence[Record]) -> None:
        """A record that is not due yet moves to the end of a retry topic."""
        due, later = sort_by_due(records, self._plan.schedule)
        topic, number = records[0].topic, self.partition.table.partition
        async with self._scope.waiting():
            for step, outgoing in later.items():
                write = self._delivery.producer.write
                await self._delivery.confirmed(
                    partial(write, self._plan.topics.retries[step], number, outgoing)
                )
            items: list[Item] = []
            if due:
                await self._delivery.breaker.back_off("retries")
                items = await self._take(due, topic)
            self.partition.unfinished.read_to(topic, records[-1].offset + 1)
            self.partition.commit_soon()
            await self._until_hungry(items)

    async def hurry(
        self, records: Sequence[Record], verdict: PermanentError | None = None
    ) -> list[Item]:
        """Run copies of waiting records, or make them dead letters. Markers stop the originals.

        It has no back-pressure: the caller waits for the items that it returns.
        """
        async with self._scope.waiting():
            return await self._take(records, None, verdict)

    async def _take(
        self, records: Sequence[Record], topic: str | None, verdict: PermanentError | None = None
    ) -> list[Item]:
        """Step 1, a slice at a time. ``topic`` is the one whose offset waits for these records."""
        partition, items, taken = self.partition, list[Item](), list[Item]()
        for group in self._delivery.journal.groups(records) if records else ():
            watch = self._delivery.journal.watch(group, scattered=topic is None)
            while group:
                room = await self._until_room(topic)
                if watch.guilty:
                    reason = f"the worker died or hung {GUILTY} times while handling this message"
                    error = PermanentError(reason, kind="crash")
                    items, count = [refuse(self._plan.pipeline, group[0], error)], 1
                else:
                    async with watch:
                        items, count = await self._delivery.reader.read(group, room)
                if not verdict:
                    await self._delivery.breaker.until_resumed()
                for item in items:
                    item.watch, item.in_line = watch, topic is None
                    item.error = item.error or verdict
                partition.unfinished.add(items, topic)
                if topic:
                    partition.unfinished.read_to(topic, group[count - 1].offset + 1)
                partition.accept(items)
                taken += () if topic else items
                group = group[count:]
            while watch.suspect and partition.unfinished.has_any(items):
                await partition.changed.wait()
        return items if topic else taken

    async def _until_room(self, topic: str | None) -> int:
        """Released entries have a budget of their own, so that the input cannot starve them."""
        partition, limits = self.partition, self._plan.isolation
        if topic is None:
            return limits.max_unfinished // 2
        while True:
            await self._delivery.breaker.until_resumed()
            room = limits.max_unfinished - partition.unfinished.weight
            partition.feed.crowded = room <= 0
            # Early, so that a lane's whole backlog need not be parked at once when it is held.
            if room < limits.max_unfinished * 7 // 8:
                partition.dispatcher.make_room(partition.feed)
            if room > 0 and not (topic == self._plan.topics.input and self._parking_is_full()):
                return room
            with contextlib.suppress(TimeoutError):  # no commit tells that a lane's calls hang
                async with asyncio.timeout(_SWEEP_INTERVAL if self._plan.pipeline.lane else None):
                    await partition.changed.wait()

    def _parking_is_full(self) -> bool:
        parking, limit = self.partition.parking, self._plan.isolation.max_parked
        was_full, self.full = self.full, bool(parking and parking.store.size >= limit)
        if self.full and not was_full:
            log.error(
                "The input of %s [%d] waits: its parked messages have reached max_parked "
                "(%s bytes). Free what `streamapp waiting list` shows, or raise the limit",
                self._plan.name,
                self.partition.table.partition,
                f"{limit:,}",
            )
        return self.full

    async def _until_hungry(self, items: list[Item]) -> None:
        """Wait for the batch, so that the next is a large one. But not for its slow calls."""
        partition, loop = self.partition, asyncio.get_running_loop()
        while True:
            before = partition.committed
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE):
                    while partition.unfinished.has_any(items):
                        await partition.changed.wait()
                    return
            since = partition.committing_since
            stalled = since is not None and loop.time() - since > _PATIENCE
            busy = stalled or partition.committed - before >= _BRISK
            if not (busy or partition.dispatcher.is_behind(partition.feed)):
                return

    async def _release_continually(self, releaser: Releaser) -> None:
        partition, loop = self.partition, asyncio.get_running_loop()
        next_sweep = 0.0
        async with self._scope.waiting():
            while True:
                await self._delivery.breaker.until_resumed()
                if loop.time() >= next_sweep:
                    next_sweep = loop.time() + _SWEEP_INTERVAL
                    releaser.sweep()
                    if releaser.stale:
                        partition.commit_soon()
                if records := releaser.take():
                    self._releasing = True
                    await self._take(records, None)
                    self._releasing = False
                    await asyncio.sleep(0)
                    continue
                assert partition.parking
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(
                        next_sweep if partition.parking.store.messages else None
                    ):
                        await partition.changed.wait()
