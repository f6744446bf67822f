"""The whole cluster on one page. Each part is shown if it can be had, whatever else is down."""

import asyncio
import contextlib
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TypeVar
from urllib.parse import urlsplit

from aiohttp import web

from streamapp.cluster.lag import PipelineLag, read_lags
from streamapp.cluster.outages import outages, server_name, source_backlog, stoppages
from streamapp.cluster.parked import ParkedTotals, parked_totals
from streamapp.deadletters import Counts, Point
from streamapp.errors import DependencyDown, StreamappError
from streamapp.records import Pause, PipelineReport, SourceBacklog, WorkerReport
from streamapp.redaction import explain
from streamapp.web.console.chart import Chart, chart
from streamapp.web.console.context import CONSOLE, USER, Console
from streamapp.web.console.problems import LOCKED
from streamapp.web.console.rendering import ROOT, render

routes = web.RouteTableDef()

_T = TypeVar("_T")

_SPANS = {"1h": timedelta(hours=1), "24h": timedelta(days=1), "7d": timedelta(days=7)}
_POINTS = 61
_TIMEOUT = 3.0


@dataclass(frozen=True)
class Gap:
    """Figures that are left out."""

    figures: str
    reason: str
    server: str
    """The one whose outage would explain it."""


@dataclass(frozen=True)
class Standing:
    """One pipeline, across the workers. None is what cannot be known now."""

    name: str
    reports: Sequence[PipelineReport]
    pause: Pause | None
    backlog: PipelineLag | None
    counts: Counts | None
    chart: Chart | None
    parks: bool
    parked: ParkedTotals | None
    paused_lanes: dict[str, Pause]

    @property
    def rate(self) -> float:
        return sum(report.rate for report in self.reports)

    @property
    def partitions(self) -> set[int]:
        return {partition for report in self.reports for partition in report.partitions}

    @property
    def hold(self) -> str | None:
        return next((report.hold for report in self.reports if report.hold), None)

    @property
    def stoppages(self) -> list[str]:
        return stoppages(self.reports)

    @property
    def at_source(self) -> SourceBacklog | None:
        return source_backlog(self.reports)

    @property
    def dependencies(self) -> dict[str, bool]:
        """Whether each is up for every worker."""
        pairs = sorted(
            (
                (name, not problem)
                for each in self.reports
                for name, problem in each.dependencies.items()
            ),
            key=lambda pair: (pair[0], not pair[1]),
        )
        return dict(pairs)


@routes.get("")
@routes.get("/")
async def show(request: web.Request) -> web.Response:
    console, gaps = request.app[CONSOLE], list[Gap]()
    span = request.query.get("span", "")
    span = span if span in _SPANS else "24h"
    lags, index = await asyncio.gather(
        _or_note(_backlogs(console), gaps, "Lag and waiting retries", "kafka"),
        _or_note(_index(console, _SPANS[span]), gaps, "Dead letters", "postgres"),
    )
    counts, trends = index or ({}, {})
    members, hears = console.reporter.members(), console.reporter.hears
    workers = [member.report for member in members if member.state == "live"]
    standings = [
        Standing(
            name,
            _reports(workers, name),
            console.reporter.state.pause_of(name),
            (lags or {}).get(name),
            counts.get(name),
            chart(trends[name]) if name in trends else None,
            parks or bool(lags and lags[name].parks),
            parked_totals(workers, name, console.app.settings.kafka.partitions),
            console.reporter.state.paused_lanes(name),
        )
        for name, parks in ((plan.name, plan.parks) for plan in console.plans)
    ]
    down = outages(workers)
    return render(
        request,
        "overview",
        at=datetime.now(UTC),
        standings=standings,
        outages=down,
        gaps=[gap for gap in gaps if gap.server not in {outage.server for outage in down}],
        members=members,
        hears=hears,
        complete=hears and all(member.state != "unheard" for member in members),
        link_to=lambda worker: _link(worker, members[0].report),
        server_name=server_name,
        partitions=console.app.settings.kafka.partitions,
        jobs=[job for job in console.jobs.everywhere().values() if job.state == "running"],
        locked=None if request[USER] else LOCKED,
        period=span,
        periods=_SPANS,
        live=request.query.get("live") and "1",
    )


async def _backlogs(console: Console) -> dict[str, PipelineLag]:
    console.require_kafka()
    found = await read_lags(console.app.kafka, [plan.name for plan in console.plans])
    return {backlog.pipeline: backlog for backlog in found}


async def _index(
    console: Console, span: timedelta
) -> tuple[dict[str, Counts], dict[str, list[Point]]]:
    return await console.dead_letters.counts(), await console.dead_letters.trend(span, _POINTS)


async def _or_note(part: Awaitable[_T], gaps: list[Gap], figures: str, server: str) -> _T | None:
    try:
        return await asyncio.wait_for(part, _TIMEOUT)
    except TimeoutError:
        reason = f"{server_name(server)} gave no answer within {_TIMEOUT:.0f} s"
        gaps.append(Gap(figures, reason, server))
    except StreamappError as error:
        gaps.append(Gap(figures, explain(error), server * isinstance(error, DependencyDown)))
    return None


def _link(worker: WorkerReport, own: WorkerReport) -> str | None:
    """Its console, unless only its own machine can reach that."""
    with contextlib.suppress(ValueError):
        address = urlsplit(worker.address)
        host = address.hostname or ""
        if host in ("0.0.0.0", "::"):
            host = worker.host
        elif worker.host != own.host and (host in ("localhost", "::1") or host.startswith("127.")):
            return None
        if address.scheme == "http" and host and address.port:
            return f"http://{f'[{host}]' if ':' in host else host}:{address.port}{ROOT}"
    return None


def _reports(workers: Sequence[WorkerReport], name: str) -> list[PipelineReport]:
    return [worker.pipelines[name] for worker in workers if name in worker.pipelines]
