"""The Faust application, with its boot order, its consumer and its way of stopping."""

import asyncio
import errno
import logging
from collections.abc import Callable, Collection, Coroutine, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, Protocol, cast

import faust
import mode
import uvloop
from aiohttp import web
from faust.app.base import BootStrategy
from faust.tables.manager import TableManager
from faust.web.drivers.aiohttp import Web

from streamapp.connections.kafka import Kafka
from streamapp.errors import SetupError, StreamappError, containing_panics
from streamapp.redaction import explain
from streamapp.runtime import data_dir, faust_commands, watchdog
from streamapp.runtime.assignor import PipelineAssignor, Share
from streamapp.runtime.consumer import BatchConsumer
from streamapp.runtime.stats import MessageMonitor
from streamapp.runtime.worker import Worker
from streamapp.settings.model import Settings

log = logging.getLogger("streamapp")

_SPARE_PORTS = 50


class _Boot(BootStrategy):
    def server(self) -> Iterable[Any]:
        """The pages come first, and nothing here waits for Kafka. Faust's producer is not used."""
        return self._chain(self.sensors(), self.web_server(), self.agents(), self.kafka_conductor())


class _NoTables(TableManager):
    """Faust has no tables to wait for: the processed table recovers by itself."""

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


class Lifecycle(Protocol):
    """What `streamapp.lifecycle` gives the app to run."""

    async def start(self) -> None: ...

    async def stop(self) -> None: ...


class Application(faust.App):
    """A Faust app on streamapp's own consumer, which refuses what that consumer cannot serve."""

    lifecycle: Lifecycle
    BootStrategy = _Boot

    def __init__(self, settings: Settings) -> None:
        loop = uvloop.new_event_loop()
        asyncio.set_event_loop(loop)
        self.settings = settings
        self.kafka = Kafka(settings.kafka)
        self.address = ""
        """The URL of this worker's pages, once they are served."""
        self.stopping = False
        self.parking: list[str] = []
        """The pipelines that have ordering or lanes here."""
        self.data_root = settings.worker.data_dir
        self._own_agents: dict[str, Sequence[str]] = {}
        self._leader_timers: list[str] = []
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
        faust_commands.install()

    @cached_property
    def batches(self) -> BatchConsumer:
        return BatchConsumer(self, self.kafka)

    @cached_property
    def data_dir(self) -> Path:
        return data_dir.claim(self.data_root)

    @property
    def pages(self) -> web.Application:
        assert isinstance(self.web, _Web)
        return self.web.web_app

    @property
    def share(self) -> Share:
        """What the last rebalance gave this worker."""
        return cast(PipelineAssignor, self.assignor).share

    @property
    def grace(self) -> float:
        """How long work in flight may take at shutdown. The rest is for committing and closing."""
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
        self.batches.revoke(self.grace)

    async def serve(self) -> int:
        """Run until told to stop, and return the exit status."""
        await asyncio.sleep(0)  # Faust sets up logging first
        log.info("Starting streamapp with %s", ", ".join(self.settings.pipelines))
        running = self.spawn(self.lifecycle.start)
        await self._stop.wait()
        running.cancel()
        await self.lifecycle.stop()
        log.info("Stopped")
        return self._status

    def spawn(self, job: Callable[[], Coroutine[Any, Any, object]]) -> asyncio.Task[None]:
        """Run in the background. If the job raises, the worker stops with status 1."""

        async def run() -> None:
            try:
                with containing_panics():
                    await job()
            except Exception as error:
                self.fail(error)

        return asyncio.create_task(run())

    def add_agent(self, name: str, topics: Sequence[str], function: Any, help: str) -> None:
        """With an actor for each partition, so that one which waits keeps no other waiting."""
        actors = len(topics) * self.settings.kafka.partitions
        self.agent(self.topic(*topics), name=name, concurrency=actors)(function).help = help
        self._own_agents[name] = topics

    # What a Faust user may add, and what this app cannot run.

    def refuse_foreign_parts(self) -> None:
        """Raises `SetupError` for the first. Called before anything starts."""
        for name in self.agents.keys() - self._own_agents.keys():
            raise _foreign(f"the Faust agent {name}", "make it a Pipeline's handler")
        for name in self.tables:
            raise _foreign(f"the Faust table {name}", "keep that state in a database")
        for name in self._leader_timers:
            raise _foreign(f"{name}, with on_leader=True,", "let it run on every worker")

    def refuse_foreign_topics(self, topics: Collection[str]) -> None:
        """A task can open a stream at any time, which shows only when Faust subscribes to it."""
        for topic in set(topics).difference(*self._own_agents.values()):
            self.fail(_foreign(f"a stream on the topic {topic}", "make it a Pipeline's handler"))

    def task(self, fun: Any = None, *, on_leader: bool = False, **options: Any) -> Any:  # type: ignore[override]
        register = self._unless_on_leader(super().task(**options), on_leader)
        return register(fun) if fun else register

    def timer(self, interval: Any, on_leader: bool = False, *more: Any, **options: Any) -> Any:  # type: ignore[override]
        return self._unless_on_leader(super().timer(interval, False, *more, **options), on_leader)

    def crontab(self, cron_format: str, *, on_leader: bool = False, **options: Any) -> Any:  # type: ignore[override]
        return self._unless_on_leader(super().crontab(cron_format, **options), on_leader)

    def is_leader(self) -> NoReturn:
        raise _foreign("app.is_leader()", "let the work run on every worker")

    async def maybe_start_producer(self) -> NoReturn:
        """Faust's producer knows nothing of our TLS, login or confirmations."""
        raise _foreign("Faust's producer", "publish to the pipeline's source")

    def _unless_on_leader(self, register: Any, on_leader: bool) -> Any:
        def note(function: Any) -> Any:
            self._leader_timers.append(function.__qualname__)
            return function

        return note if on_leader else register

    def _new_consumer(self) -> Any:
        return self.batches

    def _new_web(self) -> _Web:
        return _Web(self)

    def _create_directories(self) -> None:
        """Faust has nothing to keep on disk."""


def _foreign(what: str, remedy: str) -> SetupError:
    return SetupError(
        f"{what} cannot run in a streamapp worker: {remedy}, or move it to a Faust app of its own"
    )
