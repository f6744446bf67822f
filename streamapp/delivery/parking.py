"""Parking. One rule: a message may run only if its key has no earlier entry.

An entry is a message on the parked topic, with its place in its key's line. A message gets one
when it has to wait for an earlier one or for its lane, or when it fails and others must wait for
it. `release` brings entries back when their turn has come.

An entry is deleted only once its message is done or dead. A worker that wakes from a freeze may
repeat a deletion at any later time, and must not take the only copy of a message with it.
"""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from streamapp import clock
from streamapp.delivery.dead_letter import PREVIEW
from streamapp.delivery.item import Item
from streamapp.delivery.parked_store import ParkedStore, Stored
from streamapp.delivery.retry import next_attempt
from streamapp.pipeline import Ordering
from streamapp.records import (
    ENVELOPE_HEADER,
    PARKED_HEADER,
    VERSION,
    Envelope,
    Outgoing,
    Parked,
    ParkedState,
    encode,
    freed_key,
    short_key,
)
from streamapp.settings.plans import Plan

_MAX_CAUSE = 300


class Parking:
    """Applies the rule in one partition, and makes the records that keep its entries true."""

    def __init__(self, plan: Plan, store: ParkedStore, ordering: Ordering) -> None:
        self.store = store
        self.ordering = ordering
        self._input = plan.topics.input
        self._longest_delay = max(plan.schedule.delays)
        # The store lags behind the calls by one commit. These two make up for that.
        self._stopped: Counter[bytes] = Counter()
        """Keys with an item that is about to get an entry."""
        self._passed: dict[bytes, tuple[str, str]] = {}
        """For each key, the place and id of the last entry that is about to be deleted."""

    def admit(self, item: Item) -> None:
        """For a new item, before deduplication."""
        envelope = item.envelope
        item.queue = short_key(item.queue)  # as its released entries and its retries have it
        item.in_line |= envelope.attempt > 1 or envelope.redrive > 0
        if envelope.unblocks and not self._place_it_repairs(item):
            item.status = "skipped"  # a discard, or an edit to another key, only frees the key

    def screen(self, item: Item) -> None:
        """For the head of a key's queue: give it a status unless it has one or may run."""
        if not (item.in_line or self._stopped or self.store.messages):
            return
        key = _key(item)
        first = self.store.first(key, self._passed.get(key)) if self.store.messages else None
        blocked = first is not None or key in self._stopped
        if not (blocked or item.in_line):
            return
        item.in_line = True
        own = self.store.get(item.id)
        if item.status or item.restoring:
            # Its entry is about to go, so the next need not wait for a commit.
            item.place = own.place if own and own.id == first and not item.owed else ""
        elif own and (own.state == "dead" or own.attempt > item.envelope.attempt):
            # The entry has outlived the marker that says so, and goes on blocking its key.
            item.status, item.place = "skipped", ""
        elif own and (own.id == first or own.aside):
            item.strikes = max(item.strikes, own.strikes)
            item.place = "" if own.aside else own.place
        elif blocked and not (item.error or self._is_aside(item.envelope)):
            item.status = "parked"

    def finish(self, items: Sequence[Item]) -> None:
        """Account for outcomes at once, so that a key's next item is screened rightly."""
        for item in items:
            if self.stops_its_key(item):
                item.blocks = item.status == "dead" and self.ordering == "strict"
                self._stopped[_key(item)] += 1
            elif item.place:
                self._passed[_key(item)] = item.place, item.id

    def committed(self, items: Sequence[Item]) -> None:
        self._stopped -= Counter(map(_key, filter(self.stops_its_key, items)))
        for item in items:
            if item.place and self._passed.get(_key(item)) == (item.place, item.id):
                del self._passed[_key(item)]

    def entries_for(self, items: Sequence[Item]) -> list[Outgoing]:
        """An entry for each item that waits or has failed. A crash now would run each again."""
        new: dict[str, Outgoing] = {}
        last_places: dict[bytes, str] = {}
        for item in filter(self.stops_its_key, items):
            item.in_line, id = True, item.id
            own = self.store.get(id)
            state: ParkedState = "held" if item.held_by else "behind"
            if own is None and id not in new:
                place = self._place_it_repairs(item) or self._next_place(item, last_places)
                new[id] = self._record(item, item.envelope, state, None, place)
            elif own and item.status == "parked" and _is_news(item, own, state):
                new[id] = self._record(item, item.envelope, state, own)
            elif item.status == "parked":
                item.unchanged = True
        return list(new.values())

    def markers_for(self, items: Sequence[Item]) -> dict[bytes, bytes]:
        """A dead letter that was redriven or discarded must never block its key again."""
        markers = {}
        for envelope in [item.envelope for item in items if item.envelope.repairs]:
            if dead := self.store.get(envelope.repairs):
                markers[freed_key(dead.origin, dead.redrive)] = encode([VERSION])
            elif envelope.unblocks:
                markers[freed_key(envelope.origin, envelope.redrive - 1)] = encode([VERSION])
        return markers

    def updates_for(self, items: Sequence[Item]) -> list[Outgoing]:
        """Once retries, dead letters and markers are durable: what each entry now waits for."""
        updates: dict[str, Outgoing] = {}
        in_line = [item for item in items if item.in_line]
        # A repeat knows only its marker, so the call that it repeats has the last word.
        for item in sorted(in_line, key=lambda item: not item.owed):
            if item.envelope.repairs and self.store.get(item.envelope.repairs):
                updates[item.envelope.repairs] = deletion(item.envelope.repairs)
            own = None if item.status in ("parked", "skipped") else self.store.get(item.id)
            if own and (update := self._update(item, own)):
                updates[own.id] = update
        return list(updates.values())

    def keys_changed_by(self, items: Sequence[Item], updates: Sequence[Outgoing]) -> list[bytes]:
        """Those whose first entry may be free to run afterwards. Ask before the updates."""
        deleted = [self.store.get(id.decode()) for id, value, _ in updates if id and value is None]
        parked = [_key(item) for item in items if item.status == "parked" and not item.held_by]
        return [entry.line for entry in deleted if entry] + parked

    def _update(self, item: Item, own: Parked) -> Outgoing | None:
        envelope, owed = item.envelope, item.owed
        if owed and (
            own.state == "dead" or (own.redrive, own.attempt) >= (owed.redrive, owed.attempt)
        ):
            return None  # an old record, read again
        dead = item.status == "dead" or (owed and owed.redrive > own.redrive)
        if dead and self.ordering == "strict" and _has_order(item):
            return self._record(item, envelope, "dead", own)
        if dead or not (owed or item.status == "retry"):
            return deletion(own.id)
        if owed:  # a crash came between the marker and this update
            retry = replace(envelope, attempt=owed.attempt, due=clock.now() + self._longest_delay)
        else:
            retry = next_attempt(item)
        return self._record(item, retry, "retry", own)

    def _record(
        self,
        item: Item,
        envelope: Envelope,
        state: ParkedState,
        own: Parked | None,
        place: str = "",
    ) -> Outgoing:
        """A new entry at ``place``, or the next version of the item's ``own``."""
        entry = Parked(
            VERSION,
            item.id,
            own.key if own else _key(item),
            own.place if own else place,
            state,
            envelope.origin,
            own.since if own else clock.now(),
            envelope.redrive,
            envelope.attempt,
            item.message.lane,
            item.held_by or (item.error_text[:_MAX_CAUSE] if item.error else ""),
            due=clock.now() + item.wait if state == "held" else envelope.due,
            held=envelope.held,
            strikes=item.strikes,
            done_key=item.done_key if state == "dead" else b"",
            aside=self._is_aside(envelope) or bool(own and own.aside),
        )
        envelope = replace(envelope, unblocks=None) if envelope.unblocks else envelope
        body = b"" if state == "dead" else item.message.body  # the dead letter has it
        body = body[:PREVIEW] if envelope.overflow else body
        return as_outgoing(Stored(entry, encode(envelope), body))

    def _is_aside(self, envelope: Envelope) -> bool:
        return self.ordering == "loose" and envelope.attempt > 1

    def stops_its_key(self, item: Item) -> bool:
        if item.status in ("retry", "dead"):
            return self.ordering != "loose" and _has_order(item)
        return item.status == "parked"

    def _place_it_repairs(self, item: Item) -> str | None:
        """A redrive takes its dead letter's place, unless an edit has changed its key."""
        dead = self.store.get(item.envelope.repairs) if item.envelope.repairs else None
        if dead is None or dead.key != item.short_key:
            return None
        return dead.place + (f"{item.part:04x}" if item.part else "")

    def _next_place(self, item: Item, last_places: dict[bytes, str]) -> str:
        """Its offset, so that two workers agree. But the end of the line in any case.

        The two differ for a retry that had no entry, and after the input topic was recreated.
        """
        key = _key(item)
        last = last_places.get(key) or self.store.last_place(key)
        offset = item.offset if item.topic == self._input else 0
        place = max(offset << 16 | item.part, int(last[:20], 16) + 1 if last else 0)
        last_places[key] = f"{place:020x}"
        return last_places[key]


def as_outgoing(stored: Stored) -> Outgoing:
    entry, envelope, body = stored
    return entry.id.encode(), body, [(PARKED_HEADER, encode(entry)), (ENVELOPE_HEADER, envelope)]


def deletion(id: str) -> Outgoing:
    return id.encode(), None, ()


def _key(item: Item) -> bytes:
    return item.short_key or item.done_key or item.envelope.origin.encode()[:256]


def _has_order(item: Item) -> bool:
    """A message blocks nothing if it was done before, or has its origin for want of a key."""
    whole = item.envelope.origin.partition("#")[0]
    return bool(item.key) and item.key != whole.encode() and not (item.key_fault or item.restoring)


def _is_news(item: Item, own: Parked, state: ParkedState) -> bool:
    if own.state == "dead" or own.attempt > item.envelope.attempt:
        return False
    now = state, item.envelope.attempt, item.message.lane
    return (own.state, own.attempt, own.lane) != now or item.strikes > own.strikes
