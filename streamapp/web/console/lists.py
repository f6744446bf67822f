"""The dead letters that match a filter: by cause, one by one, or as a file."""

import asyncio
import logging

from aiohttp import web

from streamapp.redaction import explain
from streamapp.web.console.context import CONSOLE, PAGE_TIMEOUT
from streamapp.web.console.forms import filter_of, terms_of
from streamapp.web.console.rendering import render

log = logging.getLogger(__name__)
routes = web.RouteTableDef()

_EXPORT_STALL = 60.0


@routes.get("/groups")
async def groups(request: web.Request) -> web.Response:
    dead_letters, terms = request.app[CONSOLE].dead_letters, terms_of(request)
    filter = filter_of(terms)
    async with asyncio.timeout(PAGE_TIMEOUT):
        found, count = await asyncio.gather(dead_letters.groups(filter), dead_letters.count(filter))
    return render(request, "groups", terms=terms, groups=found, count=count)


@routes.get("/dead-letters")
async def entries(request: web.Request) -> web.Response:
    dead_letters, terms = request.app[CONSOLE].dead_letters, terms_of(request)
    filter, after = filter_of(terms), request.query.get("after")
    async with asyncio.timeout(PAGE_TIMEOUT):
        page, count = await asyncio.gather(
            dead_letters.page(filter, after=after), dead_letters.count(filter)
        )
    return render(request, "list", terms=terms, page=page, count=count, after=after)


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
