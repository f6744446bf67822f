"""What delivery needs from Kafka. `streamapp.testing` has the second implementation of each."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol, TypeVar

from streamapp.delivery.parked_store import ParkedStore
from streamapp.errors import DependencyDown
from streamapp.records import DeadLetter, Outgoing, Overflow

_T = TypeVar("_T")


class Markers(Protocol):
    def get(self, keys: list[bytes]) -> list[bytes | None]: ...


class Table(Markers, Protocol):
    """One partition of the processed table."""

    partition: int

    async def put(self, markers: Mapping[bytes, bytes]) -> None:
        """Write to the changelog and, once Kafka has confirmed, to the local store."""


class ParkedTable(Protocol):
    """One partition of the parked topic."""

    store: ParkedStore

    async def append(self, records: Sequence[Outgoing]) -> None:
        """Write to the topic and, once Kafka has confirmed, to the local store."""


class Producer(Protocol):
    """Writes retries and dead letters. A write returns once durable, or raises `DependencyDown`."""

    async def write(self, topic: str, partition: int, records: Sequence[Outgoing]) -> object: ...

    async def keep(self, body: bytes) -> Overflow:
        """Store a body that is too large for one record."""

    def announce(self, entries: Sequence[DeadLetter]) -> None:
        """Hear of dead letters that have been written."""

    async def pause(self, lane: str, reason: str) -> None:
        """Pause the pipeline, or one lane, on every worker. Returns once this one knows of it."""


async def until_confirmed(
    write: Callable[[], Awaitable[_T]], wait: Callable[[DependencyDown], Awaitable[None]]
) -> _T:
    """Repeat a write until Kafka confirms it, calling ``wait`` after each failure."""
    while True:
        try:
            return await write()
        except DependencyDown as down:
            await wait(down)
