"""Brings parked messages back when their turn has come, and clears entries that block in vain."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from msgspec.structs import replace

from streamapp import clock
from streamapp.delivery.context import Delivery
from streamapp.delivery.item import OVERHEAD, Item
from streamapp.delivery.parked_store import Stored
from streamapp.delivery.parking import Parking, as_outgoing, deletion
from streamapp.delivery.ports import Table
from streamapp.records import ENVELOPE_HEADER, LocalRecord, Outgoing, Parked, freed_key

_RUN = 100
"""The most entries of one key, and about the most of one lane, that are in memory at once."""
_PAGE = 50
"""The lanes and the keys that one sweep looks at."""
_OVERDUE = 60.0
"""When a retry that has not come is taken for lost. If it comes after all, its marker stops it."""
_MOST_LANES = 10_000


class Releaser:
    """Reads one partition's entries from the local store, where they stay until they finish.

    Nothing is written, so no crash can lose a release: the next owner finds the same first entries.
    """

    def __init__(self, delivery: Delivery, parking: Parking, table: Table) -> None:
        self.stale: dict[str, Outgoing] = {}
        """For entries that block in vain: what the next commit is to write, by id."""
        self._lanes = delivery.lanes
        self._topic = delivery.plan.topics.parked
        self._room = delivery.plan.isolation.max_unfinished // 2
        self._share = self._room // 16
        """The bytes at which one key or lane has had enough, so that it cannot starve the rest."""
        self._concurrency = delivery.plan.isolation.lanes.concurrency
        self._parking = parking
        self._store = parking.store
        self._table = table
        self._out: dict[int, tuple[bytes, str, int]] = {}
        """The key, lane and weight of each entry that is in memory, by `_number`."""
        self._out_by_key: Counter[bytes] = Counter()
        self._out_by_lane: Counter[str] = Counter()
        self._weight_by_lane: Counter[str] = Counter()
        self._wanted: dict[str, None] = {"": None}
        """Lanes that may have a key whose turn has come."""
        self._overdue: dict[bytes, None] = {}
        self._swept_lane: str | None = None
        self._swept_key = b""
        self._store.set_released(None, False)
        # Without a lane function no call would be a probe, and so no hold would ever end.
        held = self._store.lanes(_MOST_LANES, held=True) if delivery.plan.pipeline.lane else []
        for entry, _ in held:
            self._lanes.adopt(entry.lane, entry.held, entry.cause, entry.due)

    @property
    def has_work(self) -> bool:
        return bool(self._wanted or self._overdue) and self._room > 0

    def want(self, lane: str) -> None:
        self._wanted[lane] = None

    def take(self) -> list[LocalRecord]:
        """The entries to run next, as records."""
        taken: list[LocalRecord] = []
        while self._overdue and self._room > 0:
            taken += self._take([self._overdue.popitem()[0]], 1)
        while self._wanted and self._room > 0:
            del self._wanted[lane := next(iter(self._wanted))]
            admits = self._lanes.admits(lane)
            if admits == "probe" and not self._out_by_lane[lane]:
                taken += self._take(self._store.free_keys(lane, 1), 1, probed=clock.now())
            elif admits == "all" and not self._has_enough(lane):
                keys = self._store.free_keys(lane, _RUN)
                run = self._take(keys, max(_RUN // len(keys), 1) if lane and keys else _RUN, lane)
                taken += run
                if run and (len(keys) == _RUN or self._room <= 0):
                    self.want(lane)
        return taken

    def as_record(self, stored: Stored) -> LocalRecord:
        entry, envelope, body = stored
        headers = [(ENVELOPE_HEADER, envelope)]
        return LocalRecord(
            entry.key, body, headers, self._topic, self._table.partition, _number(entry)
        )

    def committed(self, items: Sequence[Item], changed: Iterable[bytes]) -> None:
        """``changed`` are keys that may have a new first entry."""
        back: list[bytes] = []
        for item in items:
            if item.topic == self._topic and (out := self._out.pop(item.offset, None)):
                key, lane, weight = out
                self._room += weight
                _decrement(self._out_by_lane, lane)
                _decrement(self._weight_by_lane, lane, weight)
                if not _decrement(self._out_by_key, key):
                    back.append(key)
                if self._lanes.admits(lane) == "all":
                    self.want(lane)
        if back:
            self._store.set_released(back, False)
        for key in dict.fromkeys([*back, *changed]):
            if head := self._store.head(key):
                self._examine(head.entry)

    def sweep(self) -> None:
        """Look at the next few lanes and keys, for what no commit of ours would bring to light."""
        for _ in range(_PAGE):
            self._swept_lane = lane = self._store.next_free_lane(self._swept_lane)
            if lane is None:
                break
            # Partitions compete for a lane's one probe. Chance keeps any from always winning.
            if self._lanes.admits(lane) == "all" or random.random() < 0.5:
                self.want(lane)
        heads = self._store.heads(self._swept_key, _PAGE)
        self._swept_key = heads[-1].entry.line if len(heads) == _PAGE else b""
        for entry, _ in heads:
            if entry.state in ("retry", "dead"):
                self._examine(entry)

    def _examine(self, first: Parked) -> None:
        ordering = self._parking.ordering
        if first.state in ("behind", "held"):
            if self._lanes.admits(first.lane) == "all":
                self.want(first.lane)
        elif first.state == "dead":
            # The setting may have changed, or a worker that woke from a freeze may have written it.
            ends = [first.done_key, freed_key(first.origin, first.redrive)]
            if ordering != "strict" or any(self._table.get(ends)):
                self.stale[first.id] = deletion(first.id)
        elif ordering == "loose" and not first.aside:
            stored = next(iter(self._store.line(first.line)))
            self.stale[first.id] = as_outgoing(stored._replace(entry=replace(first, aside=True)))
        elif clock.now() > first.due + _OVERDUE and first.line not in self._out_by_key:
            self._overdue[first.line] = None

    def _has_enough(self, lane: str) -> bool:
        count, heavy = self._out_by_lane[lane], self._weight_by_lane[lane] >= self._share
        return bool(lane) and count >= (self._concurrency if heavy else _RUN)

    def _take(
        self, keys: Sequence[bytes], each: int, lane: str = "", probed: float = 0
    ) -> list[LocalRecord]:
        taken: list[LocalRecord] = []
        released = []
        for key in keys:
            floor = max(self._room - self._share, 0)
            for position, stored in enumerate(islice(self._store.line(key), each)):
                entry, number = stored.entry, _number(stored.entry)
                blocks = entry.state == "dead" or (entry.state == "retry" and position > 0)
                if blocks or self._room <= floor or number in self._out:
                    break
                weight = OVERHEAD + len(stored.envelope) + len(stored.body)
                self._out[number] = key, entry.lane, weight
                self._room -= weight
                self._out_by_key[key] += 1
                self._out_by_lane[entry.lane] += 1
                self._weight_by_lane[entry.lane] += weight
                taken.append(self.as_record(stored))
            if key in self._out_by_key:
                released.append(key)
            if self._has_enough(lane):
                break
        self._store.set_released(released, True, probed)
        return taken


def _number(entry: Parked) -> int:
    """Stands in for an offset, so that the crash journal can name an entry."""
    return int(entry.id[:12], 16) ^ entry.redrive


def _decrement(counts: Counter[Any], name: object, by: int = 1) -> int:
    counts[name] -= by
    return counts[name] or counts.pop(name)
