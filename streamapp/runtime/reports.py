"""Tells the other workers, the console and commands how this worker is doing."""

import asyncio
import contextlib
import secrets
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from streamapp.cluster.workers import INTERVAL, KEY_PREFIX, LiveWorkers
from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.control import ControlState, ControlTopic
from streamapp.delivery.health import HealthMonitor
from streamapp.errors import DependencyDown
from streamapp.records import JobReport, PipelineReport, WorkerReport
from streamapp.runtime.application import Application
from streamapp.runtime.control import ControlFollower
from streamapp.runtime.pipeline_runner import PipelineRunner

_FORGET = 120.0
"""The silence after which another worker's report is deleted."""
_RATE_SAMPLES = 4
_MOST_LANES = 50
_FAREWELL_TIMEOUT = 1.0


class Reporter:
    """Writes this worker's report to the control topic every few seconds, and after a change."""

    def __init__(
        self, app: Application, runners: Sequence[PipelineRunner], follower: ControlFollower
    ) -> None:
        self.jobs: Callable[[], list[JobReport]] = list
        self._app = app
        self._runners = runners
        self._follower = follower
        self._id = secrets.token_hex(6)
        self._workers = LiveWorkers()
        self._news = asyncio.Event()
        self.reported = asyncio.Event()
        self._samples = deque([self._sample()], maxlen=_RATE_SAMPLES)
        for runner in runners:
            runner.breaker.on_change = runner.on_opened = self.announce

    @property
    def state(self) -> ControlState:
        return self._follower.state

    def announce(self) -> None:
        """Report now."""
        self._news.set()

    def cluster(self) -> list[WorkerReport]:
        """This worker as it is now, which needs no Kafka, and then the others that are alive."""
        if self.reported.is_set():
            self._workers.update(self.state)
        return [
            self.report(),
            *(report for report in self._workers.live() if report.id != self._id),
        ]

    async def run(self) -> None:
        control = ControlTopic(self._app.kafka)
        while True:
            self._news.clear()
            self._workers.update(self.state)
            with contextlib.suppress(DependencyDown):
                await control.write(KEY_PREFIX + self._id, self.report())
                self.reported.set()
                for key in set(self._workers.unchanged_for(_FORGET)) - {KEY_PREFIX + self._id}:
                    await control.write(key, None)
            try:
                await asyncio.wait_for(self._news.wait(), INTERVAL)
            except TimeoutError:
                self._samples.append(self._sample())

    async def withdraw(self) -> None:
        if not self.reported.is_set():
            return
        kafka = Kafka(self._app.settings.kafka)  # the worker's own is closing
        try:
            with contextlib.suppress(DependencyDown, TimeoutError):
                async with asyncio.timeout(_FAREWELL_TIMEOUT):
                    await ControlTopic(kafka).write(KEY_PREFIX + self._id, None)
        finally:
            await kafka.close()

    def _sample(self) -> tuple[float, list[int]]:
        return time.monotonic(), [runner.delivery.finished for runner in self._runners]

    def report(self) -> WorkerReport:
        since, counts = self._samples[0]
        seconds = max(time.monotonic() - since, 1.0)
        return WorkerReport(
            id=self._id,
            host=socket.gethostname(),
            address=self._app.address,
            at=datetime.now(UTC),
            pipelines={
                runner.plan.name: PipelineReport(
                    partitions=sorted(runner.partitions),
                    bridge=bool(runner.bridge and runner.bridge.running),
                    rate=round((runner.delivery.finished - count) / seconds, 2),
                    paused=runner.breaker.paused,
                    busy=runner.breaker.busy,
                    hold=runner.breaker.hold,
                    hold_seconds=round(runner.breaker.hold_age, 1),
                    dependencies={
                        monitor.dependency.name: monitor.problem for monitor in _worst_last(runner)
                    },
                    parked=runner.parked(),
                    paused_lanes=self._paused_lanes(runner),
                )
                for runner, count in zip(self._runners, counts, strict=True)
            },
            jobs=self.jobs(),
        )

    def _paused_lanes(self, runner: PipelineRunner) -> dict[str, bool]:
        lanes = runner.delivery.lanes
        pauses = self.state.paused_lanes(runner.plan.name) if lanes.paused else {}
        latest = sorted(pauses, key=lambda lane: pauses[lane].at)[-_MOST_LANES:]
        return {lane: bool(lanes.running(lane)) for lane in latest}


def _worst_last(runner: PipelineRunner) -> list[HealthMonitor]:
    """A bridge and an output can share a server's name, and then the worse one speaks for it."""
    return sorted(runner.monitors, key=lambda monitor: bool(monitor.problem))
