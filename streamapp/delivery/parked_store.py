"""One partition's parked messages in SQLite: a cache of the parked topic."""

import logging
import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from streamapp.records import (
    ENVELOPE_HEADER,
    PARKED_HEADER,
    VERSION,
    Headers,
    Outgoing,
    Parked,
    encode,
)

log = logging.getLogger(__name__)

_decode = msgspec.json.Decoder(Parked).decode
_SIEVE = 2**18

_COLUMNS = 10
_ROWS_AT_ONCE = 99
"""Older versions of SQLite take 999 values in a statement."""

_ENTRIES = """
CREATE TABLE IF NOT EXISTS entries (
    id TEXT NOT NULL, key BLOB, place TEXT, lane TEXT, state TEXT, attempt INTEGER,
    size INTEGER, parked BLOB, envelope BLOB, body BLOB
)
"""
# `keys` and `totals` summarise the entries, so that nothing but a release reads a body.
_SCHEMA = f"""
BEGIN;
{_ENTRIES};
CREATE UNIQUE INDEX IF NOT EXISTS ids ON entries (id);
CREATE INDEX IF NOT EXISTS lines ON entries (key, place, id);
CREATE TABLE IF NOT EXISTS keys (
    key BLOB PRIMARY KEY, depth INTEGER, id TEXT, place TEXT, lane TEXT, state TEXT,
    released INTEGER DEFAULT 0, probed REAL DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS free ON keys (lane, probed, place)
    WHERE state IN ('behind', 'held') AND NOT released;
CREATE INDEX IF NOT EXISTS blocked ON keys (state) WHERE state IN ('retry', 'dead');
CREATE TABLE IF NOT EXISTS totals (messages INTEGER, bytes INTEGER, keys INTEGER, checkpoint BLOB);
INSERT INTO totals SELECT 0, 0, 0, NULL WHERE NOT EXISTS (SELECT * FROM totals);

CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON entries BEGIN
    INSERT INTO keys (key, depth, id, place, lane, state)
        VALUES (new.key, 1, new.id, new.place, new.lane, new.state)
        ON CONFLICT DO UPDATE SET depth = depth + 1;
    UPDATE keys SET id = new.id, place = new.place, lane = new.lane, state = new.state
        WHERE key = new.key AND (new.place, new.id) < (place, id);
    UPDATE totals SET messages = messages + 1, bytes = bytes + new.size;
END;
CREATE TRIGGER IF NOT EXISTS changed AFTER UPDATE ON entries BEGIN
    UPDATE keys SET lane = new.lane, state = new.state WHERE key = old.key AND id = old.id;
    UPDATE totals SET bytes = bytes + new.size - old.size;
END;
CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON entries BEGIN
    DELETE FROM keys WHERE key = old.key AND depth = 1;
    UPDATE keys SET depth = depth - 1 WHERE key = old.key;
    UPDATE keys SET (id, place, lane, state) = (
        SELECT id, place, lane, state FROM entries WHERE key = old.key ORDER BY place, id LIMIT 1
    ) WHERE key = old.key AND id = old.id;
    UPDATE totals SET messages = messages - 1, bytes = bytes - old.size;
END;
CREATE TRIGGER IF NOT EXISTS key_added AFTER INSERT ON keys BEGIN
    UPDATE totals SET keys = keys + 1;
END;
CREATE TRIGGER IF NOT EXISTS key_removed AFTER DELETE ON keys BEGIN
    UPDATE totals SET keys = keys - 1;
END;
COMMIT;
"""
_COMPACT = """
DELETE FROM entries WHERE key IS NULL OR rowid NOT IN (SELECT max(rowid) FROM entries GROUP BY id)
"""
_SUMMARISE = """
INSERT INTO keys (key, depth) SELECT key, count(*) FROM entries GROUP BY key;
UPDATE keys SET (id, place, lane, state) = (
    SELECT id, place, lane, state FROM entries WHERE key = keys.key ORDER BY place, id LIMIT 1
);
UPDATE totals SET (messages, bytes) = (SELECT count(*), coalesce(sum(size), 0) FROM entries);
"""
# A worker that wakes from a freeze may write what it knew before, so an entry never goes back.
_PUT = """
INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (id) DO UPDATE SET
    (lane, state, attempt, size, parked, envelope, body) = (excluded.lane, excluded.state,
    excluded.attempt, excluded.size, excluded.parked, excluded.envelope, excluded.body)
WHERE excluded.attempt >= attempt AND excluded.key = key
"""
_STEP_ASIDE = "DELETE FROM entries WHERE id = ? AND key != ? AND attempt <= ?"
_FREE = "FROM keys INDEXED BY free WHERE state IN ('behind', 'held') AND NOT released"
_LINE = "FROM entries WHERE key = ? AND (place, id) > (?, ?) ORDER BY place, id"
_HEADS = "SELECT parked, depth FROM keys JOIN entries USING (id)"


class Head(NamedTuple):
    """The first entry of a key, and how many entries the key has."""

    entry: Parked
    depth: int


class Stored(NamedTuple):
    entry: Parked
    envelope: bytes
    body: bytes


class ParkedStore:
    """Entries by id, and in order for each key. One that is `aside` counts as a key of its own."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database
        self._db.executescript(_SCHEMA)
        self._count()
        self._sieve = bytearray(_SIEVE)
        """Set at each key's hash, which spares nearly every healthy key a query."""
        for (key,) in self._db.execute("SELECT key FROM keys"):
            self._sieve[hash(key) % _SIEVE] = 1

    def apply(self, records: Iterable[Outgoing], checkpoint: bytes | None = None) -> None:
        """Records of the parked topic, in order. Junk among them is left out."""
        latest = {key: (value, headers) for key, value, headers in records if key}
        gone = [
            (key.decode(errors="replace"),) for key, (value, _) in latest.items() if value is None
        ]
        rows = list(filter(None, (_row(*record) for record in latest.values())))
        aside = [(entry.id, entry.line, entry.attempt) for entry, _ in rows if entry.aside]
        if rows and not self.messages:
            self._sieve = bytearray(_SIEVE)
        for entry, _ in rows:
            self._sieve[hash(entry.line) % _SIEVE] = 1
        with self._db:
            self._db.executemany("DELETE FROM entries WHERE id = ?", gone)
            self._db.executemany(_STEP_ASIDE, aside)
            self._db.executemany(_PUT, [row for _, row in rows])
            self._db.execute("UPDATE totals SET checkpoint = ?", (checkpoint,))
        self._count()

    def saved_checkpoint(self) -> bytes | None:
        return bytes(saved) if (saved := self._one("SELECT checkpoint FROM totals")) else None

    def get(self, id: str) -> Parked | None:
        found = self._one("SELECT parked FROM entries WHERE id = ?", id) if self.messages else None
        return _decode(found) if found else None

    def has_origin(self, stem: str) -> bool:
        return bool(self._one("SELECT 1 FROM entries WHERE id > ?1 AND id < ?1 || '.'", stem))

    def first(self, key: bytes, after: tuple[str, str] | None = None) -> str | None:
        """The id of the key's first entry, or of the first after that place and id."""
        if not self._sieve[hash(key) % _SIEVE]:
            return None
        query = "SELECT id FROM keys WHERE key = ?"
        if after:
            query = f"SELECT id {_LINE}"
        found: str | None = self._one(f"{query} LIMIT 1", key, *after or ())
        return found

    def last_place(self, key: bytes) -> str:
        return self._one("SELECT max(place) FROM entries WHERE key = ?", key) or ""

    def line(self, key: bytes, after: tuple[str, str] = ("", "")) -> Iterable[Stored]:
        """The key's entries in order, read as they are asked for."""
        rows = self._db.execute(f"SELECT parked, envelope, body {_LINE}", (key, *after))
        return (Stored(_decode(parked), envelope, body) for parked, envelope, body in rows)

    def head(self, key: bytes) -> Head | None:
        return next(iter(self._heads("WHERE keys.key = ?", key)), None)

    def heads(self, after: bytes, limit: int, lane: str | None = None) -> list[Head]:
        """A page of all keys, or of those whose first entry is in that lane."""
        where = "WHERE keys.key > ?1 AND (?3 IS NULL OR keys.lane = ?3)"
        return self._heads(f"{where} ORDER BY keys.key LIMIT ?2", after, limit, lane)

    def heads_of(self, key: bytes, after: bytes, limit: int) -> list[Head]:
        """A page of an order key's lines: its own, and one for each entry that is `aside`."""
        where = "WHERE keys.key > ?1 AND keys.key IN (?3, CAST(keys.id AS BLOB))"
        clause = f"{where} AND instr(parked, ?4) ORDER BY keys.key LIMIT ?2"
        return self._heads(clause, after, limit, key, b'"key":' + encode(key))

    def deepest(self, limit: int) -> list[Head]:
        """Of the keys that wait for a retry or a dead letter."""
        chosen = "SELECT key FROM keys WHERE state IN ('retry', 'dead') ORDER BY depth DESC LIMIT ?"
        return self._heads(f"WHERE keys.key IN ({chosen}) ORDER BY depth DESC", limit)

    def lanes(self, limit: int, *, held: bool = False, lane: str | None = None) -> list[Head]:
        """For each lane with keys that wait for it: its oldest entry, and how many wait in all."""
        rows = self._db.execute(
            "SELECT parked, total FROM (SELECT id, min(place), sum(depth) AS total FROM keys "
            "WHERE (state = 'held' OR state = 'behind' AND NOT ?2) AND lane != '' "
            "AND (?3 IS NULL OR lane = ?3) GROUP BY lane ORDER BY total DESC LIMIT ?1) "
            "JOIN entries USING (id)",
            (limit, held, lane),
        )
        return [Head(_decode(parked), total) for parked, total in rows]

    def next_free_lane(self, after: str | None) -> str | None:
        """The next lane, by name, that has a key whose turn has come."""
        beyond = ">=" if after is None else ">"
        query = f"SELECT lane {_FREE} AND lane {beyond} ? ORDER BY lane LIMIT 1"
        found: str | None = self._one(query, after or "")
        return found

    def free_keys(self, lane: str, limit: int) -> list[bytes]:
        """Those whose turn has come: the oldest first, and those that were probed last."""
        rows = self._db.execute(
            f"SELECT key {_FREE} AND lane = ? ORDER BY probed, place LIMIT ?",
            (lane, limit),
        )
        return [key for (key,) in rows]

    def set_released(self, keys: Sequence[bytes] | None, released: bool, probed: float = 0) -> None:
        """A key whose entries are in memory is not offered again. None means every key."""
        if keys is None:
            self._db.execute("UPDATE keys SET released = 0 WHERE released")
        else:
            self._db.executemany(
                "UPDATE keys SET released = ?, probed = max(probed, ?) WHERE key = ?",
                [(released, probed, key) for key in keys],
            )

    def blocked_keys(self) -> int:
        """Those that wait for a retry or a dead letter."""
        return int(self._one("SELECT count(*) FROM keys WHERE state IN ('retry', 'dead')"))

    def close(self) -> None:
        self._db.close()

    def _count(self) -> None:
        self.messages: int
        self.size: int
        self.keys: int
        totals = self._db.execute("SELECT messages, bytes, keys FROM totals").fetchone()
        self.messages, self.size, self.keys = totals

    def _heads(self, clause: str, *values: object) -> list[Head]:
        rows = self._db.execute(f"{_HEADS} {clause}", values)
        return [Head(_decode(parked), depth) for parked, depth in rows]

    def _one(self, query: str, *values: object) -> Any:
        row = self._db.execute(query, values).fetchone()
        return row and row[0]


class BulkLoad:
    """Fills an empty database several times faster than `ParkedStore.apply`, by indexing last."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database
        self._db.execute(_ENTRIES)

    def add(self, records: Iterable[Outgoing]) -> None:
        """Many rows to a statement, during which SQLite leaves the interpreter to other threads."""
        values: list[object] = []
        for key, value, headers in records:
            if found := _row(value, headers):
                values += found[1]
            elif key and value is None:
                values += key.decode(errors="replace"), *[None] * (_COLUMNS - 1)
        step, row = _ROWS_AT_ONCE * _COLUMNS, f"({', '.join('?' * _COLUMNS)})"
        for start in range(0, len(values), step):
            some = values[start : start + step]
            rows = ", ".join([row] * (len(some) // _COLUMNS))
            self._db.execute(f"INSERT INTO entries VALUES {rows}", some)

    def finish(self, checkpoint: bytes) -> None:
        """The last record of each id counts, as it would once Kafka had compacted the topic."""
        self._db.executescript(f"{_COMPACT}; {_SCHEMA}; {_SUMMARISE}")
        with self._db:
            self._db.execute("UPDATE totals SET checkpoint = ?", (checkpoint,))


def _row(body: bytes | None, headers: Headers) -> tuple[Parked, tuple[object, ...]] | None:
    if body is None:
        return None
    named = dict(headers)
    try:
        parked, envelope = named[PARKED_HEADER], named[ENVELOPE_HEADER]
        entry = _decode(parked)
        if entry.v != VERSION:
            raise ValueError(f"its format is version {entry.v}")
    except (KeyError, ValueError, TypeError) as error:
        log.error("A record on a parked topic is no entry, and is left out: %r", error)
        return None
    size = len(parked) + len(envelope) + len(body)
    fields = entry.id, entry.line, entry.place, entry.lane, entry.state, entry.attempt
    return entry, (*fields, size, parked, envelope, body)
