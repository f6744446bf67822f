"""The leader task that keeps one pipeline's index current. Nothing in delivery waits for it."""

import asyncio
import logging
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from streamapp import metrics
from streamapp.connections.kafka import Consumer, Kafka
from streamapp.deadletters.service import DeadLetters
from streamapp.errors import StreamappError
from streamapp.redaction import explain
from streamapp.settings.plans import Plan

log = logging.getLogger(__name__)

_POLL = 1.0
_AFTER_FAILURE = 3.0
_CHORES_EVERY = 10.0
_ABANDONED_AFTER = timedelta(seconds=15)
"""A command that is alive sends its redrives within moments of deciding them."""
_LONGEST_RETENTION = 1000 * 365 * 86400.0


class Indexer:
    """Follows a dead-letter topic into the index, and finishes interrupted redrives."""

    def __init__(self, plan: Plan, kafka: Kafka) -> None:
        self._name = plan.name
        self._kafka = kafka
        self._letters = DeadLetters(plan.settings, kafka, [plan])
        self._index = self._letters.indexes[plan.name]
        retention = min(plan.settings.dlq.settled_retention, _LONGEST_RETENTION)
        self._retention = timedelta(seconds=retention)
        self._waiting = False

    async def run(self, stop: asyncio.Event) -> None:
        """Outlasts any failure. May be cancelled at any point."""
        try:
            while not stop.is_set():
                try:
                    await self._follow(stop)
                except Exception as error:
                    self._complain(error)
                    await _pause(stop, _AFTER_FAILURE)
        finally:
            metrics.DEAD_LETTERS_OPEN.remove(self._name)
            await self._letters.close()

    async def _follow(self, stop: asyncio.Event) -> None:
        await self._letters.refresh(self._name)
        chores_due = 0.0
        async with self._kafka.consumer() as consumer:
            while not stop.is_set():
                await self._keep_up(consumer)
                if time.monotonic() >= chores_due:
                    await self._chores(consumer)
                    chores_due = time.monotonic() + _CHORES_EVERY
                if self._waiting:
                    log.info("The dead-letter index of %s is current again", self._name)
                    self._waiting = False
                await _pause(stop, _POLL)

    async def _keep_up(self, consumer: Consumer) -> None:
        if (await self._index.place()).next != await self._index.end(consumer):
            await self._index.catch_up(consumer)
        counts = await self._letters.counts(self._name)
        metrics.DEAD_LETTERS_OPEN.labels(self._name).set(counts[self._name].open)

    async def _chores(self, consumer: Consumer) -> None:
        now = datetime.now(UTC)
        await self._index.catch_up(consumer)
        await self._index.prune(now - self._retention)
        report = await self._letters.finish_redrives(self._name, now - _ABANDONED_AFTER)
        if report.resent:
            log.info("Finished %d interrupted redrives of %s", report.resent, self._name)

    def _complain(self, error: Exception) -> None:
        metrics.DEAD_LETTERS_OPEN.remove(self._name)  # no figure is better than a stale one
        if not self._waiting:
            log.warning(
                "The dead-letter index of %s is waiting, and delivery goes on: %s",
                self._name,
                explain(error),
                exc_info=not isinstance(error, StreamappError),
            )
        self._waiting = True


async def _pause(stop: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(stop.wait(), seconds)
