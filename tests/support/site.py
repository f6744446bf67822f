import asyncio
import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import aio_pika
import asyncpg
import tomli_w
from aiokafka import TopicPartition

from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.ranges import read, watermarks
from streamapp.records import Topics
from streamapp.settings.load import assign, load
from streamapp.settings.model import KafkaSettings
from streamapp.settings.plans import load_plan
from streamapp.stack.ports import claim
from tests.support.waiting import eventually
from tests.support.worker import Worker

ROOT = Path(__file__).parents[2]


class Site:
    """An installation with a Kafka prefix, a database and a directory of its own.

    `name` is unique: put it in subjects, streams, exchanges and queues.
    """

    def __init__(self, stack, directory):
        self.stack = stack
        self.directory = directory
        self.name = f"t{secrets.token_hex(5)}"
        self.postgres_url = f"{stack.postgres_url.rpartition('/')[0]}/{self.name}"
        self.config = directory / "streamapp.toml"
        self.environment = {
            **{key: value for key, value in os.environ.items() if "STREAMAPP_" not in key},
            "PYTHONPATH": str(ROOT),
        }
        self.workers = []
        self._values = {}
        self.configure(
            {
                "kafka.brokers": stack.kafka_brokers,
                "kafka.prefix": self.name,
                "kafka.partitions": 2,
                "kafka.session_timeout": "4s",
                "postgres.url": self.postgres_url,
                "nats.url": stack.nats_url,
                "rabbitmq.url": stack.rabbitmq_url,
            }
        )

    async def __aenter__(self):
        await _query(self.stack.postgres_url, f"CREATE DATABASE {self.name}")
        return self

    async def __aexit__(self, *exception):
        for worker in self.workers:
            await worker.kill()
            print(f"--- {worker.url}\n{worker.log[-4000:]}")  # pytest shows it on a failure
        await _query(self.stack.postgres_url, f"DROP DATABASE IF EXISTS {self.name} WITH (FORCE)")
        async with Kafka(KafkaSettings(brokers=self.stack.kafka_brokers)).admin() as admin:
            if topics := [it for it in await admin.list_topics() if it.startswith(self.name)]:
                await admin.delete_topics(topics)

    def configure(self, changes):
        """Set dotted keys in the settings file."""
        for key, value in changes.items():
            assign(self._values, key, value)
        self.config.write_text(tomli_w.dumps(self._values))

    @property
    def settings(self):
        return load(self.config, environ={})

    def plan(self, pipeline):
        return load_plan(self.settings, pipeline)

    def topics(self, pipeline):
        return Topics(self.name, pipeline)

    def launch(self, *, faust_options=("-A", "streamapp.app"), **variables):
        """Start a worker without waiting for it."""
        port = claim(self.directory)
        self.workers.append(
            Worker(self.directory, self.environment | variables, port, faust_options)
        )
        return self.workers[-1]

    async def worker(self, **variables):
        return await self.launch(**variables).ready()

    async def cli(self, *arguments, input=b"", expect=0):
        """Run `streamapp`, check its exit status, and return the result with text output."""
        result = await asyncio.to_thread(
            subprocess.run,
            [Path(sys.executable).with_name("streamapp"), *map(str, arguments)],
            cwd=self.directory,
            env=self.environment,
            input=input,
            capture_output=True,
            timeout=120,
        )
        result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
        assert result.returncode == expect, result.stdout + result.stderr
        assert "Traceback" not in result.stderr, result.stderr
        return result

    async def sql(self, query, *arguments):
        """Rows as tuples. A query without arguments that ends in ';' may be a whole script."""
        return await _query(self.postgres_url, query, *arguments)

    async def count(self, table):
        return (await self.sql(f"SELECT count(*) FROM {table}"))[0][0]

    async def indexed(self):
        """The dead letters in the index. None until a worker has made its tables."""
        if await self.sql("SELECT 1 WHERE to_regclass('streamapp.dlq_entries') > 0"):
            return await self.count("streamapp.dlq_entries")
        return None

    async def produce(self, topic, bodies, *, partition=0, key=None, headers=()):
        """Write straight to a topic, as another producer would."""
        kafka = Kafka(self.settings.kafka)
        try:
            await kafka.write(topic, partition, [(key, body, list(headers)) for body in bodies])
        finally:
            await kafka.close()

    async def records(self, topic):
        async with Kafka(self.settings.kafka).consumer() as consumer:
            cluster = await consumer._client.fetch_all_metadata()
            partitions = [TopicPartition(topic, n) for n in cluster.partitions_for_topic(topic)]
            everything = await watermarks(consumer, partitions)
            return [record async for batch in read(consumer, everything) for record in batch]

    async def dead_letters(self, pipeline):
        """The entries on the dead-letter topic, as dicts."""
        records = await self.records(self.topics(pipeline).dead_letters)
        entries = [json.loads(record.value) for record in records]
        return [entry for entry in entries if entry["type"] == "dead_letter"]

    async def delete_topics(self, *topics):
        async with Kafka(self.settings.kafka).admin() as admin:
            await admin.delete_topics(list(topics))

            async def gone():
                return not set(topics) & set(await admin.list_topics())

            await eventually(gone)

    async def delete_queue(self):
        """RabbitMQ's queue and exchange of this name. The workers would create them again."""
        for worker in self.workers:
            await worker.kill()
        async with await aio_pika.connect(self.stack.rabbitmq_url) as connection:
            channel = await connection.channel()
            await channel.queue_delete(self.name)
            await channel.exchange_delete(self.name)

    async def rewind(self):
        """Reset the stopped consumer group to the start of every topic, with Kafka's own tool."""
        command = self.stack.kafka_tool()
        command += ["--group", self.name, "--all-topics"]
        command += ["--reset-offsets", "--to-earliest", "--execute"]
        result = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
        assert self.name in result.stdout, result.stdout + result.stderr
        assert "Error" not in result.stdout + result.stderr, result.stdout + result.stderr


async def _query(url, query, *arguments):
    connection = await asyncpg.connect(url)
    try:
        if query.rstrip().endswith(";") and not arguments:
            await connection.execute(query)
            return []
        return [tuple(row) for row in await connection.fetch(query, *arguments)]
    finally:
        await connection.close()
