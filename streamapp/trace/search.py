"""Finds the messages that an id names.

Decoding costs many times more than reading, so it is kept for a bounded number of records: those
that show the id in their bytes, and those that a marker or a dead letter with the id points to.
"""

import contextlib
import re
from collections.abc import Collection, Iterable
from datetime import datetime
from itertools import takewhile
from typing import NamedTuple

from streamapp.deadletters.parsing import parse
from streamapp.delivery.decode import read_records
from streamapp.delivery.item import Item
from streamapp.records import (
    DeadLetter,
    LocalRecord,
    Record,
    dead_letter_id,
    encode,
    read_envelope,
    read_parked,
)
from streamapp.settings.bounds import START, moment
from streamapp.trace.evidence import MAX_STORIES, Matches, as_done
from streamapp.trace.query import Query, identity_in, quoted_origin
from streamapp.trace.scan import SKEW, Scanner, last_delivery
from streamapp.trace.sieve import Sieve

MOST_DECODED = 10_000


class _Lead(NamedTuple):
    """A marker with the id."""

    written: float
    origin: str
    partition: int


class Search:
    """One pipeline's search for one id."""

    def __init__(self, scanner: Scanner, query: Query, since: datetime, until: datetime) -> None:
        self.matches = Matches()
        self.caveats: list[str] = []
        self._scanner = scanner
        self._plan = scanner.plan
        self._query = query
        self._range = since, until
        self._leads: set[str] = set()

    async def run(self) -> None:
        if self._query.is_entry:
            # Dead letters never expire and their ids never recur, so the range does not apply.
            await self._dead_letter()
        else:
            await self._at_positions([self._query.id])
            await self._in_bytes()
            await self._in_markers()

    async def decode_newest(self) -> None:
        """An identity can be any function of a message, and need not show in its bytes."""
        scanner = self._scanner
        if self._query.is_entry:
            return
        ranges = await scanner.ranges([self._plan.topics.input], scanner.partitions, *self._range)
        share = MOST_DECODED // max(sum(map(bool, ranges.values())), 1)
        newest = {partition: offsets[-share:] for partition, offsets in ranges.items()}
        async for records in scanner.read("Decoding the newest messages", newest):
            self._decode(records)
        if older := sum(map(len, ranges.values())) - sum(map(len, newest.values())):
            self.caveats.append(
                f"{older:,} older records of {self._plan.name} were searched without being "
                "decoded. That misses a message which is not done, if the id is encoded or "
                "compressed in it. A shorter range is thorough"
            )

    async def _dead_letter(self) -> None:
        scanner, topics, id = self._scanner, self._plan.topics, self._query.folded.encode()
        letters = await scanner.ranges([topics.dead_letters], [0], START)
        parked = await scanner.ranges([topics.parked] * scanner.parks, scanner.partitions, START)
        async for records in scanner.read("Reading dead letters", letters | parked, [id]):
            self._decode(record for record in records if record.key == id)
        if not self.matches:  # a retry, whose id follows from its origin
            retries = await scanner.ranges(topics.retries, scanner.partitions, *self._range)
            async for records in scanner.read("Reading retries", retries):
                self._decode(record for record in records if self._is_entry(record))

    def _is_entry(self, record: Record) -> bool:
        with contextlib.suppress(ValueError):
            if envelope := read_envelope(record):
                id = dead_letter_id(self._plan.name, envelope.origin, envelope.redrive)
                return id == self._query.folded
        return False

    async def _in_bytes(self) -> None:
        scanner, topics, query = self._scanner, self._plan.topics, self._query
        # A parked message can outlive its input record.
        sources = [topics.input, *topics.retries, *[topics.parked] * scanner.parks]
        ranges = await scanner.ranges(sources, scanner.partitions, *self._range)
        ranges |= await scanner.ranges([topics.dead_letters], [0], *self._range)
        sieves = [
            Sieve([query.key_clue], query.is_key, MOST_DECODED),
            Sieve([query.quoted], query.is_in_headers, MOST_DECODED),
            Sieve(query.clues, query.may_name, MOST_DECODED),
        ]
        await scanner.sieve("Searching messages", ranges, sieves)
        for sieve in sieves:
            self._decode(takewhile(self._may_be_shown, sieve))
        if any(sieve.full for sieve in sieves) and not self.matches.truncated:
            self.caveats.append(
                f"so many records of {self._plan.name} contain this text that only the newest were "
                "decoded. That can miss an older message which is not done. Try a shorter range"
            )

    def _may_be_shown(self, record: Record) -> bool:
        """False if it is older than all the stories, and there is no room for more."""
        if not self.matches.truncated:
            return True
        at = record.timestamp / 1000 + 0.001
        return any(at >= evidence.began for evidence in self.matches.values())

    async def _in_markers(self) -> None:
        """A marker has the identity and the result that were, whatever today's settings read."""
        scanner, query = self._scanner, self._query
        changelog = [self._plan.topics.changelog]
        ranges = await scanner.ranges(changelog, scanner.partitions, *self._range)
        found = Sieve([query.marker_clue], query.is_in_marker, MAX_STORIES + 1)
        await scanner.sieve("Searching markers", ranges, [found])
        leads = [
            _Lead(record.timestamp / 1000, done.origin, record.partition)
            for record in found
            if (done := as_done(record.value)) and done.origin
            if query.has_identity(identity_in(record.key or b""))
            or (done.result or "").casefold() == query.folded
        ]
        self._leads = {lead.origin for lead in leads}
        self.matches.truncated |= found.full and bool(leads)
        await self._at_positions(lead.origin for lead in self._unfound(leads))
        # A message is nearly always handled at once, so look just before its marker first.
        if unfound := self._unfound(leads):
            await self._by_origin(unfound, moment(min(unfound).written - SKEW))
        if unfound := self._unfound(leads):
            await self._by_origin(unfound, self._range[0])

    def _unfound(self, leads: Iterable[_Lead]) -> list[_Lead]:
        if len(self.matches) == MAX_STORIES:  # there is no room for more
            return []
        return [lead for lead in leads if lead.origin not in self.matches]

    async def _by_origin(self, leads: Collection[_Lead], since: datetime) -> None:
        scanner, until = self._scanner, moment(max(leads).written + SKEW)
        origins = {encode(lead.origin.partition("#")[0]) for lead in leads}
        partitions = {lead.partition for lead in leads}
        ranges = await scanner.ranges([self._plan.topics.input], partitions, since, until)
        async for records in scanner.read("Reading messages", ranges, origins):
            self._decode(record for record in records if quoted_origin(record) in origins)

    async def _at_positions(self, names: Iterable[str]) -> None:
        """Another producer's record has no envelope. Its origin and transport id are its place."""
        topic = re.escape(self._plan.topics.input)
        for name in names:
            place = re.fullmatch(rf"(?:kafka:)?{topic}:(\d{{1,9}}):(\d{{1,18}})(:.*)?", name)
            if place and int(place[1]) in self._scanner.partitions:
                self._decode(await self._scanner.at(int(place[1]), int(place[2])))

    def _decode(self, records: Iterable[Record]) -> None:
        for record in records:
            for item, partition in self._messages_in(record):
                if item.envelope.origin in self._leads or self._query.matches(item):
                    self.matches.add(item, partition, record, make_room=True)

    def _messages_in(self, record: Record) -> list[tuple[Item, int]]:
        plan, partition = self._plan, record.partition
        if record.topic == plan.topics.dead_letters:
            letter = parse(plan.name, record).fact
            if isinstance(letter, DeadLetter) and letter.partition in self._scanner.partitions:
                return [(last_delivery(plan.pipeline, letter), letter.partition)]
            return []
        if record.topic == plan.topics.parked:
            if not (entry := read_parked(record)) or entry.state == "dead":
                return []
            record = LocalRecord(entry.key, record.value, record.headers, record.topic)
        return [(item, partition) for item in read_records(plan.pipeline, [record])]
