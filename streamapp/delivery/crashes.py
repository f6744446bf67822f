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
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import msgspec

from streamapp.records import VERSION, Record

SUSPECT = 2
GUILTY = 4
_MOST_REMEMBERED = 200


class _Span(msgspec.Struct, array_like=True, omit_defaults=True, eq=False):
    topic: str
    partition: int
    first: int
    last: int
    deaths: int
    newest: int
    """The records' latest timestamp: a recreated topic has later ones at the same offsets."""
    only: frozenset[int] | None = None
    """The offsets, where the records were not consecutive ones."""

    def has(self, record: Record) -> bool:
        return (
            (self.topic, self.partition) == (record.topic, record.partition)
            and self.first <= record.offset <= self.last
            and record.timestamp <= self.newest
            and (self.only is None or record.offset in self.only)
        )


class _Journal(msgspec.Struct):
    v: int
    spans: list[_Span]
    keyed: list[int] = []
    """The checksum of the body that the bridge was finding a key for, at each such death."""


class Watch:
    """Keeps some records in the journal while the pipeline's code works on any of them."""

    def __init__(self, journal: "CrashJournal", span: _Span) -> None:
        self.suspect = span.deaths > SUSPECT
        """Its one record has been present at earlier deaths, and must run alone."""
        self.guilty = span.deaths > GUILTY
        self.users = 0
        self.span = span
        self._journal = journal

    async def __aenter__(self) -> None:
        if self.suspect:
            await self._journal.alone.acquire()
        self.enter()

    async def __aexit__(self, *raised: object) -> None:
        self.leave()

    def enter(self) -> None:
        """A suspect must hold the journal's ``alone`` by now."""
        if not self.users:
            self._journal.note(self)
        self.users += 1

    def leave(self) -> None:
        self.users -= 1
        if self.suspect:
            self._journal.tidy()
            self._journal.alone.release()


class CrashJournal:
    """Remembers, across a restart, which records the pipeline's code was working on."""

    def __init__(self) -> None:
        """Until `open` it remembers nothing."""
        self._file: int | None = None
        self._past: list[_Span] = []
        self._running: dict[Watch, _Span] = {}
        self._size = 0
        self.alone = asyncio.Lock()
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

    def deaths(self, record: Record) -> int:
        """The deaths that this record was present at."""
        return max((span.deaths for span in self._past if span.has(record)), default=0)

    def groups(self, records: Sequence[Record]) -> list[Sequence[Record]]:
        """The records in order, with each suspect in a group of its own."""
        if not self._concerns(records):
            return [records]
        groups: list[Sequence[Record]] = []
        for suspect, run in groupby(records, lambda record: self.deaths(record) >= SUSPECT):
            members = list(run)
            groups += [[record] for record in members] if suspect else [members]
        return groups

    def watch(self, records: Sequence[Record], *, scattered: bool = False) -> Watch:
        offsets = [record.offset for record in records]
        deaths = max(map(self.deaths, records)) if self._concerns(records) else 0
        span = _Span(
            records[0].topic,
            records[0].partition,
            min(offsets),
            max(offsets),
            deaths + 1,
            max([record.timestamp for record in records]),
            frozenset(offsets) if scattered else None,
        )
        return Watch(self, span)

    def note(self, watch: Watch) -> None:
        if watch not in self._running:
            self._running[watch] = watch.span
            self._save()

    def tidy(self) -> None:
        """Drop the records that no call is working on. Doing so after each call would be slow."""
        if idle := [watch for watch in self._running if not watch.users]:
            for watch in idle:
                del self._running[watch]
            self._save()

    def clear(self, topic: str, partition: int, position: int) -> None:
        """Everything before this offset is dealt with."""
        self._past = [
            span
            for span in self._past
            if (span.topic, span.partition) != (topic, partition)
            or span.last >= position
            or span.deaths >= GUILTY  # kept, in case the offset is read again
        ]

    def blame(self, watch: Watch) -> None:
        """Count a death now, for an exit that is orderly."""
        self._past.append(watch.span)
        self._save()

    def _concerns(self, records: Sequence[Record]) -> bool:
        where = records[0].topic, records[0].partition
        return any((span.topic, span.partition) == where for span in self._past)

    def _save(self) -> None:
        # No fsync: it has to outlive the process, not the machine. Padding saves a truncation.
        if self._file is not None:
            data = msgspec.json.encode(
                _Journal(VERSION, [*self._past, *self._running.values()], self._keyed)
            )
            self._size = max(self._size, len(data))
            with contextlib.suppress(OSError):  # a full disk is the table's to report
                os.pwrite(self._file, data.ljust(self._size), 0)


UNWATCHED = Watch(CrashJournal(), _Span("", 0, 0, 0, 0, 0))
"""For a message outside a worker."""
