"""Editing one dead letter. Whatever goes wrong, the answer is the editor with the edit in it."""

import asyncio
import hashlib

from aiohttp import web

from streamapp.deadletters import BadRequest, Detail, Filter, Review
from streamapp.errors import StreamappError
from streamapp.records import MAX_BODY
from streamapp.web.console import actions, textarea
from streamapp.web.console.context import CONSOLE, PAGE_TIMEOUT, USER
from streamapp.web.console.entries import find
from streamapp.web.console.forms import Terms, read_form, reason_of
from streamapp.web.console.problems import Problem, problem_of
from streamapp.web.console.rendering import redirect, render, url

routes = web.RouteTableDef()


@routes.get("/dead-letters/{id}/edit")
async def edit(request: web.Request) -> web.Response:
    dead_letters, detail = request.app[CONSOLE].dead_letters, await find(request)
    if detail.entry.status != "open":
        advice = "Someone has acted on this one already: its history says who."
        raise Problem(409, "Only an open dead letter can be edited", advice)
    async with asyncio.timeout(PAGE_TIMEOUT):
        body = b"" if detail.entry.too_large else await dead_letters.body(detail)
    return _editor(request, detail, body, Terms({"line_end": textarea.usual_line_end(body)}))


@routes.post("/dead-letters/{id}/edit")
async def preview_or_redrive(request: web.Request) -> web.Response:
    """Only the very bytes that were previewed are sent. Any others get a preview first."""
    fields, upload = await read_form(request)
    if upload is not None and len(upload) > MAX_BODY:
        fields.errors["body"], upload = _too_large("file", upload), None
    if upload is not None:
        fields["line_end"] = textarea.usual_line_end(upload)
    if (line_end := fields.get("line_end", "")) not in textarea.LINE_ENDS:
        raise BadRequest(f"the line end must be one of {', '.join(textarea.LINE_ENDS)}")
    body = textarea.to_bytes(fields.get("body", ""), line_end) if upload is None else upload
    if len(body) > MAX_BODY:
        fields.errors["body"] = _too_large("body", body)
    detail, review, unsent = await find(request), None, ""
    if fields.errors:
        return _editor(request, detail, body, fields)
    fields.read("reason", reason_of)
    try:
        async with asyncio.timeout(PAGE_TIMEOUT):
            review = await request.app[CONSOLE].dead_letters.review(detail, body)
        if "redrive" in fields and not fields.errors:
            if fields.get("previewed") != _digest(body):
                unsent = "The body changed after the preview. This is the new one."
            elif review.warnings and "despite" not in fields:
                unsent = "Tick the box to redrive it in spite of the warnings."
            else:
                return await _redrive(request, detail, body, fields)
    except (StreamappError, Problem, TimeoutError) as error:
        problem = problem_of(error)
        unsent, detail = f"{problem.cause or problem.title}.", await find(request)
    return _editor(request, detail, body, fields, review, unsent)


async def _redrive(
    request: web.Request, detail: Detail, body: bytes, fields: Terms
) -> web.Response:
    console, id = request.app[CONSOLE], detail.entry.id
    if "reopen" in fields:
        console.require_kafka()
        async with asyncio.timeout(PAGE_TIMEOUT):
            await console.dead_letters.reopen(
                Filter(ids=(id,)), by=request[USER], reason="to redrive it with an edit"
            )
    job = await actions.start(request, "redrive", {"id": id}, fields, body)
    if job.state != "running" and not job.done:
        raise StreamappError(job.note or f"Skipped: {'; '.join(job.skipped)}")
    return redirect(url(f"/jobs/{job.id}"))


def _editor(
    request: web.Request,
    detail: Detail,
    body: bytes,
    fields: Terms,
    review: Review | None = None,
    unsent: str = "",
) -> web.Response:
    response = render(
        request,
        "edit",
        status=400 if fields.errors else 200,
        entry=detail.entry,
        body=body,
        text=textarea.to_text(body, fields["line_end"]),
        line_ends=textarea.LINE_ENDS,
        digest=_digest(body),
        fields=fields,
        review=review,
        unsent=unsent,
    )
    # With no-store, a browser's Back forgets what was typed, and cannot show a preview again.
    response.headers["Cache-Control"] = "private, no-cache"
    return response


def _too_large(what: str, content: bytes) -> str:
    return f"the {what} has {len(content):,} bytes, and the limit is {MAX_BODY:,}"


def _digest(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()
