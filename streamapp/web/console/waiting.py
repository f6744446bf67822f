"""What waits for a retry, a dead letter or a lane: listing it, trying it now and giving it up."""

import math
import re
from collections.abc import Sequence

from aiohttp import web

from streamapp import clock
from streamapp.deadletters import BadRequest
from streamapp.records import MAX_NAME, Question, Verb, as_text
from streamapp.settings.bounds import moment
from streamapp.waiting import Listing, ask, effects_of, listing_of, new_question, wording
from streamapp.waiting.asking import Replies
from streamapp.web.console.context import CONSOLE, USER
from streamapp.web.console.forms import Terms, read_form
from streamapp.web.console.rendering import render
from streamapp.web.console.streaming import Meter, stream

routes = web.RouteTableDef()

_SELECTORS = ("key", "lane", "cause", "id")
_MAX_TERM = 1024  # a key of MAX_KEY bytes, each as an escape
_ASKING = "Asking the workers"


@routes.get("/waiting")
async def show(request: web.Request) -> web.StreamResponse:
    console, terms = request.app[CONSOLE], _terms(request)
    names = [plan.name for plan in console.plans if terms.get("pipeline") in (None, plan.name)]
    if not names:
        terms.errors["pipeline"] = f"no pipeline {terms['pipeline'][:50]!r} is configured"
    if "key" in terms and "lane" in terms:
        terms.errors["lane"] = "give a key or a lane, not both"
    if terms.errors:
        return render(request, "waiting", status=400, terms=terms)
    console.require_kafka()

    async def work() -> dict[str, object]:
        at, listings = clock.now(), await _list(request, terms, names)
        return {
            "at": moment(at),
            "listings": listings,
            "faults": wording.faults(listings),
            "next_try": wording.next_try,
            "pauses": {name: console.reporter.state.pause_of(name) for name in names},
        }

    return await stream(request, "waiting", work(), Meter(_ASKING), terms=terms)


@routes.get("/waiting/give-up")
async def confirm(request: web.Request) -> web.Response:
    return await _confirmation(request, _selection(request), 200)


@routes.post("/waiting/{verb:run|give-up}")
async def act(request: web.Request) -> web.StreamResponse:
    console, terms, (fields, _) = (
        request.app[CONSOLE],
        _selection(request),
        await read_form(request),
    )
    verb: Verb = "run" if request.match_info["verb"] == "run" else "give_up"
    form = Terms({name: as_text(fields.get(name)).strip() for name in ("reason", "before")})
    before = form.read("before", float) or 0.0
    if verb == "give_up":
        if not 0 < before < math.inf:
            raise BadRequest("the form cannot be read: send it again from the console")
        if not 0 < len(form["reason"]) <= MAX_NAME:
            form.errors["reason"] = f"give a reason, of up to {MAX_NAME} characters"
            return await _confirmation(request, terms, 400, form)
    console.require_kafka()
    question = _question(request, verb, terms["pipeline"], terms, form["reason"], before)
    meter = Meter(_ASKING)

    def progress(heard: Sequence[Replies]) -> None:
        if count := sum(effects_of(heard[0]).outcomes.values()):
            meter.text = f"{count:,} so far. Leaving this page stops it"

    async def work() -> dict[str, object]:
        (effects,) = map(effects_of, await ask(console.app.kafka, [question], progress))
        lines, faults = wording.outcomes(effects), wording.faults([effects])
        return {"effects": effects, "lines": lines, "faults": faults}

    return await stream(request, "waited", work(), meter, terms=terms, verb=verb)


async def _confirmation(
    request: web.Request, terms: Terms, status: int, form: Terms | None = None
) -> web.Response:
    """What begins to wait after this page was made is left alone."""
    request.app[CONSOLE].require_kafka()
    before, (listing,) = clock.now(), await _list(request, terms, [terms["pipeline"]])
    return render(
        request,
        "give_up",
        status=status,
        terms=terms,
        form=form or Terms({}),
        before=before,
        listing=listing,
        faults=wording.faults([listing]),
    )


async def _list(request: web.Request, terms: Terms, names: Sequence[str]) -> list[Listing]:
    questions = [_question(request, "list", name, terms) for name in names]
    return list(map(listing_of, await ask(request.app[CONSOLE].app.kafka, questions)))


def _question(
    request: web.Request, verb: Verb, name: str, terms: Terms, reason: str = "", before: float = 0.0
) -> Question:
    return new_question(
        verb,
        name,
        by=request[USER],
        reason=reason,
        key=_key(terms["key"]) if "key" in terms else None,
        lane=terms.get("lane", ""),
        id=terms.get("id", ""),
        cause=terms.get("cause", ""),
        before=before,
    )


def _key(text: str) -> bytes:
    """Undoes `as_text`, which writes each byte that is not UTF-8 as an escape."""
    return re.sub(rb"\\x([89a-f][0-9a-f])", lambda found: bytes([int(found[1], 16)]), text.encode())


def _terms(request: web.Request) -> Terms:
    given = {name: as_text(request.query.get(name)) for name in ("pipeline", *_SELECTORS)}
    terms = Terms({name: term for name, term in given.items() if term})
    for name, term in terms.items():
        if len(term) > _MAX_TERM:
            terms.errors[name] = f"shorten it to {_MAX_TERM:,} characters"
    return terms


def _selection(request: web.Request) -> Terms:
    """One key, lane, cause or id, or a cause within a lane. An empty one must not pass for all."""
    terms = _terms(request)
    request.app[CONSOLE].plan(terms.get("pipeline", ""))
    if request.query.get("all"):
        terms["all"] = "1"
    if terms.errors or len(terms) != 2 + ({"cause", "lane"} <= terms.keys()):
        raise BadRequest("choose one key, lane, cause or message on the Waiting page")
    return terms
