"""Gathers all that has happened to the messages found, from their arrival to the present."""

from datetime import UTC, datetime

from streamapp.connections.kafka import Consumer
from streamapp.deadletters.parsing import parse
from streamapp.delivery.decode import read_records
from streamapp.records import Action, DeadLetter, dead_letter_id, encode, progress_key
from streamapp.settings.plans import Plan
from streamapp.trace.evidence import MAX_NOTES, Evidence, Matches
from streamapp.trace.parked import note_parked
from streamapp.trace.scan import last_delivery, scan

_SKEW = 60.0
"""Allows for the difference between a source's clock and a worker's."""


async def follow(consumer: Consumer, plan: Plan, matches: Matches, *, parks: bool) -> None:
    if not matches:
        return
    began = min(
        min(evidence.first.envelope.received, evidence.written) for evidence in matches.values()
    )
    since = datetime.fromtimestamp(max(began - _SKEW, 0), UTC)
    partitions = {evidence.partition for evidence in matches.values()}
    await _deliveries(consumer, plan, matches, partitions, since)
    await _dead_letters(consumer, plan, matches, since)
    facts = [entry.fact for evidence in matches.values() for entry in evidence.entries]
    others = set(range(plan.settings.kafka.partitions)) - partitions
    # A body that was edited, or has become readable, goes to the partition of its new key.
    if others and any(isinstance(fact, Action) and fact.action == "redrive" for fact in facts):
        await _deliveries(consumer, plan, matches, others, since)
    if parks:  # before the markers, so that a message which finishes meanwhile is not called queued
        await note_parked(consumer, plan, matches, since)
    await _markers(consumer, plan, matches, since)


async def _deliveries(
    consumer: Consumer, plan: Plan, matches: Matches, partitions: set[int], since: datetime
) -> None:
    """Retries and redrives carry the origin. Duplicates share the partition key."""
    origins = {encode(origin.partition("#")[0])[:-1] for origin in matches}
    keys = {None, *(evidence.first.key for evidence in matches.values())}
    identities = {evidence.first.message.identity for evidence in matches.values()} - {()}
    async for record in scan(
        consumer, [plan.topics.input, *plan.topics.retries], partitions, since
    ):
        if record.key in keys or any(
            origin in (value or b"") for _, value in record.headers for origin in origins
        ):
            for item in read_records(plan.pipeline, [record]):
                if item.envelope.origin in matches or item.message.identity in identities:
                    matches.add(item, record.partition, record.timestamp / 1000, make_room=False)


async def _dead_letters(consumer: Consumer, plan: Plan, matches: Matches, since: datetime) -> None:
    by_stem = {
        _stem(dead_letter_id(plan.name, origin, 0).encode()): matches[origin] for origin in matches
    }
    async for record in scan(consumer, [plan.topics.dead_letters], [0], since):
        if evidence := by_stem.get(_stem(record.key or b"")):
            parsed = parse(plan.name, record)
            if isinstance(letter := parsed.fact, DeadLetter):
                if letter.partition not in range(plan.settings.kafka.partitions):
                    continue  # junk
                item = last_delivery(plan.pipeline, letter)
                evidence.note(item, letter.partition, record.timestamp / 1000)
                # These are large, and a timeline does not show them.
                letter.body, letter.body_base64, letter.headers = "", None, {}
            if len(evidence.entries) < MAX_NOTES:
                evidence.entries.append(parsed._replace(value=b""))


async def _markers(consumer: Consumer, plan: Plan, matches: Matches, since: datetime) -> None:
    owners: dict[tuple[int, bytes | None], list[Evidence]] = {}
    for origin, evidence in matches.items():
        for key in (evidence.latest.done_key, evidence.latest.plain_key, progress_key(origin)):
            owners.setdefault((evidence.partition, key), []).append(evidence)
    partitions = {partition for partition, _ in owners}
    async for record in scan(consumer, [plan.topics.changelog], partitions, since):
        for evidence in owners.get((record.partition, record.key), ()):
            if record.key and record.value:
                evidence.markers[record.key] = record.value
                written = record.timestamp / 1000
                if record.key == evidence.latest.done_key and written >= evidence.written:
                    evidence.marked = evidence.marked or written


def _stem(id: bytes) -> bytes:
    """What the ids of one origin's dead letters have in common."""
    return id.partition(b"-")[0]
