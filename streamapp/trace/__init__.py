"""Messages' stories, put together from the topics. The successful path writes nothing for it."""

import asyncio
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from operator import itemgetter

from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.layout import TopicLayout
from streamapp.errors import StreamappError
from streamapp.records import as_text
from streamapp.settings.plans import Plan
from streamapp.trace.evidence import MAX_STORIES
from streamapp.trace.follow import follow
from streamapp.trace.model import Event, ScanProgress, Timeline, Trace
from streamapp.trace.query import Query
from streamapp.trace.scan import Scanner
from streamapp.trace.search import Search
from streamapp.trace.standing import read_standing
from streamapp.trace.timeline import build_timeline, call_step

__all__ = ["DEFAULT_AGE", "MAX_ID", "Event", "ScanProgress", "Timeline", "Trace", "trace"]

DEFAULT_AGE = timedelta(hours=24)
MAX_ID = 1000


async def trace(
    kafka: Kafka,
    plans: Sequence[Plan],
    id: str,
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    progress: Callable[[ScanProgress], None] = lambda _: None,
) -> Trace:
    """Look for ``id`` in the range, and follow what is found up to the present.

    The range defaults to the last `DEFAULT_AGE`. The plans' dependencies are left open.
    """
    id, until = as_text(id).strip(), until or datetime.now(UTC)
    since = since or until - DEFAULT_AGE
    if not 0 < len(id) <= MAX_ID:
        raise StreamappError(f"give an id of 1 to {MAX_ID:,} characters")
    if since > until:
        raise StreamappError("the range ends before it begins")
    layouts = {plan.name: TopicLayout(plan, kafka) for plan in plans}
    for layout in layouts.values():
        await layout.require()
    standing = await read_standing(kafka, plans)
    stories: list[tuple[tuple[float, int], Timeline]] = []
    caveats: list[str] = []
    async with kafka.consumer() as consumer:
        searches: dict[Scanner, Search] = {}
        for plan in plans:
            parks = plan.topics.parked in layouts[plan.name].found
            scanner = Scanner(consumer, plan, parks, progress)
            searches[scanner] = Search(scanner, await _query(plan, id, caveats), since, until)
            await searches[scanner].run()
        unfound = not any(search.matches for search in searches.values())
        for scanner, search in searches.items():
            if unfound:
                await search.decode_newest()
            caveats += search.caveats
            await follow(scanner, search.matches)
            found = search.matches.values()
            timelines = (build_timeline(scanner.plan, each, found, standing) for each in found)
            stories += zip(
                [each.rank for each in found], await asyncio.gather(*timelines), strict=True
            )
    stories.sort(key=itemgetter(0))
    truncated = any(search.matches.truncated for search in searches.values())
    return Trace(
        id=id,
        pipelines=[plan.name for plan in plans],
        since=since,
        until=until,
        stories=[timeline for _, timeline in stories[-MAX_STORIES:]],
        truncated=truncated or len(stories) > MAX_STORIES,
        caveats=caveats,
    )


async def _query(plan: Plan, id: str, caveats: list[str]) -> Query:
    meant, error = await call_step(plan.steps.find(id)) if plan.steps.find else (None, None)
    if error:
        caveats.append(f"{plan.name} cannot say whether this is a row's or a ticket's id: {error}")
    return Query(plan.pipeline, id, meant)
