"""The settings that every pipeline has."""

import inspect
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, SecretStr, model_validator

from streamapp.pipeline import Ordering
from streamapp.settings.sources import SourceName
from streamapp.settings.types import LOWER, Duration, Durations, Section, Size, Words


class RetrySettings(Section):
    backoff: Annotated[Durations, Field(min_length=1)] | None = None
    """The delays as a list. The last one repeats."""
    base: Annotated[Duration, Field(gt=0)] | None = None
    """The delays as a formula: `base` doubles with each retry. Default: 1 s."""
    max_delay: Annotated[Duration, Field(gt=0)] | None = None
    """The formula's longest delay. Default: 60 s."""
    max_deliver: Annotated[int, Field(ge=1)] | None = None
    """Attempts in all, the first included. Default: 6."""

    @model_validator(mode="after")
    def _list_or_formula(self) -> Self:
        if self.backoff and (self.base or self.max_delay):
            raise ValueError("give either backoff, or base and max_delay")
        return self


class LaneSettings(Section):
    concurrency: Annotated[int, Field(ge=1, le=10_000)] = 4
    """The most calls at one time for one lane, in one worker."""
    rate_limit: Annotated[float, Field(gt=0)] | None = None
    """The most messages a second for one lane, in one worker."""
    max_hold: Duration = 86400.0
    """After this long, a held lane's messages spend attempts."""


class IsolationSettings(Section):
    """Keys that came after the first release, so a team's own ``Settings`` may have the names."""

    ordering: Annotated[Ordering | None, LOWER] = None
    """Whether a key waits for its retries, or also for its dead letters. Default: the code's."""
    brake: Annotated[int, Field(ge=1)] | None = None
    """Pause the pipeline, or the lane, after this many of the handler's dead letters in a row."""
    max_unfinished: Annotated[Size, Field(ge=2**20)] = 16 * 2**20
    """Bytes of messages that one partition keeps in memory while slow calls finish."""
    max_parked: Annotated[Size, Field(ge=1)] = 2 * 2**30
    """Bytes of parked messages at which a partition's input waits."""
    lanes: LaneSettings = LaneSettings()


class FeedSettings(Section):
    """The keys of the later sources, which a team's own ``Settings`` may have too."""

    topic: str | None = None
    """Kafka: another team's topic to read."""
    start: Annotated[Literal["earliest", "latest"], LOWER] = "earliest"
    """Kafka: where to begin in that topic. Only the first start heeds it."""
    token: Annotated[SecretStr | None, Field(min_length=1)] = None
    """HTTP: the bearer token that senders must present."""


class PipelineSettings(FeedSettings, IsolationSettings):
    """A pipeline's section. A module adds keys of its own in a subclass named ``Settings``."""

    module: str | None = None
    """The Python module that defines the pipeline. The shipped pipelines need none."""
    source: SourceName | None = None
    """What feeds it. Default: by its `topic`, `subject` or `queue`, else `kafka`: no bridge."""

    subject: str | None = None
    """NATS: the subject to consume. It may have wildcards."""
    stream: str | None = None
    """NATS: the stream. Default: the one that holds the subject, or a new one."""
    consumer: str | None = None
    """NATS: the durable consumer, or in core mode the queue group. Default: PREFIX-PIPELINE."""

    queue: str | None = None
    """RabbitMQ: the queue to consume."""
    queue_type: Literal["classic", "quorum"] = "quorum"
    """RabbitMQ: the type of a new queue."""
    exchange: str | None = None
    """RabbitMQ: the exchange to bind a new queue to."""
    exchange_type: Literal["topic", "direct", "fanout"] = "topic"
    """RabbitMQ: the type of a new exchange."""
    routing_keys: Words = ["#"]
    """RabbitMQ: the keys to bind with."""
    prefetch: Annotated[int, Field(ge=1, le=65535)] = 1000
    """RabbitMQ: the most messages between the queue and Kafka at one time."""

    retry: RetrySettings = RetrySettings()
    hold_on_outage: bool = True
    """Wait in place while a dependency is down, rather than spend attempts."""
    timeout: Annotated[Duration, Field(gt=0)] = 30.0
    """The longest that one call of the handler may take."""
    concurrency: Annotated[int, Field(ge=1, le=10_000)] = 16
    """The most calls of the handler at one time, in one worker."""
    rate_limit: Annotated[float, Field(gt=0)] | None = None
    """The most messages a second that one worker hands to the handler."""
    batch_size: Annotated[int, Field(ge=1, le=100_000)] = 1000
    """The most messages in one call of a batch handler."""
    retention: Annotated[Duration, Field(ge=60)] = 14 * 86400.0
    """How long a new input topic keeps a message, and so how far back a replay can reach."""

    def __init_subclass__(cls, **options: Any) -> None:
        """pydantic would take a team's method or property, such as ``start``, for our default."""
        super().__init_subclass__(**options)
        later = FeedSettings.model_fields.keys() | IsolationSettings.model_fields.keys()
        if taken := [key for key in later if hasattr(vars(cls).get(key), "__get__")]:
            cls.__annotations__ = dict.fromkeys(taken, ClassVar) | inspect.get_annotations(cls)

    @classmethod
    def _team_keys(cls) -> set[str]:
        """The names that a subclass has given a meaning of its own."""
        own = [model for model in cls.__mro__ if model not in PipelineSettings.__mro__]
        return {key for model in own for key in inspect.get_annotations(model)}

    @classmethod
    def _secret_keys(cls) -> list[str]:
        """A team's ``token_file`` is not the file of our ``token``."""
        theirs = cls._team_keys()
        return [
            key for key in super()._secret_keys() if key in theirs or f"{key}_file" not in theirs
        ]
