"""One partition of the parked topic, and the SQLite file that caches it."""

import asyncio
import contextlib
import logging
import os
import shutil
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from streamapp import clock
from streamapp.connections.kafka import Kafka
from streamapp.delivery.parked_store import BulkLoad, ParkedStore
from streamapp.errors import DependencyDown, SetupError
from streamapp.records import Outgoing, encode
from streamapp.settings.plans import Plan
from tables.changelog import Changelog, Checkpoint
from tables.store import failure

log = logging.getLogger(__name__)

_FORMAT = "v1"
_FILE = "parked.db"
_PRAGMAS = """
PRAGMA page_size = 16384;
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA wal_autocheckpoint = 4000;
PRAGMA journal_size_limit = 67108864;
PRAGMA cache_size = -8192;
"""
# The file has a name of its own until it is complete and on disk, so it needs no journal.
_LOADING_PRAGMAS = """
PRAGMA page_size = 16384;
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA cache_size = -8192;
"""


class _Saved(msgspec.Struct, array_like=True):
    offset: int
    key: bytes
    at: float


class ParkedTopic(Changelog):
    """Delivery's `ParkedTable`."""

    noun = "parked records"

    def __init__(
        self, plan: Plan, partition: int, kafka: Kafka, directory: Path, tombstones: float | None
    ) -> None:
        """``tombstones`` is how long the topic remembers a deletion."""
        super().__init__(plan.name, plan.topics.parked, partition, kafka)
        self._folder = directory / f"{plan.topics.parked}-{partition}.{_FORMAT}"
        try:
            self.store = self._open()
            saved = self._saved()
        except (SetupError, ValueError) as error:
            log.warning("Rebuilding a local store: %s", error)
            self._start_afresh()
            return
        # Otherwise entries that have been deleted since would block their keys again.
        if saved and clock.now() - saved.at > (tombstones or 0) / 2:
            self._clear()

    async def load(self) -> None:
        """Fill an empty store in bulk. It replaces ``store``, so call it before that is in use."""
        if self._checkpoint():
            return
        path, saved = self._folder / "loading.db", b""
        path.unlink(missing_ok=True)
        bulk = BulkLoad(database := self._connect(path, _LOADING_PRAGMAS))

        async def add(records: Sequence[Outgoing], checkpoint: Checkpoint) -> None:
            nonlocal saved
            await _in_a_thread(database, partial(bulk.add, records))
            saved = encode(_Saved(*checkpoint, clock.now()))

        def finish() -> None:
            bulk.finish(saved)
            _sync(path)

        with _failing_clearly(self._folder), contextlib.closing(database):
            syncing = asyncio.create_task(_sync_continually(path))
            try:
                with contextlib.suppress(DependencyDown):  # `catch_up` goes on from there
                    await self._read(add)
            finally:
                syncing.cancel()
            if saved:
                await _in_a_thread(database, finish)
                self.store.close()
                path.replace(self._folder / _FILE)
                self.store = self._open()

    def _saved(self) -> _Saved | None:
        saved = self.store.saved_checkpoint()
        return msgspec.json.decode(saved, type=_Saved) if saved else None

    def _checkpoint(self) -> Checkpoint | None:
        return Checkpoint(saved.offset, saved.key) if (saved := self._saved()) else None

    def _store(self, records: Sequence[Outgoing], checkpoint: Checkpoint) -> None:
        self.store.apply(records, encode(_Saved(*checkpoint, clock.now())))

    def _clear(self) -> None:
        self.store.close()
        self._start_afresh()

    def _start_afresh(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self.store = self._open()

    def _open(self) -> ParkedStore:
        with _failing_clearly(self._folder):
            return ParkedStore(self._connect(self._folder / _FILE, _PRAGMAS))

    def _connect(self, path: Path, pragmas: str) -> sqlite3.Connection:
        with _failing_clearly(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            database = sqlite3.connect(path, factory=_Database, check_same_thread=False)
            database.folder = self._folder
            database.executescript(pragmas)
            return database


def _sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


async def _sync_continually(path: Path) -> None:
    """So that the disk works while we read, and little is left for the sync that counts."""
    with contextlib.suppress(OSError):
        while True:
            await asyncio.sleep(1)
            await asyncio.to_thread(_sync, path)


async def _in_a_thread(database: sqlite3.Connection, work: Callable[[], None]) -> None:
    """Cancellation interrupts the statements, and waits until the database may be closed."""
    cancelled = threading.Event()
    database.set_progress_handler(cancelled.is_set, 1_000_000)
    working = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        await asyncio.shield(working)
    finally:
        cancelled.set()
        await asyncio.gather(working, return_exceptions=True)


class _Database(sqlite3.Connection):
    """A full or damaged disk is no message's fault, so it stops the worker with the remedy."""

    folder: Path

    def execute(self, *arguments: Any) -> sqlite3.Cursor:
        try:
            return super().execute(*arguments)
        except sqlite3.DatabaseError as error:
            raise failure(self.folder, error) from None

    def executemany(self, *arguments: Any) -> sqlite3.Cursor:
        with _failing_clearly(self.folder):
            return super().executemany(*arguments)

    def __exit__(self, *raised: Any) -> Any:
        with _failing_clearly(self.folder):
            return super().__exit__(*raised)


@contextlib.contextmanager
def _failing_clearly(folder: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.DatabaseError, OSError) as error:
        raise failure(folder, error) from None
