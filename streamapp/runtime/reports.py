"""Tells the other workers, the console and commands how this worker is doing."""

import asyncio
import contextlib
import secrets
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from streamapp.connections.control import Control, Facts
from streamapp.connections.kafka import Kafka
from streamapp.connections.workers import INTERVAL, KEY_PREFIX, Roll
from streamapp.delivery.health import Watch
from streamapp.errors import DependencyDown
from streamapp.records import JobReport, PipelineReport, WorkerReport
from streamapp.runtime.application import Application
from streamapp.runtime.control import ControlFollower
from streamapp.runtime.station import Station

_FORGET = 120.0
"""The silence after which another worker's report is deleted."""
_RATE_SAMPLES = 4
_FAREWELL_TIMEOUT = 1.0


class Reporter:
    """The worker joins the group only once it has reported, so a pause cannot overlook it."""

    def __init__(
        self, app: Application, stations: Sequence[Station], follower: ControlFollower
    ) -> None:
        self.jobs: Callable[[], list[JobReport]] = list
        self._app = app
        self._stations = stations
        self._follower = follower
        self._id = secrets.token_hex(6)
        self._roll = Roll()
        self._news = asyncio.Event()
        self._reported = asyncio.Event()
        self._samples = deque([self._sample()], maxlen=_RATE_SAMPLES)
        self._facts_known = list(app.before_joining)
        for station in stations:
            station.gate.on_change = self.announce
        app.batches.on_assigned.append(lambda _: self.announce())
        app.jobs.append(self._beat)
        app.before_joining.append(self._reported.wait)
        app.after_leaving.append(self._withdraw)

    @property
    def facts(self) -> Facts:
        return self._follower.facts

    def announce(self) -> None:
        """Report now."""
        self._news.set()

    def cluster(self) -> list[WorkerReport]:
        """This worker as it is now, which needs no Kafka, and then the others that are alive."""
        if self._reported.is_set():
            self._roll.update(self.facts)
        return [self.report(), *(it for it in self._roll.live() if it.id != self._id)]

    async def _beat(self) -> None:
        for ready in self._facts_known:
            await ready()
        control = Control(self._app.kafka)
        while True:
            self._news.clear()
            self._roll.update(self.facts)
            with contextlib.suppress(DependencyDown):
                await control.write(KEY_PREFIX + self._id, self.report())
                self._reported.set()
                for key in set(self._roll.unchanged_for(_FORGET)) - {KEY_PREFIX + self._id}:
                    await control.write(key, None)
            try:
                await asyncio.wait_for(self._news.wait(), INTERVAL)
            except TimeoutError:
                self._samples.append(self._sample())

    async def _withdraw(self) -> None:
        if not self._reported.is_set():
            return
        kafka = Kafka(self._app.settings.kafka)  # the worker's own is closing
        try:
            with contextlib.suppress(DependencyDown, TimeoutError):
                async with asyncio.timeout(_FAREWELL_TIMEOUT):
                    await Control(kafka).write(KEY_PREFIX + self._id, None)
        finally:
            await kafka.close()

    def _sample(self) -> tuple[float, list[int]]:
        return time.monotonic(), [station.delivery.finished for station in self._stations]

    def report(self) -> WorkerReport:
        since, counts = self._samples[0]
        seconds = max(time.monotonic() - since, 1.0)
        return WorkerReport(
            id=self._id,
            host=socket.gethostname(),
            address=self._app.address,
            at=datetime.now(UTC),
            pipelines={
                station.plan.name: PipelineReport(
                    partitions=sorted(station.partitions),
                    bridge=station.bridging,
                    rate=round((station.delivery.finished - count) / seconds, 2),
                    paused=station.gate.paused,
                    busy=station.gate.busy,
                    hold=station.gate.hold,
                    hold_seconds=round(station.gate.hold_age, 1),
                    dependencies={it.dependency.name: it.problem for it in _worst_last(station)},
                )
                for station, count in zip(self._stations, counts, strict=True)
            },
            jobs=self.jobs(),
        )


def _worst_last(station: Station) -> list[Watch]:
    """A bridge and an output can share a server's name, and then the worse one speaks for it."""
    return sorted(station.watches, key=lambda watch: bool(watch.problem))
