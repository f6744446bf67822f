"""Copies another team's Kafka topic into a pipeline's input topic. It only ever reads it."""

import asyncio
import logging
from functools import partial

from streamapp.bridges.base import InputProducer
from streamapp.bridges.consuming import ConsumingBridge
from streamapp.connections.kafka import TIMEOUT, Kafka, acls
from streamapp.connections.kafka.foreign import look_at, require_name
from streamapp.connections.kafka.progress import SourceProgress
from streamapp.connections.kafka.reader import TopicReader
from streamapp.dependency import Finding
from streamapp.errors import SetupError
from streamapp.output import Output
from streamapp.records import foreign_envelope
from streamapp.settings.plans import Plan

log = logging.getLogger(__name__)


class TopicBridge(ConsumingBridge):
    """The workers share the topic's partitions, in a consumer group of the bridge's own."""

    name = "kafka"
    exclusive = False

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan, "Kafka", log)
        self._topic = self.subject = plan.feed.topic or ""
        setting = f"pipelines.{plan.name}.topic"
        require_name(self._topic, setting)
        outputs = [need.address for need in plan.pipeline.needs if isinstance(need, Output)]
        own = plan.topics.input, *plan.topics.retries
        if self._topic in own or f"kafka:{self._topic}" in outputs:
            raise SetupError(
                f"{setting} is {self._topic}, so the pipeline would consume what it writes itself: "
                "name another topic"
            )
        self._group = f"{plan.settings.kafka.prefix}.{plan.name}.source"
        self._kafka = Kafka(plan.settings.kafka)
        self._progress = SourceProgress(self._kafka, plan.name, self._topic)

    async def check(self) -> None:
        (await look_at(self._kafka, self._topic, "Read")).require()
        self._require_consumer()

    async def survey(self) -> list[Finding]:
        settings, resource = self._kafka.settings, f"Kafka topic {self._topic}"
        state = await look_at(self._kafka, self._topic, "Read")
        denials = [acls.denial(settings, "Read", "topic", self._topic)] if state.lacks else []
        async with self._kafka.admin() as admin, asyncio.timeout(TIMEOUT):
            if not await acls.may_join(admin, self._group):
                denials.append(acls.denial(settings, "Read", "group", self._group))
        if denials:
            return denials
        if not state.in_sync:
            remedy = f"have its owner create it, or correct pipelines.{self._plan.name}.topic"
            return [Finding(resource, "missing", f"streamapp only reads it: {remedy}")]
        return [Finding(resource, "ok"), await self._survey_start(len(state.in_sync))]

    async def close(self) -> None:
        await self._kafka.close()

    async def _survey_start(self, partitions: int) -> Finding:
        resource = f"Kafka record of where {self._plan.name} starts in {self._topic}"
        if await self._progress.start():
            return Finding(resource, "ok")
        latest = self._plan.feed.start == "latest"
        record = partial(self._progress.record_start, partitions, latest=latest)
        return Finding(resource, "missing", "the first worker writes this itself", record)

    async def _consume(self, producer: InputProducer, stop: asyncio.Event) -> None:
        reader = TopicReader(self._kafka, self._plan.name, self._topic, self._group)
        async with self._kafka.as_outage(self._group), reader.joined():
            while not stop.is_set():
                async with reader.batch() as records:
                    self._pending.set(reader.pending)
                    if records:
                        await producer.write(
                            [(foreign_envelope(record), record.value or b"") for record in records]
                        )
                self._working() if reader.is_member else self._up.set(0)
