"""Puts a question to the owners of a pipeline's partitions, and collects their answers."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field

from streamapp.cluster.workers import KEY_PREFIX
from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.control import ControlState, ControlTopic
from streamapp.errors import DependencyDown, SetupError, StreamappError
from streamapp.records import (
    MAX_NAME,
    Answer,
    Pause,
    Question,
    Verb,
    WorkerReport,
    as_text,
    control_topic,
    short_key,
)
from streamapp.waiting.exchange import MOST_ROWS, PATIENCE, QUESTIONS, answer_key

_FAREWELL_TIMEOUT = 2.0


@dataclass
class Replies:
    """All that was heard about one question."""

    question: Question
    partitions: int
    answers: dict[int, Answer] = field(default_factory=dict)
    paused_lanes: dict[str, Pause] = field(default_factory=dict)

    @property
    def unanswered(self) -> list[int]:
        """The partitions that have said nothing, or fell silent before they had finished."""
        finished = {number for number, answer in self.answers.items() if answer.final}
        return [number for number in range(self.partitions) if number not in finished]


def new_question(
    verb: Verb,
    pipeline: str,
    *,
    by: str,
    reason: str = "",
    key: bytes | None = None,
    lane: str = "",
    id: str = "",
    cause: str = "",
    before: float = 0.0,
    limit: int = MOST_ROWS,
) -> Question:
    """With no key, lane, id or cause, it is about all that waits."""
    by, reason = as_text(by).strip(), as_text(reason).strip()
    if not by or max(len(by), len(reason), len(id), len(cause)) > MAX_NAME:
        raise StreamappError(
            f"say who is acting, and keep that and the reason to {MAX_NAME} characters"
        )
    if verb == "give_up" and not reason:
        raise StreamappError("give a reason for giving up: each dead letter will carry it")
    key = key and short_key(key)
    return Question(
        pipeline=pipeline,
        verb=verb,
        by=by,
        reason=reason,
        key=key,
        lane=lane,
        id=id,
        limit=limit,
        cause=cause,
        before=before,
    )


async def ask(
    kafka: Kafka,
    questions: Sequence[Question],
    progress: Callable[[Sequence[Replies]], None] = lambda _: None,
) -> list[Replies]:
    """Wait while partitions are at work. Cancelling withdraws the questions, which stops them."""
    control, partitions = ControlTopic(kafka), kafka.settings.partitions
    topic = control_topic(kafka.settings.prefix)
    if (await kafka.partition_counts([topic])).get(topic) == 0:
        raise SetupError(f"the topic {topic} does not exist: run `streamapp provision`")
    heard = {QUESTIONS + secrets.token_hex(8): Replies(asked, partitions) for asked in questions}
    async with contextlib.aclosing(control.follow()) as changes:
        state = await anext(changes)
        served = _pipelines_with_workers(state)
        for replies in heard.values():
            replies.paused_lanes = state.paused_lanes(replies.question.pipeline)
        if pending := {
            key: replies for key, replies in heard.items() if replies.question.pipeline in served
        }:
            try:
                await control.write_all({key: replies.question for key, replies in pending.items()})
                await _listen(changes, pending, progress)
            finally:
                await _withdraw(control, pending)
    return list(heard.values())


def _pipelines_with_workers(state: ControlState) -> set[str]:
    """Even a stale report counts, since our clock may be the wrong one."""
    reports = [state.read(key, WorkerReport) for key in state if key.startswith(KEY_PREFIX)]
    return {name for report in reports if report for name in report.pipelines}


async def _listen(
    changes: AsyncIterator[ControlState],
    pending: dict[str, Replies],
    progress: Callable[[Sequence[Replies]], None],
) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE) as deadline:
            async for state in changes:
                for question, replies in pending.items():
                    for number in replies.unanswered:
                        key = answer_key(question, number)
                        answer = state.read(key, Answer)
                        if answer and answer != replies.answers.get(number):
                            replies.answers[number] = answer
                            deadline.reschedule(asyncio.get_running_loop().time() + PATIENCE)
                progress(list(pending.values()))
                if not any(replies.unanswered for replies in pending.values()):
                    return


async def _withdraw(control: ControlTopic, pending: dict[str, Replies]) -> None:
    """If this fails, the workers delete them."""
    answers = [
        answer_key(key, number) for key, replies in pending.items() for number in replies.answers
    ]
    with contextlib.suppress(DependencyDown, TimeoutError):
        async with asyncio.timeout(_FAREWELL_TIMEOUT):
            await control.write_all(dict.fromkeys([*pending, *answers]))
