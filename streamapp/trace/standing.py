"""How far the workers have read, and what keeps them from reading on."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from streamapp.cluster.workers import LiveWorkers
from streamapp.connections.kafka import TIMEOUT, Kafka, TopicPartition
from streamapp.connections.kafka.control import ControlState, ControlTopic
from streamapp.records import Bookmark, WorkerReport, bookmark_key
from streamapp.settings.bounds import in_words
from streamapp.settings.plans import Plan
from streamapp.trace.evidence import Evidence


@dataclass(frozen=True)
class Standing:
    """Taken before the topics are read, so that they show the outcome of all that it has passed."""

    committed: dict[TopicPartition, int]
    control: ControlState
    workers: Sequence[WorkerReport]

    def has_passed(self, plan: Plan, evidence: Evidence) -> bool:
        """Whether the workers are through with every record of its latest delivery."""
        consumed = plan.topics.input, *plan.topics.retries
        passed = [
            offset < self._position(plan, source)
            for source, offset in evidence.offsets.items()
            if source.topic in consumed
        ]
        return bool(passed) and all(passed)

    def obstacle(self, plan: Plan, evidence: Evidence) -> str | None:
        name, lane = plan.name, evidence.lane or evidence.latest.message.lane
        for what, scope in ((name, ""), (f"its lane {lane}", lane)):
            if pause := self.control.pause_of(name, scope):
                return f"since {in_words(pause.at)}, {what} is {pause.in_words()}"
        reports = [each.pipelines[name] for each in self.workers if name in each.pipelines]
        owners = [report for report in reports if evidence.partition in report.partitions]
        if not owners:
            return f"no live worker has partition {evidence.partition} of {name}"
        for owner in owners:
            if owner.hold:
                return f"{name} is on hold: {owner.hold}"
            if owner.parked and owner.parked.full and not evidence.parked:
                return "its worker has an input partition that waits at max_parked"
        return None

    def _position(self, plan: Plan, source: TopicPartition) -> int:
        """Kafka forgets an idle group's offsets, and then a bookmark still has them."""
        if source in self.committed:
            return self.committed[source]
        bookmark = self.control.read(bookmark_key(plan.name, source.partition), Bookmark)
        return bookmark.offsets.get(source.topic, 0) if bookmark else 0


async def read_standing(kafka: Kafka, plans: Sequence[Plan]) -> Standing:
    sources = [
        TopicPartition(topic, number)
        for plan in plans
        for topic in (plan.topics.input, *plan.topics.retries)
        for number in range(kafka.settings.partitions)
    ]
    async with kafka.consumer(group=True) as consumer, asyncio.timeout(TIMEOUT):
        consumer.assign(sources)
        committed = await consumer.committed_offsets(sources)
    control, workers = await ControlTopic(kafka).read(), LiveWorkers()
    workers.update(control)
    return Standing(committed, control, workers.live())
