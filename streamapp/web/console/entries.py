"""One dead letter: its page and its exact bytes."""

import asyncio
from collections.abc import Awaitable
from datetime import UTC, datetime, timedelta

from aiohttp import web

from streamapp.deadletters import Detail
from streamapp.deadletters.details import order_key_of
from streamapp.errors import StreamappError
from streamapp.waiting import behind
from streamapp.web.console.context import CONSOLE, PAGE_TIMEOUT
from streamapp.web.console.rendering import render

routes = web.RouteTableDef()

_BODY_TIMEOUT = 2.0
_WATCHED_FOR = timedelta(seconds=30)
"""How long after a redrive a page without scripts reloads itself to show the outcome."""


@routes.get("/dead-letters/{id}")
async def show(request: web.Request) -> web.Response:
    dead_letters, detail = request.app[CONSOLE].dead_letters, await find(request)
    entry, history = detail.entry, detail.history
    was_edited = any(event.edited for event in history)
    body = None if entry.too_large else await _if_at_hand(dead_letters.body(detail))
    return render(
        request,
        "entry",
        order_key=order_key_of(detail.letter),
        behind=await behind(dead_letters.kafka, detail.letter) if entry.blocks else "",
        comparison=None if body is None else await dead_letters.compare(detail),
        entry=entry,
        letter=detail.letter,
        history=history,
        received=datetime.fromtimestamp(detail.letter.first_received, UTC),
        body=detail.letter.body.encode() if body is None else body,
        was_edited=was_edited,
        edited=await _if_at_hand(dead_letters.edited_body(detail)) if was_edited else None,
        watching=entry.status == "redriving" and datetime.now(UTC) - history[-1].at < _WATCHED_FOR,
    )


@routes.get("/dead-letters/{id}/{which:body|edited-body}")
async def download(request: web.Request) -> web.Response:
    dead_letters, detail = request.app[CONSOLE].dead_letters, await find(request)
    which = request.match_info["which"]
    async with asyncio.timeout(PAGE_TIMEOUT):
        body = await (dead_letters.body if which == "body" else dead_letters.edited_body)(detail)
    if body is None:
        raise web.HTTPNotFound
    return web.Response(
        body=body,
        content_type="application/octet-stream",
        headers={"Content-Disposition": f'attachment; filename="{detail.entry.id}.{which}"'},
    )


async def find(request: web.Request) -> Detail:
    async with asyncio.timeout(PAGE_TIMEOUT):
        return await request.app[CONSOLE].dead_letters.get(request.match_info["id"])


async def _if_at_hand(body: Awaitable[bytes | None]) -> bytes | None:
    """Large and edited bodies are in Kafka, and the page is useful without them."""
    try:
        return await asyncio.wait_for(body, _BODY_TIMEOUT)
    except (StreamappError, TimeoutError):
        return None
