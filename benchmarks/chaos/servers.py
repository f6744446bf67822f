"""The run's own servers. Workers reach each through a proxy; the run itself goes direct."""

import asyncio
import contextlib
import os
import random
import signal
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import aio_pika
import asyncpg
from aio_pika.abc import AbstractQueue
from aiokafka import TopicPartition

from streamapp.connections.kafka import Kafka
from streamapp.errors import DependencyDown
from streamapp.records import Topics
from streamapp.settings.model import KafkaSettings
from streamapp.stack import KAFKA_CLUSTER, Stack
from tests.alarms.rt_site import RtSite
from tests.support.kafka_proxy import kafka_proxy
from tests.support.proxy import Proxy
from tests.support.rt import RequestTracker

_DEFAULTS = KafkaSettings()
PARTITIONS, PREFIX = _DEFAULTS.partitions, _DEFAULTS.prefix
ROLE = "worker"
"""The workers' own in PostgreSQL, since no right can be taken from a superuser."""
NATS_ROOM = "max_file: 512GB"
_NATS_ACCOUNT = f"""
accounts {{A {{jetstream: {{{NATS_ROOM}}}, users: [{{user: anyone, password: none}}]}}}}
no_auth_user: anyone
"""


def topics(pipeline: str) -> Topics:
    return Topics(PREFIX, pipeline)


def partitions(*names: str, count: int = PARTITIONS) -> list[TopicPartition]:
    return [TopicPartition(name, number) for name in names for number in range(count)]


class Servers:
    def __init__(self, directory: Path, *, cluster: bool, rt: bool) -> None:
        self._brokers = list(KAFKA_CLUSTER if cluster else KAFKA_CLUSTER[:1])
        self._tracker = RequestTracker(directory / "rt", workers=3) if rt else None
        self.stack = Stack(directory / "stack", [*self._brokers, "postgres", "nats", "rabbitmq"])
        self.rt: RtSite | None = None
        self.proxies: dict[str, list[Proxy]] = {}

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            starts = map(asyncio.to_thread, (self._start_stack, self._start_tracker))
            # Both must have ended before anything is cleared away.
            for failure in filter(None, await asyncio.gather(*starts, return_exceptions=True)):
                raise failure
            yield
        finally:
            for proxies in self.proxies.values():
                for proxy in proxies:
                    proxy.close()
            if self._tracker:
                self._tracker.stop()
            self.stack.discard()

    @property
    def kafka(self) -> Kafka:
        """Under a client id of its own, which the workers' quota spares."""
        return Kafka(KafkaSettings(brokers=self.stack.kafka_brokers, prefix="fault-run"))

    @contextlib.asynccontextmanager
    async def database(self) -> AsyncIterator[asyncpg.Connection]:
        connection = await asyncpg.connect(self.stack.postgres_url)
        try:
            yield connection
        finally:
            await connection.close()

    @contextlib.asynccontextmanager
    async def queue(self, name: str) -> AsyncIterator[AbstractQueue]:
        async with await aio_pika.connect(self.stack.rabbitmq_url) as connection:
            yield await (await connection.channel()).declare_queue(name, durable=True)

    def named(self, target: str) -> list[str]:
        return self._brokers if target == "kafka" else [target]

    async def leader(self, dice: random.Random) -> str:
        """The broker that leads one of the telegrams' input partitions."""
        partition = dice.choice(partitions(topics("telegrams").input))
        async with asyncio.timeout(120):
            while True:
                with contextlib.suppress(DependencyDown):
                    async with self.kafka.admin() as admin:
                        [topic] = await admin.describe_topics([partition.topic])
                    for found in topic["partitions"]:
                        if found["partition"] == partition.partition and found["leader"] > 0:
                            return KAFKA_CLUSTER[found["leader"] - 1]
                await asyncio.sleep(0.5)

    async def stop(self, names: list[str], *, kill: bool) -> None:
        if self._tracker and names == ["rt"]:
            await asyncio.to_thread(self._tracker.stop)
        else:
            await asyncio.to_thread(self.stack.kill if kill else self.stack.stop, *names)

    async def start(self, names: list[str]) -> None:
        if self._tracker and names == ["rt"]:
            await asyncio.to_thread(self._tracker.start)
        else:
            await asyncio.to_thread(self.stack.start, *names)

    @contextlib.contextmanager
    def frozen(self, name: str) -> Iterator[None]:
        pid = self.stack.pid(name)
        assert pid
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def _start_stack(self) -> None:
        stack = self.stack
        self.proxies["kafka"] = [kafka_proxy(stack, name) for name in self._brokers]
        # Frequent checkpoints keep the database's own recovery from kill -9 short.
        stack.configure("postgres", "checkpoint_timeout = 30s")
        stack.configure("nats", _NATS_ACCOUNT)
        stack.up()
        self.proxies["postgres"] = [Proxy(stack.postgres_url.replace("//postgres:", f"//{ROLE}:"))]
        self.proxies["nats"] = [Proxy(stack.nats_url)]
        self.proxies["rabbitmq"] = [Proxy(stack.rabbitmq_url)]

    def _start_tracker(self) -> None:
        if self._tracker:
            self._tracker.start()
            self.rt = RtSite(self._tracker)
            self.proxies["rt"] = [Proxy(self._tracker.url)]
