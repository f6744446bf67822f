"""A fresh installation for one run: topics, a database, an output stream and a directory."""

import contextlib
import os
import secrets
import shutil
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import asyncpg
import msgspec
import tomli_w
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from benchmarks.bench import verify
from benchmarks.bench.lab import ROOT, Lab
from benchmarks.bench.process import Process, Worker
from benchmarks.bench.streams import Stream
from benchmarks.bench.traffic import PARTITIONS
from streamapp.connections.kafka import Kafka
from streamapp.provision import inspect
from streamapp.records import MAX_RECORD, Outgoing
from streamapp.settings.load import load
from streamapp.settings.plans import load_plans

_BATCH = 500


class _Document(msgspec.Struct, rename="camel"):
    message_id: str
    uuid: str
    category: str = ""


class Site:
    """The settings name the servers and the pipelines. All else has its default."""

    def __init__(self, lab: Lab, **pipelines: dict[str, Any]) -> None:
        self.name = f"bench{secrets.token_hex(4)}"
        self.directory = lab.scratch / self.name
        self.output = Stream(lab.stack.nats_url)
        self._lab = lab
        self._pipelines = pipelines
        self._processes: list[Process] = []
        self._consumer: AIOKafkaConsumer | None = None
        self._exits = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        try:
            await self._set_up()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.end_processes()
        await self._exits.aclose()

    async def _set_up(self) -> None:
        stack, exits = self._lab.stack, self._exits
        self.directory.mkdir()
        exits.callback(shutil.rmtree, self.directory)
        server = await asyncpg.connect(stack.postgres_url)
        exits.push_async_callback(server.close)
        await server.execute(f"CREATE DATABASE {self.name}")
        exits.push_async_callback(server.execute, f"DROP DATABASE {self.name} WITH (FORCE)")
        url = f"{stack.postgres_url.rpartition('/')[0]}/{self.name}"
        self.database = await asyncpg.connect(url)
        exits.push_async_callback(self.database.close)
        exits.push_async_callback(self.output.delete)

        if "telegrams" in self._pipelines:
            self._pipelines["telegrams"] |= {
                "publish_subject": self.output.name,
                "publish_stream": self.output.name,
            }
        settings = {
            "kafka": {"brokers": stack.kafka_brokers, "prefix": self.name},
            "postgres": {"url": url},
            "nats": {"url": stack.nats_url},
            "monitoring": {"addr": f"127.0.0.1:{stack.port('bench')}"},
            "pipelines": self._pipelines,
        }
        if any("queue" in section for section in self._pipelines.values()):
            settings["rabbitmq"] = {"url": stack.rabbitmq_url}
        (config := self.directory / "streamapp.toml").write_text(tomli_w.dumps(settings))
        self.settings = load(config, environ={})
        plans = load_plans(self.settings)
        self.plan, self.topics = plans[0], plans[0].topics
        self.kafka = Kafka(self.settings.kafka)
        exits.push_async_callback(self._delete_topics)
        for line in await inspect(plans, self.kafka, create=True):
            if line.failed:
                raise verify.Failed(f"cannot provision {line.resource}: {line.detail}")

    async def _delete_topics(self) -> None:
        async with self.kafka.admin() as admin:
            await admin.delete_topics([it for it in await admin.list_topics() if self.name in it])
        await self.kafka.close()

    def worker(self, code: Path = ROOT) -> Worker:
        faust = Path(sys.executable).with_name("faust")
        return self.start([faust, "-A", "streamapp.app", "worker"], Worker, code)

    async def command(self, *arguments: str) -> str:
        return await self.start([Path(sys.executable).with_name("streamapp"), *arguments]).output()

    def peer(self, module: str, *arguments: str, own_environment: bool = True) -> Process:
        python = self._lab.peers_python if own_environment else sys.executable
        return self.start([python, "-m", f"benchmarks.bench.peers.{module}", *arguments])

    def start(
        self, command: Sequence[object], kind: type[Process] = Process, code: Path = ROOT
    ) -> Any:
        environment = {key: it for key, it in os.environ.items() if "STREAMAPP_" not in key}
        log = self.directory / f"{secrets.token_hex(4)}.log"
        environment["PYTHONPATH"] = f"{code}{os.pathsep}{ROOT}"
        self._processes.append(kind(command, environment, log))
        return self._processes[-1]

    def end_processes(self) -> None:
        while self._processes:
            self._processes.pop().end()

    async def write(self, topic: str, partitions: Mapping[int, Sequence[Outgoing]]) -> None:
        for partition, records in partitions.items():
            await self.kafka.write(topic, partition, records)

    @contextlib.asynccontextmanager
    async def holding_back(self, backlog: Mapping[int, Sequence[Outgoing]]) -> AsyncIterator[None]:
        """Contestants read only what is committed, so the block's end releases it all at once."""
        options = self.kafka.client_options() | {"max_batch_size": MAX_RECORD}
        async with (
            AIOKafkaProducer(**options, transactional_id=self.name) as producer,
            producer.transaction(),
        ):
            yield
            for partition, records in backlog.items():
                for first in range(0, len(records), _BATCH):
                    batch = producer.create_batch()
                    for key, body, headers in records[first : first + _BATCH]:
                        batch.append(timestamp=None, key=key, value=body, headers=headers)
                    await producer.send_batch(batch, self.topics.input, partition=partition)

    async def written(self, topic: str, partitions: int = PARTITIONS) -> int:
        """How many records the topic has had."""
        if not self._consumer:
            self._consumer = await self._exits.enter_async_context(self.kafka.consumer())
        ends = await self._consumer.end_offsets(
            [TopicPartition(topic, n) for n in range(partitions)]
        )
        return sum(ends.values())

    async def verify_telegrams(
        self, expected: Sequence[tuple[str, str]], *, published: bool = True
    ) -> dict[str, float]:
        """Return when the output stream stored each telegram's JSON."""
        documents: list[tuple[str, str, str]] = []
        times: dict[str, float] = {}
        decode = msgspec.json.Decoder(_Document).decode

        def receive(body: bytes, stored: float) -> None:
            document = decode(body)
            documents.append(msgspec.structs.astuple(document))
            times[document.message_id] = stored

        rows = await self.database.fetch(
            "SELECT message_id, md5(content), uuid::text, category FROM aviation.telegrams"
        )
        if published:
            await self.output.read(receive)
        verify.telegrams(expected, rows, documents if published else None)
        return times
