"""Puts what the topics hold about one message in order, and says how it stands now."""

import asyncio

from streamapp.deadletters.state import StateChanges
from streamapp.delivery.dedup import deduplicate
from streamapp.errors import containing_panics
from streamapp.records import Action, DeadLetter, Resolution, as_text, read_done
from streamapp.redaction import explain, redact
from streamapp.settings.bounds import in_words, moment
from streamapp.settings.plans import Plan
from streamapp.trace.evidence import Evidence
from streamapp.trace.model import Event, State, Timeline

_EFFECT_TIMEOUT = 10.0
_MAX_TEXT = 1000
_MAX_NAME = 200
_PAST = {"redrive": "redriven", "discard": "discarded", "restore": "restored"}


async def build_timeline(plan: Plan, evidence: Evidence) -> Timeline:
    first = evidence.first.envelope
    received = moment(first.received)
    source = f"from {first.subject[:_MAX_NAME]}" if first.subject else ""
    changes = StateChanges({}, evidence.entries)
    events = [Event(received, "received", source), *_past(evidence, changes)]
    state = _conclude(evidence, changes, events)
    message = evidence.latest.message
    timeline = Timeline(
        pipeline=plan.name,
        origin=first.origin,
        identity=[as_text(part[:_MAX_NAME]) for part in message.identity[:16]],
        transport_id=first.transport_id[:_MAX_NAME],
        subject=first.subject[:_MAX_NAME],
        received=received,
        body=evidence.first.message.body[:_MAX_TEXT].decode(errors="replace"),
        state=state,
        events=events,
    )
    if (describe := plan.steps.trace) and evidence.latest.done_key:
        try:
            async with asyncio.timeout(_EFFECT_TIMEOUT):
                with containing_panics():
                    effect = await describe(message)
                timeline.effect = redact(as_text(effect)[:_MAX_TEXT]) or None
        except TimeoutError:
            timeline.effect_error = f"no answer within {_EFFECT_TIMEOUT:g} s"
        except Exception as error:
            timeline.effect_error = explain(error)[:_MAX_TEXT]
    return timeline


def _conclude(evidence: Evidence, changes: StateChanges, events: list[Event]) -> State:
    """Work out what a worker would make of the latest delivery, and add the closing event."""
    item, last = evidence.latest, events[-1]
    deduplicate([item], evidence)
    at = max(moment(evidence.marked or evidence.written), last.at)
    if item.message.duplicate:
        events.append(Event(at, "duplicate", "it was stored already"))
        return "duplicate"
    if item.restoring:
        events.append(Event(at, "done", item.message.result or ""))
        return "done"
    if item.status == "duplicate":
        original = read_done(evidence.markers[item.done_key]).origin
        events.append(
            Event(at, "duplicate", f"of {original}" if original else "it was stored already")
        )
        return "duplicate"
    if item.status == "filtered":
        events.append(Event(at, "filtered", "the pipeline does not accept it"))
        return "filtered"
    if state := _as_dead_letter(evidence, changes):
        return state
    if evidence.parked:
        events.append(evidence.parked)
        return "parked"
    if item.envelope.attempt > 1:
        due = in_words(moment(item.envelope.due))
        events.append(Event(at, "waiting", f"attempt {item.envelope.attempt} is due at {due}"))
        return "waiting"
    return "redriven" if item.envelope.redrive else "queued"


def _as_dead_letter(evidence: Evidence, changes: StateChanges) -> State | None:
    if not changes.counted:
        return None
    state, (_, last, _) = changes.counted[-1]
    if isinstance(last, Resolution):
        return last.outcome  # its marker has expired, or an edit made several messages of it
    if state.status == "redriving":
        arrived = isinstance(last, Action) and evidence.latest.envelope.repairs == last.id
        return None if arrived else "redriven"
    return "discarded" if state.status == "discarded" else "dead"


def _past(evidence: Evidence, changes: StateChanges) -> list[Event]:
    """In order of cause and effect, since the times come from several clocks.

    An entry written twice, or an action that lost to another, is no part of the timeline.
    """
    events = [
        (redrive, Event(failure.at, "failed", f"attempt {attempt}: {failure.error[:_MAX_TEXT]}"))
        for (redrive, attempt), failure in sorted(evidence.failures.items())
    ]
    for _, (_, fact, _) in changes.counted:
        if isinstance(fact, DeadLetter):
            text = f"{fact.id} ({fact.kind})"
            events.append((fact.redrive, Event(fact.received_at, "dead_letter", text, fact.id)))
        elif isinstance(fact, Action):
            event = Event(fact.at, _PAST[fact.action], _action(fact), fact.id)
            events.append((changes.new[fact.id].redrive, event))
    return [event for _, event in sorted(events, key=lambda pair: pair[0])]


def _action(action: Action) -> str:
    edited = ", with an edited body" if action.body else ""
    forced = ", to be stored anyway" if action.force else ""
    reason = f": {action.reason[:_MAX_TEXT]}" if action.reason else ""
    return f"by {action.by[:_MAX_NAME]}{edited}{forced}{reason}"
