import json
import time
import uuid
from datetime import UTC, datetime

from streamapp.bridges.base import InputProducer
from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.layout import TopicLayout
from streamapp.deadletters import DeadLetters, Filter
from streamapp.dependency import ensure
from streamapp.records import (
    VERSION,
    Action,
    DeadLetter,
    Envelope,
    Resolution,
    dead_letter_id,
    encode,
)
from tests.support.waiting import until_equal

EVERY = Filter(status=None)


def letter(number, error="the printer is on fire", **fields):
    """An entry as the engine would write it for the job with this number."""
    origin, redrive = f"test:{number}", fields.pop("redrive", 0)
    return DeadLetter(
        **{
            "id": dead_letter_id("jobs", origin, redrive),
            "pipeline": "jobs",
            "kind": "permanent",
            "error": error,
            "error_type": "PermanentError",
            "received_at": datetime.now(UTC),
            "transport_msg_id": f"transport-{number}",
            "subject": "jobs.new",
            "stream": "",
            "consumer": "",
            "nats_sequence": 0,
            "deliveries": 1,
            "headers": {},
            "body": json.dumps({"id": number}),
            "origin": origin,
            "first_received": time.time(),
            "identity": [str(number)],
            "redrive": redrive,
            "repairs": "",
            "force": False,
            "attempts": [],
            "partition": number % 2,
            "key_base64": None,
        }
        | fields
    )


def one(entry):
    return Filter(ids=(entry.id,))


class Rig:
    """A site with the `jobs` pipeline, and the API on it."""

    def __init__(self, site):
        site.configure({"pipelines.jobs.module": "tests.deadletters.pipeline"})
        self.site = site
        self.plan = site.plan("jobs")
        self.topics = self.plan.topics
        self.kafka = Kafka(site.settings.kafka)
        self.letters = self.operator()

    async def __aenter__(self):
        await self.provision()
        return self

    async def __aexit__(self, *exception):
        await self.letters.close()
        await self.kafka.close()

    async def provision(self):
        await ensure("kafka", TopicLayout(self.plan, self.kafka).survey)

    def operator(self):
        return DeadLetters(self.site.settings, self.kafka, [self.plan])

    async def append(self, *facts):
        """Write records, or bytes, to the dead-letter topic."""
        values = [it if isinstance(it, bytes | None) else encode(it) for it in facts]
        await self.kafka.write(self.topics.dead_letters, 0, [(None, it, []) for it in values])
        return facts

    async def send(self, *jobs):
        bodies = [it if isinstance(it, bytes) else json.dumps(it).encode() for it in jobs]
        arrivals = [(Envelope(VERSION, uuid.uuid4().hex, time.time()), it) for it in bodies]
        await InputProducer(self.plan, self.kafka).write(arrivals)

    async def entries(self, filter=EVERY):
        await self.letters.refresh()
        return (await self.letters.page(filter, limit=10_000)).entries

    async def tally(self):
        statuses = [entry.status for entry in await self.entries()]
        return {status: statuses.count(status) for status in set(statuses)}

    async def until(self, **tally):
        await until_equal(self.tally, tally)

    async def story(self, entry):
        history = (await self.letters.get(entry.id)).history
        return [f"{event.what} {event.by}".strip() for event in history]

    async def exported(self):
        await self.letters.refresh()
        return [json.loads(line) async for line in self.letters.export(EVERY)]

    async def inputs(self):
        return await self.site.records(self.topics.input)

    async def dlq(self, *arguments, **options):
        return await self.site.cli("dlq", *arguments, **options)

    async def until_indexed(self, count):
        """Wait for a worker to index this many entries, without our help."""
        await until_equal(self.site.indexed, count)

    def effects(self):
        path = self.site.directory / "effects"
        return sorted(path.read_text().split()) if path.exists() else []


def action(entry, verb, expects=0, **fields):
    fields = {"by": "ann", "at": datetime.now(UTC), "request": uuid.uuid4().hex} | fields
    return Action(v=VERSION, id=entry.id, action=verb, expects=expects, **fields)


def resolution(entry, **fields):
    return Resolution(**{"id": entry.id, "at": datetime.now(UTC), "outcome": "done"} | fields)
