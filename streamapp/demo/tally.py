"""Counts what became of the demo's messages, from the database and the topics alone."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Table

from streamapp import Postgres
from streamapp.connections.kafka import Kafka, TopicPartition
from streamapp.connections.kafka.ranges import read, watermarks
from streamapp.deadletters.parsing import decode
from streamapp.delivery.decode import read_records
from streamapp.records import DeadLetter, Record, Resolution, read_done
from streamapp.settings.plans import Plan

_EFFECTS = {
    "telegrams": "SELECT count(*) FROM aviation.telegrams",
    "alarms": "SELECT (SELECT count(marker) FROM desk_tickets) + count(*) FROM desk_comments",
    "orders": "SELECT count(*) FROM order_events",
}


@dataclass(frozen=True)
class Tally:
    pipeline: str
    sent: int
    stored: int
    duplicates: int
    filtered: int
    dead_letters: int

    @property
    def lost(self) -> int:
        """Negative if something was done twice."""
        return self.sent - self.stored - self.duplicates - self.filtered - self.dead_letters


async def tally(plan: Plan, sent: int, kafka: Kafka, database: Postgres) -> Tally:
    topics, partitions = plan.topics, plan.settings.kafka.partitions
    dead = {letter.origin for letter in await dead_letters(plan, kafka)}
    markers = {
        record.key: record.value for record in await _records(kafka, topics.changelog, partitions)
    }
    # By origin, since a killed bridge may have written one message twice.
    duplicates, filtered = set(), set()
    for item in read_records(plan.pipeline, await _records(kafka, topics.input, partitions)):
        origin = item.envelope.origin
        if item.status == "filtered":
            filtered.add(origin)
        elif (marker := markers.get(item.done_key)) and read_done(marker).origin != origin:
            duplicates.add(origin)
    stored = await database.fetchval(_EFFECTS[plan.name])
    return Tally(plan.name, sent, stored, len(duplicates), len(filtered), len(dead))


async def dead_letters(plan: Plan, kafka: Kafka) -> list[DeadLetter]:
    """Those that no redrive has resolved."""
    records = await _records(kafka, plan.topics.dead_letters, 1)
    facts = [decode(record.value or b"") for record in records]
    resolved = {fact.id for fact in facts if isinstance(fact, Resolution)}
    return [fact for fact in facts if isinstance(fact, DeadLetter) and fact.id not in resolved]


async def _records(kafka: Kafka, topic: str, partitions: int) -> list[Record]:
    async with kafka.consumer() as consumer:
        held = await watermarks(consumer, [TopicPartition(topic, n) for n in range(partitions)])
        return [record async for batch in read(consumer, held) for record in batch]


def print_tallies(console: Console, tallies: Sequence[Tally]) -> bool:
    """Return whether they add up."""
    table = Table("Pipeline", box=box.SIMPLE_HEAD)
    for heading in ("Sent", "Stored", "Duplicates", "Filtered", "Dead letters", "Lost"):
        table.add_column(heading, justify="right")
    for counted in tallies:
        counts = (
            counted.sent,
            counted.stored,
            counted.duplicates,
            counted.filtered,
            counted.dead_letters,
            counted.lost,
        )
        table.add_row(counted.pipeline, *(f"{count:,}" for count in counts))
    console.print("\n[bold]Counted from the database and the topics[/]")
    console.print(table, soft_wrap=False)
    adds_up = not any(counted.lost for counted in tallies)
    console.print(
        "[green]Nothing was lost, and nothing was done twice.[/]"
        if adds_up
        else "[red]The counts do not add up. A negative loss means that work was done twice.[/]"
    )
    return adds_up
