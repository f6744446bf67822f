"""`Kafka` and `Kafka.pipeline`."""

import asyncio

import pytest

from streamapp import DependencyDown, Kafka, PermanentError, SetupError
from streamapp.connections.kafka import client
from streamapp.errors import Unavailable
from streamapp.output import Send
from streamapp.records import partition_for, read_envelope
from tests.sources.rig import configure, create_topic
from tests.support.waiting import eventually


async def test_keys_go_where_java_puts_them_in_order_and_in_few_round_trips(
    site, ready, monkeypatch
):
    await create_topic(site, topic := f"{site.name}-out", 7)
    output, writes, write = await ready(Kafka(topic)), [], client.Kafka.write

    def counting(*arguments):
        writes.append(arguments)
        return write(*arguments)

    monkeypatch.setattr(client.Kafka, "write", counting)
    # From the test of murmur2 in Kafka's own client.
    hashes = {b"21": -973932308, b"foobar": -790332482, b"abc": 479470107}
    bodies = [b"%d" % number for number in range(100)]
    await asyncio.gather(*(output.send(body, key=key) for body in bodies for key in hashes))
    assert len(writes) <= 2 * len(hashes)
    await output.deliver([Send(body, headers={"A": "b"}, id="c") for body in bodies])

    records = await site.records(topic)
    for key in (*hashes, None):
        assert [record.value for record in records if record.key == key] == bodies
    places = {(record.key, record.partition) for record in records if record.key}
    assert places == {(key, (number & 0x7FFFFFFF) % 7) for key, number in hashes.items()}
    assert {record.headers for record in records} == {(), (("A", b"b"), ("streamapp-id", b"c"))}


async def test_a_rejected_record_fails_only_its_own_sender(site, ready):
    topic = f"{site.name}-out"
    await create_topic(site, topic, cleanup_policy="compact", max_message_bytes=2000)
    output = await ready(Kafka(topic))
    large, keyless = Send(b"x" * 2000, b"large"), Send(b"")
    for send in (large, keyless):
        with pytest.raises(PermanentError):
            output.verify(send)

    fine = [[Send(b"x" * 900, b"%d" % number)] for number in range(6)]
    calls = [*fine[:3], [large, Send(b"", b"follower")], [keyless], *fine[3:]]
    errors = await asyncio.gather(*map(output.deliver, calls), return_exceptions=True)
    kinds = [error and error.kind for error in errors]
    assert kinds == [None] * 3 + ["oversized", "permanent"] + [None] * 3
    assert [record.key for record in await site.records(topic)] == [send.key for [send] in fine]
    await output.check()


async def test_a_topic_is_created_at_the_start_and_its_loss_is_an_outage(site, ready, monkeypatch):
    output = await ready(Kafka(topic := f"{site.name}-out"))
    await output.send(b"1")
    async with client.Kafka(site.settings.kafka).admin() as admin:
        await admin.delete_topics([topic])

    async def problem():
        try:
            await output.check()
        except DependencyDown as down:
            return down.reason

    assert await eventually(problem) == f"the topic {topic} is missing"
    assert await output.survey() == []
    monkeypatch.setattr(client, "TIMEOUT", 0.5)
    with pytest.raises(Unavailable):
        await output.send(b"2")
    assert await problem()
    monkeypatch.undo()
    await create_topic(site, topic, 2)
    await output.check()
    await output.send(b"3")
    assert [record.value for record in await site.records(topic)] == [b"3"]


async def test_a_pipeline_is_fed_by_its_own_order_key_and_a_repeat_keeps_its_origin(site, ready):
    configure(site, "other")
    output = await ready(Kafka.pipeline("other"))
    sends = [Send(b'{"order": "%d"}' % order, b"k", {"A": "b"}, str(order)) for order in range(8)]
    await output.deliver(sends)
    await output.deliver(sends)
    await output.check()

    records = await site.records(site.topics("other").input)
    places = {(record.key, record.partition) for record in records}
    assert places == {(key := b"%d" % order, partition_for(key, 2)) for order in range(8)}
    envelopes = list(map(read_envelope, records))
    assert (len(envelopes), len({envelope.origin for envelope in envelopes})) == (16, 8)
    first = envelopes[0]
    assert (first.subject, first.source_key, first.headers) == ("sender", b"k", {"A": "b"})

    with pytest.raises(SetupError, match=r"use Kafka.pipeline\('other'\)"):
        await ready(Kafka(site.topics("other").input))
    with pytest.raises(SetupError, match=r"add \[pipelines.absent\]"):
        await ready(Kafka.pipeline("absent"))
