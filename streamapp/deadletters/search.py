"""Questions to the index."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import asyncpg

from streamapp.deadletters import causes
from streamapp.deadletters.database import IndexDatabase
from streamapp.deadletters.index import searchable
from streamapp.deadletters.model import (
    STATUSES,
    BadRequest,
    Counts,
    Detail,
    Entry,
    Filter,
    Group,
    HistoryEvent,
    Page,
    Point,
)
from streamapp.deadletters.parsing import decode, decode_letter
from streamapp.records import Action, DeadLetter, Resolution, as_text
from streamapp.redaction import printable

CHUNK = 1000
"""How many entries bulk work takes at a time."""
_CHUNK_BYTES = 4 * 2**20
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_PAST_TENSE: dict[str, Any] = {"redrive": "redriven", "discard": "discarded", "restore": "restored"}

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
            for status in _statuses(filter):
                where = _Where(filter, [topic], [status])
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
        return Page([self._entry(row) for row in rows[:limit]], more)

    async def count(self, filter: Filter) -> int:
        where = _Where(filter, list(self.pipelines), _statuses(filter))
        query = f"SELECT count(*) FROM streamapp.dlq_entries WHERE {where}"
        return int(await self._database.fetchval(query, *where.values))

    async def groups(self, filter: Filter, limit: int) -> list[Group]:
        where = _Where(filter, list(self.pipelines), _statuses(filter))
        query = _GROUPS.format(where=where, limit=limit, columns=_COLUMNS)
        return [
            Group(
                row["cause"],
                self.pipelines[row["topic"]],
                row["kind"],
                causes.normalise(row["error"], row["message_id"]),
                row["count"],
                row["first"],
                row["last"],
                self._entry(row),
            )
            for row in await self._database.fetch(query, *where.values)
        ]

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
        statuses = _statuses(filter)
        where = _Where(filter, [topic], [*statuses, unsent] if unsent else statuses)
        if unsent:
            where.add("(unsent OR status = ANY({}))", statuses)
        return await self._select(where)

    async def unfinished(self, topic: int, status: str, before: datetime) -> "Selection":
        where = _Where(Filter(), [topic], [status])
        where.add("unsent AND changed_at < {}", before)
        return await self._select(where)

    async def rows(self, topic: int, positions: Sequence[int]) -> list[Selected]:
        rows = await self._database.fetch(
            f"SELECT {_COLUMNS} FROM streamapp.dlq_entries "
            "WHERE topic = $1 AND position = ANY($2) ORDER BY position",
            topic,
            positions,
        )
        return [
            Selected(found["position"], self._entry(found), found["actions"], found["unsent"])
            for found in rows
            if found["status"] in STATUSES
        ]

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
        records, sequels = await self.records(topic, rows), defaultdict(list)
        for repairs, id, at, error in await self._database.fetch(
            "SELECT repairs, id, at, error FROM streamapp.dlq_entries "
            "WHERE topic = $1 AND repairs = ANY($2) AND repairs <> '' ORDER BY position",
            topic,
            [row.entry.id for row in rows if row.entry.status == "failed_again"],
        ):
            sequels[repairs].append(HistoryEvent(at, "failed_again", note=error, link=id))
        return [
            Detail(row.entry, decode_letter(own[0]), [*_history(own), *sequels[row.entry.id]])
            for row in rows
            if (own := records.get(row.position))
        ]

    async def _select(self, where: "_Where") -> "Selection":
        packed = await self._database.fetchval(
            "SELECT string_agg(int8send(position), '' ORDER BY position) "
            f"FROM streamapp.dlq_entries WHERE {where}",
            *where.values,
        )
        return Selection(packed or b"")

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


class _Where:
    def __init__(self, filter: Filter, topics: Sequence[int], statuses: Sequence[str]) -> None:
        self.values: list[object] = []
        self._clauses: list[str] = []
        self._one_of("topic", topics)
        self._one_of("status", statuses)
        for column, given in (
            ("id", filter.ids),
            ("cause", filter.groups),
            ("kind", [filter.kind] if filter.kind else []),
        ):
            if given:
                self._one_of(column, [printable(part) for part in given])
        if filter.since:
            self.add("at >= {}", filter.since)
        if filter.until:
            self.add("at < {}", filter.until)
        if filter.text:
            literal = re.sub(r"[\\%_]", r"\\\g<0>", searchable(as_text(filter.text)))
            self.add("search LIKE {}", f"%{literal}%")

    def add(self, clause: str, *values: object) -> None:
        numbers = range(len(self.values) + 1, len(self.values) + len(values) + 1)
        self._clauses.append(clause.format(*(f"${number}" for number in numbers)))
        self.values += values

    def _one_of(self, column: str, values: Sequence[object]) -> None:
        # Only a plain equality lets an index give the order.
        if len(values) == 1:
            self.add(column + " = {}", values[0])
        else:
            self.add(column + " = ANY({})", values)

    def __str__(self) -> str:
        return " AND ".join(self._clauses)


def _statuses(filter: Filter) -> Sequence[str]:
    return [filter.status] if filter.status and not filter.ids else STATUSES


def _history(values: Sequence[bytes]) -> Iterator[HistoryEvent]:
    endings = set()
    for value in values:
        match decode(value):
            case DeadLetter() as letter:
                yield HistoryEvent(letter.received_at, "failed", note=letter.error)
            case Action() as it:
                yield HistoryEvent(
                    it.at, _PAST_TENSE[it.action], it.by, it.reason, it.force, bool(it.body)
                )
            case Resolution() as it:
                note = f"{it.outcome}: {it.result}" if it.result else it.outcome
                if note not in endings:  # a crash can repeat a resolution
                    endings.add(note)
                    yield HistoryEvent(it.at, "resolved", note=note)


def _cursor(row: asyncpg.Record) -> str:
    return f"{(row['at'] - _EPOCH) // _MICROSECOND}-{row['position']}-{row['topic']}"


def _read_cursor(text: str) -> tuple[datetime, int, int]:
    found = re.fullmatch(r"(\d{1,18})-(\d{1,18})-(\d{1,9})", text)
    if not found or int(found[1]) > (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND:
        raise BadRequest("that is not a place in the list: start again from the first page")
    return _EPOCH + int(found[1]) * _MICROSECOND, int(found[2]), int(found[3])
