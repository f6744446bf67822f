"""Writes the records that outcomes leave: retries, dead letters and resolutions."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from streamapp import metrics
from streamapp.delivery.context import Delivery
from streamapp.delivery.dead_letter import dead_letter
from streamapp.delivery.item import Item
from streamapp.delivery.retry import next_attempt
from streamapp.errors import DependencyDown
from streamapp.records import MAX_BODY, DeadLetter, Outgoing, Resolution, encode, partition_for


async def send_onward(delivery: Delivery, items: Sequence[Item], partition: int) -> None:
    """Returns once Kafka has confirmed them all."""
    plan, producer = delivery.plan, delivery.producer
    moving: defaultdict[tuple[str, int], list[Outgoing]] = defaultdict(list)
    dead: list[DeadLetter] = []
    resolutions: list[Resolution] = []
    for item in [item for item in items if item.status != "done" or item.envelope.repairs]:
        body, repairs = item.message.body, item.envelope.repairs
        if item.status == "retry":
            topic = plan.topics.retries[plan.schedule.topic_for(item.wait)]
            moving[topic, partition].append((item.short_key, body, next_attempt(item).as_headers()))
        elif item.status == "dead":
            dead.append(await delivery.confirmed(partial(dead_letter, item, partition, producer)))
        elif item.status == "moved":
            home = partition_for(item.home, plan.settings.kafka.partitions)
            moving[plan.topics.input, home].append((item.home, body, item.envelope.as_headers()))
        elif repairs and item.status in ("done", "duplicate", "filtered"):
            now, result = datetime.now(UTC), item.message.result
            resolutions.append(Resolution(id=repairs, at=now, outcome=item.status, result=result))
    for (topic, number), records in moving.items():
        await delivery.confirmed(partial(producer.write, topic, number, records))
    news: list[DeadLetter | Resolution] = [*dead, *resolutions]
    if entries := [(fact.id.encode(), encode(fact), ()) for fact in news]:
        await delivery.confirmed(partial(_write_dead_letters, delivery, entries, len(dead)))
        producer.announce(dead)


async def keep_oversized(delivery: Delivery, items: Sequence[Item]) -> None:
    """Put away bodies that another producer has compressed, and that no entry could carry."""
    for item in items:
        body, envelope = item.message.body, item.envelope
        if item.status == "dead" and len(body) > MAX_BODY and not envelope.overflow:
            envelope.overflow = await delivery.confirmed(partial(delivery.producer.keep, body))


async def _write_dead_letters(delivery: Delivery, entries: Sequence[Outgoing], count: int) -> None:
    try:
        await delivery.producer.write(delivery.plan.topics.dead_letters, 0, entries)
    except DependencyDown:
        metrics.DEAD_LETTER_FAILURES.labels(delivery.plan.name).inc(count)
        raise
