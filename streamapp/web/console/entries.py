"""One dead letter: its page, its exact bytes and its editor."""

import asyncio
import hashlib
from collections.abc import Awaitable
from datetime import UTC, datetime, timedelta

from aiohttp import web

from streamapp.deadletters import BadRequest, Detail, Preview
from streamapp.errors import StreamappError
from streamapp.records import MAX_BODY
from streamapp.web.console import actions, editing
from streamapp.web.console.context import CONSOLE, PAGE_TIMEOUT
from streamapp.web.console.forms import read_form
from streamapp.web.console.problems import Problem
from streamapp.web.console.rendering import render

routes = web.RouteTableDef()

_BODY_TIMEOUT = 2.0
_WATCHED_FOR = timedelta(seconds=30)
"""How long after a redrive the page reloads itself to show the outcome."""


@routes.get("/dead-letters/{id}")
async def show(request: web.Request) -> web.Response:
    dead_letters, detail = request.app[CONSOLE].dead_letters, await _detail(request)
    entry, history = detail.entry, detail.history
    was_edited = any(event.edited for event in history)
    body = None if entry.too_large else await _if_at_hand(dead_letters.body(detail))
    return render(
        request,
        "entry",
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
    dead_letters, detail = request.app[CONSOLE].dead_letters, await _detail(request)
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


@routes.get("/dead-letters/{id}/edit")
async def edit(request: web.Request) -> web.Response:
    dead_letters, detail = request.app[CONSOLE].dead_letters, await _detail(request)
    if detail.entry.status != "open":
        advice = "Someone has acted on this one already: its history says who."
        raise Problem(409, "Only an open dead letter can be edited", advice)
    async with asyncio.timeout(PAGE_TIMEOUT):
        body = b"" if detail.entry.too_large else await dead_letters.body(detail)
    return _editor(request, detail, body, editing.usual_line_end(body), {}, None)


@routes.post("/dead-letters/{id}/edit")
async def preview_or_redrive(request: web.Request) -> web.Response:
    """Only the very bytes that were previewed are sent. Any others get a preview first."""
    fields, upload = await read_form(request)
    line_end = fields.get("line_end", "") if upload is None else editing.usual_line_end(upload)
    if line_end not in editing.LINE_ENDS:
        raise BadRequest(f"the line end must be one of {', '.join(editing.LINE_ENDS)}")
    body = editing.to_bytes(fields.get("body", ""), line_end) if upload is None else upload
    if len(body) > MAX_BODY:
        raise BadRequest(f"the body has {len(body):,} bytes, and the limit is {MAX_BODY:,}")
    detail = await _detail(request)
    if "redrive" in fields and fields.get("previewed") == _digest(body):
        return await actions.start(request, "redrive", {"id": detail.entry.id}, fields, body)
    readings = await request.app[CONSOLE].dead_letters.preview(detail, body)
    return _editor(request, detail, body, line_end, fields, readings)


def _editor(
    request: web.Request,
    detail: Detail,
    body: bytes,
    line_end: str,
    fields: dict[str, str],
    readings: list[Preview] | None,
) -> web.Response:
    return render(
        request,
        "edit",
        entry=detail.entry,
        body=body,
        text=editing.to_text(body, line_end),
        line_end=line_end,
        line_ends=editing.LINE_ENDS,
        digest=_digest(body),
        fields=fields,
        readings=readings,
    )


async def _detail(request: web.Request) -> Detail:
    async with asyncio.timeout(PAGE_TIMEOUT):
        return await request.app[CONSOLE].dead_letters.get(request.match_info["id"])


async def _if_at_hand(body: Awaitable[bytes | None]) -> bytes | None:
    """Large and edited bodies are in Kafka, and the page is useful without them."""
    try:
        return await asyncio.wait_for(body, _BODY_TIMEOUT)
    except (StreamappError, TimeoutError):
        return None


def _digest(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()
