"""The output through which a pipeline writes to a Kafka topic."""

import asyncio
import random
import uuid
from collections import defaultdict
from collections.abc import Sequence

from aiokafka.partitioner import murmur2

from streamapp import clock, records
from streamapp.connections.doubt import Doubt
from streamapp.connections.kafka import acls, client, layout
from streamapp.connections.kafka.foreign import TopicState, look_at, require_name
from streamapp.connections.kafka.replicas import default_replicas
from streamapp.connections.kafka.writer import TopicWriter
from streamapp.delivery.decode import early_parts, partition_key
from streamapp.dependency import Finding, ensure
from streamapp.errors import DependencyDown, PermanentError, SetupError, Unavailable
from streamapp.output import Output, Send
from streamapp.records import Outgoing, Topics
from streamapp.settings.model import Settings
from streamapp.settings.plans import Plan, read_plan

ID_HEADER = "streamapp-id"
_OVERHEAD, _HEADER_OVERHEAD = 150, 6
"""The most that a batch of one record spends on framing and an id, and on framing a header."""


class Kafka(Output):
    """A topic on the ``[kafka]`` cluster. A key gets the partition that Java's client gives it."""

    name = "kafka"

    def __init__(self, topic: str) -> None:
        require_name(topic, "the topic to send to")
        self.address = f"kafka:{topic}"
        self._topic = topic
        self._label = f"Kafka({topic!r})"
        self._connection: tuple[client.Kafka, TopicWriter] | None = None
        self._seen: TopicState | None = None
        """As of the last look that found it."""
        self._config: dict[str, str] = {}
        """Empty unless this user may see it."""
        self._doubt = Doubt()

    @staticmethod
    def pipeline(name: str) -> "Kafka":
        """Feeds another pipeline in these settings, by that one's order key."""
        return _PipelineInput(name)

    def configure(self, settings: Settings, pipeline: str) -> None:
        for other in settings.pipelines:
            if self._topic == Topics(settings.kafka.prefix, other).input:
                raise SetupError(
                    f"pipeline {pipeline}: {self._label} would put keys on the wrong partitions "
                    f"of {other}: use Kafka.pipeline({other!r})"
                )
        self._bind(settings)

    def verify(self, send: Send) -> None:
        size = _OVERHEAD + len(send.body) + len(send.key or b"")
        size += sum(_HEADER_OVERHEAD + len("".join(pair).encode()) for pair in send.headers.items())
        limit = min(int(self._config.get("max.message.bytes", 2**31)), records.MAX_RECORD)
        self._require_fit("a record", size, limit)
        if send.key is None and "compact" in self._config.get("cleanup.policy", ""):
            raise PermanentError(f"the topic {self._topic} is compacted: give each send a key")

    async def deliver(self, sends: Sequence[Send]) -> None:
        try:
            if self._seen is None:
                await self._look()
            await self._bound[1].write(self._place(sends))
        except DependencyDown as down:
            self._doubt.note(down)
            raise Unavailable(self.name, down.reason) from None

    async def check(self) -> None:
        with self._doubt.after_looking():
            await self._look()

    async def survey(self) -> list[Finding]:
        kafka, resource = self._bound[0], f"Kafka topic {self._topic}"
        state = await look_at(kafka, self._topic, "Write")
        if state.lacks:
            return [acls.denial(kafka.settings, "Write", "topic", self._topic)]
        if not state.in_sync:
            # One that is deleted while we run may be about to come back, with other settings.
            return [] if self._seen else [await self._missing(resource)]
        async with kafka.admin() as admin, asyncio.timeout(client.TIMEOUT):
            self._config = (await layout.configs_of(admin, [self._topic])).get(self._topic, {})
        return [Finding(resource, "ok")]

    async def close(self) -> None:
        if self._connection:
            self._connection[1].cancel()
            await self._connection[0].close()

    @property
    def _bound(self) -> tuple[client.Kafka, TopicWriter]:
        if self._connection is None:
            raise SetupError(f"{self._label} must be listed in its pipeline's needs")
        return self._connection

    def _bind(self, settings: Settings) -> None:
        """A client of its own, so that this topic's trouble cannot fail the worker's writes."""
        kafka = client.Kafka(settings.kafka)
        self._connection = kafka, TopicWriter(kafka, self._topic)
        self._seen, self._config, self._doubt = None, {}, Doubt()

    async def _look(self) -> None:
        state = await look_at(self._bound[0], self._topic, "Write")
        if state.in_sync:
            self._seen = state
        state.require(int(self._config.get("min.insync.replicas", 1)))

    def _place(self, sends: Sequence[Send]) -> dict[int, list[Outgoing]]:
        assert self._seen
        count, partitions = len(self._seen.in_sync), defaultdict[int, list[Outgoing]](list)
        keyless = random.randrange(count)  # one for all, which keeps their order
        for send in sends:
            headers = {**send.headers, ID_HEADER: send.id} if send.id else send.headers
            number = keyless if send.key is None else (murmur2(send.key) & 0x7FFFFFFF) % count
            pairs = [(name, text.encode()) for name, text in headers.items()]
            partitions[number].append((send.key, send.body, pairs))
        return partitions

    async def _missing(self, resource: str) -> Finding:
        kafka = self._bound[0]
        if not (replicas := kafka.settings.replication):
            async with kafka.admin() as admin, asyncio.timeout(client.TIMEOUT):
                replicas = await default_replicas(admin, await admin.describe_topics(), self._topic)
        topic = layout.Topic(self._topic, kafka.settings.partitions, {})

        async def create() -> None:
            await layout.create_topics(kafka, [topic], replicas)
            await kafka.until_known(self._topic)

        return layout.missing_topic(kafka, topic, replicas, create)

    def _require_fit(self, what: str, size: int, limit: int) -> None:
        if size > limit:
            reason = f"{what} of {size:,} bytes is above the limit of {limit:,} for {self._label}"
            raise PermanentError(reason, kind="oversized")


class _PipelineInput(Kafka):
    """Writes what a bridge would. A send's id is the origin, so its repeat has no effect."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.address = f"pipeline:{name}"
        self._name = name
        self._label = f"Kafka.pipeline({name!r})"
        self._sender = ""
        self._target: Plan

    def configure(self, settings: Settings, pipeline: str) -> None:
        if self._name not in settings.pipelines:
            raise SetupError(
                f"pipeline {pipeline} sends to {self._label}: add [pipelines.{self._name}] to "
                "these settings, since its code chooses the partition"
            )
        self._sender, self._target = pipeline, read_plan(settings, self._name)
        self._topic = self._target.topics.input
        self._bind(settings)

    def verify(self, send: Send) -> None:
        self._require_fit("a body", len(send.body), records.MAX_BODY)
        self._require_fit("a key", len(send.key or b""), records.MAX_SOURCE_KEY)
        self._require_fit("a set of headers", records.size_of(send.headers), records.MAX_HEADERS)

    def _place(self, sends: Sequence[Send]) -> dict[int, list[Outgoing]]:
        count = self._target.settings.kafka.partitions
        partitions = defaultdict[int, list[Outgoing]](list)
        for send in sends:
            envelope = records.Envelope(
                records.VERSION,
                f"pipeline:{send.id or uuid.uuid4().hex}",
                clock.now(),
                subject=self._sender,
                transport_id=send.id,
                headers=send.headers,
                source_key=send.key,
            )
            for own, body in early_parts(self._target.pipeline, envelope, send.body):
                key = partition_key(self._target.pipeline, own, body)
                partitions[records.partition_for(key, count)].append((key, body, own.as_headers()))
        return partitions

    async def _missing(self, resource: str) -> Finding:
        topics = layout.TopicLayout(self._target, self._bound[0])

        async def create() -> None:
            await ensure(topics.name, topics.survey)

        return Finding(resource, "missing", f"it is among the topics of {self._name}", create)
