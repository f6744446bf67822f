"""Delivery's ports without a server, for `streamapp.testing`."""

import hashlib
import sqlite3
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager

from streamapp.delivery.parked_store import ParkedStore
from streamapp.inbox import InboxRow
from streamapp.records import DeadLetter, LocalRecord, Outgoing, Overflow, Topics


class InMemoryKafka:
    """One partition's processed table, parked topic and producer."""

    partition = 0

    def __init__(
        self, topics: Topics, dead_letters: list[DeadLetter], on_pause: Callable[[], None]
    ) -> None:
        self.retries: deque[LocalRecord] = deque()
        self.kept: dict[str, bytes] = {}
        self.pauses: dict[str, str] = {}
        self.store = ParkedStore(sqlite3.connect(":memory:", check_same_thread=False))
        self._dead_letters = dead_letters
        self._topics = topics
        self._on_pause = on_pause
        self._markers: dict[bytes, bytes] = {}

    def __del__(self) -> None:
        self.store.close()

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        return [self._markers.get(key) for key in keys]

    async def put(self, markers: Mapping[bytes, bytes]) -> None:
        self._markers.update(markers)

    async def append(self, records: Sequence[Outgoing]) -> None:
        self.store.apply(records)

    async def write(self, topic: str, partition: int, records: Sequence[Outgoing]) -> None:
        if topic in self._topics.retries:
            self.retries += (LocalRecord(*record) for record in records)

    async def keep(self, body: bytes) -> Overflow:
        digest = hashlib.sha256(body).hexdigest()
        self.kept[digest] = body
        return Overflow(self._topics.overflow, [], len(body), digest)

    def announce(self, entries: Sequence[DeadLetter]) -> None:
        self._dead_letters += entries

    async def pause(self, lane: str, reason: str) -> None:
        self.pauses[lane] = reason
        self._on_pause()


class InMemoryInbox:
    """For a test without a database. Only the sends are transactional."""

    def __init__(self) -> None:
        self.rows: dict[bytes, InboxRow] = {}
        self.sends: dict[str, bytes] = {}

    @asynccontextmanager
    async def begin(
        self, partition: int, rows: Mapping[bytes, InboxRow]
    ) -> AsyncIterator["_Transaction"]:
        yield _Transaction(self, rows)

    def classify(self, error: BaseException) -> None:
        return None

    async def sends_of(self, call: str) -> bytes | None:
        return self.sends.get(call)


class _Transaction:
    def __init__(self, inbox: InMemoryInbox, rows: Mapping[bytes, InboxRow]) -> None:
        self.found = {key: inbox.rows[key] for key in rows if key in inbox.rows}
        self._inbox = inbox
        self._rows = dict(rows)

    def witness(self) -> Callable[[], bool]:
        return lambda: False

    async def commit(self, changed: Mapping[bytes, InboxRow], sends: bytes | None) -> None:
        self._inbox.rows |= self._rows | self.found
        if sends:
            self._inbox.sends[next(iter(self._rows.values())).call] = sends
