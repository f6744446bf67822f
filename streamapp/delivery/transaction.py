"""Makes a call's effects happen exactly once, and its sends leave only if they did.

1. Begin, and claim an inbox row for each message. One that has a row is not handled again.
2. Call the handler. Its database calls join the transaction, and its sends are only recorded.
3. Commit the effects, the rows and the sends together.
4. Deliver the sends, of the rows that were found too: no marker says that they have left.
"""

import asyncio
import contextlib
import random
import secrets
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from hashlib import blake2b
from itertools import groupby
from typing import Any, Literal, TypeAlias

import msgspec

from streamapp import clock
from streamapp.delivery.item import Item
from streamapp.dependency import Dependency
from streamapp.errors import (
    DependencyDown,
    PermanentError,
    SetupError,
    TransientError,
    as_exception,
    retry_after,
)
from streamapp.inbox import Inbox, InboxRow, Transaction
from streamapp.message import DUPLICATE, Message
from streamapp.output import Output, Send, intercept
from streamapp.records import encode, kept_result
from streamapp.redaction import explain

Work: TypeAlias = Callable[[Sequence[Message]], Awaitable[Sequence[Any]]]
Sends: TypeAlias = Literal["deliver", "keep", "drop"]
"""A replay drops a call's sends, or only stores them if they have yet to leave."""
_Addressed: TypeAlias = tuple[str, Send]

MAX_SENDS = 16 * 2**20
"""The bytes that one call may send."""
_CONFLICTS = 8
"""Deadlocks and serialization failures that one call tries again after, spending no attempt."""
_SEND_OVERHEAD = 200
_decode_sends = msgspec.json.Decoder(list[_Addressed]).decode


class Transactions:
    """Runs one pipeline's calls against its inbox."""

    def __init__(self, inbox: Inbox, needs: Iterable[Dependency]) -> None:
        self._inbox = inbox
        self._outputs = [need for need in needs if isinstance(need, Output)]

    async def run(
        self,
        partition: int,
        items: Sequence[Item],
        work: Work,
        sends: Sends = "deliver",
    ) -> list[InboxRow | Exception]:
        """Each item gets its row, or its error."""
        outcomes: dict[bytes, InboxRow | Exception] = {}
        pending, conflicts = items, 0
        while pending:
            try:
                outcomes |= await self._transact(partition, pending, work, sends)
            except Exception as error:
                if conflicts >= _CONFLICTS or self._inbox.classify(error) != "conflict":
                    raise
                conflicts += 1
                await asyncio.sleep(random.uniform(0, 0.005 * 2**conflicts))
            pending = [item for item in pending if item.done_key not in outcomes]
        return [outcomes[item.done_key] for item in items]

    async def _transact(
        self, partition: int, items: Sequence[Item], work: Work, manner: Sends
    ) -> Mapping[bytes, InboxRow | Exception]:
        """If the handler returns errors for some, it rolls back and settles only those."""
        now, call = int(clock.now()), secrets.token_hex(16)
        rows = {
            item.done_key: InboxRow(item.envelope.origin, item.envelope.redrive, now, call)
            for item in items
        }
        sends: list[_Addressed] = []
        async with self._inbox.begin(partition, rows) as transaction:
            found = transaction.found
            if fresh := {
                item.done_key: item.message for item in items if item.done_key not in found
            }:
                results, sends = await self._call(transaction, work, list(fresh.values()))
                by_key = dict(zip(fresh, results, strict=True))
                if failed := self._errors_among(by_key):
                    return failed
                sends = (
                    []
                    if manner == "drop"
                    else _with_ids(sends, items[0].message.pipeline, list(fresh))
                )
                await transaction.commit(
                    _with_results(rows, by_key), encode(sends) if sends else None
                )
        rows |= found
        for item in items:
            item.row = rows[item.done_key]
        if manner != "deliver":
            return rows
        earlier = [found[item.done_key].call for item in items if item.done_key in found]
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
        kinds = {key: self._inbox.classify(error) for key, error in errors.items()}
        if conflict := next((errors[key] for key in errors if kinds[key] == "conflict"), None):
            raise conflict
        # Once a statement has failed, all later ones do, through no fault of their messages.
        return {key: error for key, error in errors.items() if not kinds[key]} or errors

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
            except Exception as error:
                errors[id] = _after_the_commit(error)
                passing = None if isinstance(error, PermanentError) else errors[id]
        return errors

    async def _deliver(self, sends: Sequence[_Addressed]) -> None:
        """One that is refused for good does not keep back the rest, which may be others'."""
        try:
            await self._deliver_in_order(sends)
        except PermanentError:
            if len(sends) > 1:
                for send in sends:
                    with contextlib.suppress(PermanentError):
                        await self._deliver_in_order([send])
            raise

    async def _deliver_in_order(self, sends: Sequence[_Addressed]) -> None:
        for address, run in groupby(sends, lambda addressed: addressed[0]):
            output = next((output for output in self._outputs if output.address == address), None)
            if output is None:
                raise PermanentError(f"the pipeline no longer has {address} in its `needs`")
            if take := intercept.get():
                for _, send in run:
                    take(output, send)
            else:
                await output.deliver([send for _, send in run])


def _with_results(
    rows: Mapping[bytes, InboxRow], results: Mapping[bytes, object]
) -> dict[bytes, InboxRow]:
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
    return (
        error
        if isinstance(error, DependencyDown)
        else TransientError(reason, retry_after=retry_after(error))
    )
