"""What a run did, and what it found afterwards. Messages go by number, and times are Unix times."""

from array import array
from collections import Counter
from collections.abc import Iterator, MutableSequence
from dataclasses import dataclass, field
from enum import IntEnum
from random import Random
from typing import Literal, NamedTuple, TypeAlias

STRANGER = -1
"""The number of something that does not look like any message of ours."""

Found: TypeAlias = Iterator[tuple[str, int, str]]
"""Anomalies of single messages: the name, the message's number, and what there is to add."""


class Kind(IntEnum):
    GOOD = 0
    FLAKY = 1
    """It is refused for a while."""
    HOPELESS = 2
    """Its every attempt is refused."""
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

    def to_repeat(self, dice: Random, share: float) -> int | None:
        """For this share of calls, a good message: from the very same batch to the run's start."""
        if self and dice.random() < share:
            earlier = len(self) - int(len(self) ** dice.random())
            if self.kinds[earlier] == Kind.GOOD:
                return earlier
        return None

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


class Track(NamedTuple):
    """Something that can stall while all else works: a pipeline's bridge, or one partition."""

    pipeline: str
    name: str


class Sample(NamedTuple):
    asked: float
    answered: float
    progress: dict[Track, int]
    """A count that rises whenever the track finishes something."""


class Repair(NamedTuple):
    verb: Literal["redrive", "edit", "discard"]
    at: float
    """When the operator first set about it."""


@dataclass
class History:
    rates: dict[str, float]
    """The messages a second that each pipeline was meant to get."""
    delays: dict[str, list[float]]
    """Each pipeline's wait before each retry."""
    start: float = 0.0
    end: float = 0.0
    """When the traffic ended, which is set to end it."""
    sent: dict[str, Sent] = field(init=False)
    faults: list[Fault] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    owed_faults: set[str] = field(default_factory=set)
    """Kinds without which the run proves nothing."""
    exits: list[str] = field(default_factory=list)
    """Of workers that no fault had told to go, or that met SIGTERM with a failure."""
    hangs: list[str] = field(default_factory=list)
    repairs: dict[int, Repair] = field(default_factory=dict)
    """Of the orders' dead letters."""

    def __post_init__(self) -> None:
        self.sent = {pipeline: Sent() for pipeline in self.rates}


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
    error: str = ""
    """Of the last failure."""


class TicketState(NamedTuple):
    closed: bool
    priority: int


@dataclass
class Seen:
    """What one pipeline left behind."""

    entered: MutableSequence[int] = field(default_factory=lambda: array("i"))
    """The input topic, one partition after another."""
    effects: MutableSequence[int] = field(default_factory=lambda: array("i"))
    """A number for each row, ticket or comment. Those of one order or ticket are in order."""
    finished: dict[int, float] = field(default_factory=dict)
    """When each message was first published, linked to its ticket, or applied."""
    dead: list[Dead] = field(default_factory=list)
    retries: list[Retry] = field(default_factory=list)
    attempts: list[tuple[int, float]] = field(default_factory=list)
    """Each time that the database was offered a flaky or hopeless message."""

    published: MutableSequence[int] = field(default_factory=lambda: array("i"))
    """The telegrams' output stream or the orders' invoices, in order, repeats included."""
    published_ids: list[bytes] = field(default_factory=list)
    """The id by which a receiver would drop each one's repeats."""

    tickets: dict[int, str] = field(default_factory=dict)
    """Alarms: the ticket that mentions each."""
    links: dict[int, str] = field(default_factory=dict)
    """The ticket that the dashboard gives for each alarm, by its first message."""
    states: dict[str, TicketState] = field(default_factory=dict)
    planned: set[str] = field(default_factory=set)
    """The maintenance tickets."""

    offered: MutableSequence[int] = field(default_factory=lambda: array("i"))
    """Orders: the source topic, one partition after another."""
    edited: set[int] = field(default_factory=set)
    """Those whose row is of an edited body."""
    receipts: list[int] = field(default_factory=list)
    receipt_ids: list[bytes] = field(default_factory=list)
    parked: list[tuple[int, str]] = field(default_factory=list)
    """What the parked topic still holds, with a description."""
    unsettled: list[tuple[int, str]] = field(default_factory=list)
    """Dead letters that the index does not show as settled, with their status."""
