"""Questions to the index."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import asyncpg

from streamapp.deadletters import causes
from streamapp.deadletters.conditions import Where, statuses_of
from streamapp.deadletters.database import IndexDatabase
from streamapp.deadletters.details import detail_of
from streamapp.deadletters.model import (
    STATUSES,
    BadRequest,
    Counts,
    Detail,
    Entry,
    Filter,
    Group,
    HistoryEvent,
    Outcomes,
    Page,
    Point,
)

CHUNK = 1000
"""How many entries bulk work takes at a time."""
_CHUNK_BYTES = 4 * 2**20
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MOST_KINDS = 100

_COLUMNS = "position, topic, id, status, kind, cause, at, message_id, error, size, actions, unsent"
_GROUPS = """
SELECT * FROM (
    SELECT topic, max(position) AS position, count(*), min(at) AS first, max(at) AS last
    FROM streamapp.dlq_entries WHERE {where}
    GROUP BY topic, cause ORDER BY count DESC, cause LIMIT {limit:d}
) largest JOIN LATERAL (
    SELECT {columns} FROM streamapp.dlq_entries
    WHERE topic = largest.topic AND position = largest.position LIMIT 1
) example USING (topic, position) ORDER BY count DESC, cause
"""
_COUNTS = """
SELECT (SELECT coalesce(sum(change), 0)::bigint FROM streamapp.dlq_trend WHERE topic = $1),
       (SELECT count(*) FROM streamapp.dlq_entries WHERE topic = $1 AND status = 'redriving')
"""
# One probe of the index for each kind, where DISTINCT would read every entry.
_KINDS = """
WITH RECURSIVE kinds (topic, kind, number) AS (
    SELECT unnest($1::integer[]), '' COLLATE "C", 0
    UNION ALL
    SELECT topic, (SELECT min(kind) FROM streamapp.dlq_entries e
                   WHERE e.topic = kinds.topic AND e.kind > kinds.kind), number + 1
    FROM kinds WHERE kind IS NOT NULL AND number < $2
)
SELECT DISTINCT kind FROM kinds WHERE kind <> '' ORDER BY kind LIMIT $2
"""
# Within a JSON string a quote is escaped, so that text can only be a resolution's own field.
_OUTCOMES = """
SELECT CASE WHEN status = 'resolved' AND (
           SELECT bool_and(position('"outcome":"filtered"' IN value) > 0)
           FROM streamapp.dlq_records
           WHERE topic = dlq_entries.topic AND entry = dlq_entries.position
             AND position > dlq_entries.position AND request IS NULL
       ) THEN 'filtered' ELSE status END, count(*)
FROM streamapp.dlq_entries WHERE {where} GROUP BY 1
"""
_TREND = """
SELECT least(greatest(ceil((minute - $2::float8) / $3::float8), 0), $4)::integer,
       sum(change)::bigint
FROM streamapp.dlq_trend WHERE topic = $1 GROUP BY 1
"""


class Selected(NamedTuple):
    """An entry, with what acting on it takes."""

    position: int
    entry: Entry
    actions: int
    unsent: bool


class Search:
    """The index of some pipelines. ``pipelines`` has their names by topic number."""

    def __init__(self, database: IndexDatabase, pipelines: Mapping[int, str]) -> None:
        self._database = database
        self.pipelines = pipelines

    async def page(self, filter: Filter, after: str | None, limit: int) -> Page:
        """Newest first. One query for each topic and status, so that each follows an index."""
        cursor, rows = _read_cursor(after) if after else None, []
        for topic in self.pipelines:
            for status in statuses_of(filter):
                where = Where(filter, self._only(topic), [status])
                if cursor:
                    where.add("(at, position) <= ({}, {})", *cursor[:2])
                    where.add("(at, position, topic) < ({}, {}, {})", *cursor)
                rows += await self._database.fetch(
                    f"SELECT {_COLUMNS} FROM streamapp.dlq_entries WHERE {where} "
                    f"ORDER BY at DESC, position DESC LIMIT {limit + 1:d}",
                    *where.values,
                )
        rows.sort(key=lambda row: (row["at"], row["position"], row["topic"]), reverse=True)
        more = _cursor(rows[limit - 1]) if len(rows) > limit else None
        return Page(await self._described(rows[:limit]), more)

    async def count(self, filter: Filter) -> int:
        where = Where(filter, self.pipelines)
        query = f"SELECT count(*) FROM streamapp.dlq_entries WHERE {where}"
        return int(await self._database.fetchval(query, *where.values))

    async def groups(self, filter: Filter, limit: int) -> list[Group]:
        where = Where(filter, self.pipelines)
        query = _GROUPS.format(where=where, limit=limit, columns=_COLUMNS)
        rows = await self._database.fetch(query, *where.values)
        return [
            Group(
                example.group,
                example.pipeline,
                example.kind,
                causes.wording(example.error, example.message_id),
                row["count"],
                row["first"],
                row["last"],
                example,
            )
            for row, example in zip(rows, await self._described(rows), strict=True)
        ]

    async def kinds(self) -> list[str]:
        rows = await self._database.fetch(_KINDS, list(self.pipelines), _MOST_KINDS)
        return [kind for (kind,) in rows]

    async def outcomes(self, job: str) -> Outcomes:
        where = Where(Filter(job=job, status=None), self.pipelines)
        rows = await self._database.fetch(_OUTCOMES.format(where=where), *where.values)
        counts = {row[0]: row[1] for row in rows}
        names = ("resolved", "filtered", "failed_again", "redriving")
        return Outcomes(*(counts.get(name, 0) for name in names))

    async def counts(self, topic: int) -> Counts:
        (row,) = await self._database.fetch(_COUNTS, topic)
        return Counts(*row)

    async def trend(self, topic: int, span: timedelta, points: int) -> list[Point]:
        start, step = datetime.now(UTC) - span, span / (points - 1)
        minutes = start.timestamp() / 60, step.total_seconds() / 60
        rows = await self._database.fetch(_TREND, topic, *minutes, points - 1)
        changes, count, trend = {row[0]: row[1] for row in rows}, 0, []
        for number in range(points):
            count += changes.get(number, 0)
            trend.append(Point(start + number * step, max(count, 0)))
        return trend

    async def select(self, topic: int, filter: Filter, *, unsent: str = "") -> "Selection":
        """What matches now, in the topic's order, and unsent entries of the status ``unsent``."""
        return await self._select(Where(filter, self._only(topic), unsent=unsent))

    async def unfinished(self, topic: int, status: str, before: datetime) -> "Selection":
        where = Where(Filter(), self._only(topic), [status])
        where.add("unsent AND changed_at < {}", before)
        return await self._select(where)

    async def rows(self, topic: int, positions: Sequence[int]) -> list[Selected]:
        rows = await self._database.fetch(
            f"SELECT {_COLUMNS} FROM streamapp.dlq_entries "
            "WHERE topic = $1 AND position = ANY($2) ORDER BY position",
            topic,
            positions,
        )
        return [self._selected(row) for row in rows if row["status"] in STATUSES]

    async def records(self, topic: int, rows: Sequence[Selected]) -> dict[int, list[bytes]]:
        """For each entry's position: its own record, then the others that counted."""
        found = defaultdict(list)
        for entry, value in await self._database.fetch(
            "SELECT entry, value FROM streamapp.dlq_records "
            "WHERE topic = $1 AND entry = ANY($2) ORDER BY entry, position",
            topic,
            [row.position for row in rows],
        ):
            found[entry].append(value)
        return dict(found)

    async def won(self, topic: int, rows: Sequence[Selected], request: str) -> set[int]:
        """The positions of the entries on which this request's action counted."""
        found = await self._database.fetch(
            "SELECT entry FROM streamapp.dlq_records "
            "WHERE topic = $1 AND entry = ANY($2) AND request = $3",
            topic,
            [row.position for row in rows],
            request,
        )
        return {row[0] for row in found}

    async def details(self, topic: int, rows: Sequence[Selected]) -> list[Detail]:
        records = await self.records(topic, rows)
        details = {
            row.entry.id: detail_of(row.entry, own)
            for row in rows
            if (own := records.get(row.position))
        }
        if failed := [id for id, it in details.items() if it.entry.status == "failed_again"]:
            for repairs, id, at, error in await self._database.fetch(
                "SELECT repairs, id, at, error FROM streamapp.dlq_entries "
                "WHERE topic = $1 AND repairs = ANY($2) AND repairs <> '' ORDER BY position",
                topic,
                failed,
            ):
                detail = details[repairs]
                detail.entry.last = HistoryEvent(at, "failed_again", note=error, link=id)
                detail.history.append(detail.entry.last)
        return list(details.values())

    async def _described(self, rows: Sequence[asyncpg.Record]) -> list[Entry]:
        """Their entries, in the same order, with what only the records tell."""
        entries = {(row["topic"], row["id"]): self._entry(row) for row in rows}
        for topic in self.pipelines:
            own = [self._selected(row) for row in rows if row["topic"] == topic]
            for run in by_size(own):
                for detail in await self.details(topic, run):
                    entries[topic, detail.entry.id] = detail.entry
        return list(entries.values())

    async def _select(self, where: Where) -> "Selection":
        packed = await self._database.fetchval(
            "SELECT string_agg(int8send(position), '' ORDER BY position) "
            f"FROM streamapp.dlq_entries WHERE {where}",
            *where.values,
        )
        return Selection(packed or b"")

    def _only(self, topic: int) -> dict[int, str]:
        return {topic: self.pipelines[topic]}

    def _selected(self, row: asyncpg.Record) -> Selected:
        return Selected(row["position"], self._entry(row), row["actions"], row["unsent"])

    def _entry(self, row: asyncpg.Record) -> Entry:
        fields = ("status", "kind", "cause", "at", "message_id", "error", "size")
        return Entry(row["id"], self.pipelines[row["topic"]], *(row[name] for name in fields))


class Selection:
    """The positions of some entries, at eight bytes each."""

    def __init__(self, packed: bytes) -> None:
        self._packed = packed

    def __len__(self) -> int:
        return len(self._packed) // 8

    def chunks(self, size: int) -> Iterator[tuple[int, ...]]:
        for start in range(0, len(self), size):
            yield struct.unpack_from(f">{min(size, len(self) - start)}q", self._packed, start * 8)


def by_size(rows: Sequence[Selected]) -> Iterator[list[Selected]]:
    """Runs of rows whose bodies fit in memory together."""
    run, size = [], 0
    for row in rows:
        run.append(row)
        if (size := size + row.entry.size) >= _CHUNK_BYTES:
            yield run
            run, size = [], 0
    if run:
        yield run


def _cursor(row: asyncpg.Record) -> str:
    return f"{(row['at'] - _EPOCH) // _MICROSECOND}-{row['position']}-{row['topic']}"


def _read_cursor(text: str) -> tuple[datetime, int, int]:
    found = re.fullmatch(r"(\d{1,18})-(\d{1,18})-(\d{1,9})", text)
    if not found or int(found[1]) > (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND:
        raise BadRequest("that is not a place in the list: start again from the first page")
    return _EPOCH + int(found[1]) * _MICROSECOND, int(found[2]), int(found[3])
