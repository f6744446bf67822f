"""The Faust application, with its boot order, its consumer and its way of stopping."""

import asyncio
import errno
import logging
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import faust
import mode
import uvloop
from aiohttp import web
from faust.app.base import BootStrategy
from faust.tables.manager import TableManager
from faust.web.drivers.aiohttp import Web

from streamapp.connections.kafka import Kafka
from streamapp.errors import SetupError, StreamappError
from streamapp.redaction import explain
from streamapp.runtime import data_dir, garbage, watchdog
from streamapp.runtime.assignor import PipelineAssignor
from streamapp.runtime.consumer import BatchConsumer
from streamapp.runtime.stats import MessageMonitor
from streamapp.runtime.worker import Worker
from streamapp.settings.model import Settings

log = logging.getLogger("streamapp")

Job: TypeAlias = Callable[[], Coroutine[Any, Any, object]]

_SPARE_PORTS = 50


class _Boot(BootStrategy):
    def server(self) -> Iterable[Any]:
        """The pages come first, and nothing here waits for Kafka. Faust's producer is not used."""
        return self._chain(self.sensors(), self.web_server(), self.agents(), self.kafka_conductor())


class _NoTables(TableManager):
    """Tables restore themselves, so there is nothing to wait for."""

    async def wait_until_tables_registered(self) -> None:
        pass


class _Web(Web):
    app: "Application"

    async def start_server(self) -> None:
        """Take the next port if ours is in use, so that a second worker on a host just works."""
        conf = self.app.conf
        await self._runner.setup()
        for port in range(conf.web_port, min(conf.web_port + _SPARE_PORTS, 65536)):
            site = web.TCPSite(self._runner, conf.web_bind, port)
            try:
                await site.start()
            except OSError as error:
                reason = error.strerror
                if error.errno != errno.EADDRINUSE:
                    break
                await site.stop()
            else:
                self.app.address = site.name
                log.info("Serving stats, metrics, probes and the console at %s", site.name)
                return
        raise SetupError(f"cannot listen on {conf.web_bind}: {reason}. Change monitoring.addr")


class Application(faust.App):
    BootStrategy = _Boot

    def __init__(self, settings: Settings) -> None:
        loop = uvloop.new_event_loop()
        asyncio.set_event_loop(loop)
        self.settings = settings
        self.kafka = Kafka(settings.kafka)
        self.address = ""
        """The URL of this worker's pages, once they are served."""
        self.stopping = False
        self.jobs: list[Job] = [garbage.collect]
        """Run from the start until shutdown. If one raises, the worker stops with status 1."""
        self.before_joining: list[Callable[[], Awaitable[object]]] = []
        self.before_leaving: list[Job] = []
        self.after_leaving: list[Job] = []
        self.blocking_limit = settings.kafka.session_timeout
        """How long the event loop may be blocked before the process gives up."""
        self._status = 0
        self._stop = asyncio.Event()
        super().__init__(
            settings.kafka.prefix,
            loop=loop,
            env={},  # Faust's own variables, such as WEB_BIND, would override all that follows
            broker=[f"kafka://{broker}" for broker in settings.kafka.brokers],
            key_serializer="raw",
            value_serializer="raw",
            topic_allow_declare=False,
            topic_disable_leader=True,
            agent_supervisor=mode.CrashingSupervisor,
            web_bind=settings.monitoring.host,
            web_port=settings.monitoring.port,
            web_in_thread=False,
            web_stats_enabled=True,
            web_tables_enabled=False,
            web_router_enabled=False,
            web_graph_enabled=False,
            worker_redirect_stdouts=False,
            PartitionAssignor=PipelineAssignor,
            TableManager=_NoTables,
            Worker=Worker,
        )
        self.monitor = MessageMonitor(self)

    @cached_property
    def batches(self) -> BatchConsumer:
        return BatchConsumer(self, self.kafka)

    @cached_property
    def data_dir(self) -> Path:
        return data_dir.claim(self.settings.worker.data_dir)

    @property
    def pages(self) -> web.Application:
        assert isinstance(self.web, _Web)
        return self.web.web_app

    @property
    def grace(self) -> float:
        """How long work in hand may take at shutdown. The rest is for committing and closing."""
        return self.settings.worker.shutdown_timeout / 2

    def shut_down(self, why: str) -> None:
        """Safe to call from a signal handler."""
        if not self.stopping:
            self.stopping = True
            watchdog.exit_after(self.settings.worker.shutdown_timeout, self._status)
            self.loop.call_soon_threadsafe(log.info, "Stopping: %s", why)
            self.loop.call_soon_threadsafe(self._stop.set)

    def fail(self, error: BaseException) -> None:
        if not self.stopping:
            foreseen = isinstance(error, StreamappError)
            log.critical("%s", explain(error), exc_info=None if foreseen else error)
            self._status = 1
            self.shut_down("the worker cannot go on")
        if self.batches.tenure:
            self.batches.tenure.lease.release(self.grace)

    async def serve(self) -> int:
        """Run until told to stop, and return the exit status."""
        await asyncio.sleep(0)  # Faust sets up logging first
        log.info("Starting streamapp with %s", ", ".join(self.settings.pipelines))
        watchdog.watch_loop(self.loop, self.blocking_limit)
        consuming = self._launch(self._consume)
        jobs = [self._launch(job) for job in self.jobs]
        await self._stop.wait()
        consuming.cancel()
        # Bridges end before we leave the group, so that their successors do not overtake them.
        if self.batches.tenure:
            self.batches.tenure.lease.release(self.grace)
        await _all(self.before_leaving)
        await self.batches.leave(self.grace)
        for job in jobs:
            job.cancel()
        await _all([*self.after_leaving, self.kafka.close], timeout=3)
        log.info("Stopped")
        return self._status

    async def _consume(self) -> None:
        for ready in self.before_joining:
            await ready()
        await self.batches.run()

    def _launch(self, job: Job) -> asyncio.Task[None]:
        async def run() -> None:
            try:
                await job()
            except Exception as error:
                self.fail(error)

        return asyncio.create_task(run())

    async def maybe_start_producer(self) -> NoReturn:
        """Faust's producer knows nothing of our TLS, login or confirmations."""
        sys.exit("Faust's own producer is not used here: publish with `streamapp send`")

    def _new_consumer(self) -> Any:
        return self.batches

    def _new_web(self) -> _Web:
        return _Web(self)

    def _create_directories(self) -> None:
        """Faust has nothing to keep on disk."""


async def _all(jobs: Iterable[Job], timeout: float | None = None) -> None:
    if tasks := [asyncio.create_task(job()) for job in jobs]:
        await asyncio.wait(tasks, timeout=timeout)
