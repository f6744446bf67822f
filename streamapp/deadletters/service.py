"""The one way in, for commands, the console and the indexing worker."""

import asyncio
import base64
import hashlib
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from datetime import datetime, timedelta
from typing import Literal, Self

import msgspec
from msgspec.structs import replace

from streamapp.connections.kafka import TIMEOUT, Kafka, overflow
from streamapp.deadletters.actions import ActionRunner, OnProgress, new_action
from streamapp.deadletters.conditions import write_snapshot
from streamapp.deadletters.conflicts import compare
from streamapp.deadletters.database import IndexDatabase
from streamapp.deadletters.index import Index
from streamapp.deadletters.model import (
    ActionReport,
    BadRequest,
    Comparison,
    Counts,
    Detail,
    Filter,
    Group,
    NotFound,
    Outcomes,
    Page,
    Point,
    Preview,
    Review,
)
from streamapp.deadletters.parsing import decode
from streamapp.deadletters.preview import preview, review
from streamapp.deadletters.search import CHUNK, Search, by_size
from streamapp.deadletters.state import MOVES
from streamapp.errors import DependencyDown, SetupError, StreamappError
from streamapp.records import MAX_BODY, Action, Overflow, Topics, encode
from streamapp.settings.model import Settings
from streamapp.settings.plans import Plan, load_plan

_OPEN = Filter()
_UNSETTLED = """
SELECT stem FROM unnest($2::text[]) stem WHERE EXISTS (
    SELECT FROM streamapp.dlq_entries WHERE id > stem AND id < stem || '.' AND topic = $1
    AND status IN ('open', 'redriving', 'discarded'))
"""


class DeadLetters:
    """The dead letters of every configured pipeline. Connects lazily; `close` it afterwards.

    Questions are answered from the index as it stands. A worker keeps that within about a second
    of the topics, and `refresh` brings it fully up to date. Actions refresh by themselves.

    Every error is a `StreamappError`. Without ``[postgres]`` the constructor raises `SetupError`.
    A worker passes its ``plans``; otherwise a pipeline's code is loaded when it is needed.
    """

    def __init__(self, settings: Settings, kafka: Kafka, plans: Iterable[Plan] = ()) -> None:
        self._settings = settings
        self.kafka = kafka
        self._plans = {plan.name: plan for plan in plans}
        self._loaded: list[Plan] = []
        self.database = IndexDatabase(settings)
        self.indexes = {
            name: Index(self.database, Topics(settings.kafka.prefix, name))
            for name in settings.pipelines
        }

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        needs = [need for plan in self._loaded for need in plan.pipeline.needs]
        await asyncio.gather(*(need.close() for need in needs), return_exceptions=True)
        await self.database.close()

    async def unsettled(self, pipeline: str, stems: Collection[str]) -> set[str]:
        """Of these `id_stem`s, those with an entry that may yet be redriven."""
        topic = (await self.indexes[pipeline].place()).topic
        return {stem for (stem,) in await self.database.fetch(_UNSETTLED, topic, list(stems))}

    def use(self, plan: Plan) -> None:
        """Take a pipeline that is loaded already."""
        self._plans[plan.name] = plan

    async def refresh(
        self, pipeline: str | None = None, *, progress: Callable[[int], None] | None = None
    ) -> dict[str, StreamappError]:
        """Create the index if need be, and catch it up. ``progress`` hears what remains.

        Returns, by pipeline, why a topic could not be read. Raises that if none could.
        """
        indexes, unread = self._chosen(pipeline), dict[str, StreamappError]()
        await self.database.prepare()
        async with self.kafka.consumer() as consumer:
            async with asyncio.timeout(TIMEOUT):
                topics = await consumer.topics()
            for index in indexes:
                if (name := index.partition.topic) not in topics:
                    unread[index.pipeline] = SetupError(
                        f"the topic {name} does not exist, or this user may not see it: "
                        "`streamapp check` says which, and `streamapp provision` creates it"
                    )
                    continue
                try:
                    async with self.kafka.as_outage():
                        await index.catch_up(consumer, progress)
                except DependencyDown as down:
                    if down.dependency != self.kafka.name:
                        raise
                    unread[index.pipeline] = down
        if unread and len(unread) == len(indexes):
            raise unread[indexes[0].pipeline]
        return unread

    async def forget(self, pipeline: str | None = None) -> None:
        """Empty the index. The next `refresh` fills it from the topics."""
        for index in self._chosen(pipeline):
            await index.start_afresh(await index.place())

    # Questions

    async def page(
        self, filter: Filter = _OPEN, *, after: str | None = None, limit: int = 50
    ) -> Page:
        """Newest first."""
        return await (await self._search(filter.pipeline)).page(filter, after, max(limit, 1))

    async def count(self, filter: Filter = _OPEN) -> int:
        return await (await self._search(filter.pipeline)).count(filter)

    async def groups(self, filter: Filter = _OPEN, *, limit: int = 100) -> list[Group]:
        """Largest first."""
        return await (await self._search(filter.pipeline)).groups(filter, max(limit, 1))

    async def kinds(self, pipeline: str | None = None) -> list[str]:
        return await (await self._search(pipeline)).kinds()

    async def snapshot(self, pipeline: str | None = None) -> str:
        """How far the index has read, for `Filter.as_of`."""
        indexes = self._chosen(pipeline)
        return write_snapshot({index.pipeline: (await index.place()).next for index in indexes})

    async def outcomes(self, job: str) -> Outcomes:
        return await (await self._search(None)).outcomes(job)

    async def counts(self, pipeline: str | None = None) -> dict[str, Counts]:
        search = await self._search(pipeline)
        return {name: await search.counts(topic) for topic, name in search.pipelines.items()}

    async def trend(
        self, span: timedelta = timedelta(hours=24), points: int = 49
    ) -> dict[str, list[Point]]:
        """Each pipeline's open entries at even steps that end now, exact to the minute."""
        search = await self._search(None)
        return {
            name: await search.trend(topic, span, max(points, 2))
            for topic, name in search.pipelines.items()
        }

    async def get(self, id: str) -> Detail:
        for detail in [detail async for detail in self._details(Filter(ids=(id,)))]:
            return detail
        raise _not_found(id)

    async def body(self, detail: Detail) -> bytes:
        """The original bytes, however large."""
        letter = detail.letter
        if letter.overflow:
            return await overflow.fetch(self.kafka, letter.overflow)
        return letter.exact_body()

    async def edited_body(self, detail: Detail) -> bytes | None:
        """What it was redriven with, if that was not the original."""
        search = await self._search(detail.entry.pipeline)
        (topic,) = search.pipelines
        for positions in (await search.select(topic, Filter(ids=(detail.entry.id,)))).chunks(1):
            for values in (
                await search.records(topic, await search.rows(topic, positions))
            ).values():
                for fact in map(decode, values):
                    if isinstance(fact, Action) and fact.body:
                        return await overflow.fetch(self.kafka, fact.body)
        return None

    async def preview(self, detail: Detail, body: bytes | None = None) -> list[Preview]:
        """How the pipeline would now read this body, or the original: a reading per message."""
        body = await self.body(detail) if body is None else body
        return preview(self._plan(detail.entry.pipeline).pipeline, detail.letter, body)

    async def review(self, detail: Detail, edit: bytes) -> Review:
        """How the pipeline would read an edit, and what that changes."""
        original = None if detail.entry.too_large else await self.body(detail)
        return review(self._plan(detail.entry.pipeline).pipeline, detail.letter, original, edit)

    async def compare(self, detail: Detail) -> Comparison | None:
        """An open conflict beside what is stored, if its pipeline can look that up."""
        if (detail.entry.kind, detail.entry.status) != ("conflict", "open"):
            return None
        try:
            plan, body = self._plan(detail.entry.pipeline), await self.body(detail)
        except StreamappError as error:
            return Comparison(problem=str(error))
        return await compare(plan, detail.letter, body)

    async def export(self, filter: Filter = _OPEN) -> AsyncIterator[bytes]:
        """JSON Lines, oldest first: each record with its whole body, status and history."""
        await self._require(await self._search(filter.pipeline), filter)
        async for detail in self._details(filter):
            line = msgspec.to_builtins(detail.letter)
            line.update(
                status=detail.entry.status, group=detail.entry.group, history=detail.history
            )
            if detail.letter.overflow:
                try:
                    body = await self.body(detail)
                    line.update(body_base64=base64.b64encode(body).decode(), overflow=None)
                except DependencyDown:
                    raise
                except StreamappError as lost:
                    line.update(body_lost=str(lost))
            yield encode(line) + b"\n"

    # Actions. Each covers what matched when it began, and may be cancelled and run again.
    # ``job`` is the id by which a filter finds its entries afterwards. Default: a new one.

    async def redrive(
        self,
        filter: Filter,
        *,
        by: str,
        reason: str = "",
        body: bytes | None = None,
        force: bool = False,
        rate: float | None = None,
        job: str = "",
        dry_run: bool = False,
        progress: OnProgress | None = None,
    ) -> ActionReport:
        """Send open entries back, at most ``rate`` a second, and finish interrupted redrives.

        ``body`` replaces one entry's. ``force`` stores a conflict anyway. With the status
        ``redriving``, what still waits for an outcome is sent again, which has no second effect.
        """
        action = new_action("redrive", by, reason, job, force)
        if rate is not None and not 0 < rate < float("inf"):
            raise BadRequest("the rate must be a number above 0")
        if body is not None:
            action.body = await self._keep_edit(filter, body, dry_run)
        return await self._act(filter, action, dry_run, progress, rate)

    async def discard(
        self,
        filter: Filter,
        *,
        by: str,
        reason: str,
        job: str = "",
        dry_run: bool = False,
        progress: OnProgress | None = None,
    ) -> ActionReport:
        if not (reason.strip() or dry_run):
            raise BadRequest("give a reason for discarding: it goes into the audit trail")
        return await self._act(filter, new_action("discard", by, reason, job), dry_run, progress)

    async def reopen(
        self,
        filter: Filter,
        *,
        by: str,
        reason: str = "",
        job: str = "",
        dry_run: bool = False,
        progress: OnProgress | None = None,
    ) -> ActionReport:
        """Undo the discarding of the entries that match."""
        if filter.status in ("open", None):
            filter = replace(filter, status="discarded")
        return await self._act(filter, new_action("restore", by, reason, job), dry_run, progress)

    async def finish(
        self, verb: Literal["redrive", "discard"], pipeline: str, before: datetime
    ) -> ActionReport:
        """Send what was decided before this time and never confirmed as sent."""
        if verb == "discard" and self._plan(pipeline).ordering != "strict":
            return ActionReport()  # no key waits for one, and the discards may be millions
        search, status = await self._search(pipeline), MOVES[verb][1]
        chosen = {
            topic: await search.unfinished(topic, status, before) for topic in search.pipelines
        }
        if any(chosen.values()):
            # In an index that is behind, redrives that ended long ago look unfinished.
            await self.refresh(pipeline)
        action = new_action(verb, "streamapp", "")
        return await self._repair(search, action, ActionReport()).run(chosen, only_unsent=True)

    async def _act(
        self,
        filter: Filter,
        action: Action,
        dry_run: bool,
        progress: OnProgress | None,
        rate: float | None = None,
    ) -> ActionReport:
        filter = replace(filter, status=filter.status or "open")
        unread = await self.refresh(filter.pipeline)
        search = await self._search(filter.pipeline)
        await self._require(search, filter)
        report = ActionReport(job=action.request)
        if dry_run:
            filter = replace(filter, as_of=filter.as_of or await self.snapshot(filter.pipeline))
            report = ActionReport(dry_run=True, as_of=filter.as_of)
        before, after = MOVES[action.action]
        unsent = after if filter.status == before == "open" else ""
        chosen = {
            topic: await search.select(topic, filter, unsent=unsent) for topic in search.pipelines
        }
        for topic, name in search.pipelines.items():
            if name in unread:
                count = len(chosen.pop(topic))
                report.matched += count
                report.skip(f"{name} cannot be acted on: {unread[name]}", count, refused=True)
        resend = filter.status == after == "redriving"
        return await self._repair(search, action, report).run(chosen, progress, rate, resend=resend)

    def _repair(self, search: Search, action: Action, report: ActionReport) -> ActionRunner:
        return ActionRunner(self.kafka, search, self.indexes, self._plan, action, report)

    async def _keep_edit(self, filter: Filter, body: bytes, dry_run: bool) -> Overflow:
        if len(filter.ids) != 1:
            raise BadRequest("an edited body replaces one entry's: give exactly one id")
        if len(body) > MAX_BODY:
            raise BadRequest(f"the edited body is over the limit of {MAX_BODY:,} bytes")
        await self.refresh(filter.pipeline)
        entry = (await self.get(filter.ids[0])).entry
        topic = Topics(self._settings.kafka.prefix, entry.pipeline).overflow
        if dry_run or entry.status != "open":
            return Overflow(topic, [], len(body), hashlib.sha256(body).hexdigest())
        return await overflow.keep(self.kafka, topic, body)

    async def _require(self, search: Search, filter: Filter) -> None:
        """A mistyped name must not pass for work that is already done."""
        if ids := filter.ids:
            found = await search.page(Filter(ids=ids), None, len(ids))
            if missing := set(ids) - {entry.id for entry in found.entries}:
                raise _not_found(min(missing))
        for group in filter.groups:
            if not await search.count(Filter(groups=(group,), status=None)):
                raise NotFound(f"no dead letter is in the group {group[:80]!r}")
        if filter.job and not await search.count(Filter(job=filter.job, status=None)):
            raise NotFound(f"no dead letter was moved by the job {filter.job[:80]!r}")

    async def _details(self, filter: Filter) -> AsyncIterator[Detail]:
        search = await self._search(filter.pipeline)
        for topic in search.pipelines:
            for positions in (await search.select(topic, filter)).chunks(CHUNK):
                for rows in by_size(await search.rows(topic, positions)):
                    for detail in await search.details(topic, rows):
                        yield detail

    async def _search(self, pipeline: str | None) -> Search:
        indexes = self._chosen(pipeline)
        return Search(
            self.database, {(await index.place()).topic: index.pipeline for index in indexes}
        )

    def _chosen(self, pipeline: str | None) -> list[Index]:
        if pipeline and pipeline not in self.indexes:
            known = ", ".join(self.indexes) or "none"
            raise BadRequest(f"no pipeline {pipeline!r} is configured; the settings have: {known}")
        return [self.indexes[pipeline]] if pipeline else list(self.indexes.values())

    def _plan(self, name: str) -> Plan:
        if name not in self._plans:
            self._plans[name] = load_plan(self._settings, name)
            self._loaded.append(self._plans[name])
        return self._plans[name]


def _not_found(id: str) -> NotFound:
    return NotFound(
        f"no dead letter has the id {id[:80]!r}. A settled one leaves the index after "
        "dlq.settled_retention"
    )
