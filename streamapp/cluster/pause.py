"""Pauses a pipeline or a lane, and hears from the workers that it has stopped."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field

from streamapp.cluster.workers import INTERVAL, KEY_PREFIX, LiveWorkers
from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.control import ControlState, ControlTopic
from streamapp.records import Pause, WorkerReport, pause_key

MAX_REASON = 1000


@dataclass
class Answers:
    """The workers that run the pipeline, by what is known of them."""

    stopped: list[WorkerReport] = field(default_factory=list)
    finishing: list[WorkerReport] = field(default_factory=list)
    """They know of the pause, and a call of the handler has yet to return."""
    unanswered: list[WorkerReport] = field(default_factory=list)
    lost: list[WorkerReport] = field(default_factory=list)
    """Silent for so long that they are taken for dead."""

    def shortfall(self) -> str:
        """Why handling may not have stopped yet. Empty if it has."""
        states = (self.finishing, "is still in the handler"), (self.unanswered, "has not answered")
        return " and ".join(f"{_names(reports)} {state}" for reports, state in states if reports)

    def warning(self) -> str:
        return (
            f"{_names(self.lost)} fell silent and is taken for dead. If it is only frozen, it may "
            "finish the batch in hand when it wakes."
        ) * bool(self.lost)

    def in_words(self) -> str:
        count = len(self.stopped)
        stopped = f"Handling has stopped on {count} worker{'s' * (count != 1)}"
        return stopped if count else "No worker is running it"


def name_of(report: WorkerReport) -> str:
    return f"{report.host} ({report.address})"


def _names(reports: list[WorkerReport]) -> str:
    return "worker " + ", ".join(map(name_of, reports))


async def resume_workers(kafka: Kafka, pipeline: str, order: Pause, lane: str = "") -> ControlState:
    """Returns the state from before."""
    control = ControlTopic(kafka)
    state = await control.read()
    if state.pause_of(pipeline, lane):
        await control.write(pause_key(pipeline, lane), order)
    return state


async def pause_workers(
    kafka: Kafka, pipeline: str, order: Pause, timeout: float, lane: str = ""
) -> Answers:
    """Record the pause, and wait until every live worker is at rest or the time is up."""
    control, confirmations = ControlTopic(kafka), _Confirmations(pipeline, lane, order)
    async with contextlib.aclosing(control.follow()) as changes:
        confirmations.update(await anext(changes))
        await control.write(pause_key(pipeline, lane), order)

        async def listen() -> None:
            async for state in changes:
                confirmations.update(state)

        listening, deadline = asyncio.create_task(listen()), time.monotonic() + timeout
        try:
            while not (confirmations.is_over() or time.monotonic() >= deadline):
                if (await asyncio.wait([listening], timeout=0.05))[0]:
                    listening.result()
        finally:
            listening.cancel()
            await asyncio.wait([listening])
    return confirmations.answers()


class _Confirmations:
    """Works out from the workers' reports which of them have obeyed a pause."""

    def __init__(self, pipeline: str, lane: str, order: Pause) -> None:
        self._pipeline = pipeline
        self._lane = lane
        self._order = order
        self._workers = LiveWorkers()
        self._began = time.monotonic()
        self._state = ControlState()
        self._known: dict[str, WorkerReport] = {}
        self._outdated: list[WorkerReport] | None = None
        """The reports from before the order, which may speak of an earlier pause."""

    def update(self, state: ControlState) -> None:
        self._state = state
        self._workers.update(state)
        self._known.update((report.id, report) for report in self._live())
        if self._outdated is None and state.pause_of(self._pipeline, self._lane) == self._order:
            self._outdated = self._live()

    def is_over(self) -> bool:
        # A report that looks stale may only have a wrong clock, and then another will follow.
        doubt = len(self._workers.live()) < len(self._workers)
        if self._outdated is None or (doubt and time.monotonic() - self._began < INTERVAL + 1):
            return False
        answers = self.answers()
        return not (answers.finishing or answers.unanswered)

    def answers(self) -> Answers:
        answers, live = Answers(), self._live()
        for report in live:
            state = report.pipelines[self._pipeline]
            paused = self._lane in state.paused_lanes if self._lane else state.paused
            busy = state.paused_lanes.get(self._lane, state.busy)
            if self._outdated is None or report in self._outdated or not paused:
                answers.unanswered.append(report)
            else:
                (answers.finishing if busy else answers.stopped).append(report)
        # One that has shut down has withdrawn its report.
        silent = [
            report for report in self._known.values() if KEY_PREFIX + report.id in self._state
        ]
        answers.lost = [report for report in silent if report not in live]
        return answers

    def _live(self) -> list[WorkerReport]:
        return [report for report in self._workers.live() if self._pipeline in report.pipelines]
