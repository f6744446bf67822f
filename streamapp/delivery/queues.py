"""The unfinished items of one partition, in a queue for each order key."""

from bisect import insort
from collections.abc import Sequence
from operator import attrgetter
from typing import Protocol

from streamapp.delivery.bisect import Bisector
from streamapp.delivery.item import STRIKES, Item

_turn = attrgetter("turn")


class KeyQueues(dict[bytes, list[Item]]):
    """Only the head of a queue may run, so a slow call keeps nothing but its own key waiting.

    Most queues hold one item, for which a deque would take ten times the memory of a list.
    """

    def __init__(self) -> None:
        self.arrivals: dict[Item, None] = {}
        """The items of all queues, in the order in which they came."""

    def add(self, items: Sequence[Item]) -> list[bytes]:
        """Return the queues that are new."""
        self.arrivals.update(dict.fromkeys(items))
        new = []
        for item in items:
            if item.queue in self:
                self[item.queue].append(item)
            else:
                self[item.queue] = [item]
                new.append(item.queue)
        return new

    def head(self, key: bytes) -> Item | None:
        """The first item that is still unfinished."""
        queue = self[key]
        while queue:
            if not queue[0].status:
                return queue[0]
            del self.arrivals[queue.pop(0)]
        del self[key]
        return None


class Settle(Protocol):
    def __call__(self, items: Sequence[Item], resting: Sequence[Item] = (), /) -> None:
        """Take back items, finished or not. The queues of the ``resting`` stand still."""


class Feed:
    """One partition, as the dispatcher sees it."""

    def __init__(self, settle: Settle, queues: KeyQueues, *, screens: bool) -> None:
        self.settle = settle
        self.queues = queues
        self.screens = screens
        """Each item must become a head before it runs, so a call has one message of a key."""
        self.crowded = False
        """It cannot read on, for want of room."""
        self.backlogs: dict[str, Backlog] = {}
        self.calls = 0


class Backlog:
    """The heads of one partition and one lane that are free to run, oldest first."""

    def __init__(self, feed: Feed, lane: str, largest_call: int) -> None:
        self.feed = feed
        self.lane = lane
        self.bisector = Bisector(largest_call)
        self.heads: list[Item] = []
        self.calls: list[float] = []
        """When each of its running calls began."""
        self.waiting = False
        """The dispatcher has it in line for a turn, or set aside until its lane has room."""

    def add(self, head: Item) -> None:
        if self.heads and head.turn < self.heads[-1].turn:
            insort(self.heads, head, key=_turn)
        else:
            self.heads.append(head)

    def take_batch(self) -> list[Item]:
        """The oldest head, and what may share its call: other heads, and their followers."""
        heads, first, size = self.heads, self.heads[0], self.bisector.size
        if _runs_alone(first):
            return [heads.pop(0)]
        candidates = heads[:size] if self.feed.screens else self.feed.queues.arrivals
        taken: list[Item] = []
        open_queues: set[bytes] = set()
        for item in candidates:
            follows = item.queue in open_queues
            if not (follows or (heads and heads[0] is item)) or item.status:
                continue
            if item is first or not (
                item.restoring != first.restoring or item.repeats or item.error or _runs_alone(item)
            ):
                taken.append(item)
                if not follows:
                    open_queues.add(heads.pop(0).queue)
                if len(taken) == size:
                    break
            elif not follows:
                break
            elif not _may_be_passed(item):
                open_queues.remove(item.queue)
        return taken

    def take_all(self) -> list[Item]:
        heads, self.heads = self.heads, []
        return heads

    def shed(self, keep: int, released: str) -> list[Item]:
        """Remove the newest heads, until about ``keep`` bytes are left in their queues.

        What came from the ``released`` topic does not count, since it would come straight back.
        """
        shed = []
        for head in self.take_all():
            queue = self.feed.queues[head.queue]
            weight = sum([item.weight for item in queue if item.topic != released])
            if weight and (keep <= 0 or weight - head.weight > keep):
                shed.append(head)
            else:
                self.heads.append(head)
                keep -= weight
        return shed


def _may_be_passed(follower: Item) -> bool:
    """A repeat needs no call if its original is done, or is in this call with the same body.

    Should that fail, the message is passed as any other that waits for a retry.
    """
    original = follower.repeats
    if original is None or original.queue != follower.queue:
        return False
    if original.status:
        return original.status in ("done", "duplicate")
    return original.message.body == follower.message.body


def _runs_alone(item: Item) -> bool:
    return item.strikes >= STRIKES or item.watch.suspect
