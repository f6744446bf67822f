"""``/metrics``, ``/livez``, ``/healthz`` and ``/readyz``."""

import asyncio
import os
import time
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from streamapp import metrics
from streamapp.runtime.application import Application
from streamapp.runtime.pipeline_runner import PipelineRunner

STALL_SECONDS = 120.0
"""How long the consumer may go without reading, while Kafka is up, before liveness fails."""


class Probes:
    """Answers whether this worker is alive and ready, and why not."""

    def __init__(self, app: Application, runners: Sequence[PipelineRunner]) -> None:
        self._app = app
        self._runners = runners
        self._monitors = [monitor for runner in runners for monitor in runner.monitors]
        self._build = {
            "version": version("streamapp"),
            "rev": os.environ.get("STREAMAPP_BUILD_REV", "unknown"),
            "built_at": os.environ.get("STREAMAPP_BUILD_TIME", "unknown"),
        }

    def mount(self) -> None:
        metrics.BUILD.labels(self._build["version"], self._build["rev"]).set(1)
        metrics.READY.set_function(lambda: not any(self._obstacles()))
        self._app.pages.add_routes(
            [
                web.get("/metrics", self._metrics),
                web.get("/livez", self._live),
                web.get("/healthz", self._ready),
                web.get("/readyz", self._ready),
            ]
        )

    async def _metrics(self, request: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        )

    async def _live(self, request: web.Request) -> web.Response:
        return self._answer(list(self._stalls()))

    async def _ready(self, request: web.Request) -> web.Response:
        await asyncio.gather(*(monitor.refresh() for monitor in self._monitors))
        dependencies: dict[str, dict[str, Any]] = {
            name: {"status": "unconfigured"} for name in ("postgres", "nats")
        }
        # Pipelines have connections of their own to one server. The worst one speaks for it.
        for monitor in sorted(self._monitors, key=lambda monitor: bool(monitor.problem)):
            dependencies[monitor.dependency.name] = (
                {"status": monitor.problem}
                if monitor.problem
                else {"status": "ok", "latency_ms": round(monitor.latency * 1000)}
            )
        return self._answer(list(dict.fromkeys(self._obstacles())), dependencies=dependencies)

    def _obstacles(self) -> Iterator[str]:
        if self._app.stopping:
            yield "the worker is stopping"
        yield from (
            f"{monitor.dependency.name}: {monitor.problem}"
            for monitor in self._monitors
            if monitor.problem
        )
        if problem := self._app.batches.problem or self._app.batches.commits.problem:
            yield f"kafka: {problem}"
        for runner in self._runners:
            if runner.tables.recovering:
                yield f"{runner.plan.name} is recovering its table"
            if runner.breaker.hold:
                yield f"{runner.plan.name} is on hold: {runner.breaker.hold}"

    def _stalls(self) -> Iterator[str]:
        """Only what a restart would cure: never an outage, a waiting retry or a recovery."""
        for runner in self._runners:
            if runner.delivery.limiter.stuck:
                yield f"all calls of the {runner.plan.name} handler hang and ignore cancellation"
        kafka = [monitor for monitor in self._monitors if monitor.dependency.name == "kafka"]
        up_for = min(
            0.0 if monitor.problem else time.monotonic() - monitor.since for monitor in kafka
        )
        if min(self._app.batches.idle_for, up_for) > STALL_SECONDS:
            yield f"Kafka is up, but the consumer has not read for {STALL_SECONDS:.0f} s"

    def _answer(self, reasons: list[str], **more: Any) -> web.Response:
        body = {"status": "error" if reasons else "ok", "build": self._build, **more}
        if reasons:
            body["reasons"] = reasons
        return web.json_response(body, status=503 if reasons else 200)
