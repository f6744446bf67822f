"""Reads a range of the input topic again, and gives what was done before to the restore step.

It runs beside the workers, writes nothing to Kafka and never calls the handler. So it can be
interrupted and repeated at will.
"""

import contextlib
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TypeAlias

from streamapp.connections.kafka import Consumer, Kafka, TopicPartition
from streamapp.connections.kafka.layout import TopicLayout
from streamapp.connections.kafka.ranges import read
from streamapp.delivery.decode import read_records
from streamapp.delivery.dedup import deduplicate
from streamapp.delivery.item import Item
from streamapp.records import Record
from streamapp.replay.ranges import Bound, resolve
from streamapp.replay.report import OffsetRange, ReplayReport
from streamapp.replay.restore import RestoreRun
from streamapp.replay.stragglers import Stragglers
from streamapp.settings.bounds import START
from streamapp.settings.plans import Plan
from tables.processed import ProcessedTable

__all__ = ["Bound", "Replay", "ReplayReport"]

OpenTable: TypeAlias = Callable[[int, bool], contextlib.AbstractAsyncContextManager[ProcessedTable]]
"""Gives a partition's markers as they stand and, if asked, its parked messages."""


class Replay:
    """One run of ``streamapp replay``."""

    def __init__(
        self,
        plan: Plan,
        start: Bound,
        end: Bound | None = None,
        *,
        dry_run: bool = False,
        republish: bool = False,
        rate: float | None = None,
    ) -> None:
        self.report = ReplayReport(
            pipeline=plan.name,
            dry_run=dry_run,
            since=start if isinstance(start, datetime) else None,
            until=end if isinstance(end, datetime) else None,
        )
        self.stage = ""
        """What it is doing, in words."""
        self._plan = plan
        self._bounds = start, end
        self._restoring = RestoreRun(plan, self.report, rate, republish)
        self._ranges: dict[int, range] = {}
        self._parks = False

    async def prepare(self, kafka: Kafka) -> None:
        """Fix the range, and look at the dependencies."""
        layout = TopicLayout(self._plan, kafka)
        await layout.require()
        self._parks = self._plan.topics.parked in layout.found
        retention = layout.found[self._plan.topics.input].seconds("retention.ms")
        async with kafka.consumer() as consumer:
            self._ranges, warnings = await resolve(consumer, self._plan, *self._bounds, retention)
        self.report.spans = [
            OffsetRange(n, offsets[0], offsets[-1])
            for n, offsets in self._ranges.items()
            if offsets
        ]
        self.report.warnings += warnings
        await self._restoring.prepare()

    async def run(self, kafka: Kafka, open_table: OpenTable) -> None:
        async with kafka.consumer() as consumer:
            for partition, offsets in self._ranges.items():
                await self._replay(consumer, partition, offsets, open_table)
        self.report.complete = True

    async def _replay(
        self, consumer: Consumer, partition: int, offsets: range, open_table: OpenTable
    ) -> None:
        report, topics = self.report, self._plan.topics
        self.stage = f"reading the markers of partition {partition}"
        async with open_table(partition, self._parks) as table:
            if report.since and report.since > START:
                self.stage = f"looking for earlier arrivals in partition {partition}"
                with contextlib.closing(Stragglers(consumer, topics, partition)) as stragglers:
                    await stragglers.find(report.since, report.until, offsets)
                    self.stage = f"reading earlier arrivals in partition {partition}"
                    async for records in stragglers.records():
                        before = report.read
                        await self._settle(records, table)
                        report.from_before += report.read - before
                if stragglers.unfound:
                    report.warnings.append(
                        f"partition {partition}: {stragglers.unfound:,} messages were done or "
                        "repeated in this range, but arrived before the input topic's retention"
                    )
            self.stage = f"reading partition {partition}"
            async for records in read(consumer, {TopicPartition(topics.input, partition): offsets}):
                await self._settle(records, table)
                report.records += len(records)

    async def _settle(self, records: Sequence[Record], table: ProcessedTable) -> None:
        items = read_records(self._plan.pipeline, records)
        deduplicate(items, table)
        due: dict[bytes, Item] = {}
        for item in items:
            if item.restoring and due.setdefault(item.done_key, item) is not item:
                item.status = "duplicate"
            elif item.home and not (item.restoring or item.status):
                item.status = "moved"
            elif table.parked and not item.restoring and (entry := table.parked.store.get(item.id)):
                item.status = "parked" if entry.state in ("behind", "held") else item.status
            if due.get(item.done_key) is not item:
                self._count(item)
        if self.report.dry_run:
            self.report.read += len(due)
            self.report.would_check += len(due)
        else:
            await self._restoring.put_back(
                [item for item in items if due.get(item.done_key) is item]
            )

    def _count(self, item: Item) -> None:
        report = self.report
        if item.status == "moved":
            return  # it is counted in the partition that it was moved to
        report.read += 1
        if item.status == "duplicate":
            report.duplicates += 1
        elif item.status == "filtered":
            report.filtered += 1
        elif item.status == "parked":
            report.parked += 1
        elif item.status == "replayed":
            report.dead_or_waiting += 1
        else:
            report.not_yet_handled += 1
