"""Acts on entries. The order of the steps gives one effect and a true audit trail.

1. Append the action to the dead-letter topic, naming the state in which it saw the entry.
2. Fold the topic up to there. Of two actions that saw the same state, only the first counts.
3. If it is a redrive that counted, send the message, and append that it was sent.

Anyone may repeat step 3, because the engine takes a redrive only once.
"""

import base64
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer
from msgspec.structs import replace

from streamapp.bridges.base import Arrival, Inlet
from streamapp.connections import overflow
from streamapp.connections.kafka import Kafka
from streamapp.deadletters.fold import MOVES
from streamapp.deadletters.index import Index
from streamapp.deadletters.model import Report
from streamapp.deadletters.parsing import decode, decode_letter
from streamapp.deadletters.search import Row, Search, by_size
from streamapp.errors import DependencyDown, StreamappError
from streamapp.records import MAX_BODY, Action, DeadLetter, Outgoing, Sent, encode
from streamapp.settings.plans import Plan

TOO_LARGE = f"larger than {MAX_BODY:,} bytes: export it, edit it down or discard it"
OVERTAKEN = "someone else acted on it first"

_NOT_NOW = {
    "open": "already open",
    "redriving": "already redriven, and waiting for its outcome",
    "resolved": "already resolved",
    "failed_again": "already redriven, and a newer entry has taken its place",
    "discarded": "already discarded",
}
_AS_GOOD = {
    "redrive": ("redriving", "resolved", "failed_again"),
    "discard": ("discarded",),
    "restore": ("open",),
}


class _Redrive(NamedTuple):
    row: Row
    letter: DeadLetter
    action: Action
    body: bytes


class Repair:
    """One request's work on one pipeline. ``action`` is the pattern for each entry's own."""

    def __init__(
        self,
        kafka: Kafka,
        consumer: AIOKafkaConsumer,
        index: Index,
        search: Search,
        topic: int,
        plan: Callable[[], Plan],
        action: Action,
        report: Report,
    ) -> None:
        self._kafka = kafka
        self._consumer = consumer
        self._index = index
        self._search = search
        self._topic = topic
        self._plan = plan
        self._action = action
        self._report = report

    async def apply(self, positions: Sequence[int], *, resend: bool = False) -> None:
        """With ``resend``, redrives that are known to have been sent are sent once more."""
        rows = await self._search.rows(self._topic, positions)
        self._report.skip(OVERTAKEN, len(positions) - len(rows))
        rows = [row for row in rows if self._applies(row, resend)]
        if self._report.dry_run:
            self._count(rows)
        elif self._action.action == "redrive":
            for run in by_size(rows):
                await self._redrive(run)
        else:
            won = await self._claim(rows)
            self._report.done += len(won)

    def _applies(self, row: Row, resend: bool) -> bool:
        entry, redrive = row.entry, self._action.action == "redrive"
        edited = self._action.body is not None
        if redrive and entry.status == "redriving" and (row.unsent or resend) and not edited:
            return True
        if entry.status != MOVES[self._action.action][0]:
            met = entry.status in _AS_GOOD[self._action.action] and not edited
            self._report.skip(_NOT_NOW[entry.status], refused=not met)
        elif redrive and entry.too_large and not edited:
            self._report.skip(TOO_LARGE, refused=True)
        else:
            return True
        return False

    def _count(self, rows: Sequence[Row]) -> None:
        resent = sum(row.entry.status == "redriving" for row in rows)
        self._report.resent += resent
        self._report.done += len(rows) - resent

    async def _claim(self, rows: Sequence[Row]) -> set[int]:
        if not rows:
            return set()
        now = datetime.now(UTC)
        actions = [replace(self._action, id=it.entry.id, expects=it.actions, at=now) for it in rows]
        await self._append([(it.id.encode(), encode(it), []) for it in actions])
        await self._index.catch_up(self._consumer)
        if (await self._index.place()).topic != self._topic:
            raise StreamappError("the dead-letter index was rebuilt meanwhile: run this again")
        won = await self._search.won(self._topic, rows, self._action.request)
        self._report.skip(OVERTAKEN, len(rows) - len(won), refused=self._action.body is not None)
        return won

    async def _redrive(self, rows: Sequence[Row]) -> None:
        plan = self._plan()
        redrives = await self._gather(rows)
        won = await self._claim([it.row for it in redrives if it.row.entry.status == "open"])
        redrives = [
            it for it in redrives if it.row.position in won or it.row.entry.status != "open"
        ]
        if redrives:
            await self._send(plan, redrives)
            await self._append([(None, encode(Sent(ids=[it.letter.id for it in redrives])), [])])
        self._count([it.row for it in redrives])

    async def _gather(self, rows: Sequence[Row]) -> list[_Redrive]:
        """Before anything is decided, so that a lost body leaves its entry open."""
        records, redrives = await self._search.records(self._topic, rows), []
        for row in rows:
            if row.position not in records:
                self._report.skip(OVERTAKEN)
                continue
            first, *later = records[row.position]
            letter, action = decode_letter(first), self._action
            if row.entry.status == "redriving":  # as it was decided, whatever is asked now
                action = [it for it in map(decode, later) if isinstance(it, Action)][-1]
            try:
                kept = action.body or letter.overflow
                body = await overflow.fetch(self._kafka, kept) if kept else letter.exact_body()
            except DependencyDown:
                raise
            except StreamappError as lost:
                self._report.skip(str(lost), refused=True)
            else:
                redrives.append(_Redrive(row, letter, action, body))
        return redrives

    async def _send(self, plan: Plan, redrives: Sequence[_Redrive]) -> None:
        """An unchanged body goes back to its partition, where its markers are."""
        in_place: defaultdict[int, list[Outgoing]] = defaultdict(list)
        by_key: list[Arrival] = []
        for _, letter, action, body in redrives:
            envelope = letter.redriven(force=action.force)
            if action.body or letter.partition not in range(plan.settings.kafka.partitions):
                by_key.append((envelope, body))
            else:
                key = None if letter.key_base64 is None else base64.b64decode(letter.key_base64)
                in_place[letter.partition].append((key, body, envelope.as_headers()))
        for partition, outgoing in in_place.items():
            await self._kafka.write(plan.topics.input, partition, outgoing)
        await Inlet(plan, self._kafka).write_once(by_key)

    async def _append(self, outgoing: Sequence[Outgoing]) -> None:
        await self._kafka.write(self._index.partition.topic, 0, outgoing)
