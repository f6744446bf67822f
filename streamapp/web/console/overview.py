"""The whole cluster on one page. Each part is shown if it can be had, whatever else is down."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from aiohttp import web

from streamapp.cluster.lag import PipelineLag, read_lags
from streamapp.cluster.parked import ParkedTotals, parked_totals
from streamapp.deadletters import Counts, Point
from streamapp.errors import StreamappError
from streamapp.records import Pause, PipelineReport, WorkerReport
from streamapp.web.console.chart import Chart, chart
from streamapp.web.console.context import CONSOLE, USER, Console
from streamapp.web.console.problems import LOCKED, Problem, problem_of
from streamapp.web.console.rendering import render

routes = web.RouteTableDef()

_T = TypeVar("_T")

_SPANS = {"1h": timedelta(hours=1), "24h": timedelta(days=1), "7d": timedelta(days=7)}
_POINTS = 61
_TIMEOUT = 3.0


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
    def longest_hold(self) -> PipelineReport | None:
        held = [report for report in self.reports if report.hold]
        return max(held, key=lambda report: report.hold_seconds, default=None)

    @property
    def dependencies(self) -> dict[str, list[str]]:
        """For each, the problem of every worker that has one."""
        problems = defaultdict[str, list[str]](list)
        for report in self.reports:
            for name, problem in report.dependencies.items():
                problems[name] += [problem] if problem else []
        return dict(sorted(problems.items()))


@routes.get("")
@routes.get("/")
async def show(request: web.Request) -> web.Response:
    console, problems = request.app[CONSOLE], list[Problem]()
    span = request.query.get("span", "")
    span = span if span in _SPANS else "24h"
    lags, index = await asyncio.gather(
        _or_note(_backlogs(console), problems, "Kafka"),
        _or_note(_index(console, _SPANS[span]), problems, "PostgreSQL"),
    )
    counts, trends = index or ({}, {})
    workers = console.reporter.cluster()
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
    return render(
        request,
        "overview",
        standings=standings,
        workers=workers,
        partitions=console.app.settings.kafka.partitions,
        jobs=[job for job in console.jobs.everywhere().values() if job.state == "running"],
        problems=problems,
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


async def _or_note(part: Awaitable[_T], problems: list[Problem], server: str) -> _T | None:
    try:
        return await asyncio.wait_for(part, _TIMEOUT)
    except TimeoutError:
        advice = "The figures that come from there are left out."
        problems.append(Problem(503, f"{server} gave no answer within {_TIMEOUT:.0f} s", advice))
    except StreamappError as error:
        problems.append(problem_of(error))
    return None


def _reports(workers: Sequence[WorkerReport], name: str) -> list[PipelineReport]:
    return [worker.pipelines[name] for worker in workers if name in worker.pipelines]
