"""One partition's markers in RocksDB: a cache of the changelog, which can always be rebuilt."""

import contextlib
import logging
import shutil
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import cast

import rocksdict

from streamapp.errors import SetupError
from tables.changelog import Checkpoint

log = logging.getLogger(__name__)

_FORMAT = "v1"
_CHECKPOINT = b"\x00bookmark"  # no marker's key starts with a NUL
_MEBIBYTE = 2**20


class LocalStore:
    """Markers by key, written together with the changelog offset that they reach."""

    def __init__(self, directory: Path, lifetime: float | None) -> None:
        """Markers older than ``lifetime`` seconds go when RocksDB next compacts their file."""
        self._path = directory.with_name(f"{directory.name}.{_FORMAT}")
        self._lifetime = lifetime
        try:
            self._db = self._open()
            self.checkpoint()
        except Exception as error:
            log.warning("Rebuilding the local store %s, which is damaged: %s", self._path, error)
            self.clear()

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        with self._failing_clearly():
            return cast("list[bytes | None]", self._db.get(list(keys)))

    def write(self, markers: Iterable[tuple[bytes, bytes | None]], checkpoint: Checkpoint) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, value in markers:
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        batch.put(_CHECKPOINT, b"%d %s" % checkpoint)
        with self._failing_clearly():
            self._db.write(batch)

    def checkpoint(self) -> Checkpoint | None:
        saved = self._db.get(_CHECKPOINT)
        if saved is None:
            return None
        offset, _, key = saved.partition(b" ")
        return Checkpoint(int(offset), key)

    def size(self) -> tuple[int, int]:
        """Keys, estimated, and bytes on disk."""
        keys = self._db.property_int_value("rocksdb.estimate-num-keys")
        return keys or 0, self._db.property_int_value("rocksdb.total-sst-files-size") or 0

    def sweep(self) -> None:
        """Drop expired markers from files that no write has disturbed. Slow: use a thread."""
        with self._failing_clearly():
            self._db.compact_range(None, None)

    def clear(self) -> None:
        self.close()
        shutil.rmtree(self._path, ignore_errors=True)
        with self._failing_clearly():
            self._db = self._open()

    def close(self) -> None:
        with contextlib.suppress(Exception):  # what is not flushed comes back from the changelog
            self._db.close()

    def _open(self) -> rocksdict.Rdict:
        self._path.mkdir(parents=True, exist_ok=True)
        blocks = rocksdict.BlockBasedOptions()
        blocks.set_bloom_filter(10, False)  # nearly every lookup is a miss
        blocks.set_block_cache(_shared_cache())
        options = rocksdict.Options(raw_mode=True)
        options.create_if_missing(True)
        options.set_block_based_table_factory(blocks)
        options.set_write_buffer_size(8 * _MEBIBYTE)
        options.set_memtable_prefix_bloom_ratio(0.05)
        options.set_memtable_whole_key_filtering(True)
        options.set_compression_type(rocksdict.DBCompressionType.lz4())
        options.set_keep_log_file_num(2)
        options.set_max_log_file_size(_MEBIBYTE)
        access = rocksdict.AccessType.with_ttl(min(int(self._lifetime or 0), 10**9))
        # rocksdict may revive saved options, and with them a second expiry filter, which takes
        # the end of each marker for a time long past.
        for saved in self._path.glob("OPTIONS-*"):
            saved.unlink()
        db = rocksdict.Rdict(str(self._path), options, access_type=access)
        # The changelog is the write-ahead log, and each write carries its own checkpoint.
        writes = rocksdict.WriteOptions()
        writes.disable_wal = True  # type: ignore[assignment, method-assign]
        db.set_write_options(writes)
        return db

    @contextlib.contextmanager
    def _failing_clearly(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # rocksdict raises nothing more specific
            raise failure(self._path, error) from None


def failure(store: Path, error: Exception) -> SetupError:
    """Deletes the store, so that the next start rebuilds it."""
    shutil.rmtree(store, ignore_errors=True)
    return SetupError(
        f"the local store {store} failed: {error}. Nothing is lost: make sure that "
        "worker.data_dir has room and can be written, and start the worker again"
    )


@cache
def _shared_cache() -> rocksdict.Cache:
    return rocksdict.Cache(16 * _MEBIBYTE)
