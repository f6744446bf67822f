"""Acts on entries. The order of the steps gives one effect and a true audit trail.

1. Append the action to the dead-letter topic, naming the state in which it saw the entry.
2. Read the topic up to there. Of two actions that saw the same state, only the first counts.
3. If it counted, send a redrive's message, tell a blocked key of its redrive or discard, and
   append that it was sent.

Anyone may repeat step 3, because the engine takes each only once.
"""

import asyncio
import base64
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from streamapp.bridges.base import Arrival, InputProducer
from streamapp.connections.kafka import Consumer, Kafka, overflow
from streamapp.deadletters.index import Index
from streamapp.deadletters.model import ActionReport, BadRequest
from streamapp.deadletters.parsing import decode, decode_letter
from streamapp.deadletters.search import CHUNK, Search, Selected, Selection, by_size
from streamapp.deadletters.state import MOVES
from streamapp.errors import DependencyDown, StreamappError
from streamapp.records import (
    MAX_BODY,
    UNSENT,
    VERSION,
    Action,
    DeadLetter,
    Outgoing,
    Sent,
    Topics,
    as_text,
    encode,
)
from streamapp.settings.plans import Plan

OnProgress: TypeAlias = Callable[[ActionReport], None]

MAX_REASON = 1000
MAX_BY = 200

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


@dataclass(frozen=True)
class _Ledger:
    """One pipeline's dead-letter topic."""

    topic: int
    index: Index
    consumer: Consumer


class _Redrive(NamedTuple):
    row: Selected
    letter: DeadLetter
    action: Action
    body: bytes


def new_action(
    verb: Literal["redrive", "discard", "restore"],
    by: str,
    reason: str,
    job: str = "",
    force: bool = False,
) -> Action:
    by, reason = as_text(by).strip(), as_text(reason).strip()
    if not 0 < len(by) <= MAX_BY:
        raise BadRequest(f"say who is acting, in at most {MAX_BY} characters")
    if len(reason) > MAX_REASON:
        raise BadRequest(f"shorten the reason to {MAX_REASON:,} characters")
    return Action(
        v=VERSION,
        id="",
        action=verb,
        expects=0,
        request=job or secrets.token_hex(8),
        by=by,
        at=datetime.now(UTC),
        reason=reason,
        force=force,
    )


class ActionRunner:
    """One request's work. ``action`` is the pattern for each entry's own."""

    def __init__(
        self,
        kafka: Kafka,
        search: Search,
        indexes: Mapping[str, Index],
        plan_of: Callable[[str], Plan],
        action: Action,
        report: ActionReport,
    ) -> None:
        self._kafka = kafka
        self._search = search
        self._indexes = indexes
        self._plan_of = plan_of
        self._action = action
        self._report = report

    async def run(
        self,
        chosen: Mapping[int, Selection],
        progress: OnProgress | None = None,
        rate: float | None = None,
        *,
        resend: bool = False,
        only_unsent: bool = False,
    ) -> ActionReport:
        """``resend`` repeats what is known to have been sent. ``only_unsent`` decides nothing."""
        report, tell = self._report, progress or (lambda _: None)
        chosen = {topic: selection for topic, selection in chosen.items() if selection}
        report.matched += sum(map(len, chosen.values()))
        if not chosen:
            return report
        tell(report)
        rate = None if report.dry_run else rate
        size, due = min(max(int(rate / 4), 1), CHUNK) if rate else CHUNK, 0.0
        async with self._kafka.consumer() as consumer:
            for topic, selection in chosen.items():
                ledger = _Ledger(topic, self._indexes[self._search.pipelines[topic]], consumer)
                for positions in selection.chunks(size):
                    # Measured from each chunk's start, so that a stall is not made up in a burst.
                    await asyncio.sleep(due - time.monotonic())
                    due = time.monotonic() + (len(positions) / rate if rate else 0)
                    await self._apply(ledger, positions, resend, only_unsent)
                    tell(report)
                await ledger.index.catch_up(consumer)
        return report

    async def _apply(
        self, ledger: _Ledger, positions: Sequence[int], resend: bool, only_unsent: bool
    ) -> None:
        rows = await self._search.rows(ledger.topic, positions)
        self._report.skip(OVERTAKEN, len(positions) - len(rows))
        rows = [
            row for row in rows if (row.unsent or not only_unsent) and self._applies(row, resend)
        ]
        if self._report.dry_run:
            self._count(rows)
        elif self._action.action == "redrive":
            for run in by_size(rows):
                await self._redrive(ledger, run)
        elif self._action.action == "discard":
            for run in by_size(rows):
                await self._discard(ledger, run)
        else:
            won = await self._claim(ledger, rows)
            self._report.done += len(won)

    def _applies(self, row: Selected, resend: bool) -> bool:
        entry, redrive = row.entry, self._action.action == "redrive"
        edited = self._action.body is not None
        before, after = MOVES[self._action.action]
        if entry.status == after and (row.unsent or resend) and not edited:
            return True
        if entry.status != before:
            met = entry.status in _AS_GOOD[self._action.action] and not edited
            self._report.skip(_NOT_NOW[entry.status], refused=not met)
        elif edited and entry.kind == "unsent":
            self._report.skip(UNSENT, refused=True)
        elif redrive and entry.too_large and not edited:
            self._report.skip(TOO_LARGE, refused=True)
        else:
            return True
        return False

    def _count(self, rows: Sequence[Selected]) -> None:
        resent = sum(row.entry.status == MOVES[self._action.action][1] for row in rows)
        self._report.resent += resent
        self._report.done += len(rows) - resent

    async def _claim(
        self, ledger: _Ledger, rows: Sequence[Selected], blocking: Container[int] = ()
    ) -> set[int]:
        if not rows:
            return set()
        now = datetime.now(UTC)
        actions = [
            replace(
                self._action,
                id=row.entry.id,
                expects=row.actions,
                at=now,
                unblocks=row.position in blocking,
            )
            for row in rows
        ]
        await self._append(ledger, [(action.id.encode(), encode(action), []) for action in actions])
        await ledger.index.catch_up(ledger.consumer)
        if (await ledger.index.place()).topic != ledger.topic:
            raise StreamappError("the dead-letter index was rebuilt meanwhile: run this again")
        won = await self._search.won(ledger.topic, rows, self._action.request)
        self._report.skip(OVERTAKEN, len(rows) - len(won), refused=self._action.body is not None)
        return won

    async def _discard(self, ledger: _Ledger, rows: Sequence[Selected]) -> None:
        records = await self._search.records(ledger.topic, rows)
        letters = {position: decode_letter(own[0]) for position, own in records.items()}
        blocking = {position: letter for position, letter in letters.items() if letter.blocks}
        won = await self._claim(ledger, [row for row in rows if not row.unsent], blocking)
        rows = [row for row in rows if row.position in won or row.unsent]
        if freed := [blocking[row.position] for row in rows if row.position in blocking]:
            await self._unblock(ledger, [(letter, None) for letter in freed])
            sent = Sent(ids=[], discards=[letter.id for letter in freed])
            await self._append(ledger, [(None, encode(sent), [])])
        self._count(rows)

    async def _redrive(self, ledger: _Ledger, rows: Sequence[Selected]) -> None:
        plan = self._plan_of(ledger.index.pipeline)
        redrives = await self._gather(ledger, rows)
        won = await self._claim(
            ledger, [redrive.row for redrive in redrives if redrive.row.entry.status == "open"]
        )
        redrives = [
            redrive
            for redrive in redrives
            if redrive.row.position in won or redrive.row.entry.status != "open"
        ]
        if redrives:
            await self._send(ledger, plan, redrives)
            await self._append(
                ledger, [(None, encode(Sent(ids=[redrive.letter.id for redrive in redrives])), [])]
            )
        self._count([redrive.row for redrive in redrives])

    async def _gather(self, ledger: _Ledger, rows: Sequence[Selected]) -> list[_Redrive]:
        """Before anything is decided, so that a lost body leaves its entry open."""
        records, redrives = await self._search.records(ledger.topic, rows), []
        for row in rows:
            if row.position not in records:
                self._report.skip(OVERTAKEN)
                continue
            first, *later = records[row.position]
            letter, action = decode_letter(first), self._action
            if row.entry.status == "redriving":  # as it was decided, whatever is asked now
                action = [
                    recorded for recorded in map(decode, later) if isinstance(recorded, Action)
                ][-1]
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

    async def _send(self, ledger: _Ledger, plan: Plan, redrives: Sequence[_Redrive]) -> None:
        """An unchanged body goes back to its partition, where its markers are."""
        in_place: defaultdict[int, list[Outgoing]] = defaultdict(list)
        by_key: list[Arrival] = []
        blocking: list[tuple[DeadLetter, Outgoing | None]] = []
        partitions = range(plan.settings.kafka.partitions)
        producer = InputProducer(plan, self._kafka)
        for _, letter, action, body in redrives:
            envelope = letter.redriven(force=action.force)
            key = None if letter.key_base64 is None else base64.b64decode(letter.key_base64)
            # What the bridge could not read is keyed by its origin, away from its repeats.
            astray = letter.kind == "poison" and key == letter.origin.encode()
            if action.body or astray or letter.partition not in partitions:
                by_key.append((envelope, body))
                key = producer.key_of(envelope, body) if letter.blocks else key
            else:
                in_place[letter.partition].append((key, body, envelope.as_headers()))
            if letter.blocks:
                blocking.append((letter, (key, body, envelope.as_headers())))
        for partition, outgoing in in_place.items():
            await self._kafka.write(plan.topics.input, partition, outgoing)
        await producer.write_once(by_key)
        await self._unblock(ledger, blocking)

    async def _unblock(
        self, ledger: _Ledger, news: Sequence[tuple[DeadLetter, Outgoing | None]]
    ) -> None:
        """By the quickest retry topic, since the input may be waiting for this very key."""
        settings, by_partition = self._kafka.settings, defaultdict[int, list[Outgoing]](list)
        topic = Topics(settings.prefix, ledger.index.pipeline).retries[-1]
        for letter, redrive in news:
            if letter.partition in range(settings.partitions):
                by_partition[letter.partition].append(letter.unblocking(redrive))
        for partition, outgoing in by_partition.items():
            await self._kafka.write(topic, partition, outgoing)

    async def _append(self, ledger: _Ledger, outgoing: Sequence[Outgoing]) -> None:
        await self._kafka.write(ledger.index.partition.topic, 0, outgoing)
