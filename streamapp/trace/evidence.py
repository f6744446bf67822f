"""What the topics hold about each message that is being traced."""

from dataclasses import dataclass, field
from typing import NamedTuple

from streamapp.connections.kafka import TopicPartition
from streamapp.deadletters.parsing import Parsed
from streamapp.delivery.item import Item
from streamapp.records import Done, Failure, Record, read_done
from streamapp.trace.model import Event

MAX_STORIES = 50
MAX_NOTES = 200
"""The most failures, and the most records of the dead-letter topic, kept for one origin."""


class Marker(NamedTuple):
    """A done marker. Each duplicate writes it again."""

    key: bytes
    done: Done
    first_written: float
    last_written: float


@dataclass
class Evidence:
    """All that was found about one origin. Its items are as today's settings read them."""

    first: Item
    latest: Item
    """The delivery with the highest redrive and attempt."""
    partition: int
    written: float
    """When the earliest record of it that was seen reached Kafka."""
    offsets: dict[TopicPartition, int] = field(default_factory=dict)
    """Where the latest delivery is. A retry that is not due moves from topic to topic."""
    failures: dict[tuple[int, int], Failure] = field(default_factory=dict)
    """By redrive and attempt."""
    entries: list[Parsed] = field(default_factory=list)
    """Its records on the dead-letter topic."""
    marker: Marker | None = None
    """The done marker that names its origin."""
    twin: Marker | None = None
    """The done marker of its identity, where that names another origin."""
    filtered: Event | None = None
    """Why it was filtered, if a marker says."""
    parked: Event | None = None
    """What its latest delivery waits for, if that is parked."""
    lane: str = ""

    def note(self, item: Item, partition: int, record: Record) -> None:
        if _place(item) < _place(self.first):
            self.first = item
        if _place(item) > _place(self.latest):
            self.latest, self.partition, self.offsets = item, partition, {}
        if _place(item) == _place(self.latest):
            source = TopicPartition(record.topic, record.partition)
            self.offsets[source] = max(record.offset, self.offsets.get(source, 0))
        self.written = min(self.written, record.timestamp / 1000)
        for failure in item.envelope.history:
            if len(self.failures) < MAX_NOTES:
                self.failures.setdefault((item.envelope.redrive, failure.attempt), failure)

    @property
    def began(self) -> float:
        """By the source's clock or Kafka's, whichever is behind."""
        return min(self.first.envelope.received, self.written)

    @property
    def rank(self) -> tuple[float, int]:
        """Sorts as the messages arrived."""
        return self.first.envelope.received, self.first.position


class Matches(dict[str, Evidence]):
    """By origin."""

    truncated = False

    def add(self, item: Item, partition: int, record: Record, *, make_room: bool) -> None:
        """With ``make_room``, the oldest gives way when there are too many."""
        if item.envelope.unblocks:
            return  # news for a blocked key, and no delivery
        origin, new = item.envelope.origin, Evidence(item, item, partition, record.timestamp / 1000)
        self.setdefault(origin, new).note(item, partition, record)
        if len(self) > MAX_STORIES:
            self.truncated = True
            del self[min(self, key=lambda known: self[known].rank) if make_room else origin]


def as_done(value: bytes | None) -> Done | None:
    """None for the changelog's other markers, and for junk."""
    try:
        return read_done(value or b"")
    except ValueError:
        return None


def _place(item: Item) -> tuple[int, int, bool]:
    """A record that was moved to the partition of its repeats comes after the one it came from."""
    return item.envelope.redrive, item.envelope.attempt, not item.home
