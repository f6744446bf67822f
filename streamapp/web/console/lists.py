"""The dead letters that match a filter: by cause, one by one, or as a file."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web

from streamapp.deadletters import Filter
from streamapp.redaction import explain
from streamapp.web.console.context import CONSOLE, PAGE_TIMEOUT
from streamapp.web.console.forms import filter_of, terms_of
from streamapp.web.console.rendering import render

log = logging.getLogger(__name__)
routes = web.RouteTableDef()

_EXPORT_STALL = 60.0


@routes.get("/groups")
async def groups(request: web.Request) -> web.Response:
    return await _filtered(request, "groups", request.app[CONSOLE].dead_letters.groups)


@routes.get("/dead-letters")
async def entries(request: web.Request) -> web.Response:
    page = partial(request.app[CONSOLE].dead_letters.page, after=request.query.get("after"))
    return await _filtered(request, "list", page)


async def _filtered(
    request: web.Request, template: str, find: Callable[[Filter], Awaitable[object]]
) -> web.Response:
    dead_letters, terms = request.app[CONSOLE].dead_letters, terms_of(request)
    found, count = None, 0
    async with asyncio.timeout(PAGE_TIMEOUT):
        kinds = await dead_letters.kinds()
        if not terms.errors:
            filter = filter_of(terms)
            found, count = await asyncio.gather(find(filter), dead_letters.count(filter))
    if (kind := terms.get("kind")) and kind not in kinds:  # from an address that was typed
        terms["kind"] = kind.lower() if kind.lower() in kinds else kind
        kinds = sorted({*kinds, terms["kind"]})
    return render(
        request,
        template,
        status=400 if terms.errors else 200,
        terms=terms,
        kinds=kinds,
        found=found,
        count=count,
        period=(None, None) if terms.errors else (filter.since, filter.until),
        after=request.query.get("after"),
        unticked="unticked" in request.query,
    )


@routes.get("/export", allow_head=False)
async def export(request: web.Request) -> web.StreamResponse:
    lines = request.app[CONSOLE].dead_letters.export(filter_of(terms_of(request)))
    async with asyncio.timeout(PAGE_TIMEOUT):  # while a failure can still become a page
        line = await anext(lines, None)
    response = web.StreamResponse(
        headers={
            "Content-Type": "application/x-ndjson",
            "Content-Disposition": 'attachment; filename="dead-letters.jsonl"',
        }
    )
    await response.prepare(request)
    try:
        while line:
            async with asyncio.timeout(_EXPORT_STALL):
                await response.write(line)
                line = await anext(lines, None)
    except Exception as error:
        log.warning("An export from the console broke off: %s", explain(error))
        if request.transport:  # so that the browser does not take half a file for the whole
            request.transport.abort()
    return response
