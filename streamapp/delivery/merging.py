"""Lets the small batches of several partitions share one call of a batch handler.

A moderate stream gives each partition a few messages at a time, and a call's round trips then
cost more than its messages.
"""

from streamapp.delivery.handler import Call

_SMALL = 100
"""The most messages in a merged call. Beyond that there is little to save."""
_QUICK = 0.1
"""A handler that takes longer gains more from its partitions running side by side."""


class Merger:
    """Gathers calls that are about to start at the same moment."""

    def __init__(self) -> None:
        self.parts: list[Call] = []
        self._count = 0
        self._names: set[bytes] = set()
        self._quick = False

    def note_duration(self, seconds: float) -> None:
        self._quick = seconds < _QUICK

    def takes(self, call: Call) -> bool:
        """Never a call that is in any trouble: each partition finds its own offenders."""
        items, backlog, first = call.items, call.backlog, call.items[0]
        if not (self._quick and backlog.bisector.at_ease) or backlog.lane:
            return False
        if first.restoring or first.strikes or first.watch.suspect:
            return False
        if self._count + len(items) > min(_SMALL, backlog.bisector.size):
            return False
        # Another producer can put a key or an identity in two partitions. They stay in two calls.
        names = {item.queue for item in items} | {item.done_key for item in items}
        if not self._names.isdisjoint(names):
            return False
        self.parts.append(call)
        self._count += len(items)
        self._names |= names
        return True

    def merged(self) -> Call:
        parts, first = self.parts, self.parts[0]
        self.parts, self._count, self._names = [], 0, set()
        items = [item for part in parts for item in part.items]
        watches = [watch for part in parts for watch in part.watches]
        return Call(items, first.backlog, watches, first.began, probe=False, parts=parts)
