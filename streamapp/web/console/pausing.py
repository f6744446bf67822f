"""Pauses and resumes a pipeline or one of its lanes."""

import asyncio
from datetime import UTC, datetime

from aiohttp import web

from streamapp.cluster.pause import MAX_REASON, pause_workers, resume_workers
from streamapp.delivery.decode import lane_name
from streamapp.records import Pause, as_text
from streamapp.web.console.context import CONSOLE, PAGE_TIMEOUT, USER
from streamapp.web.console.forms import Terms, read_form
from streamapp.web.console.rendering import render
from streamapp.web.console.streaming import Meter, stream

routes = web.RouteTableDef()

_PATH = "/{verb:pause|resume}"
_WAIT = 60.0


@routes.get(_PATH)
async def ask(request: web.Request) -> web.Response:
    request.app[CONSOLE].require_kafka()
    return render(request, "pause", status=200, **_page(request, Terms({"lane": _lane(request)})))


@routes.post(_PATH)
async def act(request: web.Request) -> web.StreamResponse:
    console, (fields, _) = request.app[CONSOLE], await read_form(request)
    terms = Terms({name: as_text(fields.get(name)).strip() for name in ("lane", "reason")})
    plan, lane = console.plan(request.query.get("pipeline", "")), lane_name(terms["lane"])
    if len(terms["reason"]) > MAX_REASON:
        terms.errors["reason"] = f"the limit is {MAX_REASON:,} characters"
    if lane and not plan.pipeline.lane:
        terms.errors["lane"] = f"{plan.name} has no lanes"
    if terms.errors:
        return render(request, "pause", status=400, **_page(request, terms))
    console.require_kafka()
    kafka, pausing = console.app.kafka, request.match_info["verb"] == "pause"
    order = Pause(paused=pausing, by=request[USER], at=datetime.now(UTC), reason=terms["reason"])

    async def work() -> dict[str, object]:
        if pausing:  # shielded, so that leaving the page cannot keep it from being recorded
            pause = pause_workers(kafka, plan.name, order, _WAIT, lane)
            return {"answers": await asyncio.shield(pause)}
        async with asyncio.timeout(PAGE_TIMEOUT):
            before = await resume_workers(kafka, plan.name, order, lane)
        return {
            "ended": before.pause_of(plan.name, lane),
            "whole": lane and before.pause_of(plan.name),
            "lanes": not lane and before.paused_lanes(plan.name),
        }

    meter = Meter("Waiting for the workers to finish their calls" if pausing else "Resuming")
    return await stream(request, "paused", work(), meter, **_page(request, terms))


def _lane(request: web.Request) -> str:
    return as_text(request.query.get("lane"))


def _page(request: web.Request, terms: Terms) -> dict[str, object]:
    console = request.app[CONSOLE]
    plan, lane = console.plan(request.query.get("pipeline", "")), terms["lane"]
    return {
        "verb": request.match_info["verb"],
        "pipeline": plan.name,
        "has_lanes": bool(plan.pipeline.lane),
        "subject": f"lane {lane} of {plan.name}" if lane else plan.name,
        "pause": console.reporter.state.pause_of(plan.name, lane),
        "terms": terms,
    }
