"""Finds the record that kills the worker, so that it becomes a dead letter and not a crash loop.

A small file lists the offsets that the pipeline's code is working on. What a new process finds
there was in hand when the last one died. After two such deaths the records run one at a time,
and one that is alone at two more is given up.
"""

import asyncio
import contextlib
import os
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


class _Journal(msgspec.Struct):
    v: int
    spans: list[_Span]


class CrashJournal:
    def __init__(self, path: Path | None = None) -> None:
        """Without a path it remembers nothing."""
        self._file = None if path is None else os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._past: list[_Span] = []
        self._running: list[_Span] = []
        self._size = 0
        self._alone = asyncio.Lock()
        if path is not None:
            saved = path.read_bytes()
            self._size = len(saved)
            with contextlib.suppress(ValueError):
                self._past = msgspec.json.decode(saved, type=_Journal).spans[-_MOST_REMEMBERED:]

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

    @contextlib.asynccontextmanager
    async def watching(self, records: Sequence[Record]) -> AsyncIterator[None]:
        first, deaths = records[0], self.deaths(records)
        span = _Span(first.topic, first.partition, first.offset, records[-1].offset, deaths + 1)
        async with self._alone if deaths >= SUSPECT else contextlib.nullcontext():
            self._running.append(span)
            try:
                self._save()
                yield
            finally:
                self._running.remove(span)
                self._save()

    def _save(self) -> None:
        # No fsync: it has to outlive the process, not the machine. Padding saves a truncation.
        if self._file is not None:
            data = msgspec.json.encode(_Journal(VERSION, self._past + self._running))
            self._size = max(self._size, len(data))
            with contextlib.suppress(OSError):  # a full disk is the table's to report
                os.pwrite(self._file, data.ljust(self._size), 0)
