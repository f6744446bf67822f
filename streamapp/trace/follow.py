"""Gathers all that has happened to the messages found, from their arrival to the present."""

import contextlib
from collections import defaultdict
from collections.abc import Collection
from datetime import datetime

import msgspec

from streamapp.deadletters.parsing import parse
from streamapp.delivery.decode import read_records
from streamapp.records import Action, DeadLetter, Filtering, Record, encode, filtered_key, id_stem
from streamapp.settings.bounds import moment
from streamapp.trace.evidence import MAX_NOTES, MAX_STORIES, Evidence, Marker, Matches, as_done
from streamapp.trace.model import Event
from streamapp.trace.parked import note_parked
from streamapp.trace.query import clue_in, quoted_origin
from streamapp.trace.scan import SKEW, Scanner, last_delivery
from streamapp.trace.search import MOST_DECODED

_CLUE = 200


async def follow(scanner: Scanner, matches: Matches) -> None:
    if not matches:
        return
    began = min(each.began for each in matches.values())
    since, topics = moment(began - SKEW), scanner.plan.topics
    partitions = {evidence.partition for evidence in matches.values()}
    await _repeats(scanner, matches, partitions, since)
    await _dead_letters(scanner, matches, since)
    facts = [entry.fact for evidence in matches.values() for entry in evidence.entries]
    redriven = any(isinstance(fact, Action) and fact.action == "redrive" for fact in facts)
    if redriven or any(evidence.latest.home for evidence in matches.values()):
        # A body that was edited, or has become readable, goes to the partition of its new key.
        await _deliveries(
            scanner, matches, [topics.input, *topics.retries], scanner.partitions, since
        )
    else:
        await _deliveries(scanner, matches, topics.retries, partitions, since)
    if scanner.parks:  # before the markers, so that one which finishes meanwhile is not "queued"
        await note_parked(scanner, matches, since)
    await _markers(scanner, matches, since)


async def _repeats(
    scanner: Scanner, matches: Matches, partitions: set[int], since: datetime
) -> None:
    """Other arrivals have the same body, or show the same first part of the identity."""
    firsts = [each.first.message for each in matches.values() if each.first.message.identity]
    if not firsts or len(matches) == MAX_STORIES:
        return
    identities, bodies = {each.identity for each in firsts}, {each.body for each in firsts}
    keys = {None, *(evidence.first.key for evidence in matches.values())}
    clues, room = {clue_in(identity[0]) for identity in identities}, MOST_DECODED
    unclued = {body[:_CLUE] for body in bodies if not any(map(body.lower().__contains__, clues))}
    ranges = await scanner.ranges([scanner.plan.topics.input], partitions, since)
    async for records in scanner.read("Looking for repeats", ranges, clues | unclued):
        for record in (record for record in records if record.key in keys):
            body = record.value or b""
            if room and (body in bodies or any(map(body.lower().__contains__, clues))):
                room -= 1
                for item in read_records(scanner.plan.pipeline, [record]):
                    if item.message.identity in identities:
                        matches.add(item, record.partition, record, make_room=False)


async def _deliveries(
    scanner: Scanner,
    matches: Matches,
    topics: Collection[str],
    partitions: Collection[int],
    since: datetime,
) -> None:
    """Retries and redrives carry the origin."""
    origins = {encode(name) for origin in matches for name in (origin, origin.partition("#")[0])}
    ranges = await scanner.ranges(topics, partitions, since)
    async for records in scanner.read("Following retries and redrives", ranges, origins):
        for record in (record for record in records if quoted_origin(record) in origins):
            for item in read_records(scanner.plan.pipeline, [record]):
                if item.envelope.origin in matches:
                    matches.add(item, record.partition, record, make_room=False)


async def _dead_letters(scanner: Scanner, matches: Matches, since: datetime) -> None:
    plan = scanner.plan
    by_stem = {id_stem(plan.name, origin).encode(): matches[origin] for origin in matches}
    ranges = await scanner.ranges([plan.topics.dead_letters], [0], since)
    async for records in scanner.read("Following dead letters", ranges, by_stem):
        for record in records:
            if evidence := by_stem.get((record.key or b"").partition(b"-")[0]):
                _note_entry(scanner, evidence, record)


def _note_entry(scanner: Scanner, evidence: Evidence, record: Record) -> None:
    parsed = parse(scanner.plan.name, record)
    if isinstance(letter := parsed.fact, DeadLetter):
        if letter.partition not in scanner.partitions:
            return  # junk
        evidence.note(last_delivery(scanner.plan.pipeline, letter), letter.partition, record)
        # These are large, and a timeline does not show them.
        letter.body, letter.body_base64, letter.headers = "", None, {}
    if len(evidence.entries) < MAX_NOTES:
        evidence.entries.append(parsed._replace(value=b""))


async def _markers(scanner: Scanner, matches: Matches, since: datetime) -> None:
    """A message's own marker is found by its origin, since today's identity may be another."""
    filtered = {filtered_key(origin): evidence for origin, evidence in matches.items()}
    by_key = defaultdict[bytes | None, list[Evidence]](list)
    for evidence in matches.values():
        for key in filter(None, (evidence.latest.done_key, evidence.latest.former_key)):
            by_key[key].append(evidence)
    stems = {encode(origin).split(b'"')[1] for origin in matches}  # as a value begins: [1,"STEM"
    clues = stems | filtered.keys() | {key for key in by_key if key}
    partitions = {evidence.partition for evidence in matches.values()}
    ranges = await scanner.ranges([scanner.plan.topics.changelog], partitions, since)
    async for records in scanner.read("Reading markers", ranges, clues):
        for record in records:
            key, value = record.key or b"", record.value or b""
            if key in filtered:
                with contextlib.suppress(ValueError):
                    reason = msgspec.json.decode(value, type=Filtering).reason
                    filtered[key].filtered = Event(
                        moment(record.timestamp / 1000), "filtered", reason
                    )
            elif key in by_key or value[4:].partition(b'"')[0] in stems:
                _note_marker(matches, by_key.get(key, []), record)


def _note_marker(matches: Matches, sharers: list[Evidence], record: Record) -> None:
    if not (done := as_done(record.value)):
        return
    written = record.timestamp / 1000
    marker = Marker(record.key or b"", done, written, written)
    if owner := matches.get(done.origin):
        earlier = owner.marker if owner.marker and owner.marker.done == done else marker
        owner.marker = earlier._replace(last_written=written)
    for evidence in sharers:
        if evidence is not owner:
            since = evidence.twin.first_written if evidence.twin else 0
            first = since if since >= evidence.written else written
            evidence.twin = marker._replace(first_written=first)
