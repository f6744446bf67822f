"""Delivers one partition's batch. The order of the steps here is the product's promise."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from streamapp import metrics
from streamapp.delivery import failures
from streamapp.delivery.calls import Caller
from streamapp.delivery.crashes import GUILTY, CrashJournal
from streamapp.delivery.gate import Gate
from streamapp.delivery.lease import Lease, Released
from streamapp.delivery.ports import Outbox, Table
from streamapp.delivery.reading import Item, read_records, refuse
from streamapp.delivery.reporting import report
from streamapp.delivery.running import Run
from streamapp.delivery.triage import triage
from streamapp.delivery.waiting import sort_by_due
from streamapp.errors import DependencyDown, PermanentError, StreamappError
from streamapp.records import DeadLetter, Outgoing, Record, Resolution, encode, progress_key
from streamapp.redaction import explain
from streamapp.settings.plans import Plan

_T = TypeVar("_T")

_OUTAGE_PAUSE = 1.0


class Delivery:
    """One pipeline's delivery, in one worker."""

    def __init__(self, plan: Plan, outbox: Outbox, gate: Gate, journal: CrashJournal) -> None:
        self.caller = Caller(plan, gate.sleep)
        self.finished = 0
        """Deliveries that have reached an outcome."""
        self._plan = plan
        self._topics = plan.topics
        self._schedule = plan.schedule
        self._outbox = outbox
        self._gate = gate
        self._journal = journal
        self._turns: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def deliver(self, records: Sequence[Record], table: Table, lease: Lease) -> None:
        """Return once the records may be acknowledged (step 6), or raise `Released`."""
        async with lease.waiting():
            await self._gate.until_rested()
        for group in self._journal.groups(records):
            try:
                await self._deliver(group, table, lease)
            except (Released, StreamappError):
                raise
            except Exception:  # it stops the worker, and would again
                self._journal.blame(group)
                raise
            self._journal.clear(group[-1])

    async def deliver_retries(self, records: Sequence[Record], table: Table, lease: Lease) -> None:
        """Like `deliver`, but a record that is not due yet moves to the end of a retry topic."""
        due, later = sort_by_due(records, self._schedule)
        for step, outgoing in later.items():
            move = partial(
                self._outbox.write, self._topics.retries[step], table.partition, outgoing
            )
            async with lease.working():
                await self._confirmed(move)
        if due:
            await self.deliver(due, table, lease)

    async def _deliver(self, records: Sequence[Record], table: Table, lease: Lease) -> None:
        # 1. Decode once, filter, and work out each message's identity.
        async with lease.working(), self._journal.watching(records):
            items = self._read(records)

        # One round is usual. An outage, a twin or a slow handler leaves items for another.
        run = Run(self._plan, self.caller, self._gate, lease)
        while items:
            async with lease.waiting():
                await self._gate.until_resumed()
            async with lease.working(), self._gate.round(), self._turns[table.partition]:
                # 2. Set aside what is already settled.
                work = triage(items, table)
                # 3. Run the handler, and find the offenders.
                async with self._journal.watching(records):
                    await run.round(work)
                finished = [item for item in items if item.status]
                # 4. Send retries and dead letters, and only then the markers that vouch for them.
                await self._send_onward(finished, table.partition)
                # 5. The changelog first, then the local store.
                await self._confirmed(partial(table.put, _markers(finished)))
                await self._report(finished)
            if items := [item for item in items if not item.status]:
                async with lease.waiting():
                    await self._wait_out(run.outage)

    def _read(self, records: Sequence[Record]) -> list[Item]:
        if len(records) == 1 and self._journal.deaths(records) >= GUILTY:
            reason = f"the worker died or hung {GUILTY} times while handling this message"
            return [refuse(self._plan.pipeline, records[0], PermanentError(reason, kind="crash"))]
        return read_records(self._plan.pipeline, records)

    async def _send_onward(self, items: Sequence[Item], partition: int) -> None:
        retries: defaultdict[str, list[Outgoing]] = defaultdict(list)
        dead: list[DeadLetter] = []
        resolutions: list[Resolution] = []
        for item in items:
            if item.status == "retry":
                topic = self._topics.retries[self._schedule.topic_for(item.wait)]
                retries[topic].append(failures.retry(item))
            elif item.status == "dead":
                entry = partial(failures.dead_letter, item, partition, self._outbox)
                dead.append(await self._confirmed(entry))
            elif item.envelope.repairs and item.status in ("done", "duplicate", "filtered"):
                resolutions.append(
                    Resolution(
                        id=item.envelope.repairs,
                        at=datetime.now(UTC),
                        outcome=item.status,
                        result=item.message.result,
                    )
                )
        for topic, outgoing in retries.items():
            await self._confirmed(partial(self._outbox.write, topic, partition, outgoing))
        news: list[DeadLetter | Resolution] = [*dead, *resolutions]
        if entries := [(it.id.encode(), encode(it), ()) for it in news]:
            await self._confirmed(partial(self._write_dead_letters, entries, len(dead)))
            self._outbox.announce(dead)

    async def _write_dead_letters(self, entries: Sequence[Outgoing], count: int) -> None:
        try:
            await self._outbox.write(self._topics.dead_letters, 0, entries)
        except DependencyDown:
            metrics.DEAD_LETTER_FAILURES.labels(self._plan.name).inc(count)
            raise

    async def _confirmed(self, write: Callable[[], Awaitable[_T]]) -> _T:
        """Repeat until Kafka confirms. The effects are done, so there is no other way on."""
        with contextlib.ExitStack() as hold:
            while True:
                try:
                    return await write()
                except DependencyDown as down:
                    if not self._gate.hold:
                        hold.enter_context(self._gate.holding(f"kafka: {down.reason}"))
                    await self._gate.sleep(_OUTAGE_PAUSE)

    async def _report(self, items: Sequence[Item]) -> None:
        self.finished += len(items)
        streak, after_success = 0, False
        for item in items:
            if item.status == "done":
                streak, after_success = 0, True
            elif item.status in ("retry", "dead") and not isinstance(item.error, PermanentError):
                streak += 1
        if items:
            await report(self._plan.pipeline, items)
        self._gate.count(streak, after_success=after_success)

    async def _wait_out(self, outage: Exception | None) -> None:
        if outage and self._gate.is_open:  # the checks see nothing wrong, so none will call us back
            with self._gate.holding(explain(outage)):
                await self._gate.sleep(_OUTAGE_PAUSE)
        await self._gate.until_open()


def _markers(items: Sequence[Item]) -> dict[bytes, bytes]:
    markers = {}
    for item in items:
        if item.marker:
            markers[item.done_key] = item.marker
        elif item.status in ("retry", "dead"):
            place = failures.progress(item.envelope, dead=item.status == "dead")
            markers[progress_key(item.envelope.origin)] = place
    return markers
