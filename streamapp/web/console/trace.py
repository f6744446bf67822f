"""The story of a message, or of all messages with one key."""

import contextlib

from aiohttp import web

from streamapp.records import as_text
from streamapp.trace import MAX_ID, ScanProgress
from streamapp.trace.process import Request, trace_apart
from streamapp.web.console.context import CONSOLE, Console
from streamapp.web.console.forms import filter_of, terms_of
from streamapp.web.console.rendering import render
from streamapp.web.console.streaming import Meter, stream

routes = web.RouteTableDef()


@routes.get("/trace")
async def show(request: web.Request) -> web.StreamResponse:
    console, terms = request.app[CONSOLE], terms_of(request)
    id = as_text(request.query.get("message")).strip()
    filter = None if terms.errors else filter_of(terms)
    terms["message"] = id
    if len(id) > MAX_ID:
        terms.errors["message"] = f"an id has at most {MAX_ID:,} characters"
    if terms.errors or not (id and filter):
        return render(request, "trace", status=400 if terms.errors else 200, terms=terms)
    console.require_kafka()
    names = [plan.name for plan in console.plans if filter.pipeline in (None, plan.name)]
    asked = Request(console.app.settings, names, id, filter.since, filter.until)
    meter = Meter("Waiting for other searches to end" if console.tracing.locked() else "Starting")
    return await stream(request, "trace", _trace(console, asked, meter), meter, terms=terms)


async def _trace(console: Console, asked: Request, meter: Meter) -> dict[str, object]:
    trace = None
    async with console.tracing, contextlib.aclosing(trace_apart(asked)) as news:
        async for told in news:
            if isinstance(told, ScanProgress):
                meter.text, meter.share = told.in_words(), told.done / max(told.total, 1)
            else:
                trace = told
    return {"trace": trace}
