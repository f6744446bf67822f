"""Lists what waits in one partition, within a bound of rows and of time."""

import contextlib
import time
from itertools import islice

from streamapp import clock
from streamapp.delivery.batch import PartitionDelivery
from streamapp.delivery.item import Item
from streamapp.delivery.lanes import Lanes
from streamapp.delivery.parked_store import Head, ParkedStore
from streamapp.records import Answer, Cause, Parked, Question, Waiter, WaitsFor, as_text
from streamapp.settings.bounds import moment
from streamapp.waiting.exchange import MAX_CAUSE, MOST_ROWS
from streamapp.waiting.retries import PAGE, RetryScan, cause_of, waiting_since
from streamapp.waiting.summary import merged

SCAN_SECONDS = 0.5

_WAITS_FOR: dict[str, WaitsFor] = {
    "retry": "retry",
    "dead": "dead_letter",
    "behind": "turn",
    "held": "held_lane",
}


async def list_waiting(
    partition: PartitionDelivery, scan: RetryScan, question: Question, answer: Answer, until: float
) -> None:
    """Fill in the answer. A long scan of the retries ends at the monotonic time ``until``."""
    limit = min(max(question.limit, 1), MOST_ROWS)
    rows: list[Waiter] = []
    if partition.parking:
        store = partition.parking.store
        answer.blocked_keys = store.blocked_keys()
        answer.parked = store.messages - answer.blocked_keys
        if not question.cause:
            rows = _parked(store, partition.delivery.lanes, question, limit + 1)
    seen: set[str] = set()
    async with contextlib.aclosing(scan.pages(question)) as pages:
        late = False
        async for page in pages:
            if late:
                answer.retries_complete = False
                break
            new = {item.id: item for item, _ in page if item.id not in seen}
            rows += map(_retry, islice(new.values(), max(limit + 1 - len(seen), 0)))
            seen.update(new)
            answer.causes = merged([*answer.causes, *map(_cause, new.values())])[:MOST_ROWS]
            late = scan.count >= PAGE and time.monotonic() > until
    if question.key is None:
        rows.sort(key=lambda row: (not row.blocks, -row.depth, row.since))
    answer.retries, answer.waiting = len(seen), rows[:limit]
    answer.truncated = len(rows) > limit


def _parked(store: ParkedStore, lanes: Lanes, question: Question, limit: int) -> list[Waiter]:
    if question.key is not None:
        heads = store.heads_of(question.key, b"", limit)
        own = (stored for head in heads for stored in store.line(head.entry.line))
        return [_entry(stored.entry, 1) for stored in islice(own, limit)]
    lane = question.lane or None
    heads = store.heads(b"", limit, lane) if lane else store.deepest(limit)
    blocked = [_entry(*head) for head in heads if lane or head.entry.state in ("retry", "dead")]
    shares = {head.entry.lane: head for head in store.lanes(limit, lane=lane)}
    # A lane stays held when its messages have been given up, or are in other partitions.
    held = islice((name for name in lanes.held() if lane in (None, name)), limit)
    names = dict.fromkeys([*shares, *held])
    return [*(_lane(name, shares.get(name), lanes) for name in names), *blocked]


def _entry(entry: Parked, depth: int) -> Waiter:
    return Waiter(
        _WAITS_FOR[entry.state],
        moment(entry.since),
        depth,
        as_text(entry.key),
        entry.lane,
        entry.id,
        entry.cause[:MAX_CAUSE],
        moment(entry.due) if entry.state == "retry" else None,
    )


def _lane(name: str, share: Head | None, lanes: Lanes) -> Waiter:
    since, depth = (share.entry.since, share.depth) if share else (clock.now(), 0)
    row = Waiter("busy_lane", moment(since), depth, lane=name)
    if hold := lanes.hold_of(name):
        row.since = moment(min(since, hold.since))
        row.waits_for, row.cause = "held_lane", hold.cause[:MAX_CAUSE]
        row.next_try = moment(max(hold.next_probe, clock.now()))
    return row


def _retry(item: Item) -> Waiter:
    envelope = item.envelope
    return Waiter(
        "retry",
        moment(waiting_since(item)),
        key=as_text(item.short_key),
        lane=item.message.lane,
        id=item.id,
        cause=envelope.history[-1].error[:MAX_CAUSE] if envelope.history else "",
        next_try=moment(envelope.due),
        blocks=False,
    )


def _cause(item: Item) -> Cause:
    return Cause(*cause_of(item), 1, moment(waiting_since(item)), moment(item.envelope.due))
