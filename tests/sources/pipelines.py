"""Pipelines for any source, whose handlers do nothing."""

from streamapp import Pipeline

feed, other = Pipeline("feed"), Pipeline("other", order_key=lambda message: message.json["order"])


@feed.handler
@other.handler
async def ignore(message):
    pass
