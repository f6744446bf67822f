"""One message's story."""

import asyncio

from aiohttp import web

from streamapp.deadletters import BadRequest
from streamapp.errors import DependencyDown, SetupError, StreamappError
from streamapp.records import as_text
from streamapp.trace import Trace, trace
from streamapp.web.console.context import CONSOLE, Console
from streamapp.web.console.forms import filter_of, terms_of
from streamapp.web.console.problems import Problem
from streamapp.web.console.rendering import render

routes = web.RouteTableDef()

_TIMEOUT = 45.0


@routes.get("/trace")
async def show(request: web.Request) -> web.Response:
    terms, id = terms_of(request), as_text(request.query.get("message")).strip()
    found = await _trace(request.app[CONSOLE], id, terms) if id else None
    return render(request, "trace", terms=terms, id=id, trace=found)


async def _trace(console: Console, id: str, terms: dict[str, str]) -> Trace:
    filter = filter_of(terms)
    plans = [plan for plan in console.plans if filter.pipeline in (None, plan.name)]
    if not plans:
        raise BadRequest(f"no pipeline {filter.pipeline!r} is configured")
    console.require_kafka()
    try:
        async with asyncio.timeout(_TIMEOUT), console.tracing:
            return await trace(console.app.kafka, plans, id, since=filter.since, until=filter.until)
    except TimeoutError:
        advice = "Choose one pipeline or a shorter range, or run `streamapp trace`."
        raise Problem(503, f"The search took more than {_TIMEOUT:.0f} seconds", advice) from None
    except (DependencyDown, SetupError):
        raise
    except StreamappError as error:
        raise BadRequest(str(error)) from None
