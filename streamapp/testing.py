"""Runs a pipeline through the real delivery code, with no server and no waiting.

harness = Harness(orders)
assert await harness.send({"id": 1}) == ["retry", "done"]
assert await harness.send({"id": 1}) == ["duplicate"]
"""

import asyncio
import contextlib
import copy
import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from streamapp import records
from streamapp.delivery.batch import PartitionDelivery
from streamapp.delivery.breaker import CircuitBreaker
from streamapp.delivery.context import Delivery, Timing
from streamapp.delivery.crashes import CrashJournal
from streamapp.delivery.decode import partition_key
from streamapp.delivery.dispatch import Dispatcher
from streamapp.delivery.intake import Intake
from streamapp.delivery.memory import InMemoryKafka
from streamapp.delivery.rebalance import RevocationScope
from streamapp.message import Outcome, Status
from streamapp.pipeline import Pipeline
from streamapp.records import DeadLetter, Envelope, LocalRecord
from streamapp.settings.load import validate
from streamapp.settings.model import KafkaSettings, Settings
from streamapp.settings.pipeline import PipelineSettings
from streamapp.settings.plans import Plan, verify

__all__ = ["Harness"]

# Outcomes come a batch at a time, and a held lane is probed only by `try_now`.
_TIMING = Timing(linger=2.0, first_probe=1e9)


class Harness:
    """Keyword arguments are the pipeline's settings, such as ``retry={"max_deliver": 3}``.

    Dependencies are neither connected nor checked. Each method returns the statuses that it
    led to, in order, once every retry has run.
    """

    def __init__(self, pipeline: Pipeline, **settings: Any) -> None:
        self.outcomes: list[Outcome] = []
        self.dead_letters: list[DeadLetter] = []
        self.delays: list[float] = []
        """The seconds that each retry would have waited."""
        self._observer = pipeline._steps.observe
        self._pipeline = copy.copy(pipeline)
        self._pipeline._steps = dataclasses.replace(pipeline._steps, observe=self._observe)
        one_partition = Settings(kafka=KafkaSettings(partitions=1))
        self._plan = plan = Plan(
            self._pipeline, validate(PipelineSettings, settings), one_partition
        )
        verify(plan)
        self._kafka = InMemoryKafka(plan.topics, self.dead_letters, self._apply_pauses)
        breaker = CircuitBreaker(plan, [], _no_wait)
        self._delivery = Delivery(plan, self._kafka, breaker, CrashJournal(), _TIMING)
        self._input: list[LocalRecord] = []
        self._unread: list[LocalRecord] = []
        self._engine_errors: list[Exception] = []

    @property
    def parked(self) -> int:
        """How many messages wait behind another of their key, or for their lane."""
        store = self._kafka.store
        return store.messages - store.blocked_keys()

    @property
    def held(self) -> set[str]:
        """The lanes that are held."""
        return set(self._delivery.lanes.held())

    @property
    def paused(self) -> dict[str, str]:
        """Why the brake has paused each lane. The pipeline itself is under ``""``."""
        return dict(self._kafka.pauses)

    async def send(self, *bodies: object, headers: Mapping[str, str] = {}) -> list[Status]:
        """Deliver one batch. A body is bytes, text, or anything else as JSON."""
        for body in bodies:
            origin = f"test:{len(self._input) + 1}"
            envelope = Envelope(records.VERSION, origin, time.time(), headers=dict(headers))
            self._append(envelope, records.as_bytes(body))
        return await self._run()

    async def replay(self) -> list[Status]:
        """Read everything sent so far again, as after an offset reset."""
        self._unread = list(self._input)
        return await self._run()

    async def redrive(
        self, entry: DeadLetter, *, body: object = None, force: bool = False
    ) -> list[Status]:
        """Send a dead letter back, perhaps with a new body."""
        original = self._kafka.kept[entry.overflow.sha256] if entry.overflow else entry.exact_body()
        new = original if body is None else records.as_bytes(body)
        self._append(entry.redriven(force=force), new)
        return await self._run()

    async def discard(self, entry: DeadLetter) -> list[Status]:
        """Give a dead letter up, which frees its key under strict ordering."""
        if entry.blocks:
            self._kafka.retries.append(LocalRecord(*entry.unblocking()))
        return await self._run()

    async def try_now(self, lane: str) -> list[Status]:
        """Probe a held lane once. If that ends well, its parked messages run."""
        self._delivery.lanes.probe_now(lane)
        return await self._run()

    async def resume(self, lane: str = "") -> list[Status]:
        """End the brake's pause of the pipeline, or of one lane."""
        self._kafka.pauses.pop(lane, None)
        self._apply_pauses()
        return await self._run()

    def _append(self, envelope: Envelope, body: bytes) -> None:
        key, topic = partition_key(self._pipeline, envelope, body), self._plan.topics.input
        self._input.append(
            LocalRecord(key, body, envelope.as_headers(), topic, 0, len(self._input))
        )
        self._unread.append(self._input[-1])

    async def _run(self) -> list[Status]:
        """As one assignment of a worker, so that no task outlives the call."""
        start, kafka = len(self.outcomes), self._kafka
        scope = RevocationScope(self._engine_errors.append)
        dispatcher = Dispatcher(self._delivery, scope)
        parked = kafka if self._plan.parks else None
        intake = Intake(PartitionDelivery(dispatcher, kafka, parked, lambda *_: None))
        try:
            if releaser := intake.partition.releaser:
                for first, _ in kafka.store.lanes(kafka.store.keys):
                    releaser.want(first.lane)
            fed = _feed(intake, intake.deliver, self._unread)
            await self._until_idle(intake, fed)
            while kafka.retries and not self._delivery.breaker.paused:
                retry = kafka.retries.popleft()
                if (envelope := records.read_envelope(retry)) and envelope.history:
                    self.delays.append(round(envelope.due - envelope.history[-1].at.timestamp(), 2))
                await _feed(intake, intake.hurry, [retry]).wait()
                await self._until_idle(intake, fed)
            self._unread = list(filter(intake.partition.unfinished.awaits, self._unread))
        finally:
            scope.revoke(0)
            await scope.drained()
        return [outcome.status for outcome in self.outcomes[start:]]

    async def _until_idle(self, intake: Intake, fed: asyncio.Event) -> None:
        """Nothing more will happen: the input has been ``fed``, or has to wait."""
        while not self._engine_errors:
            full = intake.full and self._kafka.store.size >= self._plan.isolation.max_parked
            if intake.idle and (fed.is_set() or full or self._delivery.breaker.paused):
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.001):
                    await intake.partition.changed.wait()
        raise self._engine_errors.pop()

    def _apply_pauses(self) -> None:
        self._delivery.breaker.paused = "" in self._kafka.pauses
        self._delivery.lanes.paused = self._kafka.pauses.keys() - {""}

    async def _observe(self, outcomes: Sequence[Outcome]) -> None:
        self.outcomes += outcomes
        if self._observer:
            await self._observer(outcomes)


def _feed(
    intake: Intake, deliver: Callable[[Sequence[LocalRecord]], Any], batch: list[LocalRecord]
) -> asyncio.Event:
    """Hand over a batch in the background. The event is set once that has ended."""
    fed = asyncio.Event()

    async def feed() -> None:
        try:
            if batch:
                await deliver(batch)
        finally:
            fed.set()

    intake.partition.dispatcher.scope.spawn(feed)
    return fed


async def _no_wait(seconds: float) -> None:
    await asyncio.sleep(0)
