"""Turns a trail into a story."""

import asyncio
from collections.abc import Iterator
from datetime import UTC, datetime

from streamapp.deadletters.fold import Fold
from streamapp.delivery.triage import triage
from streamapp.records import Action, DeadLetter, Resolution, as_text, read_done
from streamapp.redaction import explain, redact
from streamapp.settings.bounds import in_words
from streamapp.settings.plans import Plan
from streamapp.trace.story import Event, State, Story
from streamapp.trace.trails import Trail

_EFFECT_TIMEOUT = 10.0
_MAX_TEXT = 1000
_MAX_NAME = 200
_PAST = {"redrive": "redriven", "discard": "discarded", "restore": "restored"}


async def tell(plan: Plan, trail: Trail) -> Story:
    first = trail.first.envelope
    received = _time(first.received)
    source = f"from {first.subject[:_MAX_NAME]}" if first.subject else "from `streamapp send`"
    fold = Fold({}, trail.entries)
    past = [*_failures(trail), *_repairs(fold)]
    past.sort(key=lambda event: event.at.timestamp())
    events = [Event(received, "received", source), *past]
    state = _conclude(trail, fold, events)
    message = trail.latest.message
    story = Story(
        pipeline=plan.name,
        origin=first.origin,
        identity=[as_text(part[:_MAX_NAME]) for part in message.identity[:16]],
        transport_id=first.transport_id[:_MAX_NAME],
        subject=first.subject[:_MAX_NAME],
        received=received,
        body=trail.first.message.body[:_MAX_TEXT].decode(errors="replace"),
        state=state,
        events=events,
    )
    if (describe := plan.steps.trace) and trail.latest.done_key:
        try:
            async with asyncio.timeout(_EFFECT_TIMEOUT):
                story.effect = redact(as_text(await describe(message))[:_MAX_TEXT]) or None
        except TimeoutError:
            story.effect_error = f"no answer within {_EFFECT_TIMEOUT:g} s"
        except Exception as error:
            story.effect_error = explain(error)[:_MAX_TEXT]
    return story


def _conclude(trail: Trail, fold: Fold, events: list[Event]) -> State:
    """Ask triage what a worker would make of the latest delivery, and add the closing event."""
    item, last = trail.latest, events[-1]
    work = triage([item], trail)
    at = max(_time(trail.marked or trail.written), last.at)
    if work.done_before:
        events.append(Event(at, "done", item.message.result or ""))
        return "done"
    if item.status == "duplicate":
        twin = read_done(trail.markers[item.done_key]).origin
        events.append(Event(at, "duplicate", f"of {twin}" if twin else "it was stored already"))
        return "duplicate"
    if item.status == "filtered":
        events.append(Event(at, "filtered", "the pipeline does not accept it"))
        return "filtered"
    if state := _as_dead_letter(trail, fold):
        return state
    if item.envelope.attempt > 1:
        due = in_words(_time(item.envelope.due))
        events.append(Event(at, "waiting", f"attempt {item.envelope.attempt} is due at {due}"))
        return "waiting"
    return "redriven" if item.envelope.redrive else "queued"


def _as_dead_letter(trail: Trail, fold: Fold) -> State | None:
    if not fold.counted:
        return None
    state, (_, last, _) = fold.counted[-1]
    if isinstance(last, Resolution):
        return last.outcome  # its marker has expired, or an edit made several messages of it
    if state.status == "redriving":
        arrived = isinstance(last, Action) and trail.latest.envelope.repairs == last.id
        return None if arrived else "redriven"
    return "discarded" if state.status == "discarded" else "dead"


def _failures(trail: Trail) -> Iterator[Event]:
    for (_, attempt), failure in sorted(trail.failures.items()):
        yield Event(failure.at, "failed", f"attempt {attempt}: {failure.error[:_MAX_TEXT]}")


def _repairs(fold: Fold) -> Iterator[Event]:
    """An entry written twice, or an action that lost to another, is no part of the story."""
    for _, (_, fact, _) in fold.counted:
        if isinstance(fact, DeadLetter):
            yield Event(fact.received_at, "dead_letter", f"{fact.id} ({fact.kind})", fact.id)
        elif isinstance(fact, Action):
            text = f"by {fact.by[:_MAX_NAME]}"
            text += ", with an edited body" * bool(fact.body) + ", to be stored anyway" * fact.force
            text += f": {fact.reason[:_MAX_TEXT]}" * bool(fact.reason)
            yield Event(fact.at, _PAST[fact.action], text, fact.id)


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(min(max(seconds, 0), 2**37), UTC)
