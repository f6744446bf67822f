"""What every bridge does, and the way into Kafka that they share."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import msgspec

from streamapp import metrics
from streamapp.connections.kafka import Kafka, PartlyWritten, overflow
from streamapp.delivery.crashes import CrashJournal
from streamapp.delivery.decode import TURN, early_parts, partition_key
from streamapp.delivery.ports import until_confirmed
from streamapp.dependency import Dependency
from streamapp.errors import DependencyDown
from streamapp.records import MAX_BODY, MAX_NAME, Envelope, Outgoing, SourceBacklog, partition_for
from streamapp.settings.plans import Plan

log = logging.getLogger(__name__)

Arrival: TypeAlias = tuple[Envelope, bytes]
_Writer: TypeAlias = Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]]

_PREVIEW = 1000


class Label(msgspec.Struct, frozen=True):
    """What a sender says about its messages, besides their bodies."""

    subject: str = ""
    key: bytes | None = None
    headers: dict[str, str] = {}


UNLABELLED = Label()


class InputProducer:
    """Writes messages to a pipeline's input topic, each to the partition of its key."""

    def __init__(self, plan: Plan, kafka: Kafka, journal: CrashJournal | None = None) -> None:
        self._plan = plan
        self._topics = plan.topics
        self._kafka = kafka
        self._journal = journal or CrashJournal()
        self._waiting = False
        self._bridged = metrics.BRIDGED.labels(plan.name)

    async def write(self, arrivals: Sequence[Arrival]) -> None:
        """Return once Kafka has confirmed every message, waiting through an outage until then."""
        await self._write(arrivals, self._until_confirmed)
        self._waiting = False

    async def write_once(self, arrivals: Sequence[Arrival]) -> None:
        """Like `write`, but raises `DependencyDown` rather than wait."""
        await self._write(arrivals, lambda write: write())

    def key_of(self, envelope: Envelope, body: bytes) -> bytes:
        """Runs the pipeline's code, unless this body has crashed the worker there before."""
        safe = self._journal.begin_keying(body)
        key = (
            partition_key(self._plan.pipeline, envelope, body) if safe else envelope.origin.encode()
        )
        self._journal.end_keying()
        return key

    async def _write(self, arrivals: Sequence[Arrival], writer: _Writer) -> None:
        count, partitions = (
            self._plan.settings.kafka.partitions,
            defaultdict[int, list[Outgoing]](list),
        )
        pause = time.monotonic() + TURN
        for envelope, body in self._records(arrivals):
            if len(body) > MAX_BODY:
                kept = await writer(
                    partial(overflow.keep, self._kafka, self._topics.overflow, body)
                )
                # Under strict ordering it has to block its key, so the whole of it is read.
                key = self.key_of(envelope, body if self._plan.parks else body[:_PREVIEW])
                envelope, body = msgspec.structs.replace(envelope, overflow=kept), body[:_PREVIEW]
            else:
                key = self.key_of(envelope, body)
            partitions[partition_for(key, count)].append((key, body, envelope.as_headers()))
            if time.monotonic() > pause:  # a slow decoder must not starve the heartbeats
                await asyncio.sleep(0)
                pause = time.monotonic() + TURN
        writes = [writer(partial(self._append, *part)) for part in partitions.items()]
        for result in await asyncio.gather(*writes, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
        self._bridged.inc(len(arrivals))

    def _records(self, arrivals: Sequence[Arrival]) -> Iterator[Arrival]:
        pipeline = self._plan.pipeline
        for envelope, body in arrivals:
            # A sender chooses these two, and must not be able to make the record too large.
            if len(envelope.transport_id) > MAX_NAME or len(envelope.subject) > MAX_NAME:
                envelope.transport_id = envelope.transport_id[:MAX_NAME]
                envelope.subject = envelope.subject[:MAX_NAME]
            if pipeline.split and pipeline.split_early:
                safe = self._journal.begin_keying(body)
                parts = early_parts(pipeline, envelope, body) if safe else [(envelope, body)]
                self._journal.end_keying()
                yield from parts
            else:
                yield envelope, body

    async def _append(self, partition: int, unconfirmed: list[Outgoing]) -> None:
        try:
            await self._kafka.write(self._topics.input, partition, unconfirmed)
        except PartlyWritten as failure:
            del unconfirmed[: failure.confirmed]  # the next attempt goes on from here
            raise

    async def _until_confirmed(self, write: Callable[[], Awaitable[Any]]) -> Any:
        return await until_confirmed(write, self._wait)

    async def _wait(self, down: DependencyDown) -> None:
        if not self._waiting:
            log.warning("The %s bridge is waiting: %s", self._plan.name, down)
        self._waiting = True
        await asyncio.sleep(1)


class Bridge(Dependency):
    """A source broker. `check` and `survey` work whether or not the bridge is running."""

    exclusive = True
    """One worker at a time runs it, so that the source's order is kept."""
    publishes = False
    """It has a `send`. For other sources, ``streamapp send`` writes to the input topic."""
    subject = ""
    """What such a message then has as its subject, unless it is given one."""
    backlog: SourceBacklog | None = None
    """As the last `check` that passed found it, where the source can tell."""

    def standing_by(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Surrounds `run`, and the wait for the topics before it."""
        return contextlib.nullcontext()

    async def run(self, producer: InputProducer, stop: asyncio.Event) -> None:
        """Copy messages, and acknowledge each only after `InputProducer.write` has returned.

        Outlasts any outage. Once ``stop`` is set it finishes what it has taken and returns; it is
        cancelled if that takes too long. It may be run again afterwards.
        """
        raise NotImplementedError

    async def send(self, bodies: Sequence[bytes], label: Label = UNLABELLED) -> None:
        """Publish to the source as a producer would, and wait for the broker's confirmation."""
        raise NotImplementedError

    def copy_dead_letters(self, entries: Sequence[bytes]) -> None:
        """Offer a further copy of dead letters that Kafka has confirmed. Never waits or raises."""
