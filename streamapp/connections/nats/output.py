"""The dependency through which a pipeline publishes."""

import contextlib
import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from streamapp.connections.nats.connection import Connection
from streamapp.connections.nats.headers import write_headers
from streamapp.connections.nats.jetstream import JetStream
from streamapp.connections.nats.link import Denied, Publication, Silence, down, too_large
from streamapp.connections.nats.publishing import Refused, publish
from streamapp.connections.nats.room import Room
from streamapp.connections.nats.streams import Stream
from streamapp.connections.nats.subjects import require_name, require_subject
from streamapp.dependency import Finding, refuse_in_a_replay
from streamapp.errors import DependencyDown, PermanentError, SetupError, Unavailable
from streamapp.output import Output, Send
from streamapp.settings.backoff import Schedule
from streamapp.settings.model import Settings
from streamapp.settings.pipeline import RetrySettings

# The server keeps every id of the window in memory, hence an upper limit.
_SHORTEST_WINDOW, _LONGEST_WINDOW = 600.0, 86400.0
_DOUBT = 5.0
"""For how many seconds a refusal fails the check, if only a handler can try again."""


class _Refusal(NamedTuple):
    message: Publication
    error: DependencyDown
    at: float


class Nats(Output):
    """An output subject on the ``[nats]`` server.

    It goes to the stream that holds it. If none does, one is created and named ``stream``, by
    default after the subject. A send's ``key`` is ignored: NATS has none.
    """

    name = "nats"

    def __init__(self, subject: str, *, stream: str | None = None) -> None:
        require_subject(subject, "the subject to publish to")
        if stream:
            require_name(stream, f"the stream for {subject}")
        self.subject = subject
        self.address = f"nats:{subject}"
        self._stream_name = stream
        self._connection: Connection | None = None
        self._stream: Stream | None = None
        self._room: Room | None = None
        """As of the last check, if this user may look."""
        self._refusal: _Refusal | None = None

    def configure(self, settings: Settings, pipeline: str) -> None:
        if settings.nats is None:
            raise SetupError(f"pipeline {pipeline} publishes to {self.subject}: set nats.url")
        self._connection = Connection(settings.nats, f"{settings.kafka.prefix}-{pipeline}-output")
        self._stream = self._room = self._refusal = None
        if settings.nats.mode == "jetstream":
            self._stream = Stream(
                JetStream(self._connection, settings.nats),
                self.subject,
                settings.nats.stream_limits,
                name=self._stream_name,
                duplicate_window=_duplicate_window(settings, pipeline),
            )

    def verify(self, send: Send) -> None:
        # With an id of the length that it may be given later.
        body, headers = _publication(replace(send, id=send.id or "0" * 32))
        size = len(body) + len(write_headers(headers))
        if (limit := self._connection and self._connection.max_payload) and size > limit:
            raise too_large(size, limit)

    async def deliver(self, sends: Sequence[Send]) -> None:
        for error in await self.publish(list(map(_publication, sends))):
            if error:
                raise error

    async def publish(
        self, messages: Sequence[tuple[bytes, Mapping[str, str]]]
    ) -> list[Exception | None]:
        """Publish (body, headers) in order, and give None or the error for each.

        A message that is itself at fault gets a `PermanentError`, and any other `DependencyDown`.
        """
        refuse_in_a_replay(self.name)
        outcomes = await publish(self._server, self.subject, messages, core=self._stream is None)
        if any(outcomes):
            outcomes = list(map(self._blame, messages, outcomes))
            for message, outcome in zip(messages, outcomes, strict=True):
                if isinstance(outcome, Unavailable | Silence):
                    self._refusal = _Refusal(message, outcome, time.monotonic())
                    break
        elif outcomes:
            self._refusal = None
        return outcomes

    async def check(self) -> None:
        refusal = self._refusal
        try:
            await self._look(refusal.message if refusal else None)
        except DependencyDown:
            if refusal and refusal is self._refusal:  # Looking will also show when it is over.
                self._refusal = refusal._replace(at=-math.inf)
            raise
        if refusal:
            await self._require_end_of(refusal)
            if refusal is self._refusal:
                self._refusal = None

    async def survey(self) -> list[Finding]:
        if self._stream is None:
            await self.check()
            return []
        return [await self._stream.survey(), *await self._stream.api.survey()]

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()

    @property
    def _server(self) -> Connection:
        if self._connection is None:
            raise SetupError(f"Nats({self.subject!r}) must be listed in its pipeline's needs")
        return self._connection

    def _blame(self, message: Publication, outcome: Exception | None) -> Exception | None:
        """JetStream has the same words for a full stream and for a message that never fits."""
        if isinstance(outcome, Refused) and self._room and self._room.never_fits(message):
            reason = "it is larger than the stream's max_bytes or the account's whole quota"
            return PermanentError(f"{outcome.reason}: {reason}", kind="oversized")
        return outcome

    async def _look(self, waiting: Publication | None) -> None:
        if self._stream:
            with contextlib.suppress(Denied):
                if (info := await self._stream.find()) is None:
                    raise down(f"no stream holds {self.subject}")
                self._room = Room(info, await self._stream.api.account())
                if obstacle := self._room.obstacle(waiting):
                    raise down(obstacle)
                return
        self._room = None
        await (await self._server.link()).ping()

    async def _require_end_of(self, refusal: _Refusal) -> None:
        """Where looking cannot show that a refusal is over, only the refused message can.

        Its id makes the stream take the handler's own next attempt as a repeat. Without one it
        would be stored twice, so the check passes after a while, and the handler finds out.
        """
        message = refusal.message
        outcome: Exception | None = None
        if self._stream and "Nats-Msg-Id" in message[1]:
            [outcome] = await publish(self._server, self.subject, [message])
        elif time.monotonic() < refusal.at + _DOUBT:
            outcome = refusal.error
        if isinstance(outcome := self._blame(message, outcome), DependencyDown):
            raise down(outcome.reason)


def _publication(send: Send) -> Publication:
    """A handler's own ``Nats-Msg-Id`` wins."""
    return send.body, {"Nats-Msg-Id": send.id, **send.headers} if send.id else send.headers


def _duplicate_window(settings: Settings, pipeline: str) -> float:
    """Twice the retry schedule, since the attempts themselves take time."""
    retry = RetrySettings.model_validate(settings.pipelines.get(pipeline, {}).get("retry", {}))
    schedule = Schedule.of(retry, settings.nats.consumer_rules if settings.nats else None)
    total = sum(schedule.delay_after(attempt) or 0 for attempt in range(1, 1000))
    return min(max(2 * total, _SHORTEST_WINDOW), _LONGEST_WINDOW)
