"""Puts what the topics hold about one message in order, and looks up its row or ticket."""

import asyncio
from collections.abc import Awaitable, Collection
from typing import TypeVar

from streamapp.deadletters.state import StateChanges
from streamapp.errors import containing_panics
from streamapp.records import Action, DeadLetter, Failure, as_text
from streamapp.redaction import explain, redact
from streamapp.settings.bounds import moment
from streamapp.settings.plans import Plan
from streamapp.trace.evidence import Evidence
from streamapp.trace.model import Event, Timeline
from streamapp.trace.query import identity_in
from streamapp.trace.standing import Standing
from streamapp.trace.verdict import conclude

_T = TypeVar("_T")

_STEP_TIMEOUT = 10.0
_MAX_TEXT = 1000
_MAX_NAME = 200
_PAST = {"redrive": "redriven", "discard": "discarded", "restore": "restored"}


async def build_timeline(
    plan: Plan, evidence: Evidence, others: Collection[Evidence], standing: Standing
) -> Timeline:
    first = evidence.first.envelope
    received = moment(first.received)
    source = f"from {first.subject[:_MAX_NAME]}" if first.subject else ""
    changes = StateChanges({}, evidence.entries)
    events = [Event(received, "received", source), *_past(evidence, changes)]
    state, closing = conclude(evidence, changes, others, passed=standing.has_passed(plan, evidence))
    if closing:
        closing.at = max(closing.at, events[-1].at)
        events.append(closing)
    key = evidence.latest.short_key
    timeline = Timeline(
        pipeline=plan.name,
        origin=first.origin,
        identity=[as_text(part[:_MAX_NAME]) for part in _identity(evidence, changes)[:16]],
        key=as_text(key) if plan.pipeline.order_key or first.source_key else "",
        transport_id=first.transport_id[:_MAX_NAME],
        subject=first.subject[:_MAX_NAME],
        received=received,
        body=evidence.first.message.body[:_MAX_TEXT].decode(errors="replace"),
        state=state,
        events=events,
    )
    if state in ("queued", "waiting", "parked", "redriven"):
        timeline.obstacle = standing.obstacle(plan, evidence)
    await _look_up_effect(plan, evidence, timeline)
    return timeline


async def call_step(call: Awaitable[_T]) -> tuple[_T | None, str | None]:
    """What a step of the pipeline returns, or else why it failed."""
    try:
        async with asyncio.timeout(_STEP_TIMEOUT):
            with containing_panics():
                return await call, None
    except TimeoutError:
        return None, f"no answer within {_STEP_TIMEOUT:g} s"
    except Exception as error:
        return None, f"{type(error).__name__}: {explain(error)[:_MAX_TEXT]}"


async def _look_up_effect(plan: Plan, evidence: Evidence, timeline: Timeline) -> None:
    item, describe = evidence.latest, plan.steps.trace
    if not describe or timeline.state == "filtered":
        return
    if item.done_key:
        if marker := evidence.marker or evidence.twin:
            item.message.result = marker.done.result
        effect, timeline.effect_error = await call_step(describe(item.message))
        timeline.effect = redact(as_text(effect))[:_MAX_TEXT] or None
        timeline.effect_missing = timeline.state == "done" and not (effect or timeline.effect_error)
    elif timeline.state == "done":
        now = f"cannot read it ({item.error_text})" if item.error else "filter it"
        timeline.effect_error = f"today's settings {now}"


def _identity(evidence: Evidence, changes: StateChanges) -> list[str]:
    """The one that it was handled under, where that is recorded."""
    marked = identity_in(evidence.marker.key) if evidence.marker else []
    given_up = [letter.identity for letter in changes.new.values()]
    return marked or list(evidence.latest.message.identity) or (given_up[-1] if given_up else [])


def _past(evidence: Evidence, changes: StateChanges) -> list[Event]:
    """In order of cause and effect, since the times come from several clocks.

    An entry written twice, or an action that lost to another, is no part of the timeline.
    """
    events = [
        (redrive, Event(failure.at, "failed", _failure(failure)))
        for (redrive, _), failure in sorted(evidence.failures.items())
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


def _failure(failure: Failure) -> str:
    kind = f"{failure.error_type[:_MAX_NAME]}: " if failure.error_type else ""
    return f"attempt {failure.attempt}: {kind}{failure.error[:_MAX_TEXT]}"
