"""Stores each telegram once, whatever other workers are storing at the same moment.

A row is inserted together with a key, in one statement, so a frozen worker holds no lock. The keys
of a (message_id, date_time) pair differ by slot. Every row asks for the empty slot, and nearly all
get it. One that does not looks at who has it, and then is a repeat, is a conflict, or asks for
another slot: its identity (next month's telegram, an extended key) or its uuid (stored anyway).

Rows without a key count too: go-caatsm may have written them at any time.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import msgspec

from agents.telegrams import fragments, metrics
from agents.telegrams.identity import identify
from agents.telegrams.reading import Telegram, content_fingerprint, cyrillic, parse
from agents.telegrams.rows import Row
from streamapp import Postgres

RECENT = timedelta(days=32)
"""How far from a telegram's arrival to look for rows that have no key."""

# Each column travels as one text: a third of the time of asyncpg's arrays or of COPY. It is a JSON
# array, except for body_data, which is JSON already and so has a line for each row.
_JSON_COLUMNS = 16
_BATCH = f"""
batch AS (
    SELECT uuid::uuid, message_id, date_time, priority_indicator, primary_address,
        secondary_addresses, originator, originator_date_time, category, warnings,
        received_at::timestamptz, slot, identity, decode(content_hash, 'base64') AS content_hash,
        first_of_pair::boolean, content, body_data
    FROM ROWS FROM (
        {", ".join(f"json_array_elements_text(${n + 1})" for n in range(_JSON_COLUMNS))},
        unnest(string_to_array($17, chr(10), ''))
    ) AS columns (
        uuid, message_id, date_time, priority_indicator, primary_address, secondary_addresses,
        originator, originator_date_time, category, warnings, received_at, slot, identity,
        content_hash, first_of_pair, content, body_data)
)"""
_INSERT_ROWS = """
INSERT INTO aviation.telegrams (
    uuid, message_id, date_time, priority_indicator, primary_address, secondary_addresses,
    originator, originator_date_time, category, content, body_data, status, error_reason,
    received_at, parsed_at, need_dispatch)
SELECT uuid, message_id, date_time, priority_indicator, primary_address, secondary_addresses,
    originator, originator_date_time, category, content, body_data::jsonb, 'parsed', warnings,
    received_at, received_at, false
FROM batch"""
# Both statements take their locks in one order, so concurrent batches cannot deadlock. Each returns
# one short value: the server commits only after sending the result, and a long one would keep the
# locks held for as long as a frozen worker fails to read it.
_CLAIM = f"""
WITH {_BATCH}, claimed AS (
    INSERT INTO aviation.streamapp_keys (
        message_id, date_time, slot, identity, content_hash, row_uuid, received_at, first_of_pair)
    SELECT message_id, date_time, slot, identity, content_hash, uuid, received_at, first_of_pair
    FROM batch
    WHERE NOT $18 OR (
        SELECT true FROM aviation.telegrams old
        WHERE old.message_id = batch.message_id AND old.date_time = batch.date_time
          AND old.received_at BETWEEN $19::timestamptz AND $20::timestamptz LIMIT 1) IS NULL
    ORDER BY message_id COLLATE "C", date_time COLLATE "C", slot COLLATE "C"
    ON CONFLICT DO NOTHING RETURNING row_uuid
), stored AS (
    {_INSERT_ROWS} WHERE uuid IN (SELECT row_uuid FROM claimed) ON CONFLICT DO NOTHING
)
SELECT ARRAY(SELECT uuid::text FROM (SELECT uuid FROM batch EXCEPT TABLE claimed) refused)
"""
_PUT = f"""
WITH {_BATCH}, stored AS ({_INSERT_ROWS} ORDER BY uuid ON CONFLICT DO NOTHING RETURNING uuid)
SELECT ARRAY(SELECT uuid::text FROM stored)
"""
_KEYS = """
SELECT message_id, date_time, slot,
       identity, content_hash, row_uuid::text, received_at, first_of_pair
FROM unnest($1::text[], $2::text[], $3::text[]) wanted (message_id, date_time, slot)
JOIN aviation.streamapp_keys USING (message_id, date_time, slot)
"""
_SAME_PAIR = """
SELECT uuid::text, received_at, message_id, date_time, priority_indicator, primary_address,
       secondary_addresses, originator, originator_date_time, category, content
FROM unnest($1::text[], $2::text[]) wanted (message_id, date_time)
JOIN aviation.telegrams USING (message_id, date_time)
WHERE received_at BETWEEN $3::timestamptz AND $4::timestamptz ORDER BY received_at
"""
_BY_UUID = "SELECT content, received_at FROM aviation.telegrams WHERE uuid = $1 LIMIT 1"
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_STORED_AT = """
SELECT (SELECT stored_at FROM aviation.streamapp_keys
        WHERE message_id = $3 AND date_time = $4 AND row_uuid = $1 LIMIT 1)
FROM aviation.telegrams WHERE uuid = $1 AND received_at = $2
"""
_CONTENT = """
SELECT content FROM aviation.telegrams
WHERE uuid = $1 AND received_at BETWEEN $2::timestamptz AND $3::timestamptz
"""

Pair = tuple[str, str]


class _Holder(NamedTuple):
    """A stored row, as its key describes it."""

    identity: str
    content_hash: bytes
    uuid: str
    received_at: datetime
    first_of_pair: bool


_Index = dict[tuple[str | bytes, ...], list[_Holder]]


class Store:
    def __init__(self, database: Postgres, key_fields: Sequence[str]) -> None:
        self._database = database
        self._key_fields = key_fields

    async def store(self, rows: Sequence[Row], *, restoring: bool = False) -> None:
        """Afterwards each row is stored, has the uuid of its stored equal, or has a conflict.

        What is being restored was stored once, so nothing conflicts with it.
        """
        rows = await self._without_fragments(rows)
        await self._put([row for row in rows if not row.message.identity])
        waiting = await self._claim([row for row in rows if row.message.identity], unseen=True)
        while waiting:
            repeats, unstored = await self._compare(waiting, restoring)
            await self._put(repeats)  # in case a row was deleted and its key was not
            waiting = await self._claim(unstored, unseen=False)

    async def describe(self, row: Row) -> str | None:
        """The row that a telegram has led to, if any. Changes nothing."""
        if await self._without_fragments([row]) and row.message.identity:
            await self._compare([row], restoring=False)
        if row.conflict:
            return f"not stored: row {row.conflict} has its identity and other content"
        found = await self._database.fetchrow(_STORED_AT, row.uuid, row.received_at, *row.pair)
        if found is None:
            return None
        event, time = ("stored", found[0]) if found[0] else ("received", row.received_at)
        return f"row {row.uuid} in aviation.telegrams, {event} {time:%Y-%m-%d %H:%M:%S} UTC"

    async def rival(self, row: Row) -> str | None:
        """The text of the row that has its identity, if any. Changes nothing."""
        if row.message.identity:
            await self._compare([row], restoring=False)
        found = await self._database.fetchrow(_CONTENT, row.conflict or row.uuid, *_window([row]))
        return None if found is None else found[0] or ""

    async def find(self, uuid: str) -> tuple[str, ...] | datetime | None:
        """The identity of the telegram in that row or, if it has none, when it was received."""
        if not (_UUID.fullmatch(uuid) and (found := await self._database.fetchrow(_BY_UUID, uuid))):
            return None
        received_at: datetime = found["received_at"]
        telegram = parse(found["content"].encode(), received_at)
        return identify(telegram, received_at, self._key_fields) or received_at

    async def _without_fragments(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Leave out the rows whose text is stored already, apart from its Cyrillic envelope."""
        suspects = [row for row in rows if cyrillic.is_cyrillic(row.telegram.content)]
        if not suspects:
            return rows
        await fragments.adopt(self._database, suspects, _window(suspects))
        return [row for row in rows if not row.inherited]

    async def _claim(self, rows: Sequence[Row], *, unseen: bool) -> list[Row]:
        """Insert the rows whose slot is free, and return the others.

        With ``unseen``, a row is also returned if the table has its pair.
        """
        if not rows:
            return []
        askers: dict[tuple[str, str, str], Row] = {}
        for row in rows:
            askers.setdefault((row.telegram.message_id, row.telegram.date_time, row.slot), row)
        with metrics.query("insert_batch"):
            columns = _columns(askers.values())
            refused = set(await self._database.fetchval(_CLAIM, *columns, unseen, *_window(rows)))
        for row in askers.values():
            row.inserted = row.uuid not in refused
        return [row for row in rows if not row.inserted]

    async def _put(self, rows: Sequence[Row]) -> None:
        """Insert rows that need no new key, unless the primary key shows them to be there."""
        if rows:
            with metrics.query("insert_batch"):
                inserted = set(await self._database.fetchval(_PUT, *_columns(rows)))
            for row in rows:
                row.inserted = row.uuid in inserted
                inserted.discard(row.uuid)

    async def _compare(self, rows: Sequence[Row], restoring: bool) -> tuple[list[Row], list[Row]]:
        """Return the rows that have an equal among the keys, and those with a slot to ask for."""
        repeats, others = [], []
        keys = await self._keys(rows)
        for row in rows:
            held = [key for slot in _slots(row) if (key := keys.get((*row.pair, slot)))]
            rivals = [holder for holder in held if holder.identity == row.identity]
            if _becomes_its_equal(row, rivals):
                repeats.append(row)
            else:
                others.append((row, rivals))

        unstored = []
        table = await self._same_pair([row for row, _ in others])
        for row, rivals in others:
            identity, own_uuid = row.message.identity, row.uuid
            stored = table[row.pair].get(identity, [])
            if _becomes_its_equal(row, table[row.pair].get((*identity[:2], row.content_hash), [])):
                row.inherited = row.uuid != own_uuid
            elif (rivals := rivals + stored) and not (restoring or row.message.force):
                row.conflict = rivals[0].uuid
            else:
                row.slot = next(slot for slot in _slots(row) if (*row.pair, slot) not in keys)
                if not restoring:
                    row.first_of_pair = not (row.slot or table[row.pair])
                unstored.append(row)
        return repeats, unstored

    async def _keys(self, rows: Sequence[Row]) -> dict[tuple[str, str, str], _Holder]:
        wanted = {(*row.pair, slot) for row in rows for slot in _slots(row)}
        with metrics.query("message_exists"):
            found = await self._database.fetch(_KEYS, *zip(*wanted, strict=True))
        return {(key[0], key[1], key[2]): _Holder(*key[3:]) for key in found}

    async def _same_pair(self, rows: Sequence[Row]) -> dict[Pair, _Index]:
        """The recent rows of the table that share a pair with these.

        Each is listed under its identity, and under its dated pair and content hash. The second
        finds it even if the release that stored it read another category or originator.
        """
        table: dict[Pair, _Index] = defaultdict(dict)
        if not rows:
            return table
        pairs = zip(*{row.pair for row in rows}, strict=True)
        with metrics.query("message_exists"):
            found = await self._database.fetch(_SAME_PAIR, *pairs, *_window(rows))
        for record in found:
            columns: dict[str, Any] = {name: value or "" for name, value in record.items()}
            uuid, received_at = columns.pop("uuid"), columns.pop("received_at")
            telegram = Telegram(**columns)
            of_pair = table[telegram.message_id, telegram.date_time]
            holder = _Holder(
                "", content_fingerprint(telegram.content), uuid, received_at, not of_pair
            )
            identity = identify(telegram, received_at, self._key_fields)
            of_pair.setdefault(identity, []).append(holder)
            of_pair.setdefault((*identity[:2], holder.content_hash), []).append(holder)
        return table


def _slots(row: Row) -> tuple[str, str, str]:
    return "", row.identity, row.uuid


def _becomes_its_equal(row: Row, holders: Iterable[_Holder]) -> bool:
    for holder in holders:
        if holder.content_hash == row.content_hash:
            row.uuid, row.received_at = holder.uuid, holder.received_at
            row.first_of_pair = holder.first_of_pair
            return True
    return False


def _window(rows: Sequence[Row]) -> tuple[datetime, datetime]:
    """Bounds on received_at, which spare a hypertable's other chunks."""
    times = [row.received_at for row in rows]
    return min(times) - RECENT, max(times) + RECENT


def _columns(rows: Iterable[Row]) -> list[str]:
    values = (
        (
            row.uuid,
            (telegram := row.telegram).message_id,
            telegram.date_time,
            telegram.priority_indicator,
            telegram.primary_address,
            telegram.secondary_addresses,
            telegram.originator,
            telegram.originator_date_time,
            telegram.category,
            "; ".join(telegram.warnings),
            row.received_at,
            row.slot,
            row.identity,
            row.content_hash,
            row.first_of_pair,
            telegram.content,
            telegram.body_data or b"",
        )
        for row in rows
    )
    *columns, body_data = zip(*values, strict=True)
    texts = [*map(msgspec.json.encode, columns), b"\n".join(body_data)]
    return [text.decode() for text in texts]
