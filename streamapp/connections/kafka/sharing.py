"""Lets the checks of many pipelines share one request."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Set
from typing import Generic, TypeVar

_Answer = TypeVar("_Answer")

_GATHERING = 0.01


class SharedRequest(Generic[_Answer]):
    """Asks once about all the names that callers bring at about the same time.

    Nobody joins a request that has been sent: its answer could date from before their failure.
    """

    def __init__(self, send: Callable[[Set[str]], Awaitable[_Answer]]) -> None:
        self._send = send
        self._names: set[str] = set()
        self._next: asyncio.Task[_Answer] | None = None
        self._tasks: set[asyncio.Task[_Answer]] = set()

    async def ask(self, names: Iterable[str]) -> _Answer:
        self._names.update(names)
        if self._next is None:
            self._next = asyncio.create_task(self._gather())
            self._tasks.add(self._next)
            self._next.add_done_callback(self._forget)
        return await asyncio.shield(self._next)

    async def _gather(self) -> _Answer:
        await asyncio.sleep(_GATHERING)
        names, self._names, self._next = self._names, set(), None
        return await self._send(names)

    def _forget(self, task: asyncio.Task[_Answer]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # its callers may all have given up
