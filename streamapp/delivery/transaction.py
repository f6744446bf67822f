"""Makes a call's effects happen exactly once, and its sends leave only if they did.

1. Begin, and claim an inbox row for each message. One that has a row is not handled again.
2. Call the handler. Its database calls join the transaction, and its sends are only recorded.
3. Commit the effects, the rows and the sends together.
4. Deliver the sends, of the rows that were found too: no marker says that they have left.
"""

import asyncio
import random
import secrets
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from hashlib import blake2b
from itertools import groupby
from typing import Any, TypeAlias

import msgspec

from streamapp import clock
from streamapp.dependency import Dependency
from streamapp.errors import (
    DependencyDown,
    PermanentError,
    SetupError,
    TransientError,
    as_exception,
    retry_after,
)
from streamapp.inbox import Inbox, Row, Transaction
from streamapp.message import DUPLICATE, Message
from streamapp.output import Output, Send, intercept
from streamapp.records import encode, kept_result
from streamapp.redaction import explain

Work: TypeAlias = Callable[[Sequence[Message]], Awaitable[Sequence[Any]]]
_Addressed: TypeAlias = tuple[str, Send]

MAX_SENDS = 16 * 2**20
"""The bytes that one call may send."""
_CONFLICTS = 8
"""Deadlocks and serialization failures that one call tries again after, spending no attempt."""
_SEND_OVERHEAD = 200
_decode_sends = msgspec.json.Decoder(list[_Addressed]).decode


class Unsent(TransientError):
    """The effects are committed, and a send has failed in a way that may pass."""


class Transactions:
    """Runs one pipeline's calls against its inbox."""

    def __init__(self, inbox: Inbox, needs: Iterable[Dependency]) -> None:
        self._inbox = inbox
        self._outputs = [need for need in needs if isinstance(need, Output)]

    async def run(
        self, partition: int, messages: Mapping[bytes, Message], work: Work, *, sending: bool = True
    ) -> list[Row | Exception]:
        """``messages`` are by the key of their done marker. Each gets its row, or its error."""
        outcomes: dict[bytes, Row | Exception] = {}
        pending, conflicts = dict(messages), 0
        while pending:
            try:
                outcomes |= await self._transact(partition, pending, work, sending)
            except Exception as error:
                if conflicts >= _CONFLICTS or not self._inbox.is_conflict(error):
                    raise
                conflicts += 1
                await asyncio.sleep(random.uniform(0, 0.005 * 2**conflicts))
            pending = {key: message for key, message in pending.items() if key not in outcomes}
        return [outcomes[key] for key in messages]

    async def _transact(
        self, partition: int, messages: Mapping[bytes, Message], work: Work, sending: bool
    ) -> Mapping[bytes, Row | Exception]:
        """If the handler returns errors for some, it rolls back and settles only those."""
        now, call = int(clock.now()), secrets.token_hex(16)
        rows = {
            key: Row(message.origin, message.redrive, now, call)
            for key, message in messages.items()
        }
        sends: list[_Addressed] = []
        async with self._inbox.begin(partition, rows) as transaction:
            if fresh := [key for key in messages if key not in transaction.found]:
                results, sends = await self._call(
                    transaction, work, [messages[key] for key in fresh]
                )
                by_key = dict(zip(fresh, results, strict=True))
                if failed := self._errors_among(by_key):
                    return failed
                sends = _with_ids(sends, messages[fresh[0]].pipeline, fresh) if sending else []
                await transaction.commit(
                    _with_results(rows, by_key), encode(sends) if sends else None
                )
        rows |= transaction.found
        if not sending:
            return rows
        earlier = [row.call for key in messages if (row := transaction.found.get(key))]
        errors = await self._deliver_all(earlier, call, sends)
        return {key: errors.get(row.call, row) for key, row in rows.items()} if errors else rows

    async def _call(
        self, transaction: Transaction, work: Work, messages: Sequence[Message]
    ) -> tuple[Sequence[Any], list[_Addressed]]:
        recorded: list[tuple[Callable[[], bool], str, Send]] = []
        room, ended = MAX_SENDS, False

        def record(output: Output, send: Send) -> None:
            nonlocal room
            if ended:
                raise SetupError(
                    "a send came after its transaction: await every task that the handler starts"
                )
            if output not in self._outputs:
                raise SetupError(f"{output.address} is sent to: list it in the pipeline's `needs`")
            room -= (
                _SEND_OVERHEAD + len(send.body) + len(send.key or b"") + len(encode(send.headers))
            )
            if room < 0:
                raise PermanentError(
                    f"one call may send at most {MAX_SENDS:,} bytes", kind="oversized"
                )
            recorded.append((transaction.witness(), output.address, send))

        token = intercept.set(record)
        try:
            results = await work(messages)
        except ExceptionGroup as group:
            raise as_exception(group) from None
        finally:
            ended = True
            intercept.reset(token)
        return results, [(address, send) for undone, address, send in recorded if not undone()]

    def _errors_among(self, results: Mapping[bytes, object]) -> dict[bytes, Exception]:
        errors = {
            key: as_exception(result)
            for key, result in results.items()
            if isinstance(result, BaseException)
        }
        for conflict in filter(self._inbox.is_conflict, errors.values()):
            raise conflict
        return errors

    async def _deliver_all(
        self, earlier: Sequence[str], call: str, sends: Sequence[_Addressed]
    ) -> dict[str, Exception]:
        """The errors by call. After one that may pass, later sends wait so as not to overtake."""
        errors: dict[str, Exception] = {}
        passing: Exception | None = None
        for id in dict.fromkeys([*earlier, call]):
            try:
                if passing:
                    errors[id] = passing
                elif id == call:
                    await self._deliver(sends)
                elif stored := await self._inbox.sends_of(id):
                    await self._deliver(_decode_sends(stored))
                    await self._inbox.forget_sends(id)  # for the other messages of a batch
            except Exception as error:
                errors[id] = _after_the_commit(error)
                passing = None if isinstance(error, PermanentError) else errors[id]
        return errors

    async def _deliver(self, sends: Sequence[_Addressed]) -> None:
        for address, run in groupby(sends, lambda addressed: addressed[0]):
            output = next((output for output in self._outputs if output.address == address), None)
            if output is None:
                raise PermanentError(f"the pipeline no longer has {address} in its `needs`")
            if take := intercept.get():
                for _, send in run:
                    take(output, send)
            else:
                await output.deliver([send for _, send in run])


def _with_results(rows: Mapping[bytes, Row], results: Mapping[bytes, object]) -> dict[bytes, Row]:
    """The rows that the results have changed."""
    changed = {key: rows[key] for key, result in results.items() if result is not None}
    for key, row in changed.items():
        row.duplicate, row.result = results[key] is DUPLICATE, kept_result(results[key])
    return changed


def _with_ids(sends: list[_Addressed], pipeline: str, keys: Sequence[bytes]) -> list[_Addressed]:
    seed = blake2b(encode((pipeline, keys))).digest() if sends else b""
    for number, (_, send) in enumerate(sends):
        send.id = blake2b(b"%s%d" % (seed, number), digest_size=16).hexdigest()
    return sends


def _after_the_commit(error: Exception) -> Exception:
    reason = f"its effects are committed, but a send failed: {explain(error)}"
    if isinstance(error, PermanentError):
        return PermanentError(reason, kind="unsent")
    unsent = Unsent(reason, retry_after=retry_after(error))
    unsent.__cause__ = error
    if not isinstance(error, DependencyDown):
        return unsent
    down = DependencyDown(error.dependency, error.reason, retry_after=unsent.retry_after)
    down.__cause__ = unsent
    return down
