"""What the topics hold about each message that is being traced."""

from dataclasses import dataclass, field

from streamapp.deadletters.parsing import Parsed
from streamapp.delivery.item import Item
from streamapp.records import Failure
from streamapp.trace.model import Event

MAX_STORIES = 50
MAX_NOTES = 200
"""The most failures, and the most records of the dead-letter topic, kept for one origin."""


@dataclass
class Evidence:
    """All that was found about one origin. With its markers, it can stand in for the table."""

    first: Item
    latest: Item
    """The delivery with the highest redrive and attempt."""
    partition: int
    written: float
    """When the earliest record of it that was seen reached Kafka."""
    failures: dict[tuple[int, int], Failure] = field(default_factory=dict)
    """By redrive and attempt."""
    entries: list[Parsed] = field(default_factory=list)
    """Its records on the dead-letter topic."""
    markers: dict[bytes, bytes] = field(default_factory=dict)
    marked: float | None = None
    """When its done marker was first written after its latest delivery began."""
    parked: Event | None = None
    """What its latest delivery waits for, if that is parked."""

    def note(self, item: Item, partition: int, written: float) -> None:
        if _place(item) < _place(self.first):
            self.first = item
        if _place(item) > _place(self.latest):
            self.latest, self.partition = item, partition
        self.written = min(self.written, written)
        for failure in item.envelope.history:
            if len(self.failures) < MAX_NOTES:
                self.failures.setdefault((item.envelope.redrive, failure.attempt), failure)

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        return [self.markers.get(key) for key in keys]


class Matches(dict[str, Evidence]):
    """By origin."""

    truncated = False

    def add(self, item: Item, partition: int, written: float, *, make_room: bool) -> None:
        """With ``make_room``, the oldest gives way when there are too many."""
        if item.envelope.unblocks:
            return  # news for a blocked key, and no delivery
        origin = item.envelope.origin
        self.setdefault(origin, Evidence(item, item, partition, written)).note(
            item, partition, written
        )
        if len(self) > MAX_STORIES:
            self.truncated = True
            oldest = min(self, key=lambda known: self[known].first.envelope.received)
            del self[oldest if make_room else origin]


def _place(item: Item) -> tuple[int, int, bool]:
    """A record that was moved to the partition of its repeats comes after the one it came from."""
    return item.envelope.redrive, item.envelope.attempt, not item.home
