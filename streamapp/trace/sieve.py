"""Keeps the newest records of one kind."""

import heapq
from collections.abc import Callable, Collection, Iterator

from streamapp.records import Record

MOST_SEEN = 100_000
_MOST_BYTES = 16 * 2**20


class Sieve:
    """Each record that it ``takes`` has one of its ``clues``. It is bounded in number and bytes."""

    def __init__(
        self, clues: Collection[bytes], takes: Callable[[Record], bool], most: int
    ) -> None:
        self.clues, self.takes, self.most = clues, takes, most
        self._overflowed = False
        self._seen = 0
        self._heap: list[tuple[int, int, int, str, Record]] = []
        self._size = 0

    @property
    def tired(self) -> bool:
        """Its clues are too common to look at every record that has one."""
        return self._seen >= MOST_SEEN

    @property
    def full(self) -> bool:
        """There may be older records of its kind."""
        return self._overflowed or self.tired

    def note_miss(self, record: Record) -> None:
        text = b" ".join(_parts(record)).lower()
        self._seen += any(clue in text for clue in self.clues)

    def add(self, record: Record) -> None:
        self._seen += 1
        rank = record.timestamp, record.offset, record.partition, record.topic
        heapq.heappush(self._heap, (*rank, record))
        self._size += _size(record)
        self._overflowed |= len(self._heap) >= self.most or self._size > _MOST_BYTES
        while len(self._heap) > self.most or self._size > _MOST_BYTES:
            self._size -= _size(heapq.heappop(self._heap)[-1])

    def __iter__(self) -> Iterator[Record]:
        """The newest first."""
        return (entry[-1] for entry in sorted(self._heap, reverse=True))


def _parts(record: Record) -> list[bytes]:
    return [record.value or b"", *(value or b"" for _, value in record.headers)]


def _size(record: Record) -> int:
    return sum(map(len, _parts(record)))
