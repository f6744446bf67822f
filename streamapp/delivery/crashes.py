"""Finds the record that kills the worker, so that it becomes a dead letter and not a crash loop.

A small file lists the offsets that the pipeline's code is working on. What a new process finds
there was in hand when the last one died. After two such deaths the records run one at a time,
and one that is alone at two more is given up.
"""

import asyncio
import contextlib
import mmap
import os
import zlib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import msgspec

from streamapp.records import VERSION, Record

SUSPECT = 2
GUILTY = 4
_MOST_REMEMBERED = 200


class _Span(msgspec.Struct, array_like=True):
    topic: str
    partition: int
    first: int
    last: int
    deaths: int
    newest: int
    """The records' latest timestamp: a recreated topic has later ones at the same offsets."""


class _Journal(msgspec.Struct):
    v: int
    spans: list[_Span]
    keyed: list[int] = []
    """The checksum of the body that the bridge was finding a key for, at each such death."""


class CrashJournal:
    """Remembers, across a restart, which records the pipeline's code was working on."""

    def __init__(self) -> None:
        """Until `open` it remembers nothing."""
        self._file: int | None = None
        self._past: list[_Span] = []
        self._running: list[_Span] = []
        self._size = 0
        self._alone = asyncio.Lock()
        self._keyed: list[int] = []
        self._keying = memoryview(bytearray(8)).cast("Q")

    def open(self, folder: Path) -> None:
        path = folder / "in-hand.json"
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        saved = path.read_bytes()
        self._size = len(saved)
        with contextlib.suppress(ValueError):
            journal = msgspec.json.decode(saved, type=_Journal)
            self._past = journal.spans[-_MOST_REMEMBERED:]
            self._keyed = journal.keyed[-_MOST_REMEMBERED:]
        # Mapped, because it changes for every message.
        with contextlib.suppress(OSError), path.with_name("keying").open("a+b") as file:
            file.write(bytes(max(8 - file.tell(), 0)))
            file.flush()
            self._keying = memoryview(mmap.mmap(file.fileno(), 8)).cast("Q")
        if self._keying[0]:
            self._keyed.append(self._keying[0])
            self._save()
            self.end_keying()

    def begin_keying(self, body: bytes) -> bool:
        """Return whether the pipeline's code may see this body."""
        checksum = self._keying[0] = zlib.crc32(body) + 1
        return self._keyed.count(checksum) < SUSPECT

    def end_keying(self) -> None:
        self._keying[0] = 0

    def deaths(self, records: Sequence[Record]) -> int:
        """The most deaths that any of these records was present at."""
        first, last = records[0], records[-1]
        return max(
            (
                span.deaths
                for span in self._past
                if (span.topic, span.partition) == (first.topic, first.partition)
                and span.first <= last.offset
                and first.offset <= span.last
                and first.timestamp <= span.newest
            ),
            default=0,
        )

    def groups(self, records: Sequence[Record]) -> list[Sequence[Record]]:
        """The records in order, with each suspect in a group of its own."""
        if self.deaths(records) < SUSPECT:
            return [records]
        suspects = [n for n, record in enumerate(records) if self.deaths([record]) >= SUSPECT]
        if not suspects:
            return [records]
        start, stop = suspects[0], suspects[-1] + 1
        groups = [records[:start], *([record] for record in records[start:stop]), records[stop:]]
        return [group for group in groups if group]

    def clear(self, last: Record) -> None:
        """Everything up to this record is dealt with."""
        self._past = [
            span
            for span in self._past
            if (span.topic, span.partition) != (last.topic, last.partition)
            or span.last > last.offset
            or span.deaths >= GUILTY  # kept, in case the offset is read again
        ]

    def blame(self, records: Sequence[Record]) -> None:
        """Count a death now, for an exit that is orderly."""
        self._past.append(self._span(records))
        self._save()

    @contextlib.asynccontextmanager
    async def watching(self, records: Sequence[Record]) -> AsyncIterator[None]:
        span = self._span(records)
        async with self._alone if span.deaths > SUSPECT else contextlib.nullcontext():
            self._running.append(span)
            try:
                self._save()
                yield
            finally:
                self._running.remove(span)
                self._save()

    def _span(self, records: Sequence[Record]) -> _Span:
        first, deaths = records[0], self.deaths(records) + 1
        newest = max([record.timestamp for record in records])
        return _Span(first.topic, first.partition, first.offset, records[-1].offset, deaths, newest)

    def _save(self) -> None:
        # No fsync: it has to outlive the process, not the machine. Padding saves a truncation.
        if self._file is not None:
            data = msgspec.json.encode(_Journal(VERSION, self._past + self._running, self._keyed))
            self._size = max(self._size, len(data))
            with contextlib.suppress(OSError):  # a full disk is the table's to report
                os.pwrite(self._file, data.ljust(self._size), 0)
