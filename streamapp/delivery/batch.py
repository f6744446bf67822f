"""Delivers one partition's records. The order of the steps here is the product's promise.

1. Decode once, filter, and work out each message's identity.
2. Deduplicate: set aside what the markers show to be settled.
3. Run each order key's messages in turn. One that must wait for an earlier entry is set aside.
4. Park those, and the failures that they wait for.
5. Write retries and dead letters.
6. Write the markers: to the changelog first, then to the local store.
7. Update or delete the parked entries, and acknowledge.

Steps 4 to 7 are a commit. It takes whatever has finished, so a slow call keeps only its own key
waiting. A crash anywhere leaves records unacknowledged, and their next owner repeats the steps.
"""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from operator import attrgetter

from streamapp.delivery.dedup import Deduplicator, markers_for
from streamapp.delivery.dispatch import Dispatcher
from streamapp.delivery.item import Item
from streamapp.delivery.onward import keep_oversized, send_onward
from streamapp.delivery.parking import Parking
from streamapp.delivery.ports import ParkedTable, Table
from streamapp.delivery.queues import Feed, KeyQueues
from streamapp.delivery.rebalance import Revoked
from streamapp.delivery.release import Releaser
from streamapp.delivery.reporting import report
from streamapp.delivery.unfinished import Position, Unfinished
from streamapp.errors import StreamappError
from streamapp.records import Outgoing, partition_for

_LARGEST_COMMIT = 2000
"""Parking this many keeps the event loop for about a tenth of a second."""


class PartitionDelivery:
    """Takes one partition's messages, from its input, retry and parked topics, to an outcome.

    `Intake` does step 1 and hands them over. It lasts as long as one assignment.
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        table: Table,
        parked: ParkedTable | None,
        acknowledge: Callable[[str, Position], None],
        *,
        all_members_park: bool = True,
    ) -> None:
        self.dispatcher = dispatcher
        self.delivery = delivery = dispatcher.delivery
        self.table = table
        self.unfinished = Unfinished()
        self.committed = 0
        self.committing_since: float | None = None
        self.changed = asyncio.Event()
        """Set, and replaced, after each commit."""
        # Beside a worker that cannot park, ordering does not begin. Once begun it goes on.
        if parked and not (all_members_park or parked.store.messages):
            parked = None
        self._parked = parked
        plan = delivery.plan
        self.parking = Parking(plan, parked.store, plan.ordering) if parked else None
        self.releaser = Releaser(delivery, self.parking, table) if self.parking else None
        self._acknowledge = acknowledge
        self._dedup = Deduplicator(table, strict=bool(parked) and plan.ordering == "strict")
        self._queues = KeyQueues()
        screens = bool(parked and (plan.parks or parked.store.messages))
        self.feed = Feed(self._settle, self._queues, screens=screens)
        self._awaited: dict[Item, list[bytes]] = {}
        """For an unfinished item, the queues of other keys that have a repeat of it as head."""
        self._turns = count()
        self._finished: list[Item] = []
        self._commits_ended = False
        self._news = asyncio.Event()
        dispatcher.scope.on_revoke.append(self._news.set)
        dispatcher.scope.spawn(self._commit_continually)

    @property
    def at_rest(self) -> bool:
        """No call is running, and nothing waits to be committed."""
        stale = self.releaser and self.releaser.stale
        return not (self.feed.calls or self._finished or stale) and self.committing_since is None

    def accept(self, items: Sequence[Item]) -> None:
        parking, ordered = self.parking, self.parking and self.parking.ordering != "loose"
        for item in items:
            item.turn = next(self._turns)
            # Unless order matters, an unreadable message need not wait for the others of its key.
            key = None if item.error and not ordered else item.key
            item.queue = key or item.done_key or item.envelope.origin.encode()
            if parking:
                parking.admit(item)
            elif item.envelope.unblocks or item.message.lane:
                item.message.lane = ""
                item.status = "skipped" if item.envelope.unblocks else item.status
        # 2. Deduplicate.
        self._dedup.sort_out(items)
        self._finish([item for item in items if item.status])
        self._advance(self._queues.add([item for item in items if not item.status]))
        self.commit_soon()

    def commit_soon(self) -> None:
        self._news.set()

    def _advance(self, queues: list[bytes]) -> None:
        """3. Hand the first of each key's messages that needs a call to the dispatcher."""
        for queue in queues:  # the list grows, where recursion could go too deep
            while item := self._queues.head(queue):
                if item.repeats and item.repeats.claimed:
                    self._awaited.setdefault(item.repeats, []).append(queue)
                    break
                if self.parking or item.repeats or item.restoring or item.error or item.home:
                    self._screen(item)
                if not item.status:
                    self.dispatcher.add(self.feed, item)
                    break
                self._finish([item])
                queues += self._awaited.pop(item, ())

    def _screen(self, item: Item) -> None:
        if item.repeats:
            item.repeats, item.late = None, True
            self._dedup.look_up([item])
        if self.parking:
            self.parking.screen(item)
        if item.status:
            return
        plan = self.delivery.plan
        if item.restoring:
            if not plan.steps.restore or item.topic == plan.topics.parked:
                item.status = "duplicate" if item.redundant else "replayed"
        elif item.error:
            item.status = "dead"
        elif item.home:
            # Repeats whose identity has its keys in another order were sent to another partition.
            home = partition_for(item.home, plan.settings.kafka.partitions)
            item.status = None if home == self.table.partition else "moved"

    def _settle(self, items: Sequence[Item], resting: Sequence[Item] = ()) -> None:
        queues: dict[bytes, None] = {}
        finished = []
        for item in items:
            queues[item.queue] = None
            if item.status:
                finished.append(item)
                if item in self._awaited:
                    queues.update(dict.fromkeys(self._awaited.pop(item)))
            elif item.strikes:
                item.turn = next(self._turns)  # so that others are tried during an outage
        for item in resting:
            queues.pop(item.queue, None)
        self._finish(finished)
        self._advance(list(queues))
        if not self._queues or self.dispatcher.scope.revoked or self.delivery.breaker.paused:
            self.commit_soon()

    def _finish(self, items: Sequence[Item]) -> None:
        self._dedup.finish(items)
        if self.parking:
            self.parking.finish(items)
        if items and not (self._finished or self._commits_ended):
            self.delivery.breaker.begin_work()
            self.commit_soon()
        self._finished += items

    async def _commit_continually(self) -> None:
        scope, loop = self.dispatcher.scope, asyncio.get_running_loop()
        try:
            while not (scope.revoked and self.at_rest):
                await self._until_worth_committing()
                self.delivery.journal.tidy()
                items = self._next_commit()
                self.committing_since = loop.time()
                try:
                    await self._commit(items)
                except (Revoked, StreamappError):
                    raise
                except Exception:  # an engine bug: count it as a crash, so that it cannot loop
                    for watch in {item.watch for item in items}:
                        self.delivery.journal.blame(watch)
                    raise
                finally:
                    self.committing_since = None
                    if items:
                        self.delivery.breaker.end_work()
                del items  # or they would stay in memory beside the next batch
                self.changed.set()
                self.changed = asyncio.Event()
        finally:
            self._commits_ended = True  # a call that ends after this leaves no work to wait for
            if self._finished:
                self.delivery.breaker.end_work()

    def _next_commit(self) -> list[Item]:
        items, self._finished = self._finished[:_LARGEST_COMMIT], self._finished[_LARGEST_COMMIT:]
        if self._finished:
            self.delivery.breaker.begin_work()
        return items

    async def _until_worth_committing(self) -> None:
        if len(self._finished) >= _LARGEST_COMMIT:
            await asyncio.sleep(0)
            return
        if not self._finished:
            await self._news.wait()
        if self._expects_more():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self.delivery.timing.linger):
                    while self._expects_more():
                        self._news.clear()
                        await self._news.wait()
        self._news.clear()

    def _expects_more(self) -> bool:
        return bool(self._finished and self._queues) and self.delivery.breaker.allows_calls

    async def _commit(self, items: list[Item]) -> None:
        parking, rest = self.parking, items
        if parking:
            await keep_oversized(self.delivery, items)
        if parking and (entries := parking.entries_for(items)):
            # What ended well is recorded first. Read again after a crash without its marker, it
            # would be taken for a latecomer and wait behind the entries of its own followers.
            await self._record([item for item in items if not parking.stops_its_key(item)])
            # 4. Park before any marker says that a failed message has been dealt with.
            await self._write_entries(entries)
            rest = list(filter(parking.stops_its_key, items))
        # Nor may a dead letter be marked as freed before a failed redrive has taken its place.
        await self._record(rest, parking.markers_for(items) if parking else None)
        # 7. Only now may an entry be deleted, or say that a retry or a dead letter exists.
        if parking and self.releaser:
            await self._update_entries(items, parking, self.releaser)
        self.unfinished.remove(items)
        self.committed += len(items)
        for topic, position in self.unfinished.moved():
            self._acknowledge(topic, position)
            self.delivery.journal.clear(topic, self.table.partition, position.offset)
        await self._report(items)

    async def _record(self, items: Sequence[Item], freed: dict[bytes, bytes] | None = None) -> None:
        # 5. Retries and dead letters, before the markers that say they exist.
        await send_onward(self.delivery, items, self.table.partition)
        # 6. The markers.
        if markers := markers_for(items) | (freed or {}):
            await self.delivery.confirmed(partial(self.table.put, markers))
            self._dedup.written(markers)

    async def _update_entries(
        self, items: list[Item], parking: Parking, releaser: Releaser
    ) -> None:
        stale, releaser.stale = releaser.stale, {}
        updates = [*stale.values(), *parking.updates_for(items)]
        changed = parking.keys_changed_by(items, updates)
        await self._write_entries(updates)
        parking.committed(items)
        releaser.committed(items, changed)
        if releaser.stale:
            self.commit_soon()

    async def _write_entries(self, records: Sequence[Outgoing]) -> None:
        if self._parked and records:
            await self.delivery.confirmed(partial(self._parked.append, records))

    async def _report(self, items: list[Item]) -> None:
        items = [
            item for item in items if item.status not in ("skipped", "moved") and not item.unchanged
        ]
        if items:
            items.sort(key=attrgetter("turn"))
            items.sort(key=attrgetter("late"))
            self.delivery.finished += len(items)
            await report(self.delivery.plan.pipeline, items)
            self.delivery.breaker.count(items)
