"""Logs and counts outcomes, once they are durable."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence
from traceback import walk_tb
from typing import cast
from weakref import WeakKeyDictionary

from streamapp import metrics
from streamapp.delivery.dead_letter import kind_of
from streamapp.delivery.item import Item
from streamapp.delivery.limits import HandlerTimeout
from streamapp.errors import DependencyDown, StreamappError, containing_panics, unforeseen
from streamapp.message import Outcome, Status
from streamapp.pipeline import Pipeline
from streamapp.redaction import explain

_OBSERVER_TIMEOUT = 5.0
_MOST_BUGS = 1000
_bugs: WeakKeyDictionary[Pipeline, set[object]] = WeakKeyDictionary()


async def report(pipeline: Pipeline, items: Sequence[Item]) -> None:
    log = logging.getLogger(f"streamapp.{pipeline.name}")
    counts = Counter([item.status for item in items])
    for status, count in counts.items():
        metrics.MESSAGES.labels(pipeline.name, status).inc(count)
    for item in items:
        if item.status != "done":
            _describe(log, pipeline, item)
    if counts["done"]:
        now = time.time()
        ages = [now - item.envelope.received for item in items if item.status == "done"]
        metrics.END_TO_END_SECONDS.labels(pipeline.name).add_all(ages)
    if counts["replayed"]:
        log.info("Read %d settled records again, without calling the handler", counts["replayed"])
    if observe := pipeline._steps.observe:
        try:
            async with asyncio.timeout(_OBSERVER_TIMEOUT):
                with containing_panics():
                    await observe(
                        [
                            Outcome(item.message, cast(Status, item.status), item.error)
                            for item in items
                        ]
                    )
        except Exception as error:
            log.warning("The observer failed, which changes no outcome: %s", explain(error))


def _describe(log: logging.Logger, pipeline: Pipeline, item: Item) -> None:
    if item.status == "duplicate":
        log.info("Skipped duplicate %s", item.label(pipeline))
    elif item.status == "parked":
        log.debug("Parked %s", item.label(pipeline))
    elif item.status == "filtered":
        log.debug("Filtered out %s", item.label(pipeline))
    elif item.status == "retry":
        label, attempt = item.label(pipeline), item.envelope.attempt
        metrics.RETRIES.labels(pipeline.name, _retry_reason(item)).inc()
        bug = _new_bug(pipeline, item)
        log.warning(
            "Error processing %s (retry %d): %s", label, attempt - 1, _cause(item), exc_info=bug
        )
        log.warning("Scheduling retry %d for %s in %.1fs", attempt, label, item.wait)
    elif item.status == "dead":
        kind, envelope = kind_of(item), item.envelope
        known = kind in metrics.DEAD_LETTER_KINDS
        metrics.DEAD_LETTERS.labels(pipeline.name, kind if known else "other").inc()
        spent = kind == "exhausted"
        log.error(
            "%s for %s, now dead letter %s: %s",
            f"Max retries ({envelope.attempt - 1}) exceeded" if spent else _name(item),
            item.label(pipeline),
            item.id,
            _cause(item),
            exc_info=_new_bug(pipeline, item),
        )


def _new_bug(pipeline: Pipeline, item: Item) -> BaseException | None:
    """An unforeseen exception, the first time that its class is raised by its lines of code."""
    if not (bug := item.error and unforeseen(item.error)):
        return None
    lines = tuple((frame.f_code, line) for frame, line in walk_tb(bug.__traceback__))
    seen = _bugs.setdefault(pipeline, set())
    if (type(bug), lines) in seen:
        return None
    if len(seen) >= _MOST_BUGS:
        seen.clear()
    seen.add((type(bug), lines))
    return bug


def _name(item: Item) -> str:
    return type(item.error).__name__


def _cause(item: Item) -> str:
    text = item.error_text
    return text if isinstance(item.error, StreamappError) else f"{_name(item)}: {text}"


def _retry_reason(item: Item) -> str:
    if isinstance(item.error, HandlerTimeout):
        return "timeout"
    return "dependency" if isinstance(item.error, DependencyDown) else "error"
