"""Gathers all that has happened to the messages found, from their arrival to the present."""

from datetime import UTC, datetime

from aiokafka import AIOKafkaConsumer

from streamapp.deadletters.parsing import parse
from streamapp.delivery.reading import read_records
from streamapp.records import Action, DeadLetter, dead_letter_id, encode, progress_key
from streamapp.settings.plans import Plan
from streamapp.trace.reading import last_delivery, scan
from streamapp.trace.trails import MAX_NOTES, Trail, Trails

_SKEW = 60.0
"""Allows for the difference between a source's clock and a worker's."""


async def follow(consumer: AIOKafkaConsumer, plan: Plan, trails: Trails) -> None:
    if not trails:
        return
    began = min(min(it.first.envelope.received, it.written) for it in trails.values())
    since = datetime.fromtimestamp(max(began - _SKEW, 0), UTC)
    partitions = {trail.partition for trail in trails.values()}
    await _deliveries(consumer, plan, trails, partitions, since)
    await _dead_letters(consumer, plan, trails, since)
    facts = [entry.fact for trail in trails.values() for entry in trail.entries]
    others = set(range(plan.settings.kafka.partitions)) - partitions
    # A body that was edited, or has become readable, goes to the partition of its new key.
    if others and any(isinstance(fact, Action) and fact.action == "redrive" for fact in facts):
        await _deliveries(consumer, plan, trails, others, since)
    await _markers(consumer, plan, trails, since)


async def _deliveries(
    consumer: AIOKafkaConsumer, plan: Plan, trails: Trails, partitions: set[int], since: datetime
) -> None:
    """Retries and redrives carry the origin. Duplicates share the partition key."""
    origins = {encode(origin.partition("#")[0])[:-1] for origin in trails}
    keys = {None, *(trail.first.key for trail in trails.values())}
    identities = {trail.first.message.identity for trail in trails.values()} - {()}
    async for record in scan(
        consumer, [plan.topics.input, *plan.topics.retries], partitions, since
    ):
        if record.key in keys or any(
            origin in (value or b"") for _, value in record.headers for origin in origins
        ):
            for item in read_records(plan.pipeline, [record]):
                if item.envelope.origin in trails or item.message.identity in identities:
                    trails.add(item, record.partition, record.timestamp / 1000, make_room=False)


async def _dead_letters(
    consumer: AIOKafkaConsumer, plan: Plan, trails: Trails, since: datetime
) -> None:
    by_stem = {_stem(dead_letter_id(plan.name, it, 0).encode()): trails[it] for it in trails}
    async for record in scan(consumer, [plan.topics.dead_letters], [0], since):
        if trail := by_stem.get(_stem(record.key or b"")):
            parsed = parse(plan.name, record)
            if isinstance(letter := parsed.fact, DeadLetter):
                if letter.partition not in range(plan.settings.kafka.partitions):
                    continue  # junk
                item = last_delivery(plan.pipeline, letter)
                trail.note(item, letter.partition, record.timestamp / 1000)
                letter.body, letter.body_base64, letter.headers = (
                    "",
                    None,
                    {},
                )  # not told, and large
            if len(trail.entries) < MAX_NOTES:
                trail.entries.append(parsed._replace(value=b""))


async def _markers(consumer: AIOKafkaConsumer, plan: Plan, trails: Trails, since: datetime) -> None:
    owners: dict[tuple[int, bytes | None], list[Trail]] = {}
    for origin, trail in trails.items():
        for key in (trail.latest.done_key, progress_key(origin)):
            owners.setdefault((trail.partition, key), []).append(trail)
    partitions = {partition for partition, _ in owners}
    async for record in scan(consumer, [plan.topics.changelog], partitions, since):
        for trail in owners.get((record.partition, record.key), ()):
            if record.key and record.value:
                trail.markers[record.key] = record.value
                written = record.timestamp / 1000
                if record.key == trail.latest.done_key and written >= trail.written:
                    trail.marked = trail.marked or written


def _stem(id: bytes) -> bytes:
    """What the ids of one origin's dead letters have in common."""
    return id.partition(b"-")[0]
