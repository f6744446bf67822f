"""Finds what, in an existing queue, could lose messages.

Only a refusal tells how a queue was declared, so the requests here are made to fail.
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from aio_pika.abc import AbstractChannel
from aiormq.exceptions import ChannelAccessRefused, ChannelPreconditionFailed

from streamapp.connections.rabbitmq.link import Link, ignore
from streamapp.errors import SetupError

NO_DELIVERY_LIMIT = 2**31 - 1
"""RabbitMQ 4 also takes -1 for none, but RabbitMQ 3 would take that for 0."""

_PROBE = "streamapp-probe"
_LAST_COMPARED = "x-queue-leader-locator"
_MOST_ARGUMENTS = 20
_DIFFERENCE = re.compile(
    r"inequivalent arg '([\w-]+)' .* but current is (?:the value )?'(.*?)'(?: of type '(\w+)')?$"
)


async def review_queue(link: Link, queue: str) -> list[str] | None:
    """Its risks, or None if this user may not see them. A stream is a `SetupError`."""
    try:
        declared = await _declaration(link, queue)
    except ChannelAccessRefused:
        await pretend_to_consume(link, queue)  # A restricted user: can it at least do that?
        return None
    if declared.get("x-queue-type") == "stream":
        raise _is_stream(queue)
    return list(_risks(declared))


async def pretend_to_consume(link: Link, queue: str) -> None:
    """The broker checks permission and existence, and only then refuses the bad argument."""

    async def consume(channel: AbstractChannel) -> None:
        await channel.set_qos(1)
        underlay = await channel.get_underlay_channel()
        await underlay.basic_consume(queue, ignore, arguments={"x-priority": _PROBE})

    try:
        await link.on_channel(consume)
    except ChannelPreconditionFailed as refusal:
        refuse_stream(queue, refusal)


def refuse_stream(queue: str, refusal: ChannelPreconditionFailed) -> None:
    """A stream takes no consumer with an ``x-priority``, and names its own type in saying so."""
    if "of queue type rabbit_stream_queue" in str(refusal):
        raise _is_stream(queue) from None


def _is_stream(queue: str) -> SetupError:
    return SetupError(
        f"{queue} is a stream, and the bridge would miss whatever arrives while it is away: "
        "bind a quorum queue to the same exchange, and set queue to that"
    )


async def _declaration(link: Link, queue: str) -> dict[str, Any]:
    """Each refusal names the first difference, so that is put right and the request repeated."""
    found: dict[str, Any] = {}
    for _ in range(_MOST_ARGUMENTS):
        # The invalid value also keeps this from creating a queue that has just been deleted.
        arguments = found | {_LAST_COMPARED: _PROBE}
        declare = partial(_declare, queue, arguments)
        try:
            await link.on_channel(declare)
            break
        except ChannelPreconditionFailed as refusal:
            if not (difference := _DIFFERENCE.search(str(refusal))):
                break
        name, text, kind = difference.groups()
        if name in arguments:
            break
        found[name] = _value(text, kind)
        if not name.startswith("x-"):  # durable or auto_delete, which is bad enough
            break
    return found


async def _declare(queue: str, arguments: dict[str, Any], channel: AbstractChannel) -> None:
    await channel.declare_queue(queue, durable=True, arguments=arguments)


def _value(text: str, kind: str | None) -> object:
    if kind == "bool":
        return text == "true"
    return int(text) if kind != "longstr" and re.fullmatch(r"-?\d+", text) else text


def _risks(declared: dict[str, Any]) -> Iterator[str]:
    if "durable" in declared:
        yield "it is not durable, so a restart of the broker loses it: recreate it durable"
    if "auto_delete" in declared:
        yield "it is auto-delete, so it goes whenever the bridge stops: recreate it without"
    if "x-expires" in declared:
        yield "it has x-expires, so it goes if the bridge is away for long: recreate it without"
    if "x-message-ttl" in declared:
        yield "it has x-message-ttl, so messages expire unread: recreate it without"
    if declared.get("x-overflow", "drop-head") == "drop-head":
        for cap in sorted(declared.keys() & {"x-max-length", "x-max-length-bytes"}):
            yield f"it drops its oldest at {cap}: recreate it with x-overflow = reject-publish"
    if declared.get("x-queue-type") == "quorum":
        limit = declared.get("x-delivery-limit")
        spent = "each bridge that ends while Kafka is away spends one"
        remedy = f"recreate it with x-delivery-limit = {NO_DELIVERY_LIMIT}"
        if limit is None:
            yield (
                "unless a policy raises its delivery-limit, RabbitMQ 4 gives a message up after "
                f"20 redeliveries, and {spent}: set such a policy, or {remedy}"
            )
        elif isinstance(limit, int) and 0 <= limit < NO_DELIVERY_LIMIT:
            yield f"it gives a message up after {limit} redeliveries, and {spent}: {remedy}"
