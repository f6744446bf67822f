"""The unfinished items of one partition, in a queue for each order key."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from streamapp.delivery.bisect import Bisector
from streamapp.delivery.item import STRIKES, Item


class KeyQueues(dict[bytes, deque[Item]]):
    """Only the head of a queue may run, so a slow call keeps nothing but its own key waiting."""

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
                self[item.queue] = deque((item,))
                new.append(item.queue)
        return new

    def head(self, key: bytes) -> Item | None:
        """The first item that is still unfinished."""
        queue = self[key]
        while queue:
            if not queue[0].status:
                return queue[0]
            del self.arrivals[queue.popleft()]
        del self[key]
        return None


class Feed:
    """One partition, as the dispatcher sees it."""

    def __init__(self, settle: Callable[[Sequence[Item]], None], queues: KeyQueues | None) -> None:
        self.settle = settle
        """Takes back the items of a call, finished or not."""
        self.queues = queues
        """Given where a batch handler's call may have several messages of one key."""
        self.backlogs: dict[str, Backlog] = {}
        self.calls = 0


class Backlog:
    """The heads of one partition and one lane that are free to run, oldest first."""

    def __init__(self, feed: Feed, lane: str, largest_call: int) -> None:
        self.feed = feed
        self.lane = lane
        self.bisector = Bisector(largest_call)
        self.heads: list[tuple[int, Item]] = []
        """A heap, by turn."""
        self.calls: list[float] = []
        """When each of its running calls began."""
        self.waiting = False
        """The dispatcher has it in line for a turn, or set aside until its lane has room."""

    def take_batch(self) -> list[Item]:
        """The oldest head, and what may share its call: other heads, and their followers."""
        heads, first, size = self.heads, self.heads[0][1], self.bisector.size
        if _runs_alone(first):
            return [heapq.heappop(heads)[1]]
        queues = self.feed.queues
        candidates: Iterable[Item] = (
            queues.arrivals if queues else [item for _, item in heapq.nsmallest(size, heads)]
        )
        taken: list[Item] = []
        open_queues: set[bytes] = set()
        for item in candidates:
            follows = item.queue in open_queues
            if not (follows or (heads and heads[0][1] is item)) or item.status:
                continue
            if item is first or not (
                item.restoring != first.restoring or item.repeats or item.error or _runs_alone(item)
            ):
                taken.append(item)
                if not follows:
                    open_queues.add(heapq.heappop(heads)[1].queue)
                if len(taken) == size:
                    break
            elif follows:
                open_queues.remove(item.queue)
            else:
                break
        return taken

    def shed(self, keep: int, spared: str | None = None) -> list[Item]:
        """Remove all but the oldest, and those that came from the ``spared`` topic."""
        self.heads.sort()
        newest = self.heads[keep:]
        self.heads[keep:] = [head for head in newest if head[1].topic == spared]
        return [item for _, item in newest if item.topic != spared]


def _runs_alone(item: Item) -> bool:
    return item.strikes >= STRIKES or item.watch.suspect
