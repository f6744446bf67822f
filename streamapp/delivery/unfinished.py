"""Which of a partition's records are unfinished, and so how far each topic may be committed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from streamapp.delivery.item import Item
from streamapp.records import Record


class Position(NamedTuple):
    offset: int
    """The oldest record that is unfinished, or else the next to be read."""
    finished_beyond: int
    """Later records that have finished. They are no lag, although they cannot be committed yet."""


class Unfinished:
    """The items that have been read, until their outcome is durable."""

    def __init__(self) -> None:
        self.weight = 0
        self._items: dict[str | None, dict[Item, None]] = {None: {}}
        """By topic, oldest first. Under None, those that no offset waits for."""
        self._read_to: dict[str, int] = {}
        self._reported: dict[str, Position] = {}

    def __contains__(self, item: Item) -> bool:
        return item in self._items[None] or item in self._items.get(item.topic, ())

    def has_any(self, items: Sequence[Item]) -> bool:
        return any(
            held and not held.keys().isdisjoint(reversed(items)) for held in self._items.values()
        )

    def add(self, items: Sequence[Item], topic: str | None) -> None:
        self._items.setdefault(topic, {}).update(dict.fromkeys(items))
        self.weight += sum([item.weight for item in items])

    def read_to(self, topic: str, offset: int) -> None:
        self._read_to[topic] = offset

    def remove(self, items: Sequence[Item]) -> None:
        untracked = self._items[None]
        for item in items:
            del (untracked if untracked and item in untracked else self._items[item.topic])[item]
            self.weight -= item.weight

    def awaits(self, record: Record) -> bool:
        """Whether it is unread or unfinished."""
        items = self._items.get(record.topic, ())
        unread = record.offset >= self._read_to.get(record.topic, 0)
        return unread or (bool(items) and any(item.offset == record.offset for item in items))

    def oldest(self, topic: str) -> Item | None:
        return next(iter(self._items.get(topic, ())), None)

    def moved(self) -> Iterator[tuple[str, Position]]:
        """The topics whose position has changed since this was last asked."""
        for topic, end in self._read_to.items():
            oldest = self.oldest(topic)
            offset = oldest.offset if oldest else end
            position = Position(offset, max(end - offset - len(self._items.get(topic, ())), 0))
            if self._reported.get(topic) != position:
                self._reported[topic] = position
                yield topic, position
