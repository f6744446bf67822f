"""Lets concurrent writers share round trips."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

_Item = TypeVar("_Item")


class Rounds(Generic[_Item]):
    """Writes in order, one round at a time. Whatever arrives during a round goes in the next.

    It holds only what callers are waiting for, so their number bounds it.
    """

    def __init__(
        self, write: Callable[[Sequence[_Item]], Awaitable[Sequence[Exception | None] | None]]
    ) -> None:
        """``write`` raises for all items, or may return an error or None for each."""
        self._write = write
        self._next: dict[asyncio.Future[Exception | None], _Item] = {}
        self._task: asyncio.Task[None] | None = None

    async def submit(self, item: _Item) -> None:
        """If it is cancelled once its round has begun, the item may still be written."""
        outcome: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        self._next[outcome] = item
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
        try:
            if error := await outcome:
                raise error
        finally:
            self._next.pop(outcome, None)

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()

    async def _run(self) -> None:
        current: dict[asyncio.Future[Exception | None], _Item] = {}
        try:
            while self._next:
                current, self._next = self._next, {}
                try:
                    errors = await self._write(list(current.values())) or [None] * len(current)
                except Exception as failure:
                    errors = [failure] * len(current)
                for outcome, error in zip(current, errors, strict=True):
                    if not outcome.done():
                        outcome.set_result(error)
        finally:
            for outcome in (*current, *self._next):
                outcome.cancel()
