"""Runs a pipeline through the real delivery code, with no server and no waiting.

harness = Harness(orders)
assert await harness.send({"id": 1}) == ["retry", "done"]
assert await harness.send({"id": 1}) == ["duplicate"]
"""

import asyncio
import copy
import dataclasses
import hashlib
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from streamapp import records
from streamapp.delivery.batch import Delivery
from streamapp.delivery.breaker import CircuitBreaker
from streamapp.delivery.crashes import CrashJournal
from streamapp.delivery.decode import partition_key
from streamapp.delivery.rebalance import RevocationScope
from streamapp.message import Outcome, Status
from streamapp.pipeline import Pipeline
from streamapp.records import DeadLetter, Envelope, LocalRecord, Outgoing, Overflow
from streamapp.settings.load import validate
from streamapp.settings.model import Settings
from streamapp.settings.pipeline import PipelineSettings
from streamapp.settings.plans import Plan, verify

__all__ = ["Harness"]


class Harness:
    """Keyword arguments are the pipeline's settings, such as ``retry={"max_deliver": 3}``.

    Dependencies are neither connected nor checked. Each method returns the statuses that it
    led to, in order, once every retry has run.
    """

    def __init__(self, pipeline: Pipeline, **settings: Any) -> None:
        verify(pipeline)
        self.outcomes: list[Outcome] = []
        self.dead_letters: list[DeadLetter] = []
        self.delays: list[float] = []
        """The seconds that each retry would have waited."""
        self._observer = pipeline._steps.observe
        self._pipeline = copy.copy(pipeline)
        self._pipeline._steps = dataclasses.replace(pipeline._steps, observe=self._observe)
        plan = Plan(self._pipeline, validate(PipelineSettings, settings), Settings())
        self._kafka = _Memory(plan.topics, self.dead_letters)
        self._delivery = Delivery(
            plan, self._kafka, CircuitBreaker(plan, [], _no_wait), CrashJournal()
        )
        self._input: list[LocalRecord] = []

    async def send(self, *bodies: object, headers: Mapping[str, str] = {}) -> list[Status]:
        """Deliver one batch. A body is bytes, text, or anything else as JSON."""
        batch = []
        for body in bodies:
            origin = f"test:{len(self._input) + 1}"
            envelope = Envelope(records.VERSION, origin, time.time(), headers=dict(headers))
            batch.append(self._append(envelope, records.as_bytes(body)))
        return await self._run(batch)

    async def replay(self) -> list[Status]:
        """Read everything sent so far again, as after an offset reset."""
        return await self._run(self._input)

    async def redrive(
        self, entry: DeadLetter, *, body: object = None, force: bool = False
    ) -> list[Status]:
        """Send a dead letter back, perhaps with a new body."""
        original = self._kafka.kept[entry.overflow.sha256] if entry.overflow else entry.exact_body()
        new = original if body is None else records.as_bytes(body)
        return await self._run([self._append(entry.redriven(force=force), new)])

    def _append(self, envelope: Envelope, body: bytes) -> LocalRecord:
        key = partition_key(self._pipeline, envelope, body)
        self._input.append(LocalRecord(key, body, envelope.as_headers(), offset=len(self._input)))
        return self._input[-1]

    async def _run(self, batch: Sequence[LocalRecord]) -> list[Status]:
        start = len(self.outcomes)
        if batch:
            await self._delivery.deliver(batch, self._kafka, RevocationScope())
        while self._kafka.retries:
            retry = self._kafka.retries.popleft()
            envelope = records.read_envelope(retry)
            assert envelope
            self.delays.append(round(envelope.due - envelope.history[-1].at.timestamp(), 2))
            await self._delivery.deliver([retry], self._kafka, RevocationScope())
        return [outcome.status for outcome in self.outcomes[start:]]

    async def _observe(self, outcomes: Sequence[Outcome]) -> None:
        self.outcomes += outcomes
        if self._observer:
            await self._observer(outcomes)


class _Memory:
    """Stands in for Kafka: both the processed table and the producer."""

    partition = 0

    def __init__(self, topics: records.Topics, dead_letters: list[DeadLetter]) -> None:
        self.retries: deque[LocalRecord] = deque()
        self.kept: dict[str, bytes] = {}
        self._dead_letters = dead_letters
        self._topics = topics
        self._markers: dict[bytes, bytes] = {}

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        return [self._markers.get(key) for key in keys]

    async def put(self, markers: Mapping[bytes, bytes]) -> None:
        self._markers.update(markers)

    async def write(self, topic: str, partition: int, records: Sequence[Outgoing]) -> None:
        if topic in self._topics.retries:
            self.retries += (LocalRecord(*record) for record in records)

    async def keep(self, body: bytes) -> Overflow:
        digest = hashlib.sha256(body).hexdigest()
        self.kept[digest] = body
        return Overflow(self._topics.overflow, [], len(body), digest)

    def announce(self, entries: Sequence[DeadLetter]) -> None:
        self._dead_letters += entries


async def _no_wait(seconds: float) -> None:
    await asyncio.sleep(0)
