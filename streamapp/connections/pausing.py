"""Pauses and resumes a pipeline, and hears from the workers that it has stopped."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field

from streamapp.connections.control import Control, Facts
from streamapp.connections.kafka import Kafka
from streamapp.connections.workers import INTERVAL, KEY_PREFIX, Roll
from streamapp.records import Pause, WorkerReport


@dataclass
class Answers:
    """The workers that run the pipeline, by what is known of them."""

    stopped: list[WorkerReport] = field(default_factory=list)
    finishing: list[WorkerReport] = field(default_factory=list)
    """They know of the pause, and a call of the handler has yet to return."""
    unanswered: list[WorkerReport] = field(default_factory=list)
    lost: list[WorkerReport] = field(default_factory=list)
    """Silent for so long that they are taken for dead."""


def key_of(pipeline: str) -> str:
    return f"pause/{pipeline}"


async def pause(kafka: Kafka, pipeline: str, order: Pause, timeout: float) -> Answers:
    """Record the pause, and wait until every live worker is at rest or the time is up."""
    control, call = Control(kafka), _RollCall(pipeline, order)
    async with contextlib.aclosing(control.follow()) as changes:
        call.update(await anext(changes))
        await control.write(key_of(pipeline), order)

        async def listen() -> None:
            async for facts in changes:
                call.update(facts)

        listening, deadline = asyncio.create_task(listen()), time.monotonic() + timeout
        try:
            while not (call.is_over() or time.monotonic() >= deadline):
                if (await asyncio.wait([listening], timeout=0.05))[0]:
                    listening.result()
        finally:
            listening.cancel()
            await asyncio.wait([listening])
    return call.answers()


class _RollCall:
    def __init__(self, pipeline: str, order: Pause) -> None:
        self._pipeline = pipeline
        self._order = order
        self._roll = Roll()
        self._began = time.monotonic()
        self._facts = Facts()
        self._known: dict[str, WorkerReport] = {}
        self._outdated: list[WorkerReport] | None = None
        """The reports from before the order, which may speak of an earlier pause."""

    def update(self, facts: Facts) -> None:
        self._facts = facts
        self._roll.update(facts)
        self._known.update((it.id, it) for it in self._live())
        if self._outdated is None and facts.read(key_of(self._pipeline), Pause) == self._order:
            self._outdated = self._live()

    def is_over(self) -> bool:
        # A report that looks stale may only have a wrong clock, and then another will follow.
        doubt = len(self._roll.live()) < len(self._roll)
        if self._outdated is None or (doubt and time.monotonic() - self._began < INTERVAL + 1):
            return False
        answers = self.answers()
        return not (answers.finishing or answers.unanswered)

    def answers(self) -> Answers:
        answers, live = Answers(), self._live()
        for report in live:
            state = report.pipelines[self._pipeline]
            if self._outdated is None or report in self._outdated or not state.paused:
                answers.unanswered.append(report)
            else:
                (answers.finishing if state.busy else answers.stopped).append(report)
        # One that has shut down has withdrawn its report.
        silent = [it for it in self._known.values() if KEY_PREFIX + it.id in self._facts]
        answers.lost = [it for it in silent if it not in live]
        return answers

    def _live(self) -> list[WorkerReport]:
        return [report for report in self._roll.live() if self._pipeline in report.pipelines]
