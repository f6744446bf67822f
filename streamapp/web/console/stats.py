"""Faust's stats, which ``/`` serves as JSON, for reading."""

from datetime import UTC, datetime

from aiohttp import web

from streamapp.web.console.context import CONSOLE
from streamapp.web.console.rendering import render

routes = web.RouteTableDef()


@routes.get("/stats")
async def show(request: web.Request) -> web.Response:
    stats = request.app[CONSOLE].app.monitor.asdict()
    received = {str(topic): count for topic, count in stats["messages_received_by_topic"].items()}
    sent = stats["messages_sent_by_topic"]
    ends, committed = stats["topic_end_offsets"], stats["topic_committed_offsets"]
    return render(
        request,
        "stats",
        at=datetime.now(UTC),
        stats=stats,
        topics=[
            (topic, received.get(topic, 0), sent.get(topic, 0))
            for topic in sorted({*received, *sent})
        ],
        offsets=[
            (topic, partition, committed.get(topic, {}).get(partition, -1), end)
            for topic in sorted(ends)
            for partition, end in sorted(ends[topic].items())
            if end
        ],
        live=request.query.get("live") and "1",
    )
