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
from streamapp.runtime.station import Station

STALL_SECONDS = 120.0
"""How long the consumer may go without reading, while Kafka is up, before liveness fails."""


class Probes:
    def __init__(self, app: Application, stations: Sequence[Station]) -> None:
        self._app = app
        self._stations = stations
        self._watches = [watch for station in stations for watch in station.watches]
        self._build = {
            "version": version("streamapp"),
            "rev": os.environ.get("STREAMAPP_BUILD_REV", "unknown"),
            "built_at": os.environ.get("STREAMAPP_BUILD_TIME", "unknown"),
        }
        metrics.BUILD.labels(self._build["version"], self._build["rev"]).set(1)
        metrics.READY.set_function(lambda: not any(self._obstacles()))
        app.pages.add_routes(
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
        await asyncio.gather(*(watch.refresh() for watch in self._watches))
        dependencies: dict[str, dict[str, Any]] = {
            name: {"status": "unconfigured"} for name in ("postgres", "nats")
        }
        # Pipelines have connections of their own to one server. The worst one speaks for it.
        for watch in sorted(self._watches, key=lambda watch: bool(watch.problem)):
            dependencies[watch.dependency.name] = (
                {"status": watch.problem}
                if watch.problem
                else {"status": "ok", "latency_ms": round(watch.latency * 1000)}
            )
        return self._answer(list(dict.fromkeys(self._obstacles())), dependencies=dependencies)

    def _obstacles(self) -> Iterator[str]:
        if self._app.stopping:
            yield "the worker is stopping"
        yield from (f"{it.dependency.name}: {it.problem}" for it in self._watches if it.problem)
        if self._app.batches.problem:
            yield f"kafka: {self._app.batches.problem}"
        for station in self._stations:
            if station.recovering():
                yield f"{station.plan.name} is restoring its table"
            if station.gate.hold:
                yield f"{station.plan.name} is on hold: {station.gate.hold}"

    def _stalls(self) -> Iterator[str]:
        """Only what a restart would cure: never an outage, a waiting retry or a recovery."""
        for station in self._stations:
            if station.delivery.caller.stuck:
                yield f"all calls of the {station.plan.name} handler hang and ignore cancellation"
        kafka = [watch for watch in self._watches if watch.dependency.name == "kafka"]
        up_for = min(0.0 if watch.problem else time.monotonic() - watch.since for watch in kafka)
        if min(self._app.batches.idle_for, up_for) > STALL_SECONDS:
            yield f"Kafka is up, but the consumer has not read for {STALL_SECONDS:.0f} s"

    def _answer(self, reasons: list[str], **more: Any) -> web.Response:
        body = {"status": "error" if reasons else "ok", "build": self._build, **more}
        if reasons:
            body["reasons"] = reasons
        return web.json_response(body, status=503 if reasons else 200)
