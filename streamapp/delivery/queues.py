"""The unfinished items of one partition, in a queue for each order key."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

from streamapp.delivery.bisect import Bisector
from streamapp.delivery.item import Item


class KeyQueues:
    """Only the head of a queue may run, so a slow call keeps nothing but its own key waiting."""

    def __init__(self) -> None:
        self._queues: dict[bytes, deque[Item]] = {}

    def __bool__(self) -> bool:
        return bool(self._queues)

    def add(self, item: Item) -> bool:
        """Return whether it is the head."""
        if queue := self._queues.get(item.queue):
            queue.append(item)
            return False
        self._queues[item.queue] = deque((item,))
        return True

    def head(self, key: bytes) -> Item | None:
        """The first item that is still unfinished."""
        queue = self._queues[key]
        while queue and queue[0].status:
            queue.popleft()
        if queue:
            return queue[0]
        del self._queues[key]
        return None

    def behind(self, head: Item) -> Iterator[Item]:
        queue = self._queues[head.queue]
        return (item for item in islice(queue, 1, None) if not item.status)

    def has_followers(self, head: Item) -> bool:
        return len(self._queues[head.queue]) > 1


class Backlog:
    """The heads of one partition and one lane that are free to run, oldest first."""

    def __init__(self, lane: str, largest_call: int) -> None:
        self.lane = lane
        self.bisector = Bisector(largest_call)
        self.calls: list[float] = []
        """When each of its running calls began."""
        self.waiting = False
        """The dispatcher has it in line for a turn, or set aside until its lane has room."""
        self._heads: list[tuple[int, Item]] = []

    def __len__(self) -> int:
        return len(self._heads)

    def add(self, item: Item) -> None:
        heapq.heappush(self._heads, (item.turn, item))

    def peek(self) -> Item:
        return self._heads[0][1]

    def take(self, size: int, fits: Callable[[Item], bool], queues: KeyQueues | None) -> list[Item]:
        """The oldest item, and the next ones up to the first that does not fit into its call.

        With ``queues``, the followers of each may join the call too.
        """
        heads, taken = self._heads, list[Item]()
        followers: list[tuple[int, Item, Iterator[Item]]] = []
        while len(taken) < size and (heads or followers):
            if followers and (not heads or followers[0][0] < heads[0][0]):
                _, item, rest = heapq.heappop(followers)
            elif taken and not fits(heads[0][1]):
                break
            else:
                _, item = heapq.heappop(heads)
                if not (queues and queues.has_followers(item)):
                    taken.append(item)
                    continue
                rest = queues.behind(item)
            taken.append(item)
            if (following := next(rest, None)) and fits(following):
                heapq.heappush(followers, (following.turn, following, rest))
        return taken

    def shed(self, keep: int, spared: str | None = None) -> list[Item]:
        """Remove all but the oldest, and those that came from the ``spared`` topic."""
        self._heads.sort()
        newest = self._heads[keep:]
        self._heads[keep:] = [head for head in newest if head[1].topic == spared]
        return [item for _, item in newest if item.topic != spared]
