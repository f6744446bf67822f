"""Reads what a run left in the topics, the database, the outputs and the ticket system."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from datetime import datetime
from pathlib import Path

from aiokafka import TopicPartition

from benchmarks.chaos import alarms, orders, shop, telegrams
from benchmarks.chaos.history import STRANGER, Dead, Retry, Seen, TicketState
from benchmarks.chaos.jetstream import connect
from benchmarks.chaos.repairs import unsettled
from benchmarks.chaos.servers import Servers, partitions, topics
from streamapp.connections.kafka.ranges import read, watermarks
from streamapp.records import Record, read_envelope, read_parked
from tests.alarms.rt_site import RtSite

_MESSAGE_ID = re.compile(rb'"messageId":"([^"]*)"')
_NATS_MSG_ID = re.compile(rb"\nNats-Msg-Id: *([^\r]*)")

_ATTEMPTS = "SELECT message, extract(epoch FROM at)::float FROM attempts WHERE pipeline = $1"
_LINKS = """
    SELECT id, ticket_ref, extract(epoch FROM linked_at)::float
    FROM dashboard_alarm WHERE linked_at IS NOT NULL
"""
_BUILTIN_TICKETS = """
    SELECT id::text, starts IS NOT NULL, status = 'closed', priority, ARRAY(
        SELECT subject WHERE starts IS NULL
        UNION ALL (SELECT subject FROM desk_comments WHERE ticket_id = ticket.id ORDER BY id))
    FROM desk_tickets AS ticket
"""
_EVENTS = """
    SELECT event, edited, extract(epoch FROM applied_at)::float FROM order_events ORDER BY position
"""


async def observe(
    servers: Servers, config: Path, pipelines: Collection[str], alarm_numbers: Mapping[int, int]
) -> dict[str, Seen]:
    found = await asyncio.gather(_telegrams(servers), _alarms(servers, alarm_numbers))
    seen = {"telegrams": found[0], "alarms": found[1]}
    if "orders" in pipelines:
        seen["orders"] = await _orders(servers, config)
    return seen


async def records(servers: Servers, wanted: list[TopicPartition]) -> AsyncIterator[list[Record]]:
    async with servers.kafka.consumer() as consumer:
        async for batch in read(consumer, await watermarks(consumer, wanted)):
            yield batch


async def left_parked(servers: Servers) -> list[tuple[int, str]]:
    latest = {}
    async for batch in records(servers, partitions(topics("orders").parked)):
        latest |= {(record.partition, record.key): record for record in batch}
    return [
        (orders.number_in(record.value), f"{entry.key!r} has {entry.id}, {entry.state}")
        for record in latest.values()
        if record.value is not None and (entry := read_parked(record))
    ]


async def _telegrams(servers: Servers) -> Seen:
    seen, number_in = Seen(), telegrams.number_in
    await asyncio.gather(
        _read_topics(servers, "telegrams", number_in, seen), _read_output(servers, seen)
    )
    async with servers.database() as database:
        ids = await database.fetchval("SELECT ARRAY(SELECT message_id FROM aviation.telegrams)")
        attempts = await database.fetch(_ATTEMPTS, "telegrams")
    seen.effects.extend(number_in(id.encode()) for id in ids)
    seen.attempts = [(number_in(id.encode()), at) for id, at in attempts]
    return seen


async def _read_output(servers: Servers, seen: Seen) -> None:
    async with connect(servers.stack.nats_url) as nats:
        async for frames in nats.read(telegrams.OUTPUT):
            for _, reply, headers, body in frames:
                found, id = _MESSAGE_ID.search(body), _NATS_MSG_ID.search(headers)
                number = telegrams.number_in(found[1]) if found else STRANGER
                seen.published.append(number)
                seen.published_ids.append(id[1] if id else b"")
                # The reply subject ends with the time of storing, and a count.
                seen.finished.setdefault(number, int(reply.rsplit(b".", 2)[1]) / 1e9)


async def _alarms(servers: Servers, numbers: Mapping[int, int]) -> Seen:
    seen = Seen()
    await _read_topics(servers, "alarms", alarms.number_in, seen)
    async with servers.database() as database:
        for id, ticket, at in await database.fetch(_LINKS):
            seen.links[numbers[int(id)]], seen.finished[numbers[int(id)]] = ticket, at
        attempts = await database.fetch(_ATTEMPTS, "alarms")
        seen.attempts = [(numbers[int(id)], at) for id, at in attempts]
        rt = servers.rt
        found = await (asyncio.to_thread(_tickets, rt) if rt else database.fetch(_BUILTIN_TICKETS))
    for ticket, planned, closed, priority, subjects in found:
        seen.states[ticket] = TicketState(closed, priority)
        if planned:
            seen.planned.add(ticket)
        for subject in subjects:
            seen.effects.append(number := alarms.number_in(subject.encode()))
            seen.tickets[number] = ticket
    return seen


def _tickets(rt: RtSite) -> list[tuple[str, bool, bool, int, list[str]]]:
    """In the shape of `_BUILTIN_TICKETS`."""
    rows = []
    for queue in (alarms.INCIDENTS, alarms.MAINTENANCE):
        for ticket, _ in rt.tickets(queue):
            found = rt.call("GET", f"/ticket/{ticket}")
            state = found["Status"] == "resolved", int(found["Priority"])
            subjects = [subject for subject, _ in rt.notes(ticket)]
            rows.append((ticket, queue == alarms.MAINTENANCE, *state, subjects))
    return rows


async def _orders(servers: Servers, config: Path) -> Seen:
    seen, number_in = Seen(), orders.number_in
    await _read_topics(servers, "orders", number_in, seen)
    async for batch in records(servers, partitions(orders.TOPIC, count=orders.TOPIC_PARTITIONS)):
        seen.offered.extend(number_in(record.value or b"") for record in batch)
    async with servers.database() as database:
        for number, edited, at in await database.fetch(_EVENTS):
            seen.effects.append(number)
            seen.finished.setdefault(number, at)
            if edited:
                seen.edited.add(number)
    async for batch in records(servers, partitions(shop.INVOICES)):
        seen.published.extend(number_in(record.value or b"") for record in batch)
        seen.published_ids += [dict(record.headers).get("streamapp-id", b"") for record in batch]
    async with servers.queue(shop.RECEIPTS) as queue:
        while receipt := await queue.get(no_ack=True, fail=False):
            seen.receipts.append(number_in(receipt.body))
            seen.receipt_ids.append((receipt.message_id or "").encode())
    seen.parked, seen.unsettled = await left_parked(servers), await unsettled(config)
    return seen


async def _read_topics(
    servers: Servers, pipeline: str, number_in: Callable[[bytes], int], seen: Seen
) -> None:
    own = topics(pipeline)
    for partition in partitions(own.input):
        async for batch in records(servers, [partition]):
            seen.entered.extend(number_in(record.value or b"") for record in batch)
    async for batch in records(servers, partitions(*own.retries)):
        for record in batch:
            envelope = read_envelope(record)
            if not envelope or envelope.unblocks:  # news of a repair takes a retry topic too
                continue
            failures = [it.at.timestamp() for it in envelope.history]
            number = number_in(record.value or b"")
            seen.retries.append(
                Retry(number, record.timestamp / 1000, failures, envelope.history[-1].error)
            )
    async for batch in records(servers, [TopicPartition(own.dead_letters, 0)]):
        for entry in (json.loads(record.value or b"") for record in batch):
            if entry["type"] != "dead_letter":
                continue
            failures = [datetime.fromisoformat(it["at"]).timestamp() for it in entry["attempts"]]
            number = number_in(entry["body"].encode())
            seen.dead.append(
                Dead(number, entry["id"], entry["error_type"], entry["error"], failures)
            )
