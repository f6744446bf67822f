"""One message's story, put together from the topics. The successful path writes nothing for it."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.layout import TopicLayout
from streamapp.errors import StreamappError
from streamapp.settings.plans import Plan
from streamapp.trace.evidence import MAX_STORIES
from streamapp.trace.follow import follow
from streamapp.trace.model import Event, Timeline, Trace
from streamapp.trace.search import search
from streamapp.trace.timeline import build_timeline

__all__ = ["DEFAULT_AGE", "Event", "Timeline", "Trace", "trace"]

DEFAULT_AGE = timedelta(hours=24)
_MAX_ID = 1000


async def trace(
    kafka: Kafka,
    plans: Sequence[Plan],
    id: str,
    *,
    since: datetime | None = None,
    until: datetime | None = None,
) -> Trace:
    """Look for ``id`` in the range, and follow what is found up to the present.

    The range defaults to the last `DEFAULT_AGE`. The plans' dependencies are left open.
    """
    id, until = id.strip(), until or datetime.now(UTC)
    since = since or until - DEFAULT_AGE
    if not 0 < len(id) <= _MAX_ID:
        raise StreamappError(f"give an id of 1 to {_MAX_ID:,} characters")
    if since > until:
        raise StreamappError("the range ends before it begins")
    layouts = {plan.name: TopicLayout(plan, kafka) for plan in plans}
    for layout in layouts.values():
        await layout.require()
    stories: list[Timeline] = []
    truncated = False
    async with kafka.consumer() as consumer:
        # Decoding costs more than reading, and an id is nearly always there in the bytes. But an
        # identity can be any function of a message, so only a thorough search may answer "none".
        for thorough in (False, True):
            for plan in plans:
                parks = plan.topics.parked in layouts[plan.name].found
                matches = await search(
                    consumer, plan, id, since, until, thorough=thorough, parks=parks
                )
                await follow(consumer, plan, matches, parks=parks)
                stories += await asyncio.gather(
                    *(build_timeline(plan, evidence) for evidence in matches.values())
                )
                truncated |= matches.truncated
            if stories:
                break
    stories.sort(key=lambda story: (story.received, story.origin))
    return Trace(
        id=id,
        pipelines=[plan.name for plan in plans],
        since=since,
        until=until,
        stories=stories[-MAX_STORIES:],
        truncated=truncated or len(stories) > MAX_STORIES,
    )
