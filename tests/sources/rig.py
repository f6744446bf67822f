import asyncio
import contextlib

from aiokafka.admin import NewTopic
from prometheus_client import REGISTRY

from streamapp.bridges.base import InputProducer
from streamapp.bridges.sources import bridge_for
from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.layout import TopicLayout
from streamapp.dependency import ensure
from streamapp.records import read_envelope
from tests.support.waiting import until_equal

MODULE = "tests.sources.pipelines"


def configure(site, name="feed", **options):
    site.configure({f"pipelines.{name}": {"module": MODULE, **options}})


async def create_topic(site, name, partitions=1, **config):
    """As its owner would."""
    config = {key.replace("_", "."): str(value) for key, value in config.items()}
    async with contextlib.aclosing(Client(site.settings.kafka)) as kafka:
        async with kafka.admin() as admin:
            await admin.create_topics([NewTopic(name, partitions, 1, topic_configs=config)])
        await kafka.until_known(name)


class Client(Kafka):
    """Its writes wait while `open` is clear, and fail while `refusal` is set."""

    def __init__(self, settings):
        super().__init__(settings)
        self.open, self.waiting, self.refusal = asyncio.Event(), 0, None
        self.open.set()

    async def write(self, *arguments):
        self.waiting += 1
        await self.open.wait()
        self.waiting -= 1
        if self.refusal:
            raise self.refusal
        return await super().write(*arguments)

    aclose = Kafka.close


@contextlib.asynccontextmanager
async def provisioned(site, name="feed"):
    """The pipeline's bridge, and the client that it will write with."""
    plan = site.plan(name)
    bridge, kafka = bridge_for(plan), Client(plan.settings.kafka)
    try:
        await ensure("kafka", TopicLayout(plan, kafka).survey)
        await ensure("kafka", bridge.survey)
        yield bridge, kafka
    finally:
        await asyncio.gather(bridge.close(), kafka.close())


@contextlib.asynccontextmanager
async def running(site, name="feed", *, kill=False):
    """A bridge in this process. With ``kill`` it ends without a chance to finish."""
    async with provisioned(site, name) as (bridge, kafka), bridge.standing_by():
        stop = asyncio.Event()
        task = asyncio.create_task(bridge.run(InputProducer(site.plan(name), kafka), stop))
        try:
            yield bridge, kafka
        finally:
            task.cancel() if kill else stop.set()
            await asyncio.wait([task], timeout=30)
            assert task.cancelled() if kill else task.result() is None


async def arrivals(site, name="feed"):
    records = await site.records(site.topics(name).input)
    return [(read_envelope(record), record.value) for record in records]


async def until_bridged(site, expected):
    async def bodies():
        return sorted(body for _, body in await arrivals(site))

    await until_equal(bodies, sorted(expected))


def metric(name, pipeline="feed", **labels):
    return REGISTRY.get_sample_value(f"streamapp_{name}", {"pipeline": pipeline, **labels}) or 0
