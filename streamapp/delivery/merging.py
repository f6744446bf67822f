"""Lets the small batches of several partitions share one call of a batch handler.

A moderate stream gives each partition a few messages at a time, and a call's round trips then
cost more than its messages.
"""

from streamapp.delivery.handler import Call

_SMALL = 100
"""The most messages in a merged call. Beyond that there is little to save."""
_QUICK = 0.1
"""The longest that it may be expected to take. Slower work is better done side by side."""


class Merger:
    """Gathers calls that are about to start at the same moment."""

    def __init__(self) -> None:
        self.parts: list[Call] = []
        self._count = 0
        self._names: set[bytes] = set()
        self._largest = 0

    def learn(self, call: Call, seconds: float) -> None:
        """Size the next merged call by the pace of one that has ended."""
        if not call.items[0].restoring:
            answered = all(item.status for item in call.items)
            affordable = _QUICK * len(call.items) / max(seconds, 1e-6)
            self._largest = min(int(affordable), _SMALL) if answered else 0

    def takes(self, call: Call) -> bool:
        """Not from a partition that is looking for an offender, nor a call of a lane."""
        items, backlog, first = call.items, call.backlog, call.items[0]
        if self._count + len(items) > min(self._largest, backlog.bisector.size):
            return False
        if backlog.lane or first.restoring or first.watch.suspect:
            return False
        if not backlog.bisector.at_ease or any(item.strikes for item in items):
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
