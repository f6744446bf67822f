"""Runs a pipeline through the real delivery code, with no server and no waiting.

harness = Harness(orders)
assert await harness.send({"id": 1}) == ["retry", "done"]
assert await harness.send({"id": 1}) == ["duplicate"]
"""

import asyncio
import contextlib
import copy
import dataclasses
import os
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import msgspec

from streamapp import records
from streamapp.connections.postgres import Postgres
from streamapp.delivery.batch import PartitionDelivery
from streamapp.delivery.breaker import CircuitBreaker
from streamapp.delivery.context import Delivery, Timing
from streamapp.delivery.crashes import CrashJournal
from streamapp.delivery.decode import early_parts, partition_key
from streamapp.delivery.dispatch import Dispatcher
from streamapp.delivery.intake import Intake
from streamapp.delivery.memory import InMemoryInbox, InMemoryKafka
from streamapp.delivery.rebalance import RevocationScope
from streamapp.dependency import ensure
from streamapp.errors import SetupError
from streamapp.message import Outcome, Status
from streamapp.output import Output, Send, intercept
from streamapp.pipeline import Pipeline
from streamapp.records import DeadLetter, Envelope, LocalRecord
from streamapp.settings.load import validate
from streamapp.settings.model import PostgresSettings, Settings
from streamapp.settings.pipeline import PipelineSettings
from streamapp.settings.plans import make_plan
from streamapp.text import json_values, read_text

__all__ = ["Harness"]

# Outcomes come a batch at a time, and a held lane is probed only by `try_now`.
_TIMING = Timing(linger=2.0, first_probe=1e9)
_LONGEST_HOLD = 20.0


class Sent(NamedTuple):
    """A message that an output would have sent."""

    output: Output
    body: bytes
    key: str | None
    headers: Mapping[str, str]

    @property
    def json(self) -> Any:
        return msgspec.json.decode(self.body)


class Harness:
    """Keyword arguments are the pipeline's settings, such as ``retry={"max_deliver": 3}``.

    With ``database``, a PostgreSQL URL, the pipeline's `Postgres` uses and migrates that database.
    Other dependencies are neither connected nor checked, and what outputs send is only recorded.
    Each method returns the statuses that it led to, in order, once every retry has run.
    """

    def __init__(self, pipeline: Pipeline, *, database: str | None = None, **settings: Any) -> None:
        self.sent: list[Sent] = []
        self.outcomes: list[Outcome] = []
        self.dead_letters: list[DeadLetter] = []
        self.delays: list[float] = []
        """The seconds that each retry would have waited."""
        self._observer = pipeline._steps.observe
        observed = copy.copy(pipeline)
        observed._steps = dataclasses.replace(pipeline._steps, observe=self._observe)
        # A prefix of its own keeps apart the inbox rows of tests that share a database.
        kafka = {"partitions": 1, "prefix": f"test-{secrets.token_hex(6)}"}
        worker = validate(Settings, {"kafka": kafka, "postgres": database and {"url": database}})
        plan = make_plan(observed, validate(PipelineSettings, settings), worker)
        self._databases = [
            need for need in pipeline.needs if database and isinstance(need, Postgres)
        ]
        for need in self._databases:
            need.configure(worker, plan.name)
            need._adopt(cast(PostgresSettings, worker.postgres))  # even one with a URL of its own
        if plan.inbox and not database:
            plan = dataclasses.replace(plan, inbox=InMemoryInbox())
        self._plan, self._pipeline = plan, plan.pipeline
        self._kafka = InMemoryKafka(plan.topics, self.dead_letters, self._apply_pauses)
        breaker = CircuitBreaker(plan, [], self._no_wait)
        self._delivery = Delivery(plan, self._kafka, breaker, CrashJournal(), _TIMING)
        self._input: list[LocalRecord] = []
        self._unread: list[LocalRecord] = []
        self._engine_errors: list[Exception] = []
        self._advanced = 0.0
        """When a run began, or last had an outcome."""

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

    async def __aenter__(self) -> Self:
        """Migrates the database at once, so that a test can fill it first."""
        await self._migrate()
        return self

    async def __aexit__(self, *raised: object) -> None:
        for need in self._databases:
            await need.close()

    async def send(
        self,
        *bodies: object,
        headers: Mapping[str, str] = {},
        subject: str = "",
        key: str | bytes | None = None,
        tombstone: bool = False,
    ) -> list[Status]:
        """Deliver one batch. A body is bytes, text, or anything else as JSON."""
        for body in bodies or [b""] * tombstone:
            envelope = Envelope(
                records.VERSION,
                f"test:{len(self._input) + 1}",
                time.time(),
                subject,
                headers=dict(headers),
                source_key=None if key is None else records.as_bytes(key),
                tombstone=tombstone,
            )
            self._append(envelope, records.as_bytes(body))
        return await self._run()

    async def send_exported(self, path: str | os.PathLike[str]) -> list[Status]:
        """Deliver the dead letters in a file from ``streamapp dlq export``, as they first came."""
        text = read_text(Path(path))
        try:
            letters = [
                msgspec.json.decode(value, type=DeadLetter)
                for values, _ in json_values(text)
                for value in values
            ]
        except (ValueError, RecursionError) as error:
            raise SetupError(f"{path} is no export of dead letters: {error}") from None
        if not letters:
            raise SetupError(f"{path} holds no dead letter")
        for letter in letters:
            first = msgspec.structs.replace(letter.redriven(), redrive=0, repairs="")
            self._append(first, letter.exact_body())
        return await self._run()

    async def replay(self) -> list[Status]:
        """Read everything sent so far again, as after an offset reset."""
        self._unread = list(self._input)
        return await self._run()

    async def redrive(
        self, entry: DeadLetter, *, body: object = None, force: bool = False
    ) -> list[Status]:
        """Send a dead letter back, perhaps with a new body."""
        if body is not None and entry.kind == "unsent":
            raise SetupError(records.UNSENT)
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
        for own, part in early_parts(self._pipeline, envelope, body):
            key, topic = partition_key(self._pipeline, own, part), self._plan.topics.input
            self._input.append(LocalRecord(key, part, own.as_headers(), topic, 0, len(self._input)))
            self._unread.append(self._input[-1])

    async def _run(self) -> list[Status]:
        """As one assignment of a worker, so that no task outlives the call."""
        await self._migrate()
        self._advanced = time.monotonic()
        self._engine_errors.clear()
        start, kafka = len(self.outcomes), self._kafka
        recording = intercept.set(self._record)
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
            intercept.reset(recording)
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

    async def _no_wait(self, seconds: float) -> None:
        hold = self._delivery.breaker.hold
        if hold and not self._engine_errors and time.monotonic() > self._advanced + _LONGEST_HOLD:
            self._engine_errors.append(SetupError(f"a worker would stay on hold: {hold}"))
        await asyncio.sleep(0)

    async def _migrate(self) -> None:
        for need in self._databases:
            await ensure(need.name, need.survey)

    def _record(self, output: Output, send: Send) -> None:
        key = None if send.key is None else records.as_text(send.key)
        self.sent.append(Sent(output, send.body, key, send.headers))

    def _apply_pauses(self) -> None:
        self._delivery.breaker.paused = "" in self._kafka.pauses
        self._delivery.lanes.paused = self._kafka.pauses.keys() - {""}

    async def _observe(self, outcomes: Sequence[Outcome]) -> None:
        self.outcomes += outcomes
        self._advanced = time.monotonic()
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
