"""Keeps the state of one topic's entries in PostgreSQL, with its offset in the same transaction.

So any process may catch the index up, and it refills by itself after a restore or a drop.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import aclosing
from datetime import datetime
from hashlib import blake2b
from typing import Any, NamedTuple, cast

import asyncpg

from streamapp.connections.kafka import TIMEOUT, Consumer, TopicPartition
from streamapp.connections.kafka.ranges import read
from streamapp.connections.postgres.leases import LEASE_SECONDS, lease
from streamapp.deadletters import causes
from streamapp.deadletters.database import IndexDatabase
from streamapp.deadletters.model import SETTLED
from streamapp.deadletters.parsing import parse
from streamapp.deadletters.state import PRUNED, EntryState, Reopened, StateChanges, ids_in
from streamapp.records import MAX_ERROR, MAX_KEY, Action, DeadLetter, Record, Topics
from streamapp.redaction import printable

log = logging.getLogger(__name__)

SEARCHED = 4000
"""How many characters of a body a text filter sees."""
_PRUNE_BATCH = 5000
_ANALYZE_AFTER = 20_000

_PLACE = "SELECT topic, next, last_mark FROM streamapp.dlq_topics WHERE name = $1"
_STANDINGS = """
SELECT coalesce(next, 0),
       (SELECT coalesce(sum(change), 0)::bigint FROM streamapp.dlq_trend WHERE topic = t.topic)
FROM unnest($1::text[]) WITH ORDINALITY wanted (name, place)
LEFT JOIN streamapp.dlq_topics t USING (name) ORDER BY place
"""
# LIMIT keeps it to one probe for each id, whatever the statistics say of a growing table.
_STATES = """
SELECT e.* FROM unnest($2::text[]) wanted (id), LATERAL (
    SELECT id, position, status, actions, unsent, changed_at FROM streamapp.dlq_entries
    WHERE id = wanted.id AND topic = $1 LIMIT 1) e
"""
_UPDATE = """
UPDATE streamapp.dlq_entries e
SET status = s.status, actions = s.actions, unsent = s.unsent, changed_at = s.changed_at
FROM unnest($2::bigint[], $3::text[], $4::integer[], $5::boolean[], $6::timestamptz[])
    s (position, status, actions, unsent, changed_at)
WHERE e.topic = $1 AND e.position = s.position AND e.position = ANY($2)
"""
_TREND = """
INSERT INTO streamapp.dlq_trend AS t SELECT $1, * FROM unnest($2::bigint[], $3::bigint[])
ON CONFLICT (topic, minute) DO UPDATE SET change = t.change + excluded.change
"""
# The stub stays, so that a dead letter written again cannot come back as open.
_PRUNE = f"""
WITH pruned AS (
    UPDATE streamapp.dlq_entries
    SET status = '{PRUNED}' || status, message_id = '', error = '', search = ''
    WHERE topic = $1 AND position = ANY(ARRAY(
        SELECT position FROM streamapp.dlq_entries
        WHERE topic = $1 AND status = ANY($2) AND at < $3 AND changed_at < $3 AND NOT unsent
        LIMIT $4))
    RETURNING position
), emptied AS (
    DELETE FROM streamapp.dlq_records
    WHERE topic = $1 AND entry = ANY(ARRAY(SELECT position FROM pruned))
)
SELECT count(*) FROM pruned
"""


class Place(NamedTuple):
    """How far the index has read."""

    topic: int
    next: int
    last_mark: bytes


class Standing(NamedTuple):
    next: int
    open: int
    """How many entries are open."""


class _Moved(Exception):
    """The index was restored or started afresh while we were reading."""


class Index:
    """One dead-letter topic's entries, as rows that can be searched."""

    def __init__(self, database: IndexDatabase, topics: Topics) -> None:
        self.pipeline = topics.pipeline
        self.partition = TopicPartition(topics.dead_letters, 0)
        self._database = database
        self._name = topics.dead_letters

    async def place(self) -> Place:
        while not (row := await self._database.fetchrow(_PLACE, self._name)):
            await self._database.execute(
                "INSERT INTO streamapp.dlq_topics (name) VALUES ($1) ON CONFLICT DO NOTHING",
                self._name,
            )
        return Place(*row)

    async def end(self, consumer: Consumer) -> int:
        async with asyncio.timeout(TIMEOUT):
            return int((await consumer.end_offsets([self.partition]))[self.partition])

    async def catch_up(
        self, consumer: Consumer, progress: Callable[[int], None] | None = None
    ) -> None:
        """Index all that the topic holds now. ``progress`` hears how many records remain."""
        while True:
            place = await self.place()
            try:
                return await self._read_on(consumer, place, progress)
            except _Moved:
                continue
            except Reopened:
                await self.start_afresh(place)

    async def start_afresh(self, place: Place, *, set_aside: bool = False) -> None:
        """Rows that are set aside take the place of those that were set aside before."""
        previous = f"{self._name}:previous"
        async with self._database.transaction() as connection:
            if (now := await self._lock(connection)) is None or now.topic != place.topic:
                return
            doomed = await connection.fetchval(
                "DELETE FROM streamapp.dlq_topics WHERE name = $1 RETURNING topic",
                previous if set_aside else self._name,
            )
            for table in ("dlq_entries", "dlq_records", "dlq_trend"):
                await connection.execute(f"DELETE FROM streamapp.{table} WHERE topic = $1", doomed)
            await connection.execute(
                "UPDATE streamapp.dlq_topics SET name = $1 WHERE topic = $2", previous, place.topic
            )

    async def prune(self, before: datetime) -> None:
        """Reduce the entries that were settled before this time to stubs."""
        count = _PRUNE_BATCH
        while count == _PRUNE_BATCH:
            async with self._database.transaction() as connection:
                if (place := await self._lock(connection)) is None:
                    return
                count = await connection.fetchval(
                    _PRUNE, place.topic, SETTLED, before, _PRUNE_BATCH
                )

    async def _read_on(
        self, consumer: Consumer, place: Place, progress: Callable[[int], None] | None
    ) -> None:
        end, folded = await self.end(consumer), 0
        async with asyncio.timeout(TIMEOUT):
            start = (await consumer.beginning_offsets([self.partition]))[self.partition]
        if end < place.next:
            await self._recreated(place)
        # From the last record folded, to see that this is still the same topic.
        batches = read(consumer, {self.partition: range(max(place.next - 1, start), end)})
        async with aclosing(cast(Any, batches)):
            async for batch in batches:
                if batch[0].offset == place.next - 1 and _mark(batch[0]) != place.last_mark:
                    await self._recreated(place)
                if batch[-1].offset >= place.next:
                    place = await self._store(batch, place)
                    folded += len(batch)
                    if progress:
                        progress(max(end - place.next, 0))
        if folded >= _ANALYZE_AFTER:  # the next query cannot wait for autovacuum to notice
            await self._database.execute("ANALYZE (SKIP_LOCKED) streamapp.dlq_entries")

    async def _recreated(self, place: Place) -> None:
        log.warning(
            "The topic %s has been recreated, so its index starts afresh. The old rows stay in "
            "the tables streamapp.dlq_*, as topic %d",
            self._name,
            place.topic,
        )
        await self.start_afresh(place, set_aside=True)  # they may be the last copy
        raise _Moved

    async def _lock(self, connection: asyncpg.Connection) -> Place | None:
        # A lost commit is folded again, and a process that freezes with the lock must not keep it.
        await connection.execute(f"SET LOCAL synchronous_commit = off; {lease(LEASE_SECONDS)}")
        row = await connection.fetchrow(f"{_PLACE} FOR UPDATE", self._name)
        return Place(*row) if row else None

    async def _store(self, batch: Sequence[Record], expected: Place) -> Place:
        async with self._database.transaction() as connection:
            place = await self._lock(connection)
            if place is None or place.topic != expected.topic or place.next < expected.next:
                raise _Moved
            parsed = [
                parse(self.pipeline, parsed) for parsed in batch if parsed.offset >= place.next
            ]
            if not parsed:  # another process was quicker
                return place
            rows = await connection.fetch(_STATES, place.topic, list(set(ids_in(parsed))))
            changes = StateChanges({id: EntryState(*state) for id, *state in rows}, parsed)
            await self._save(connection, place.topic, changes)
            place = Place(place.topic, batch[-1].offset + 1, _mark(batch[-1]))
            await connection.execute(
                "UPDATE streamapp.dlq_topics SET next = $2, last_mark = $3 WHERE topic = $1", *place
            )
            return place

    async def _save(
        self, connection: asyncpg.Connection, topic: int, changes: StateChanges
    ) -> None:
        entries = [
            self._row(topic, letter, changes.states[id]) for id, letter in changes.new.items()
        ]
        counted = [
            (
                state.position,
                position,
                topic,
                fact.request if isinstance(fact, Action) else None,
                value,
            )
            for state, (position, fact, value) in changes.counted
        ]
        for table, rows in (("dlq_entries", entries), ("dlq_records", counted)):
            if rows:
                await connection.copy_records_to_table(table, schema_name="streamapp", records=rows)
        if changed := [changes.states[id] for id in changes.changed - changes.new.keys()]:
            columns = (
                [getattr(entry_state, name) for entry_state in changed]
                for name in EntryState.__struct_fields__
            )
            await connection.execute(_UPDATE, topic, *columns)
        if changes.trend:
            await connection.execute(
                _TREND, topic, list(changes.trend), list(changes.trend.values())
            )

    def _row(self, topic: int, letter: DeadLetter, state: EntryState) -> tuple[object, ...]:
        message_id = printable((letter.identity or [letter.transport_msg_id])[0][:MAX_KEY])
        error = printable(letter.error[:MAX_ERROR])
        ids = " ".join([letter.id, letter.transport_msg_id, letter.subject, *letter.identity])
        return (
            state.position,
            letter.received_at,
            state.changed_at,
            letter.overflow.size if letter.overflow else len(letter.exact_body()),
            topic,
            state.actions,
            state.unsent,
            state.status,
            causes.group_id(self.pipeline, letter, causes.normalise(error, message_id)),
            letter.id,
            printable(letter.kind[:MAX_KEY]),
            letter.repairs,
            message_id,
            error,
            searchable(f"{error}\n{ids[:SEARCHED]}\n{letter.body[:SEARCHED]}"),
        )


async def standings(
    database: IndexDatabase, indexes: Sequence[Index]
) -> list[tuple[Index, Standing]]:
    rows = await database.fetch(_STANDINGS, [index.partition.topic for index in indexes])
    return [(index, Standing(*row)) for index, row in zip(indexes, rows, strict=True)]


def searchable(text: str) -> str:
    return text.casefold().replace("\0", "\\x00")


def _mark(record: Record) -> bytes:
    return blake2b(b"%d %b" % (record.timestamp, record.value or b""), digest_size=8).digest()
