"""The JetStream bridge: nothing is acknowledged before Kafka has it, and nothing stalls it."""

import asyncio
import itertools
import logging
import re
from datetime import datetime
from types import SimpleNamespace

import pytest

from streamapp import PermanentError, SetupError
from streamapp.bridges.nats import base, buffer, copies, pulling
from streamapp.bridges.nats.deliveries import envelope_of
from tests.nats.rig import Rig, cancel, details, numbered, provision, trouble
from tests.support.proxy import Proxy
from tests.support.waiting import eventually, until_equal

SECOND = 10**9
DLQ = {"dlq.enabled": True, "dlq.subject": "feed.dlq"}


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(pulling, "EXPIRY", 0.1)
    monkeypatch.setattr(base, "FIRST_DELAY", 0.1)


async def overhear(rig, subject):
    heard = []

    async def note(message):
        heard.append(message)

    await rig.admin.subscribe(subject, cb=note)
    await rig.streams()
    return heard


async def test_a_message_keeps_its_body_headers_and_place_in_the_stream(rig):
    await rig.start()
    await rig.js.publish("feed.in", b"\xff\x00one", headers={"Nats-Msg-Id": "id-1", "A": "b: c"})
    await rig.js.publish("feed.in", b"two")
    await rig.bridged([b"\xff\x00one", b"two"])

    first, second = await rig.envelopes()
    stamp = (await rig.api("STREAM.MSG.GET.IN", {"seq": 1}))["message"]["time"]
    stored = datetime.fromisoformat(stamp).timestamp()
    assert first.origin.startswith(f"js:IN:1:{int(stored)}")
    assert first.received == pytest.approx(stored, abs=1e-5)
    assert (first.subject, first.stream, first.consumer) == ("feed.in", "IN", "bridge")
    assert first.headers == {"Nats-Msg-Id": "id-1", "A": "b: c"}
    assert (first.transport_id, second.transport_id, second.sequence) == ("id-1", "js-2", 2)


@pytest.mark.parametrize("form", ["{}", "_.HASH.{}", "hub.HASH.{}.random"])
def test_every_form_of_reply_subject_gives_the_same_origin(form):
    reply = "$JS.ACK." + form.format("IN.bridge.3.41.57.1700000000123456789.9")
    assert envelope_of(b"feed.in", reply, b"").origin == "js:IN:41:1700000000123456789"


async def test_odd_headers_subjects_and_bodies_pass_like_any_other(rig):
    bridge = await rig.start(rig.bridge(subject="feed.*"))
    cases = [
        (b"NATS/1.0\r\nStatus: 404\r\n\r\n", {"Status": "404"}),
        (b"NATS/1.0 409 Consumer Deleted\r\n\r\n", {}),
        (b"NATS/1.0 \xff\xfe\xfd\r\nA\xff: \xfe\r\n\r\n", {"A\\xff": "\\xfe"}),
        (b"NATS/1.0\r\nbare\r\nA: 1\r\nA:2\r\n\r\n", {"bare": "", "A": "1, 2"}),
        (b"x", {}),
        (b"NATS/1.0\r\nA: " + b"\x01" * 60_000 + b"\r\n\r\n", {"streamapp-headers-dropped": "1"}),
    ]
    for block, _ in cases:
        await rig.publish_raw(b"feed.\xff\f", block, b"")
    await rig.publish([b"last"])

    await rig.bridged([b""] * len(cases) + [b"last"])
    *odd, _ = await rig.envelopes()
    assert [it.headers for it in odd] == [headers for _, headers in cases]
    assert {it.subject for it in odd} == {"feed.\\xff\f"}
    await rig.settled()
    assert (rig.metric("bridge_errors_total"), await trouble(bridge)) == (0, "")


async def test_a_delete_marker_is_acknowledged_and_not_passed_on(rig):
    rig.needs_server(2, 11)
    await rig.add_stream(max_age=SECOND, subject_delete_marker_ttl=60 * SECOND)
    await rig.start()
    await rig.publish([b"1"])

    async def acknowledged():
        return (await rig.consumer())["ack_floor"]["stream_seq"]

    await until_equal(acknowledged, 2)
    assert rig.bodies == [b"1"]


async def test_a_backlog_goes_in_order_and_in_big_batches(rig, monkeypatch):
    monkeypatch.setattr(pulling, "_LULL", 3)  # or a server that is paused gets a second pull
    await provision(rig.bridge())
    await rig.publish(bodies := numbered(12_000))
    await rig.start()
    await rig.bridged(bodies)
    await rig.settled()
    assert 500 < max(rig.producer.offered) < 1.5 * pulling.BATCH


async def test_an_idle_stream_is_no_error(rig):
    """nats-io/nats.py#709 and #418: an empty fetch may time out or return nothing."""
    bridge = await rig.start()
    pulls = await overhear(rig, "$JS.API.CONSUMER.MSG.NEXT.>")
    await eventually(lambda: len(pulls) > 8)
    await rig.publish([b"1"])
    await rig.bridged([b"1"])
    assert (rig.metric("bridge_errors_total"), await trouble(bridge)) == (0, "")


async def test_a_kafka_outage_spends_no_deliveries(rig):
    """nats-io/nats-server#5564: after max_deliver, a message is stranded in the stream."""
    await rig.add_stream()
    await rig.add_consumer(max_deliver=3, ack_wait=3 * SECOND)
    await rig.publish(bodies := numbered(20))
    answers = await overhear(rig, "$JS.ACK.>")
    bridge = await rig.start(kafka_up=False)
    assert "max_deliver = 3" in await details(bridge, "warning")

    await eventually(lambda: len(answers) > 20 * 4 * 3 + 20)  # four reminders in each ack wait
    assert {answer.data for answer in answers} == {b"+WPI"}
    await until_equal(lambda: rig.metric("source_ack_pending_messages"), 20)
    rig.producer.gate.set()

    await rig.bridged(bodies)
    await rig.settled()
    assert (await rig.consumer())["delivered"]["consumer_seq"] == 20


async def test_a_backoff_is_reported_and_honoured_as_the_ack_wait(rig):
    """nats-io/nats-server#5861 and #5856: backoff silently replaces ack_wait."""
    await rig.add_stream()
    await rig.add_consumer(max_deliver=5, ack_wait=30 * SECOND, backoff=[SECOND, 2 * SECOND])
    answers = await overhear(rig, "$JS.ACK.>")
    bridge = await rig.start(kafka_up=False)
    assert "effective ack wait is 1s" in await details(bridge, "warning")

    await rig.publish([b"1"])
    await eventually(lambda: len(answers) > 8)
    rig.producer.gate.set()

    await rig.settled()
    assert rig.bodies == [b"1"]


async def test_large_messages_wait_in_the_stream_while_kafka_is_away(rig):
    """nats-io/nats.py#242 and #298: large payloads make even a pull subscription drop messages."""
    await provision(rig.bridge())
    await rig.publish(bodies := [body.ljust(850_000) for body in numbered(30)])
    await rig.start(kafka_up=False)

    await eventually(lambda: rig.metric("source_ack_pending_messages"))
    held = rig.metric("source_ack_pending_messages")
    assert held * 850_000 < 4 * pulling.BATCH_BYTES
    assert rig.metric("source_pending_messages") == 30 - held
    rig.producer.gate.set()

    await eventually(lambda: len(rig.bodies) >= 30)
    assert [body.strip() for body in rig.bodies] == [body.strip() for body in bodies]
    await rig.stop()
    assert rig.metric("source_pending_messages") == rig.metric("source_ack_pending_messages") == 0


async def test_a_message_above_the_byte_bound_flows(rig):
    await provision(rig.bridge())
    await rig.publish([b"1", b"x" * (pulling.BATCH_BYTES + 1), b"3"])
    await rig.start()
    await rig.settled()
    sizes = [it.overflow and it.overflow.size for it in await rig.envelopes()]
    assert sizes == [None, pulling.BATCH_BYTES + 1, None]


@pytest.mark.parametrize(
    ("gap", "count", "size", "pause"),
    [
        pytest.param(0.1, 1, 100, 0, id="trickle"),
        pytest.param(0.001, 1, 100, buffer.LINGER, id="steady, one by one"),
        pytest.param(0.05, 50, 5000, buffer.LINGER, id="steady, gathered"),
        pytest.param(0.05, buffer.PLENTY, 5000, 0, id="backlog"),
        pytest.param(0.05, 5, buffer.PLENTY_BYTES, 0, id="large"),
    ],
)
def test_only_a_steady_stream_is_left_to_gather(monkeypatch, gap, count, size, pause):
    clock = itertools.count(step=gap)
    monkeypatch.setattr(buffer, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    pace = buffer.Pace()
    pauses = [pace.pause_after(count, size) for _ in range(20)]
    assert set(pauses[buffer.BRISK :]) == {pause}


@pytest.mark.parametrize(
    ("count", "size", "last"),
    [(buffer.PLENTY, 1, False), (1, buffer.PLENTY_BYTES, False), (1, 1, True)],
)
async def test_no_pause_follows_many_messages_many_bytes_or_the_end(monkeypatch, count, size, last):
    monkeypatch.setattr(buffer, "LINGER", 3600)
    held, written = buffer.WriteBuffer(buffer.Pace()), []

    class InputProducer:
        async def write(self, batch):
            written.append(len(batch))
            if len(written) == 1:
                held.add(None, 1)
            if last or len(written) == 2:
                held.finish()

    for _ in range(count):
        held.add(None, size)
    await asyncio.wait_for(held.write_to(InputProducer()), 20)
    assert written == [count, 1]


async def test_nothing_gathers_behind_a_consumer_that_allows_few_pending(rig, monkeypatch):
    monkeypatch.setattr(buffer, "LINGER", 3600)
    await rig.add_stream()
    await rig.add_consumer(max_ack_pending=3)
    await rig.publish(bodies := numbered(20))
    await rig.start()
    await rig.bridged(bodies)


@pytest.mark.parametrize(
    "limit",
    [
        {"max_ack_pending": 3},
        {"max_batch": 3},
        {"max_expires": SECOND // 50},
        {"max_bytes": 500},
        {"max_waiting": 1},
    ],
)
async def test_an_existing_consumers_limits_are_kept_to(rig, limit):
    await rig.add_stream()
    await rig.add_consumer(**limit)
    await rig.publish(bodies := [*numbered(10), b"x" * 600, *numbered(10)])
    await rig.start()
    await rig.bridged(bodies)
    await rig.settled()
    assert rig.metric("bridge_errors_total") == 0


async def test_stopping_leaves_nothing_delivered_but_unwritten_and_it_can_run_again(
    rig, monkeypatch
):
    monkeypatch.setattr(pulling, "_LULL", 3)
    await provision(bridge := rig.bridge())
    await rig.publish(bodies := numbered(8000))
    await rig.start(bridge, kafka_up=False)
    rig.producer.gate.set()
    await rig.stop()

    assert 0 < len(rig.bodies) == (await rig.consumer())["delivered"]["stream_seq"] < 8000
    assert rig.metric("bridge_up") == 0
    await rig.start(bridge)
    await rig.bridged(bodies)
    await rig.settled()


async def test_what_a_cancelled_bridge_held_comes_again_with_the_same_origin(rig):
    rig.site.configure({"nats.consumer_rules.ack_wait": "3s"})
    bridge = await rig.start(kafka_up=False)
    answers = await overhear(rig, "$JS.ACK.>")
    await rig.publish([b"1"])
    await eventually(lambda: answers)
    await cancel(rig.task)

    rig.producer.gate.set()
    await rig.start(bridge)
    await rig.bridged([b"1"])
    assert rig.producer.written[0][0].origin == envelope_of(b"", answers[0].subject, b"").origin


@pytest.mark.parametrize("case", ["during a pull", "between pulls", "in silence"])
async def test_a_deleted_consumer_is_created_again(rig, case, monkeypatch):
    """nats-io/nats-server#4061: pulling from a deleted consumer looks like an idle stream."""
    monkeypatch.setattr(pulling, "BATCH", 2)
    monkeypatch.setattr(pulling, "_GRACE", 0.3)
    await rig.start(kafka_up=case == "during a pull")
    if case == "in silence":
        await overhear(rig, "$JS.API.CONSUMER.MSG.NEXT.>")  # a listener suppresses the 503
    await rig.publish(numbered(6))
    await eventually(lambda: rig.producer.offered)
    if case != "during a pull":
        await eventually(lambda: _no_pull_is_open(rig))
    await rig.js.delete_consumer("IN", "bridge")
    rig.producer.gate.set()

    await eventually(lambda: rig.metric("bridge_errors_total"))
    await rig.publish([b"after"])
    await eventually(lambda: b"after" in rig.bodies)
    await rig.settled()
    assert len({envelope.origin for envelope, _ in rig.producer.written}) == 7


async def _no_pull_is_open(rig):
    return (await rig.consumer())["num_waiting"] == 0


async def test_the_check_sees_a_missing_consumer_without_running(rig):
    await provision(bridge := rig.bridge())
    assert await trouble(bridge) == ""
    await rig.js.delete_consumer("IN", "bridge")
    assert "is missing" in await trouble(bridge)


async def test_a_late_acknowledgement_does_not_reach_a_recreated_work_queue(rig):
    await rig.add_stream(retention="workqueue")
    await rig.start(kafka_up=False)
    await rig.publish([b"old"])
    await eventually(lambda: rig.metric("source_ack_pending_messages"))

    await rig.js.delete_stream("IN")
    await rig.add_stream(retention="workqueue")
    await rig.add_consumer()
    await rig.publish([b"new"])
    rig.producer.gate.set()

    await rig.bridged([b"old", b"new"])
    assert len({envelope.origin for envelope, _ in rig.producer.written}) == 2


@pytest.mark.parametrize("storage", ["kept", "wiped"])
async def test_consuming_resumes_after_a_server_restart(site, own_stack, storage):
    """nats-io/nats.py#504: a pull subscription stays silent after the server reboots."""
    own_stack.up(["nats"])
    async with Rig(site, own_stack.nats_url) as rig:
        bridge = await rig.start()
        await rig.publish([b"before"])
        await rig.settled()

        await asyncio.to_thread(own_stack.stop, "nats")
        assert "cannot connect" in await trouble(bridge)
        await until_equal(lambda: rig.metric("bridge_up"), 0)
        if storage == "wiped":
            own_stack.wipe("nats")
        await asyncio.to_thread(own_stack.start, "nats")

        await until_equal(lambda: trouble(bridge), "")
        await rig.publish([b"after"])
        await rig.bridged([b"before", b"after"])


async def test_it_redials_for_ever_and_a_returning_connection_ends_the_back_off(rig, monkeypatch):
    """nats-io/nats.py#504: by default the client gives up after 60 attempts."""
    monkeypatch.setattr(base, "FIRST_DELAY", 3600)
    monkeypatch.setattr(base, "_REDIAL", 0.001)
    with Proxy(rig.url) as proxy:
        rig.site.configure({"nats.url": proxy.url})
        await rig.start()
        proxy.lose_reply(b"CONNECT", times=None)
        proxy.cut()
        await eventually(lambda: proxy.connections > 100)
        await rig.publish([b"1"])
        proxy.heal()
        await rig.bridged([b"1"])


async def test_a_failing_fetch_backs_off_to_a_limit_and_fails_the_check(rig, monkeypatch, caplog):
    monkeypatch.setattr(base, "FIRST_DELAY", 0.01)
    monkeypatch.setattr(base, "LONGEST_DELAY", 0.3)
    await rig.add_stream()
    await rig.add_consumer(max_waiting=1)
    inbox = rig.admin.new_inbox()
    rival = await rig.admin.subscribe(inbox)
    await rig.admin.publish("$JS.API.CONSUMER.MSG.NEXT.IN.bridge", b"1", reply=inbox)
    await rig.streams()
    bridge = await rig.start()

    await eventually(lambda: rig.metric("bridge_errors_total") >= 7)
    delays = [float(it) for it in re.findall(r"try again in ([\d.]+)s", caplog.text)]
    assert delays[:7] == [0.01, 0.02, 0.04, 0.08, 0.16, 0.3, 0.3]
    assert "409 Exceeded MaxWaiting" in await trouble(bridge)

    await rig.publish([b"for the rival"])
    await (await rival.next_msg(10)).ack()
    await until_equal(lambda: trouble(bridge), "")


async def test_send_publishes_or_says_why_not(rig):
    bridge = rig.bridge()
    with pytest.raises(SetupError, match="streamapp provision"):
        await bridge.send([b"1"])
    await provision(bridge)
    with pytest.raises(PermanentError, match="max_payload of 8,388,608"):
        await bridge.send([b"0", b"x" * (8 * 2**20 + 1)])
    with pytest.raises(SetupError, match="wildcard"):
        await rig.bridge(subject="feed.*").send([b"0"])

    await bridge.send([b"1", b"2"])
    assert [it.data for it in await rig.stored("IN")] == [b"1", b"2"]


async def test_dead_letters_are_copied_even_if_their_stream_has_vanished(rig):
    rig.site.configure(DLQ)
    await provision(bridge := rig.bridge())
    await rig.js.delete_stream("FEED_DLQ")
    bridge.copy_dead_letters([b"1"])
    await until_equal(lambda: rig.metric("dead_letter_copies_total"), 1)

    bridge.copy_dead_letters([b"2", b"3"])
    await bridge.close()
    assert [it.data for it in await rig.stored("FEED_DLQ")] == [b"1", b"2", b"3"]


async def test_copies_that_fail_or_do_not_fit_are_counted(rig, monkeypatch, caplog):
    monkeypatch.setattr(copies, "MAX_WAITING", 3)
    rig.site.configure(DLQ)
    rig.log_in("looker")
    with caplog.at_level(logging.WARNING):
        rig.bridge().copy_dead_letters(numbered(5))
        assert rig.metric("dead_letter_copy_failures_total") == 2
        await until_equal(lambda: rig.metric("dead_letter_copy_failures_total"), 5)
    assert "may not publish to feed.dlq" in caplog.text
    assert rig.metric("dead_letter_copies_total") == 0


async def test_closing_gives_up_on_copies_that_nats_does_not_confirm(rig):
    with Proxy(rig.url) as proxy:
        rig.site.configure(DLQ | {"nats.url": proxy.url})
        await provision(bridge := rig.bridge())
        proxy.swallow()
        bridge.copy_dead_letters([b"1"])
        await bridge.close()
    assert rig.metric("dead_letter_copy_failures_total") == 1
