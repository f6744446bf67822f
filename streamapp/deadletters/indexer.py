"""Keeps the index current for the pipelines that a worker leads. Delivery never waits for it."""

import asyncio
import logging
import math
import time
from datetime import UTC, datetime, timedelta
from weakref import WeakValueDictionary

from streamapp import metrics
from streamapp.connections.kafka import TIMEOUT, Consumer, Kafka
from streamapp.deadletters.index import Index, Standing, standings
from streamapp.deadletters.service import DeadLetters
from streamapp.errors import DependencyDown, SetupError, StreamappError
from streamapp.redaction import explain
from streamapp.settings.model import Settings
from streamapp.settings.plans import Plan

log = logging.getLogger(__name__)

_POLL = 1.0
_AFTER_FAILURE = 3.0
_TURN = 1.0
"""How long one pipeline's backlog may keep the others waiting."""
_IN_TROUBLE_TIMEOUT = 2.0
"""How long a topic that is in trouble may keep the healthy ones waiting."""
_CHORES_EVERY = 10.0
_ABANDONED_AFTER = timedelta(seconds=15)
"""A command that is alive sends its redrives and discards within moments of deciding them."""
_LONGEST_RETENTION = 1000 * 365 * 86400.0


class Indexer:
    """One pipeline's leader task. It enrols the pipeline in the one loop that serves them all."""

    def __init__(self, plan: Plan, kafka: Kafka) -> None:
        self._name = plan.name
        self._loop = _loops.get(kafka) or _loops.setdefault(kafka, _Loop(plan.settings, kafka))
        self._loop.letters.use(plan)

    async def run(self, stop: asyncio.Event) -> None:
        """Outlasts any failure. May be cancelled at any point."""
        self._loop.enrol(self._name)
        try:
            await stop.wait()
        finally:
            await self._loop.withdraw(self._name)


class _TurnIsOver(Exception):
    pass


class _Loop:
    """Follows dead-letter topics into the index, and finishes interrupted actions.

    While nothing happens, a poll is two questions to Kafka and one to PostgreSQL for all of them.
    """

    def __init__(self, settings: Settings, kafka: Kafka) -> None:
        self.letters = DeadLetters(settings, kafka)
        self._kafka = kafka
        self._retention = timedelta(seconds=min(settings.dlq.settled_retention, _LONGEST_RETENTION))
        self._chores_due: dict[str, float] = {}
        """By enrolled pipeline."""
        self._waiting: set[str] = set()
        self._task: asyncio.Task[None] | None = None

    def enrol(self, name: str) -> None:
        self._chores_due[name] = 0.0
        self._task = self._task or asyncio.create_task(self._run())

    async def withdraw(self, name: str) -> None:
        del self._chores_due[name]
        metrics.DEAD_LETTERS_OPEN.remove(name)
        if not self._chores_due and (task := self._task):
            self._task = None
            task.cancel()
            await asyncio.wait([task])

    async def _run(self) -> None:
        try:
            while True:
                try:
                    await self._follow()
                except Exception as error:
                    for name in self._chores_due:
                        self._complain(name, error)
                    await asyncio.sleep(_AFTER_FAILURE)
        finally:
            await self.letters.close()

    async def _follow(self) -> None:
        # Two, since a consumer that is assigned one topic forgets where the others are.
        async with self._kafka.consumer() as watcher, self._kafka.consumer() as reader:
            await self.letters.database.prepare()
            while True:
                if not await self._poll(watcher, reader):
                    await asyncio.sleep(_POLL)
                if not self._waiting.isdisjoint(self._chores_due):
                    await self.letters.database.prepare()  # a table may have vanished

    async def _poll(self, watcher: Consumer, reader: Consumer) -> bool:
        """Return whether a backlog remains."""
        ends = await self._ends(watcher)
        backlog = False
        for index, standing in await standings(self.letters.database, list(ends)):
            try:
                async with self._kafka.as_outage():
                    await self._tend(index.pipeline, standing, ends[index], reader)
            except _TurnIsOver:
                backlog = True
            except Exception as error:
                self._complain(index.pipeline, error)
        return backlog

    async def _ends(self, watcher: Consumer) -> dict[Index, int]:
        """Of the topics that answer. One that is in trouble is asked alone, since a question
        about several fails as a whole."""
        indexes = [self.letters.indexes[name] for name in self._chores_due]
        counts = await self._kafka.partition_counts([index.partition.topic for index in indexes])
        healthy, in_trouble, ends = [], [], {}
        for index in indexes:
            if not counts.get(topic := index.partition.topic):
                trouble = "does not exist" if topic in counts else "is denied or unavailable"
                problem = SetupError(f"the topic {topic} {trouble}: run `streamapp check`")
                self._complain(index.pipeline, problem)
            elif index.pipeline in self._waiting:
                in_trouble.append(index)
            else:
                healthy.append(index)

        async def ask(group: list[Index], patience: float) -> None:
            try:
                async with self._kafka.as_outage(), asyncio.timeout(patience):
                    found = await watcher.end_offsets([index.partition for index in group])
                ends.update({index: found[index.partition] for index in group})
            except DependencyDown as down:
                for index in group:
                    self._complain(index.pipeline, down)

        alone = (ask([it], _IN_TROUBLE_TIMEOUT if healthy else TIMEOUT) for it in in_trouble)
        await asyncio.gather(*alone, *([ask(healthy, TIMEOUT)] if healthy else []))
        return ends

    async def _tend(self, name: str, standing: Standing, end: int, reader: Consumer) -> None:
        index, count, began = self.letters.indexes[name], standing.open, time.monotonic()

        def take_turns(remaining: int) -> None:
            if remaining and time.monotonic() > began + _TURN:
                raise _TurnIsOver

        chores = standing.next and began >= self._chores_due.get(name, math.inf)
        # Also among the chores, since a recreated topic may end at the same offset.
        if standing.next != end or chores:
            await index.catch_up(reader, take_turns)
            count = (await self.letters.counts(name))[name].open
        if chores:
            now = datetime.now(UTC)
            await index.prune(now - self._retention)
            for verb in ("redrive", "discard"):
                report = await self.letters.finish(verb, name, now - _ABANDONED_AFTER)
                if report.resent:
                    log.info("Finished %d interrupted %ss of %s", report.resent, verb, name)
        if name in self._chores_due:  # it may have been withdrawn meanwhile
            if chores:
                self._chores_due[name] = time.monotonic() + _CHORES_EVERY
            metrics.DEAD_LETTERS_OPEN.labels(name).set(count)
            if name in self._waiting:
                log.info("The dead-letter index of %s is current again", name)
                self._waiting.remove(name)

    def _complain(self, name: str, error: Exception) -> None:
        metrics.DEAD_LETTERS_OPEN.remove(name)  # no figure is better than a stale one
        if name not in self._waiting:
            log.warning(
                "The dead-letter index of %s is waiting, and delivery goes on: %s",
                name,
                explain(error),
                exc_info=not isinstance(error, StreamappError),
            )
        self._waiting.add(name)


_loops: WeakValueDictionary[Kafka, _Loop] = WeakValueDictionary()
