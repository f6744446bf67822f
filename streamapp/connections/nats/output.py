"""The dependency through which a pipeline publishes."""

from collections.abc import Mapping, Sequence

from streamapp.connections.nats.connection import Connection
from streamapp.connections.nats.jetstream import JetStream, StreamInfo
from streamapp.connections.nats.link import Denied, Publication, down
from streamapp.connections.nats.publishing import Refused, publish
from streamapp.connections.nats.streams import Stream
from streamapp.connections.nats.subjects import require_name, require_subject
from streamapp.dependency import Dependency, Finding
from streamapp.errors import DependencyDown, SetupError
from streamapp.settings.backoff import Schedule
from streamapp.settings.model import Settings
from streamapp.settings.pipeline import RetrySettings

# The server keeps every id of the window in memory, hence an upper limit.
_SHORTEST_WINDOW, _LONGEST_WINDOW = 600.0, 86400.0
_RECORD_OVERHEAD = 64


class Nats(Dependency):
    """An output subject on the ``[nats]`` server.

    It goes to the stream that holds it. If none does, one is created and named ``stream``, by
    default after the subject.
    """

    name = "nats"

    def __init__(self, subject: str, *, stream: str | None = None) -> None:
        require_subject(subject, "the subject to publish to")
        if stream:
            require_name(stream, f"the stream for {subject}")
        self.subject = subject
        self._stream_name = stream
        self._connection: Connection | None = None
        self._stream: Stream | None = None
        self._blind = False
        """This user may not look at the stream."""
        self._turned_away: Publication | None = None

    def configure(self, settings: Settings, pipeline: str) -> None:
        if settings.nats is None:
            raise SetupError(f"pipeline {pipeline} publishes to {self.subject}: set nats.url")
        self._connection = Connection(settings.nats, f"{settings.kafka.prefix}-{pipeline}-output")
        self._stream = self._turned_away = None
        if settings.nats.mode == "jetstream":
            self._stream = Stream(
                JetStream(self._connection),
                self.subject,
                settings.nats.stream_limits,
                name=self._stream_name,
                duplicate_window=_duplicate_window(settings, pipeline),
            )

    async def publish(
        self, messages: Sequence[tuple[bytes, Mapping[str, str]]]
    ) -> list[Exception | None]:
        """Publish (body, headers) in order, and give None or the error for each.

        A denied or oversized message gets a `PermanentError`. A missing or full stream and a lost
        connection give `DependencyDown`.
        """
        outcomes = await publish(self._server, self.subject, messages, core=self._stream is None)
        if any(outcomes):
            unseen = DependencyDown if self._blind else Refused
            for message, outcome in zip(messages, outcomes, strict=True):
                if isinstance(outcome, unseen):
                    self._turned_away = message
                    break
        elif outcomes:
            self._turned_away = None
        return outcomes

    async def check(self) -> None:
        if self._stream is None:
            return await (await self._server.link()).ping()
        try:
            info = await self._stream.find()
        except Denied:
            self._blind = True
            await (await self._server.link()).ping()
        else:
            self._blind = False
            self._require_room(info)
        return await self._offer_again()

    async def survey(self) -> list[Finding]:
        if self._stream is None:
            await self.check()
            return []
        return [await self._stream.survey()]

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()

    @property
    def _server(self) -> Connection:
        if self._connection is None:
            raise SetupError(f"Nats({self.subject!r}) must be listed in its pipeline's needs")
        return self._connection

    def _require_room(self, info: StreamInfo | None) -> None:
        if info is None:
            raise down(f"no stream holds {self.subject}")
        config, state = info.config, info.state
        if config.sealed:
            raise down(f"the stream {config.name} is sealed")
        needed = _RECORD_OVERHEAD + (len(self._turned_away[0]) if self._turned_away else 0)
        if config.discard == "new" and (
            0 < config.max_msgs <= state.messages or 0 < config.max_bytes < state.bytes + needed
        ):
            raise down(
                f"the stream {config.name} is full, with {state.messages:,} messages in "
                f"{state.bytes:,} bytes: consume from it, or raise its limits"
            )

    async def _offer_again(self) -> None:
        """Where looking cannot show that a refusal is over, only the refused message can.

        Its id makes the stream take the handler's own next attempt as a repeat.
        """
        if (message := self._turned_away) and "Nats-Msg-Id" in message[1]:
            [outcome] = await publish(self._server, self.subject, [message])
            if isinstance(outcome, DependencyDown):
                raise outcome
        self._turned_away = None


def _duplicate_window(settings: Settings, pipeline: str) -> float:
    """Twice the retry schedule, since the attempts themselves take time."""
    retry = RetrySettings.model_validate(settings.pipelines.get(pipeline, {}).get("retry", {}))
    schedule = Schedule.of(retry, settings.nats.consumer_rules if settings.nats else None)
    total = sum(schedule.delay_after(attempt) or 0 for attempt in range(1, 1000))
    return min(max(2 * total, _SHORTEST_WINDOW), _LONGEST_WINDOW)
