"""Tries what waits in one partition now, or makes dead letters of it, a page at a time."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence

from streamapp.delivery.intake import Intake
from streamapp.delivery.item import Item
from streamapp.delivery.parked_store import ParkedStore, Stored
from streamapp.delivery.release import Releaser
from streamapp.errors import PermanentError, StreamappError
from streamapp.records import Answer, Parked, Question, Record
from streamapp.waiting.exchange import MOST_ROWS
from streamapp.waiting.retries import PAGE, PAGE_BYTES, RetryScan

_COMMIT_SECONDS = 3.0
_MOST_UNFINISHED = 4 * PAGE_BYTES
_OUTCOMES = {
    "done": "done",
    "duplicate": "done",
    "filtered": "done",
    "retry": "failed_again",
    "dead": "dead",
    "parked": "parked",
}


class Acting:
    """One question's work, on what has waited since its ``before``.

    The originals stay where they are, and markers make them void.
    """

    def __init__(self, intake: Intake, question: Question, answer: Answer) -> None:
        self._intake = intake
        self._partition = intake.partition
        self._delivery = intake.partition.delivery
        self._question = question
        self._answer = answer
        self._unfinished: list[Item] = []
        self._verdict = None
        if question.verb == "give_up":
            reason = f"given up by {question.by}: {question.reason}"
            self._verdict = PermanentError(reason, kind="given_up")

    async def run(self, scan: RetryScan) -> None:
        """Counts in the answer as it goes. Raises `StreamappError` if it has to stop early."""
        if not self._verdict and (obstacle := self._obstacle()):
            raise StreamappError(obstacle)
        try:
            if (parking := self._partition.parking) and (releaser := self._partition.releaser):
                act = self._give_up_parked if self._verdict else self._run_parked
                for entries in self._chosen(parking.store):
                    await act(parking.store, releaser, entries)
                    await asyncio.sleep(0)
            async with contextlib.aclosing(scan.pages(self._question)) as pages:
                async for page in pages:
                    await self._feed(list({item.id: record for item, record in page}.values()))
        finally:
            self._count("unfinished", len(self._unfinished))

    def _chosen(self, store: ParkedStore) -> Iterator[list[Parked]]:
        """The entry with that id, or pages of the first entries of keys."""
        question, after = self._question, b""
        if question.cause:
            return  # only retries without an entry have one
        if question.id:
            yield [entry] if (entry := store.get(question.id)) else []
            return
        while heads := (
            store.heads(after, PAGE, question.lane or None)
            if question.key is None
            else store.heads_of(question.key, after, PAGE)
        ):
            yield [head.entry for head in heads]
            after = heads[-1].entry.line

    async def _run_parked(
        self, store: ParkedStore, releaser: Releaser, entries: list[Parked]
    ) -> None:
        lanes, due = self._delivery.lanes, []
        for entry in entries:
            if entry.state == "dead":
                self._count("blocked")
            elif lanes.is_paused(entry.lane):
                self._count("paused")
            elif store.first(entry.line) != entry.id:
                self._count("behind")
            else:
                self._probe(entry.lane, releaser)
                due += [entry] * (entry.state == "retry")
        await self._feed_stored(
            releaser, (stored for entry in due for stored in _own(store, entry))
        )

    def _probe(self, lane: str, releaser: Releaser) -> None:
        probed = self._answer.probed_lanes
        if self._delivery.lanes.hold_of(lane) and lane not in probed:
            self._delivery.lanes.probe_now(lane)
            releaser.want(lane)
            if len(probed) < MOST_ROWS:
                probed.append(lane)

    async def _give_up_parked(
        self, store: ParkedStore, releaser: Releaser, entries: list[Parked]
    ) -> None:
        if self._question.id:
            chosen = (stored for entry in entries for stored in _own(store, entry))
            return await self._feed_stored(releaser, chosen)
        # Otherwise a line's later pages would be released, and run, once its first is dead.
        keys = [entry.line for entry in entries]
        store.set_released(keys, True)
        try:
            await self._feed_stored(
                releaser, (stored for key in keys for stored in _line(store, key))
            )
        finally:
            if not self._partition.dispatcher.scope.revoked:  # or the store may be closed
                store.set_released(keys, False)

    async def _feed_stored(self, releaser: Releaser, entries: Iterator[Stored]) -> None:
        page: list[Record] = []
        size = 0
        for number, stored in enumerate(entries, 1):
            entry = stored.entry
            meant = self._question.lane in ("", entry.lane) and entry.since <= self._question.before
            if meant and entry.state != "dead":
                page.append(releaser.as_record(stored))
                size += len(stored.body) + len(stored.envelope)
            if number % PAGE == 0 or size >= PAGE_BYTES:
                await self._feed(page)
                await asyncio.sleep(0)
                page, size = [], 0
        await self._feed(page)

    async def _feed(self, records: Sequence[Record]) -> None:
        """Wait while the page makes progress. A few stuck items are left to finish later."""
        if not records:
            return
        try:
            async with asyncio.timeout(self._delivery.plan.options.timeout + _COMMIT_SECONDS):
                page = await self._intake.hurry(records, self._verdict)
        except TimeoutError:
            raise StreamappError(self._obstacle() or "the worker is too busy: try again") from None
        self._unfinished += page
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._patience()) as deadline:
                while left := [item for item in page if item in self._partition.unfinished]:
                    if len(left) < len(page):
                        deadline.reschedule(asyncio.get_running_loop().time() + self._patience())
                    page = left
                    await self._partition.changed.wait()
        self._count_finished()
        if sum(item.weight for item in self._unfinished) > _MOST_UNFINISHED or (
            self._unfinished and not self._verdict and self._obstacle()
        ):
            raise StreamappError(self._obstacle() or "its calls do not return: try again later")

    def _patience(self) -> float:
        call = self._delivery.plan.options.timeout if self._delivery.breaker.allows_calls else 0
        return call + _COMMIT_SECONDS

    def _obstacle(self) -> str:
        breaker, name = self._delivery.breaker, self._delivery.plan.name
        if breaker.paused:
            return f"{name} is paused: run `streamapp resume {name}` first"
        return (
            "" if breaker.allows_calls else f"{name} is on hold: `streamapp check` names the cause"
        )

    def _count_finished(self) -> None:
        items, self._unfinished = self._unfinished, []
        for item in items:
            if item in self._partition.unfinished:
                self._unfinished.append(item)
            else:
                self._count(_OUTCOMES.get(item.status or "", "overtaken"))

    def _count(self, outcome: str, count: int = 1) -> None:
        if count:
            self._answer.outcomes[outcome] = self._answer.outcomes.get(outcome, 0) + count


def _own(store: ParkedStore, entry: Parked) -> list[Stored]:
    """The entry with its body, unless it has finished meanwhile."""
    first = next(iter(store.line(entry.line, (entry.place, entry.id[:-1]))), None)
    return [first] if first and first.entry.id == entry.id else []


def _line(store: ParkedStore, key: bytes) -> Iterator[Stored]:
    """A query for each entry, so that none stays open while commits change the store."""
    after = ("", "")
    while stored := next(iter(store.line(key, after)), None):
        yield stored
        after = stored.entry.place, stored.entry.id
