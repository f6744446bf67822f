"""A worker's side: answers each fresh question once, for the partitions that it owns."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from streamapp import clock
from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.control import ControlTopic
from streamapp.delivery.intake import Intake
from streamapp.delivery.rebalance import Revoked
from streamapp.errors import DependencyDown, SetupError, StreamappError
from streamapp.records import MAX_ERROR, VERSION, Answer, Question, as_text
from streamapp.redaction import explain
from streamapp.runtime.control import ControlFollower
from streamapp.runtime.pipeline_runner import PipelineRunner
from streamapp.waiting.acting import Acting
from streamapp.waiting.exchange import FORGET, FRESH, HEARTBEAT, QUESTIONS, answer_key, question_key
from streamapp.waiting.listing import SCAN_SECONDS, list_waiting
from streamapp.waiting.retries import RetryScan

log = logging.getLogger(__name__)

_MOST_QUESTIONS = 4
"""For one pipeline at a time. Another waits for its turn, while it is fresh."""
_SCANS = 4
"""The partitions that one question works on at a time, each with a Kafka client."""


class Answerer:
    """Its work on a partition ends with the assignment, or when the question is withdrawn."""

    def __init__(
        self, kafka: Kafka, runners: Sequence[PipelineRunner], follower: ControlFollower
    ) -> None:
        self._kafka = kafka
        self._control = ControlTopic(kafka)
        self._runners = {runner.plan.name: runner for runner in runners}
        self._follower = follower
        self._begun: dict[str, _Begun] = {}

    def look(self) -> None:
        """Call it whenever the control topic has changed."""
        state = self._follower.state
        self._begun = {key: begun for key, begun in self._begun.items() if key in state}
        for key in state:
            if key.startswith(QUESTIONS) and self._is_fresh(key):
                question = state.read(key, Question)
                if question and question.v == VERSION and question.pipeline in self._runners:
                    self._begin(key, question, self._runners[question.pipeline])

    async def tidy(self) -> None:
        """Delete, for ever, the questions and answers that a killed command has left."""
        while True:
            state, latest = self._follower.state, dict[str | None, float]()
            for key, written in state.written.items():
                latest[question_key(key)] = max(written, latest.get(question_key(key), 0))
            old = {
                question
                for question, at in latest.items()
                if question and clock.now() - at > FORGET
            }
            if keys := [key for key in state if question_key(key) in old]:
                with contextlib.suppress(DependencyDown):
                    await self._control.write_all(dict.fromkeys(keys))
            await asyncio.sleep(FORGET / 4)

    def _is_fresh(self, key: str) -> bool:
        return abs(clock.now() - self._follower.state.written.get(key, 0)) < FRESH

    def _begin(self, key: str, question: Question, runner: PipelineRunner) -> None:
        busy = [begun for begun in self._begun.values() if begun.running and begun.runner is runner]
        if key not in self._begun and len(busy) >= _MOST_QUESTIONS:
            return
        begun = self._begun.setdefault(key, _Begun(runner))
        if question.verb != "list":  # a partition's turn may come minutes later
            question = replace(question, before=min(begun.came, question.before or begun.came))
        for number, intake in runner.intakes.items():
            scope = intake.partition.dispatcher.scope
            # An answer is also a claim, so that a partition's next owner does not act again.
            claimed = number in begun.partitions or answer_key(key, number) in self._follower.state
            if not (claimed or scope.revoked):
                begun.partitions.add(number)
                begun.running += 1
                scope.spawn(partial(self._serve, key, question, intake, begun))

    async def _serve(self, key: str, question: Question, intake: Intake, begun: "_Begun") -> None:
        number, answer = intake.partition.table.partition, Answer()

        async def tell() -> None:
            if key in self._follower.state:
                answer.beat += 1
                await self._control.write(answer_key(key, number), answer)

        try:
            if question.verb != "list":
                await tell()
                if not self._is_fresh(key):
                    return
            work = asyncio.create_task(self._work(question, intake, begun, answer))
            try:
                while not (await asyncio.wait([work], timeout=HEARTBEAT))[0]:
                    if key not in self._follower.state:
                        return
                    await tell()
                work.result()
            finally:
                work.cancel()
                _record(question, number, answer)
            answer.final = True
            await tell()
        except DependencyDown as down:
            log.warning("Cannot answer `streamapp waiting`: %s", down)
        finally:
            begun.running -= 1

    async def _work(
        self, question: Question, intake: Intake, begun: "_Begun", answer: Answer
    ) -> None:
        partition = intake.partition
        try:
            async with (
                partition.dispatcher.scope.waiting(),
                begun.scans,
                self._kafka.consumer() as consumer,
            ):
                scan = RetryScan(partition, consumer, begun.runner.positions)
                await scan.begin()
                if question.verb == "list":
                    await list_waiting(partition, scan, question, answer, begun.at + SCAN_SECONDS)
                else:
                    await Acting(intake, question, answer).run(scan)
        except Revoked:
            answer.problem = "a rebalance or a shutdown interrupted it: run this again"
        except SetupError:
            raise
        except Exception as error:  # an operator's question must not stop delivery
            answer.problem = explain(error)[:MAX_ERROR]
            if not isinstance(error, StreamappError):
                log.exception("Cannot answer `streamapp waiting`")


class _Begun:
    """One question, in this worker."""

    def __init__(self, runner: PipelineRunner) -> None:
        self.runner = runner
        self.at = time.monotonic()
        self.came = clock.now()
        self.partitions: set[int] = set()
        self.running = 0
        self.scans = asyncio.Semaphore(_SCANS)


def _record(question: Question, partition: int, answer: Answer) -> None:
    if answer.outcomes or answer.probed_lanes:
        verb = "give up" if question.verb == "give_up" else "run"
        chosen = {
            "message": question.id,
            "key": as_text(question.key),
            "lane": question.lane,
            "cause": question.cause,
        }
        what = ", ".join(f"{kind} {name}" for kind, name in chosen.items() if name)
        counts = {**answer.outcomes, "lanes probed": len(answer.probed_lanes)}
        log.warning(
            "%s asked to %s %s in %s [%d] (%s): %s",
            question.by,
            verb,
            what or "all that waits",
            question.pipeline,
            partition,
            question.reason or "no reason given",
            ", ".join(f"{count} {outcome}" for outcome, count in counts.items() if count),
        )
