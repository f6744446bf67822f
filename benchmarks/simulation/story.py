"""Tells what happened in a schedule, one line for each event."""

from collections.abc import Iterator

import msgspec

from benchmarks.simulation.world import World
from streamapp.records import PARKED_HEADER, LocalRecord, Parked, dead_letter_id, read_envelope


def story(world: World) -> Iterator[str]:
    topics = world.plan.topics
    names = {
        dead_letter_id(world.plan.name, *name).encode(): str(sent)
        for name, sent in world.ledger.sent.items()
    }

    def tell(topic: str, record: LocalRecord) -> str:
        if topic == topics.changelog:
            return f"{record.key.decode()}={record.value.decode()}"
        if topic == topics.dead_letters:
            return f"{names[record.key]} {msgspec.json.decode(record.value)['type']}"
        if topic == topics.parked:
            if record.value is None:
                return f"{names[record.key]} deleted"
            entry = msgspec.json.decode(dict(record.headers)[PARKED_HEADER], type=Parked)
            place = f"{entry.key.decode()}:{entry.place.lstrip('0') or 0}"
            return f"{names[record.key]} #{entry.attempt} {entry.state} at {place}"
        envelope = read_envelope(record)
        body = envelope.unblocks or record.value.decode().replace("\n", " ").replace('"', "")
        return f"{envelope.origin}/{envelope.redrive} #{envelope.attempt} {body}"

    yield str(world.scenario)
    for time, *words in world.history:
        if len(words) > 1 and words[1].startswith("writes"):
            *words, topic, partition, records = words
            told = "; ".join(tell(topic, LocalRecord(*record)) for record in records)
            words += [f"{topic.split('.', 2)[2]}[{partition}]:", told]
        yield f"{time:8.3f} {' '.join(map(str, words))}"
