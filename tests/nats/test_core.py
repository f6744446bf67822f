"""The core NATS bridge: shared by all workers, bounded, and honest about what it drops."""

import pytest

from streamapp.bridges.nats import core
from tests.nats.rig import cancel, details, numbered, provision, trouble
from tests.support.proxy import Proxy
from tests.support.waiting import eventually, until_equal


@pytest.fixture(autouse=True)
def core_mode(rig):
    rig.site.configure({"nats.mode": "core", "dlq.enabled": True, "dlq.subject": "feed.dlq"})


async def test_it_needs_no_stream_and_copies_no_dead_letter(rig):
    copies = await rig.admin.subscribe("feed.dlq")
    await provision(bridge := rig.bridge())
    await rig.start(bridge)
    bridge.copy_dead_letters([b"{}"])
    await rig.publish_raw(b"feed.in", b"NATS/1.0 503\r\nNats-Msg-Id: a\xff\r\n\r\n", b"")
    await bridge.send([b"same", b"same"])
    await rig.stop()

    assert rig.bodies == [b"", b"same", b"same"]
    envelopes = await rig.envelopes()
    assert [it.transport_id for it in envelopes] == ["a\\xff", "", ""]
    assert len({it.origin for it in envelopes}) == 3
    assert (await rig.streams(), copies.pending_msgs) == ([], 0)


async def test_workers_share_the_subject(rig):
    first = await rig.start()
    second = await rig.start()
    assert not first.exclusive

    sent = []

    async def both_have_received():
        sent.extend(bodies := numbered(20, len(sent)))
        await second.send(bodies)
        return len({it.origin.split(":")[1] for it, _ in rig.producer.written}) == 2

    await eventually(both_have_received)
    await until_equal(lambda: sorted(rig.bodies, key=int), sent)


@pytest.mark.parametrize(("limit", "value"), [("MAX_WAITING", 100), ("MAX_WAITING_BYTES", 100_700)])
async def test_a_flood_while_kafka_is_away_is_bounded_and_counted(
    rig, monkeypatch, caplog, limit, value
):
    """nats-io/nats.py#242 and #298: a slow consumer drops messages by the thousand."""
    monkeypatch.setattr(core, limit, value)
    bridge = await rig.start(kafka_up=False)
    await bridge.send([b"first"])
    await eventually(lambda: rig.producer.offered)
    await bridge.send(flood := [body.ljust(1000) for body in numbered(3000)])
    await until_equal(lambda: rig.metric("bridge_dropped_total"), 2900)

    rig.producer.gate.set()
    await rig.stop()
    assert rig.bodies == [b"first", *flood[:100]]
    assert [record.args[1] for record in caplog.records if "dropped" in record.msg] == [1, 2899]


async def test_what_a_cancelled_bridge_held_counts_as_dropped(rig):
    bridge = await rig.start(kafka_up=False)
    await bridge.send([b"1"])
    await eventually(lambda: rig.producer.offered)
    await cancel(rig.task)
    assert (rig.metric("bridge_dropped_total"), rig.metric("bridge_up")) == (1, 0)


async def test_it_subscribes_again_after_a_lost_connection(rig):
    with Proxy(rig.url) as proxy:
        rig.site.configure({"nats.url": proxy.url})
        bridge = await rig.start()
        proxy.refuse()
        await until_equal(lambda: rig.metric("bridge_up"), 0)
        assert "cannot connect" in await trouble(bridge)

        proxy.heal()
        await until_equal(lambda: rig.metric("bridge_up"), 1)
        await bridge.send([b"1"])
        await rig.bridged([b"1"])


async def test_a_denied_subscription_is_reported(rig):
    rig.log_in("deaf")
    assert "may not subscribe" in await details(rig.bridge(), "wrong")
    assert await trouble(await rig.start()) == "this user may not subscribe to feed.in"
