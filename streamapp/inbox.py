"""What a transaction needs from a database: an inbox, with a row for each message applied.

A call's sends are stored as one JSON list of ``[address, Send]``, with bodies and keys in Base64.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol

import msgspec


class InboxRow(msgspec.Struct):
    """A message's effects are committed. Its key is that of the message's done marker."""

    origin: str
    redrive: int
    at: int
    """Seconds since the epoch."""
    call: str
    """The transaction, under whose id its sends are kept."""
    result: str | None = None
    duplicate: bool = False
    """The handler returned `DUPLICATE`."""


class Transaction(Protocol):
    found: dict[bytes, InboxRow]
    """The rows that were there already. The others are claimed, and no one else can commit them."""

    def witness(self) -> Callable[[], bool]:
        """Tells later whether a savepoint that is open now was rolled back."""

    async def commit(self, changed: Mapping[bytes, InboxRow], sends: bytes | None) -> None:
        """Without this, the transaction is rolled back."""


class Inbox(Protocol):
    """One pipeline's rows."""

    def begin(
        self, partition: int, rows: Mapping[bytes, InboxRow]
    ) -> AbstractAsyncContextManager[Transaction]:
        """Within the block, the database's calls join the transaction."""

    def classify(self, error: BaseException) -> Literal["conflict", "aborted"] | None:
        """A deadlock or a serialization failure; or the mere sequel of an earlier error."""

    async def sends_of(self, call: str) -> bytes | None: ...
