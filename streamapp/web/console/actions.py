"""Redrive, discard and reopen: the question, the start, and the progress."""

import asyncio
import re
import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial

from aiohttp import web

from streamapp.deadletters import BadRequest
from streamapp.records import JobReport
from streamapp.web.console.context import CONSOLE, PAGE_TIMEOUT, USER
from streamapp.web.console.forms import filter_of, rate_of, read_form, terms_of
from streamapp.web.console.problems import Problem
from streamapp.web.console.rendering import redirect, render, url

routes = web.RouteTableDef()

_ACTION = "/{action:redrive|discard|reopen|restore}"
_JOB_ID = "[0-9a-f]{16}"
_CAUSES_SHOWN = 8
_MAX_REASON = 1000


@routes.get(_ACTION)
async def ask(request: web.Request) -> web.Response:
    action, dead_letters = _action_of(request), request.app[CONSOLE].dead_letters
    # Pinned, so that the action covers what was counted here and nothing that fails later.
    terms = {"until": datetime.now(UTC).isoformat(), **_terms_for(action, terms_of(request))}
    async with asyncio.timeout(PAGE_TIMEOUT):
        count, groups = await asyncio.gather(
            dead_letters.count(filter_of(terms)),
            dead_letters.groups(filter_of(terms), limit=_CAUSES_SHOWN),
        )
    rate = request.query.get("rate", "")
    return render(request, "ask", action=action, terms=terms, count=count, groups=groups, rate=rate)


@routes.post(_ACTION)
async def act(request: web.Request) -> web.Response:
    fields, _ = await read_form(request)
    return await start(request, _action_of(request), terms_of(request), fields)


async def start(
    request: web.Request,
    action: str,
    terms: Mapping[str, str],
    fields: Mapping[str, str],
    body: bytes | None = None,
) -> web.Response:
    """Start the job, and lead the visitor to its progress."""
    console, terms = request.app[CONSOLE], _terms_for(action, terms)
    reason, dry_run = fields.get("reason", "").strip(), "dry_run" in fields
    if action == "discard" and not (reason or dry_run):
        raise BadRequest("give a reason for discarding: it goes into the audit trail")
    if len(reason) > _MAX_REASON:
        raise BadRequest(f"shorten the reason to {_MAX_REASON:,} characters")
    given = fields.get("job", "")
    job = JobReport(
        id=given if re.fullmatch(_JOB_ID, given) and not dry_run else secrets.token_hex(8),
        action=action,
        terms=terms,
        by=request[USER],
        started=datetime.now(UTC),
        dry_run=dry_run,
        rate=rate_of(fields.get("rate", "")),
    )
    dead_letters, filter = console.dead_letters, filter_of(terms)
    redrive = partial(dead_letters.redrive, body=body, force="force" in fields, rate=job.rate)
    call = redrive if action == "redrive" else getattr(dead_letters, action)
    console.require_kafka()
    job = await console.jobs.start(
        job,
        lambda progress: call(filter, by=job.by, reason=reason, dry_run=dry_run, progress=progress),
        wait=PAGE_TIMEOUT if filter.ids else 1.0,
    )
    return redirect(url(f"/jobs/{job.id}"))


@routes.get(f"/jobs/{{id:{_JOB_ID}}}")
async def progress(request: web.Request) -> web.Response:
    job = await request.app[CONSOLE].jobs.find(request.match_info["id"])
    if job is None:
        raise Problem(
            404,
            "No worker reports this job",
            "It ended a while ago, or its worker has stopped. What it did is in each entry's "
            "history. If entries are still open, run the action again: none is acted on twice.",
        )
    if "id" in job.terms and job.state == "done" and job.done and not job.dry_run:
        return redirect(url(f"/dead-letters/{job.terms['id']}"))  # which says it better
    return render(request, "job", job=job, still="still" in request.query)


@routes.post(f"/jobs/{{id:{_JOB_ID}}}/stop")
async def stop(request: web.Request) -> web.Response:
    async with asyncio.timeout(PAGE_TIMEOUT):
        await request.app[CONSOLE].jobs.stop(request.match_info["id"], request[USER])
    return redirect(url(f"/jobs/{request.match_info['id']}"))


def _action_of(request: web.Request) -> str:
    """``restore`` is the first release's name for reopening."""
    return request.match_info["action"].replace("restore", "reopen")


def _terms_for(action: str, terms: Mapping[str, str]) -> dict[str, str]:
    """Narrowed to the status that the action applies to."""
    if action == "redrive" and terms.get("status") == "redriving":
        return dict(terms)
    return {**terms, "status": "discarded" if action == "reopen" else "open"}
