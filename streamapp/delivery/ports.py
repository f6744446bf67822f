"""What delivery needs from Kafka. `streamapp.testing` has the second implementation of each."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from streamapp.records import DeadLetter, Outgoing, Overflow


class Table(Protocol):
    """One partition of the processed table."""

    partition: int

    def get(self, keys: list[bytes]) -> list[bytes | None]: ...

    async def put(self, markers: Mapping[bytes, bytes]) -> None:
        """Write to the changelog and, once Kafka has confirmed, to the local store."""


class Outbox(Protocol):
    """Writes return once they are durable, or raise `DependencyDown`."""

    async def write(self, topic: str, partition: int, records: Sequence[Outgoing]) -> object: ...

    async def keep(self, body: bytes) -> Overflow:
        """Store a body that is too large for one record."""

    def announce(self, entries: Sequence[DeadLetter]) -> None:
        """Hear of dead letters that have been written."""
