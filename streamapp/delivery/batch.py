"""Delivers one partition's batch. The order of the steps here is the product's promise."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from streamapp import metrics
from streamapp.delivery.breaker import CircuitBreaker
from streamapp.delivery.crashes import GUILTY, CrashJournal
from streamapp.delivery.dead_letter import dead_letter
from streamapp.delivery.decode import Item, read_records, refuse
from streamapp.delivery.dedup import deduplicate, markers_for
from streamapp.delivery.handler import HandlerRun
from streamapp.delivery.limits import CallLimiter
from streamapp.delivery.ports import Producer, Table, until_confirmed
from streamapp.delivery.rebalance import RevocationScope, Revoked
from streamapp.delivery.reporting import report
from streamapp.delivery.retry import retry_record, sort_by_due
from streamapp.errors import DependencyDown, PermanentError, StreamappError
from streamapp.records import DeadLetter, Outgoing, Record, Resolution, encode
from streamapp.redaction import explain
from streamapp.settings.plans import Plan

_T = TypeVar("_T")

_OUTAGE_PAUSE = 1.0


class Delivery:
    """Takes one pipeline's records through the numbered steps to a durable outcome."""

    def __init__(
        self, plan: Plan, producer: Producer, breaker: CircuitBreaker, journal: CrashJournal
    ) -> None:
        self.limiter = CallLimiter(plan, breaker.sleep)
        self.finished = 0
        """Deliveries that have reached an outcome."""
        self._plan = plan
        self._topics = plan.topics
        self._schedule = plan.schedule
        self._producer = producer
        self._breaker = breaker
        self._journal = journal
        self._turns: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def deliver(
        self, records: Sequence[Record], table: Table, scope: RevocationScope
    ) -> None:
        """Return once the records may be acknowledged (step 6), or raise `Revoked`."""
        async with scope.waiting():
            await self._breaker.back_off()
        for group in self._journal.groups(records):
            try:
                await self._deliver(group, table, scope)
            except (Revoked, StreamappError):
                raise
            except Exception:  # an engine bug: count it as a crash, so that it cannot loop
                self._journal.blame(group)
                raise
            self._journal.clear(group[-1])

    async def deliver_retries(
        self, records: Sequence[Record], table: Table, scope: RevocationScope
    ) -> None:
        """Like `deliver`, but a record that is not due yet moves to the end of a retry topic."""
        due, later = sort_by_due(records, self._schedule)
        for step, outgoing in later.items():
            move = partial(
                self._producer.write, self._topics.retries[step], table.partition, outgoing
            )
            async with scope.working():
                await self._confirmed(move)
        if due:
            await self.deliver(due, table, scope)

    async def _deliver(
        self, records: Sequence[Record], table: Table, scope: RevocationScope
    ) -> None:
        # 1. Decode once, filter, and work out each message's identity.
        async with scope.working(), self._journal.watching(records):
            items = self._read(records)

        # Steps 2 to 5 are a round, and one is usually enough. Items are left for the next if a
        # dependency is down, if they repeat an item of this batch, or if the round's time is up.
        run = HandlerRun(self._plan, self.limiter, self._breaker, scope)
        while items:
            async with scope.waiting():
                await self._breaker.until_resumed()
            async with scope.working(), self._breaker.round(), self._turns[table.partition]:
                # 2. Deduplicate: set aside what the table shows to be settled.
                work = deduplicate(items, table)
                # 3. Run the handler. A batch that fails as a whole is bisected.
                async with self._journal.watching(records):
                    await run.round(work)
                finished = [item for item in items if item.status]
                # 4. Write retries and dead letters, before the markers that say they exist.
                await self._send_onward(finished, table.partition)
                # 5. Write the markers: to the changelog first, then to the local store.
                await self._confirmed(partial(table.put, markers_for(finished)))
                await self._report(finished)
            if items := [item for item in items if not item.status]:
                async with scope.waiting():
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
                retries[topic].append(retry_record(item))
            elif item.status == "dead":
                entry = partial(dead_letter, item, partition, self._producer)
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
            await self._confirmed(partial(self._producer.write, topic, partition, outgoing))
        news: list[DeadLetter | Resolution] = [*dead, *resolutions]
        if entries := [(fact.id.encode(), encode(fact), ()) for fact in news]:
            await self._confirmed(partial(self._write_dead_letters, entries, len(dead)))
            self._producer.announce(dead)

    async def _write_dead_letters(self, entries: Sequence[Outgoing], count: int) -> None:
        try:
            await self._producer.write(self._topics.dead_letters, 0, entries)
        except DependencyDown:
            metrics.DEAD_LETTER_FAILURES.labels(self._plan.name).inc(count)
            raise

    async def _confirmed(self, write: Callable[[], Awaitable[_T]]) -> _T:
        """Repeat until Kafka confirms. The handler has run, so the batch cannot be given back."""
        with contextlib.ExitStack() as hold:

            async def wait(down: DependencyDown) -> None:
                if not self._breaker.hold:
                    hold.enter_context(self._breaker.holding(f"kafka: {down.reason}"))
                await self._breaker.sleep(_OUTAGE_PAUSE)

            return await until_confirmed(write, wait)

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
        self._breaker.count(streak, after_success=after_success)

    async def _wait_out(self, outage: Exception | None) -> None:
        if outage and self._breaker.allows_calls:
            # Every check passes, so there is no recovery to wait for: try again after a pause.
            with self._breaker.holding(explain(outage)):
                await self._breaker.sleep(_OUTAGE_PAUSE)
        await self._breaker.until_healthy()
