"""Tells the other workers, the console and commands how this worker is doing."""

import asyncio
import contextlib
import math
import secrets
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from streamapp import clock
from streamapp.bridges.base import Bridge
from streamapp.cluster.outages import earliest
from streamapp.cluster.workers import INTERVAL, KEY_PREFIX, STALE, LiveWorkers, Member
from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.control import ControlState, ControlTopic
from streamapp.delivery.health import HealthMonitor
from streamapp.errors import DependencyDown
from streamapp.records import Downtime, JobReport, PipelineReport, SourceBacklog, WorkerReport
from streamapp.runtime.application import Application
from streamapp.runtime.control import ControlFollower
from streamapp.runtime.pipeline_runner import PipelineRunner
from streamapp.settings.bounds import moment

_FORGET = 600.0
"""How long a lost worker is shown, before its report is deleted."""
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
        self._lost: set[str] = set()
        self._in_touch = (0.0, -math.inf)
        """When the current run of confirmed reports began, and when the last one was."""
        self._started = time.monotonic()
        self._changes: dict[HealthMonitor, tuple[float, datetime]] = {}
        self._inherited: dict[HealthMonitor, Downtime] = {}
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

    def members(self) -> list[Member]:
        """This worker first. Another's silence counts only while this one can be heard itself."""
        own, members = self.cluster()[0], []
        for member in self._workers.members():
            if member.report.id in self._lost and member.state == "lost":
                members.append(member)
            elif member.report.id != self._id:
                heard = member.state == "live" and self.hears
                members.append(member if heard else replace(member, state="unheard"))
        return [Member(own, moment(clock.now()), "live"), *members]

    @property
    def hears(self) -> bool:
        """Whether news of the other workers can arrive."""
        kafka_is_down = all(runner.kafka_monitor.problem for runner in self._runners)
        return not kafka_is_down and time.monotonic() - self._in_touch[1] < STALE

    async def run(self) -> None:
        control = ControlTopic(self._app.kafka)
        while True:
            self._news.clear()
            self._workers.update(self.state)
            with contextlib.suppress(DependencyDown):
                await control.write(KEY_PREFIX + self._id, self.report())
                self.reported.set()
                for key in self._note_losses():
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

    def _note_losses(self) -> set[str]:
        """After each confirmed report. Returns the keys of the reports that are to be deleted."""
        now, (began, last) = time.monotonic(), self._in_touch
        began = began if now - last < STALE - INTERVAL else now
        self._in_touch = began, now
        silent = {each.report.id for each in self._workers.members() if each.state == "lost"}
        self._lost = silent if now - began >= STALE else silent & self._lost
        lost = {KEY_PREFIX + id for id in self._lost - {self._id}}
        return lost.intersection(self._workers.unchanged_for(_FORGET))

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
                    down=[
                        self._downtime(runner, monitor)
                        for monitor in runner.monitors
                        if monitor.problem and monitor.checked.is_set()
                    ],
                    holds=runner.plan.options.hold_on_outage,
                    source_backlog=_source_backlog(runner),
                )
                for runner, count in zip(self._runners, counts, strict=True)
            },
            jobs=self.jobs(),
        )

    def _downtime(self, runner: PipelineRunner, monitor: HealthMonitor) -> Downtime:
        """An outage from before this worker's start keeps the time that the others give it."""
        if self._changes.get(monitor, (None,))[0] != monitor.since:  # once, or it would jitter
            ago = time.monotonic() - monitor.since
            self._changes[monitor] = monitor.since, moment(clock.now() - ago)
        _, since = self._changes[monitor]
        witnessed, dependency = monitor.since > self._started, monitor.dependency
        down = Downtime(dependency.name, "need", monitor.problem or "", since, witnessed)
        if monitor is runner.kafka_monitor:
            down.role = "kafka"
        elif isinstance(dependency, Bridge):
            down.role = "source"
        if witnessed:
            return down
        reports = [worker.pipelines.get(runner.plan.name) for worker in self._workers.live()]
        theirs = [
            other
            for report in filter(None, reports)
            for other in report.down or ()
            if (other.server, other.role) == (down.server, down.role)
        ]
        first = self._inherited[monitor] = earliest([self._inherited.get(monitor, down), *theirs])
        down.since, down.exact = first.since, first.exact
        return down

    def _paused_lanes(self, runner: PipelineRunner) -> dict[str, bool]:
        lanes = runner.delivery.lanes
        pauses = self.state.paused_lanes(runner.plan.name) if lanes.paused else {}
        latest = sorted(pauses, key=lambda lane: pauses[lane].at)[-_MOST_LANES:]
        return {lane: bool(lanes.running(lane)) for lane in latest}


def _source_backlog(runner: PipelineRunner) -> SourceBacklog | None:
    for monitor in runner.monitors:
        if isinstance(monitor.dependency, Bridge) and not monitor.problem:
            return monitor.dependency.backlog
    return None


def _worst_last(runner: PipelineRunner) -> list[HealthMonitor]:
    """A bridge and an output can share a server's name, and then the worse one speaks for it."""
    return sorted(runner.monitors, key=lambda monitor: bool(monitor.problem))
