"""What a run did, and what it found afterwards. Messages go by number, and times are Unix times."""

from array import array
from collections import Counter
from collections.abc import MutableSequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

PIPELINES = ("telegrams", "alarms")
STRANGER = -1
"""The number of something that does not look like any message of ours."""


class Kind(IntEnum):
    GOOD = 0
    FLAKY = 1
    """The database refuses it for a while."""
    HOPELESS = 2
    """The database always refuses it."""
    POISON = 3
    NEEDLESS = 4
    """An alarm that does not qualify for a ticket, or has one."""


class Ack(IntEnum):
    FAILED = 0
    UNKNOWN = 1
    CONFIRMED = 2


@dataclass
class Sent:
    """One pipeline's traffic, in arrays that are indexed by message number."""

    kinds: bytearray = field(default_factory=bytearray)
    keys: MutableSequence[int] = field(default_factory=lambda: array("I"))
    times: MutableSequence[float] = field(default_factory=lambda: array("d"))
    acks: bytearray = field(default_factory=bytearray)
    """The best answer that any copy of the message got."""
    publishes: Counter[Ack] = field(default_factory=Counter)
    """Answers to all publishes, copies included."""

    def __len__(self) -> int:
        return len(self.kinds)

    def add(self, kind: Kind, key: int, time: float) -> int:
        self.kinds.append(kind)
        self.keys.append(key)
        self.times.append(time)
        self.acks.append(Ack.FAILED)
        return len(self) - 1

    def answer(self, number: int, ack: Ack) -> None:
        self.acks[number] = max(self.acks[number], ack)
        self.publishes[ack] += 1


@dataclass
class Fault:
    target: str
    kind: str
    round: int
    start: float
    end: float
    """When the dependency was back, or the worker had been dealt its blow."""

    @property
    def name(self) -> str:
        return f"{self.target}: {self.kind}"


class Lane(NamedTuple):
    """Something that can stall while all else works: a pipeline's bridge, or one partition."""

    pipeline: str
    name: str


class Sample(NamedTuple):
    asked: float
    answered: float
    progress: dict[Lane, int]
    """A count that rises whenever the lane finishes something."""


@dataclass
class History:
    rates: dict[str, float]
    """The messages a second that each pipeline was meant to get."""
    delays: dict[str, list[float]]
    """Each pipeline's wait before each retry."""
    start: float = 0.0
    end: float = 0.0
    """When the traffic ended, which is set to end it."""
    sent: dict[str, Sent] = field(default_factory=lambda: {name: Sent() for name in PIPELINES})
    faults: list[Fault] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    exits: list[str] = field(default_factory=list)
    """Of workers that no fault had told to go."""
    hangs: list[str] = field(default_factory=list)


class Dead(NamedTuple):
    number: int
    id: str
    error_type: str
    error: str
    failures: list[float]
    """When each attempt failed."""


class Retry(NamedTuple):
    number: int
    written: float
    failures: list[float]


@dataclass
class Seen:
    """What one pipeline left behind."""

    entered: MutableSequence[int] = field(default_factory=lambda: array("i"))
    """The input topic, one partition after another."""
    effects: MutableSequence[int] = field(default_factory=lambda: array("i"))
    """A number for each row, ticket or comment."""
    finished: dict[int, float] = field(default_factory=dict)
    """When each message was first published, or linked to its ticket."""
    dead: list[Dead] = field(default_factory=list)
    retries: list[Retry] = field(default_factory=list)
    attempts: list[tuple[int, float]] = field(default_factory=list)
    """Each time that the database was offered a flaky or hopeless message."""

    published: MutableSequence[int] = field(default_factory=lambda: array("i"))
    """Telegrams: the output stream in order, repeats included."""
    published_ids: list[bytes] = field(default_factory=list)
    """The `Nats-Msg-Id` of each."""

    tickets: dict[int, str] = field(default_factory=dict)
    """Alarms: the ticket that mentions each."""
    links: dict[int, str] = field(default_factory=dict)
    """The ticket that the dashboard gives for each."""
