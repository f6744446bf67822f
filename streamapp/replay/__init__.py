"""Reads a range of the input topic again, and gives what was done before to the restore step.

It runs beside the workers, writes nothing to Kafka and repeats no effect. So it can be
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
from streamapp.delivery.ports import Markers
from streamapp.records import Record
from streamapp.replay.ranges import Bound, resolve
from streamapp.replay.redrives import Redrives
from streamapp.replay.report import OffsetRange, ReplayReport
from streamapp.replay.rerun import Rerun
from streamapp.replay.restore import RestoreRun
from streamapp.replay.stragglers import Stragglers
from streamapp.settings.bounds import START
from streamapp.settings.plans import Plan

__all__ = ["Bound", "Replay", "ReplayReport"]

OpenTable: TypeAlias = Callable[[int], contextlib.AbstractAsyncContextManager[Markers]]
"""Gives a partition's markers as they stand."""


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
        run = Rerun if plan.pipeline.replayable else RestoreRun
        self._restoring = run(plan, self.report, rate, republish)
        self._ranges: dict[int, range] = {}

    async def prepare(self, kafka: Kafka) -> None:
        """Fix the range, and look at the dependencies."""
        layout = TopicLayout(self._plan, kafka)
        await layout.require()
        retention = layout.found[self._plan.topics.input].seconds("retention.ms")
        async with kafka.consumer() as consumer:
            self._ranges, warnings = await resolve(consumer, self._plan, *self._bounds, retention)
        self.report.spans = [
            OffsetRange(n, offsets[0], offsets[-1])
            for n, offsets in self._ranges.items()
            if offsets
        ]
        self.report.warnings += warnings
        await self._restoring.prepare(kafka)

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
        async with open_table(partition) as table:
            with (
                contextlib.closing(Stragglers(consumer, topics, partition)) as stragglers,
                contextlib.closing(Redrives(self._plan, partition, table)) as redrives,
            ):
                if report.since and report.since > START:
                    self.stage = f"looking for earlier arrivals in partition {partition}"
                    await stragglers.find(report.since, report.until, offsets)
                if self._plan.pipeline.replayable:
                    self.stage = f"looking for redrives in partition {partition}"
                    await redrives.find(consumer, min(stragglers.first(), offsets.start))
                self.stage = f"reading earlier arrivals in partition {partition}"
                async for records in stragglers.records():
                    before = report.read
                    await self._settle(records, table, redrives)
                    report.from_before += report.read - before
                if stragglers.unfound:
                    report.warnings.append(
                        f"partition {partition}: {stragglers.unfound:,} messages were done or "
                        "repeated in this range, but arrived before the input topic's retention"
                    )
                self.stage = f"reading partition {partition}"
                source = TopicPartition(topics.input, partition)
                async for records in read(consumer, {source: offsets}):
                    await self._settle(records, table, redrives)
                    report.records += len(records)

    async def _settle(self, records: Sequence[Record], table: Markers, redrives: Redrives) -> None:
        items = read_records(self._plan.pipeline, records)
        deduplicate(items, table)
        if self._plan.pipeline.replayable:
            items = list(redrives.in_place(items))
        due: dict[bytes, Item] = {}
        for item in items:
            if item.restoring and due.setdefault(item.done_key, item) is not item:
                item.status = "duplicate"
            elif item.home and not (item.restoring or item.status):
                item.status = "moved"
            if due.get(item.done_key) is not item:
                self._count(item)
        if self.report.dry_run:
            self.report.read += len(due)
            self.report.would_check += len(due)
        else:
            await self._restoring.put_back(list(due.values()))

    def _count(self, item: Item) -> None:
        report = self.report
        if item.status == "moved":
            return  # it is counted in the partition that it was moved to
        report.read += 1
        if item.status == "duplicate":
            report.duplicates += 1
        elif item.status == "filtered":
            report.filtered += 1
        elif item.status == "replayed":
            report.dead_or_waiting += 1
        else:
            report.not_yet_handled += 1
