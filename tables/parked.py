"""One partition of the parked topic, and the SQLite file that caches it."""

import contextlib
import logging
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from streamapp import clock
from streamapp.connections.kafka import Kafka
from streamapp.delivery.parked_store import ParkedStore
from streamapp.errors import SetupError
from streamapp.records import Outgoing, encode
from streamapp.settings.plans import Plan
from tables.changelog import Changelog, Checkpoint
from tables.store import failure

log = logging.getLogger(__name__)

_FORMAT = "v1"
_PRAGMAS = """
PRAGMA page_size = 16384;
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA wal_autocheckpoint = 4000;
PRAGMA journal_size_limit = 67108864;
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
            self._folder.mkdir(parents=True, exist_ok=True)
            database = sqlite3.connect(self._folder / "parked.db", factory=_Database)
            database.folder = self._folder
            database.executescript(_PRAGMAS)
            return ParkedStore(database)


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
