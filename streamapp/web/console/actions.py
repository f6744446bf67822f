"""Redrive, discard and reopen: the question, the start, and the progress."""

import asyncio
import re
import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial

from aiohttp import web

from streamapp.deadletters import DeadLetters, Entry
from streamapp.errors import StreamappError
from streamapp.records import JobReport
from streamapp.web.console.context import CONSOLE, PAGE_TIMEOUT, USER
from streamapp.web.console.forms import Terms, filter_of, rate_of, read_form, reason_of, terms_of
from streamapp.web.console.problems import Problem, problem_of
from streamapp.web.console.rendering import ROOT, redirect, render, url

routes = web.RouteTableDef()

_ACTION = "/{action:redrive|discard|reopen|restore}"
_JOB_ID = "[0-9a-f]{16}"
_CAUSES_SHOWN = 8
_CHOICES = ("reason", "rate", "force")
"""What a dry run, or a job that was stopped, hands on to the next question."""
_A_LIST = re.compile(rf"{ROOT}/(?:groups|dead-letters)(?:\?[!-~]*)?")


@routes.get(_ACTION)
async def ask(request: web.Request) -> web.Response:
    terms = terms_of(request)
    if "ticked" in request.query and "id" not in terms:  # which must not mean all of them
        back = _back(terms)
        return redirect(f"{back}{'&' if '?' in back else '?'}unticked=1")
    given = {name: request.query[name] for name in _CHOICES if name in request.query}
    return await _question(request, terms, Terms(given))


@routes.post(_ACTION)
async def act(request: web.Request) -> web.Response:
    action, terms, (fields, _) = _action_of(request), terms_of(request), await read_form(request)
    fields.read("rate", rate_of)
    if not (fields.read("reason", reason_of) or "dry_run" in fields) and action == "discard":
        fields.errors.setdefault("reason", "give a reason: it goes into the audit trail")
    if fields.errors:
        return await _question(request, terms, fields)
    job = await start(request, action, terms, fields)
    return redirect(url(f"/jobs/{job.id}"))


async def _question(request: web.Request, typed: Terms, fields: Terms) -> web.Response:
    action, dead_letters = _action_of(request), request.app[CONSOLE].dead_letters
    entries: list[Entry] = []
    async with asyncio.timeout(PAGE_TIMEOUT):
        terms = await _pinned(dead_letters, _terms_for(action, typed))
        if ids := filter_of(terms).ids:  # which choose their entries whatever their status
            page = await dead_letters.page(filter_of(terms), limit=len(ids))
            entries = [entry for entry in page.entries if entry.status == terms["status"]]
            terms["id"] = ",".join(entry.id for entry in entries) or terms["id"]
        count, groups = await asyncio.gather(
            dead_letters.count(filter_of(terms)),
            dead_letters.groups(filter_of(terms), limit=_CAUSES_SHOWN),
        )
    return render(
        request,
        "ask",
        status=400 if fields.errors else 200,
        action=action,
        terms=terms,
        fields=fields,
        count=len(entries) if ids else count,
        groups=groups,
        entries=entries,
        left_out=len(set(ids)) - len(entries),
        back=_back(typed),
    )


async def _pinned(dead_letters: DeadLetters, terms: dict[str, str]) -> dict[str, str]:
    """Terms that will never match more than they do now."""
    filter = filter_of(terms)
    if not (filter.as_of or filter.ids):
        terms["as_of"] = await dead_letters.snapshot(filter.pipeline)
    times = {"since": filter.since, "until": filter.until}
    return terms | {name: at.isoformat() for name, at in times.items() if at}


def _back(terms: Mapping[str, str]) -> str:
    """The list that the visitor came from, or else one with the same filter."""
    if _A_LIST.fullmatch(back := terms.get("back", "")):
        return back
    return url("/dead-letters", **{**terms, "as_of": "", "back": ""})


async def start(
    request: web.Request,
    action: str,
    terms: Mapping[str, str],
    fields: Terms,
    body: bytes | None = None,
) -> JobReport:
    """Return when the job has ended, or has run for a while. The fields must have no errors."""
    console, terms = request.app[CONSOLE], _terms_for(action, terms)
    given, dry_run = fields.get("job", ""), "dry_run" in fields
    job = JobReport(
        id=given if re.fullmatch(_JOB_ID, given) and not dry_run else secrets.token_hex(8),
        action=action,
        terms=terms,
        by=request[USER],
        started=datetime.now(UTC),
        dry_run=dry_run,
        rate=fields.read("rate", rate_of),
        reason=fields.read("reason", reason_of) or "",
        force="force" in fields,
    )
    dead_letters, filter = console.dead_letters, filter_of(terms)
    redrive = partial(dead_letters.redrive, body=body, force=job.force, rate=job.rate)
    call = redrive if action == "redrive" else getattr(dead_letters, action)
    call = partial(call, filter, by=job.by, reason=job.reason, job=job.id, dry_run=dry_run)
    console.require_kafka()
    return await console.jobs.start(
        job,
        lambda progress: call(progress=progress),
        wait=PAGE_TIMEOUT if len(filter.ids) == 1 else 1.0,
    )


@routes.get(f"/jobs/{{id:{_JOB_ID}}}")
async def progress(request: web.Request) -> web.Response:
    console, id = request.app[CONSOLE], request.match_info["id"]
    if (job := await console.jobs.find(id)) is None:
        raise Problem(
            404,
            "No worker reports this job",
            f"It ended a while ago, or its worker has stopped. `streamapp dlq list --job {id}` "
            "shows what it did. If entries are still open, run the action again: none is acted "
            "on twice.",
        )
    only = "" if "," in job.terms.get("id", "") else job.terms.get("id", "")
    if only and job.state == "done" and job.done and not job.dry_run:
        return redirect(url(f"/dead-letters/{only}"))  # which says it better
    outcomes, untold = None, ""
    if job.action == "redrive" and job.done and not job.dry_run:
        try:
            async with asyncio.timeout(PAGE_TIMEOUT):
                outcomes = await console.dead_letters.outcomes(id)
        except (StreamappError, TimeoutError) as error:
            untold = problem_of(error).title
    return render(request, "job", job=job, only=only, outcomes=outcomes, untold=untold)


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
