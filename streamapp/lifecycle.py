"""The order in which a worker starts and stops."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

from streamapp.connections.kafka.control import ControlState
from streamapp.delivery.crashes import CrashJournal
from streamapp.pruning import InboxPruner
from streamapp.runtime import gc_tuning, watchdog
from streamapp.runtime.application import Application
from streamapp.runtime.assignment import Assignment
from streamapp.runtime.bookmarks import Bookmarks
from streamapp.runtime.control import ControlFollower
from streamapp.runtime.expiry import Expiry
from streamapp.runtime.pipeline_runner import PipelineRunner
from streamapp.runtime.reports import Reporter
from streamapp.web.console.context import Console

_Job: TypeAlias = Callable[[], Coroutine[Any, Any, object]]

_CLOSE_TIMEOUT = 3.0


@dataclass
class Lifecycle:
    """Starts a worker's parts in order, and stops them. Faust serves the pages throughout."""

    app: Application
    runners: Sequence[PipelineRunner]
    journal: CrashJournal
    control: ControlFollower
    reporter: Reporter
    console: Console
    flush_spans: _Job | None
    _background: list[asyncio.Task[None]] = field(default_factory=list)

    async def start(self) -> None:
        """Runs until it is cancelled, which may be at any step."""
        app = self.app
        # 1. Claim a data folder, learn what the last process died of, and guard this one.
        self.journal.open(app.data_dir)
        longest_call = max(runner.plan.options.timeout for runner in self.runners)
        watchdog.watch_loop(app.loop, max(app.settings.kafka.session_timeout, longest_call + 5))
        self._spawn(gc_tuning.collect)
        # 2. Provision and check each dependency. Leader tasks wait for their turn.
        for runner in self.runners:
            self._spawn(*(monitor.run for monitor in runner.monitors))
            self._spawn(*(task.run for task in runner.leader_tasks))
            self._spawn(runner.exit_when_stuck, runner.tables.sweep_daily)
            if runner.plan.inbox:
                self._spawn(InboxPruner(runner, app.kafka).run)
        # 3. Wait for the topics, but for no other server: one that is down only holds its pipeline.
        for runner in self.runners:
            await runner.kafka_monitor.provisioned.wait()
        self._spawn(self._warn_of_keys)
        # 4. Learn what is paused, so that no message of a paused pipeline is handled.
        self._spawn(partial(self.control.run, self.on_control))
        await self.control.caught_up.wait()
        # 5. Report for the first time, so that a pause from now on waits for this worker too.
        self._spawn(self.reporter.run)
        await self.reporter.reported.wait()
        # 6. Join the consumer group.
        topics = [runner.plan.topics for runner in self.runners]
        await app.batches.run(self, Bookmarks(app.kafka, topics, lambda: self.control.state))

    async def stop(self) -> None:
        app, runners = self.app, self.runners
        # 1. Start no new batch. Those in flight get the grace period.
        app.batches.revoke(app.grace)
        # 2. End bridges while we still own their partitions, so that no successor overtakes them.
        tasks = [task.finish for runner in runners for task in runner.leader_tasks]
        await _together([*tasks, self.console.jobs.close])
        # 3. Commit, and leave the group.
        await app.batches.leave(app.grace)
        # 4. Stop the background work, and close everything.
        for task in self._background:
            task.cancel()
        closing: list[_Job] = [self.reporter.withdraw, self.console.close, app.kafka.close]
        closing += [monitor.dependency.close for runner in runners for monitor in runner.monitors]
        closing += [runner.tables.close for runner in runners]
        closing += [self.flush_spans] if self.flush_spans else []
        await _together(closing, timeout=_CLOSE_TIMEOUT)

    def on_assigned(self, assignment: Assignment) -> None:
        for runner in self.runners:
            runner.on_assigned(assignment)
        self.reporter.announce()

    def on_control(self, state: ControlState) -> None:
        for runner in self.runners:
            runner.on_control(state)

    def on_expired(self, expiry: Expiry) -> None:
        for runner in self.runners:
            runner.on_expired(expiry)

    async def _warn_of_keys(self) -> None:
        for runner in self.runners:  # one at a time, so that memory holds one sample
            await runner.warn_of_keys()

    def _spawn(self, *jobs: _Job) -> None:
        self._background += map(self.app.spawn, jobs)


async def _together(jobs: Iterable[_Job], timeout: float | None = None) -> None:
    await asyncio.wait([asyncio.create_task(job()) for job in jobs], timeout=timeout)
