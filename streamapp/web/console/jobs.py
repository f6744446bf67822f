"""Runs actions in the background, where closing the page cannot interrupt them.

Their progress travels in the worker's report and a stop on the control topic, so behind a load
balancer it does not matter which worker is asked.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.control import ControlTopic
from streamapp.deadletters import ActionReport
from streamapp.errors import StreamappError
from streamapp.records import JobReport, JobStop
from streamapp.redaction import explain
from streamapp.runtime.reports import Reporter
from streamapp.web.console.problems import Problem

log = logging.getLogger(__name__)

Work: TypeAlias = Callable[[Callable[[ActionReport], None]], Coroutine[Any, Any, ActionReport]]

MAX_RUNNING = 8
_MAX_KEPT = 20
_KEPT_FOR = timedelta(minutes=15)
_MAX_REASONS = 10
_TICK = 0.5
_STOP_GRACE = 2.0
"""A job that is asked to stop may finish the entries in hand, so that its count is true."""
_RELAY = 4.0
"""Ample time for news to go from one worker to another."""


class Jobs:
    """This worker's running actions, and a view of the other workers'."""

    def __init__(self, kafka: Kafka, reporter: Reporter) -> None:
        self._control = ControlTopic(kafka)
        self._reporter = reporter
        self._jobs: dict[str, JobReport] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        reporter.jobs = self._own

    def everywhere(self) -> dict[str, JobReport]:
        workers = reversed(self._reporter.cluster())  # our own knowledge is the freshest
        return {job.id: job for worker in workers for job in worker.jobs}

    async def find(self, id: str) -> JobReport | None:
        await _until(lambda: id in self.everywhere())
        return self.everywhere().get(id)

    async def start(self, job: JobReport, work: Work, *, wait: float) -> JobReport:
        """Return when it ends or after ``wait``. A form that is sent twice starts one job."""
        earlier = self.everywhere().get(job.id)
        if earlier and earlier.state in ("running", "done"):
            job = earlier
        elif len(self._running) >= MAX_RUNNING:
            advice = "Nothing was changed. Wait for one to end, or stop one from the overview."
            raise Problem(429, f"This worker is running {MAX_RUNNING} jobs already", advice)
        else:
            self._jobs[job.id] = job
            self._running[job.id] = asyncio.create_task(self._supervise(job, work))
        if task := self._running.get(job.id):
            await asyncio.wait([task], timeout=wait)
        return job

    async def stop(self, id: str, by: str) -> None:
        if task := self._running.get(id):  # our own needs no Kafka
            self._jobs[id].note = f"Stopped by {by}"
            await asyncio.wait([task], timeout=_RELAY)
        elif self._is_running(id):
            await self._control.write(f"stop/{id}", JobStop(by=by))
            await _until(lambda: not self._is_running(id))
            await self._control.write(f"stop/{id}", None)

    async def close(self) -> None:
        for id, task in self._running.items():
            self._jobs[id].note = "Its worker was stopped"
            task.cancel()

    def _is_running(self, id: str) -> bool:
        job = self.everywhere().get(id)
        return job is not None and job.state == "running"

    def _own(self) -> list[JobReport]:
        now = datetime.now(UTC)
        ended = sorted((job.ended, job.id) for job in self._jobs.values() if job.ended)
        for age, (at, id) in enumerate(reversed(ended)):
            if age >= _MAX_KEPT or now - at > _KEPT_FOR:
                del self._jobs[id]
        return list(self._jobs.values())

    async def _supervise(self, job: JobReport, work: Work) -> None:
        def progress(report: ActionReport) -> None:
            _note(job, report)
            if job.note:
                raise asyncio.CancelledError

        task = asyncio.create_task(work(progress))
        try:
            while not (task.done() or job.note):
                self._reporter.announce()
                await asyncio.wait([task], timeout=_TICK)
                if stop := self._reporter.state.read(f"stop/{job.id}", JobStop):
                    job.note = f"Stopped by {stop.by}"
            await asyncio.wait([task], timeout=_STOP_GRACE)
            task.cancel()
            _note(job, await task)
            job.state = "done"
        except asyncio.CancelledError:
            task.cancel()
            job.state = "stopped"
        except Exception as error:
            if not isinstance(error, StreamappError):
                log.exception("A %s from the console failed", job.action)
            job.state, job.note = "failed", explain(error)[:1000]
        job.ended = datetime.now(UTC)
        del self._running[job.id]
        self._reporter.announce()
        if not job.dry_run:
            summary = f"{job.state}, {job.done} of {job.matched}"
            log.info("A %s from the console by %s: %s", job.action, job.by, summary)


def _note(job: JobReport, report: ActionReport) -> None:
    job.matched, job.seen, job.done = report.matched, report.seen, report.done + report.resent
    job.skipped = dict(list(report.skipped.items())[:_MAX_REASONS])


async def _until(condition: Callable[[], bool]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_RELAY):
            while not condition():
                await asyncio.sleep(0.05)
