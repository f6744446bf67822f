"""Runs a replayable pipeline's handler again, for the transactions that the database has lost."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import cast

from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.control import ControlTopic
from streamapp.connections.postgres.inbox import PostgresInbox
from streamapp.delivery.item import Item
from streamapp.delivery.transaction import Sends, Transactions
from streamapp.dependency import rerunning
from streamapp.errors import StreamappError
from streamapp.records import VERSION, Done
from streamapp.replay.report import ReplayReport
from streamapp.replay.restore import RestoreRun
from streamapp.review import reviewed
from streamapp.settings.plans import Plan

_PAUSE_CHECKS = 2.0


class Rerun(RestoreRun):
    """Applies a message again if its marker says that it had an inbox row, and that is gone."""

    def __init__(
        self, plan: Plan, report: ReplayReport, rate: float | None, republish: bool
    ) -> None:
        super().__init__(plan, report, rate, republish)
        self._inbox = cast(PostgresInbox, plan.inbox)
        self._transactions = Transactions(self._inbox, plan.pipeline.needs)
        self._stuck: set[bytes] = set()
        """Keys with a message that could not be applied, which later ones must not overtake."""
        self._checked = 0.0

    async def prepare(self, kafka: Kafka) -> None:
        self._control = ControlTopic(kafka)
        await self._require_pause()
        await super().prepare(kafka)

    def wants(self, item: Item) -> bool:
        """Also a dead letter with committed effects, and a message that is unreadable now."""
        applied = item.owed and item.owed.inbox
        if applied and applied[0] == item.envelope.redrive and not item.error:
            item.status, item.done = (
                None,
                Done(VERSION, item.envelope.origin, applied[0], None, inbox=applied[1]),
            )
        return bool(item.done or (item.error and not item.status))

    async def put_back(self, items: Sequence[Item]) -> None:
        report = self._report
        if not items:
            return
        present = await self._inbox.present([item.done_key for item in items])
        pruned = await self._inbox.pruned_before()  # second, so that it covers what was missing
        queues: defaultdict[bytes, deque[Item]] = defaultdict(deque)
        for item in items:
            if not item.done:
                queues[item.key or b""].append(item)
                continue
            if item.done_key in present:
                report.already_present += 1
            elif item.redundant:  # its body may be an edit that was never applied
                report.duplicates += 1
            elif item.done.inbox < max(pruned, 1):
                report.unknown += 1
            else:
                queues[item.key or item.done_key].append(item)
                continue
            report.read += 1
        while queues:
            await self._require_pause()
            await self._apply_heads([queue.popleft() for queue in queues.values()])
            queues = defaultdict(deque, {key: queue for key, queue in queues.items() if queue})

    async def _apply_heads(self, heads: list[Item]) -> None:
        """At most one message of each key, so they need no order among themselves."""
        size = self._size if self._plan.steps.batch_handler else 1
        runnable = [item for item in heads if item.done and item.key not in self._stuck]
        for item in heads:
            if item.key in self._stuck:
                self._report.read += 1
                self._report.failed += 1
            elif item.error and not item.done:  # it may be done, but can no longer be read
                self._fail(item, item.error)
        # Sends that have yet to leave are stored for the redrive, so those items are called apart.
        done = [item for item in runnable if not item.owed]
        batches = [done[start : start + size] for start in range(0, len(done), size)]
        calls = iter(batches + [[item] for item in runnable if item.owed])

        async def work() -> None:
            for call in calls:
                await self._apply(call)

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(self._plan.concurrency, len(heads))):
                    group.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _apply(self, items: Sequence[Item]) -> None:
        async def call(items: Sequence[Item]) -> Sequence[object]:
            rerunning.set(True)
            sends: Sends = "keep" if items[0].owed else "drop"
            return await self._transactions.run(
                items[0].partition, items, self._plan.steps.call, sends
            )

        await asyncio.sleep(self._limiter.rate.reserve(len(items)))
        answer = await reviewed(self._limiter.call(call, items), [item.message for item in items])
        if isinstance(answer, Exception) and len(items) > 1:
            await self._rule_out_outage(answer)
            for item in items:
                await self._apply([item])
            return
        for item, outcome in zip(
            items, [answer] if isinstance(answer, Exception) else answer, strict=True
        ):
            if isinstance(outcome, Exception):
                await self._rule_out_outage(outcome)
                self._fail(item, outcome)
            else:
                self._report.read += 1
                self._report.restored += 1
                self._streak = 0

    def _fail(self, item: Item, error: Exception) -> None:
        self._report.read += 1
        self._report.failed += 1
        if item.key and self._plan.ordering != "loose":
            self._stuck.add(item.key)
        self._blame("restore", item, error)

    async def _require_pause(self) -> None:
        if self._report.dry_run or time.monotonic() < self._checked + _PAUSE_CHECKS:
            return
        name = self._plan.name
        if not (await self._control.read()).pause_of(name):
            raise StreamappError(
                f"{name} is not paused, so new messages would overtake those that are put back: "
                f"run `streamapp pause {name}` first, and resume it afterwards"
            )
        self._checked = time.monotonic()
