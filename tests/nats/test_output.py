"""The Nats dependency: an outcome for each message, and a check that sees every outage."""

import asyncio
import base64
import os
import signal

import pytest

from streamapp import DependencyDown, Nats, PermanentError, SetupError
from streamapp.connections.nats import link
from streamapp.errors import Unavailable
from tests.nats.rig import details, numbered, provision, trouble
from tests.support.proxy import Proxy
from tests.support.waiting import eventually, until_equal

MAX_PAYLOAD = 8 * 2**20


def plain(*bodies):
    return [(body, {}) for body in bodies]


def kinds(outcomes):
    """The class by which the engine would treat each outcome."""
    known = (DependencyDown, PermanentError)
    return [it and next(kind for kind in known if isinstance(it, kind)) for it in outcomes]


async def test_messages_are_stored_in_order_and_once_for_each_id(rig):
    await provision(output := rig.output())
    messages = [(body, {"Nats-Msg-Id": body.decode()}) for body in numbered(4500)]

    assert await output.publish(messages) == [None] * 4500
    assert await output.publish(messages[:10]) == [None] * 10
    assert await output.publish([]) == []

    info = await rig.api("STREAM.INFO.FEED_OUT")
    assert info["state"]["messages"] == 4500
    for number in (0, 1999, 2000, 4499):
        assert (await rig.js.get_msg("FEED_OUT", number + 1)).data == b"%d" % number


@pytest.mark.parametrize(
    ("settings", "seconds"),
    [
        ({}, 600),
        ({"nats.consumer_rules.backoff": ["10m"]}, 2 * 4 * 600),
        ({"nats.stream_limits.max_age": "1m"}, 60),
    ],
)
async def test_a_new_stream_remembers_ids_for_longer_than_the_retries(rig, settings, seconds):
    rig.site.configure(settings)
    await provision(rig.output(stream="OUT"))
    assert (await rig.api("STREAM.INFO.OUT"))["config"]["duplicate_window"] == seconds * 10**9


async def test_each_error_goes_to_its_own_message(rig):
    await rig.add_stream("OUT", ["feed.out"], max_msg_size=100, max_msgs=3, discard="new")
    outcomes = await rig.output().publish(
        [
            (b"first", {}),
            (b"x" * 101, {}),
            (b"", {"bad name": "x"}),
            (b"x" * MAX_PAYLOAD, {"only": "the header is too much"}),
            (b"", {"Status": "503"}),
            (b"third", {}),
            (b"no room", {}),
        ]
    )

    assert kinds(outcomes) == [None, *[PermanentError] * 3, None, None, DependencyDown]
    assert (outcomes[1].kind, outcomes[3].kind) == ("oversized", "oversized")
    assert "max_payload" in str(outcomes[3])
    assert [it.data or b"" for it in await rig.stored("OUT")] == [b"first", b"", b"third"]


async def test_send_takes_any_body_and_raises(rig):
    output = rig.output()
    with pytest.raises(Unavailable):
        await output.send(b"too early")
    await provision(output)
    for body in (b"\xff", bytearray(b"raw"), "é", {"id": 1}):
        await output.send(body, key="ignored", headers={"A": "b"})
    with pytest.raises(PermanentError, match="expected stream"):
        await output.send(b"", headers={"Nats-Expected-Stream": "OTHER"})
    with pytest.raises(PermanentError, match="rollup"):
        await output.send(b"", headers={"Nats-Rollup": "all"})

    stored = await rig.stored("FEED_OUT")
    assert [message.data for message in stored] == [b"\xff", b"raw", "é".encode(), b'{"id":1}']
    assert stored[0].headers == {"A": "b"}
    assert await trouble(output) == ""


async def test_a_message_above_the_streams_max_bytes_is_at_fault(rig):
    await rig.add_stream("OUT", ["feed.out"], discard="new", max_bytes=1000)
    output = rig.output()
    for kind in (Unavailable, PermanentError):  # The first check shows it the limit.
        with pytest.raises(kind):
            await output.send(b"x" * 2000, headers={"Nats-Msg-Id": "1"})
        assert await trouble(output) == ""


@pytest.mark.parametrize("change", ["sealed", "no_ack"])
async def test_the_check_sees_a_stream_that_was_changed_to_confirm_nothing(rig, change):
    await provision(output := rig.output())
    config = (await rig.api("STREAM.INFO.FEED_OUT"))["config"]
    await rig.api("STREAM.UPDATE.FEED_OUT", config | {change: True})
    assert change in await trouble(output)


async def test_the_check_fails_while_publishes_hang(rig, monkeypatch):
    monkeypatch.setattr(link, "TIMEOUT", 1)
    await rig.admin.subscribe("feed.out")  # It keeps the server from saying that nobody answers.
    await rig.streams()
    rig.log_in("blind")
    output = rig.output()
    with pytest.raises(DependencyDown):
        await output.send(b"1", headers={"Nats-Msg-Id": "1"})
    assert "no answer on feed.out" in await trouble(output)


async def test_a_stream_that_takes_only_counters_is_an_outage(rig):
    rig.needs_server(2, 12)
    await rig.add_stream("OUT", ["feed.out"], allow_msg_counter=True)
    with pytest.raises(Unavailable):
        await (output := rig.output()).send(b"1")
    assert "counter" in await trouble(output)


async def test_header_values_stay_text(rig):
    await provision(output := rig.output())
    headers = {"Lines": "a\r\nOther: b\r\n\r\nc", "Odd": "é\udc80\x00!"}

    assert await output.publish([(b"one", headers), (b"two", {})]) == [None, None]

    block = base64.b64decode(
        (await rig.api("STREAM.MSG.GET.FEED_OUT", {"seq": 1}))["message"]["hdrs"]
    )
    assert block.decode() == "NATS/1.0\r\nLines: a  Other: b    c\r\nOdd: é\\udc80\x00!\r\n\r\n"
    assert [it.data for it in await rig.stored("FEED_OUT")] == [b"one", b"two"]


async def test_a_missing_stream_is_an_outage_until_it_is_created(rig):
    output = rig.output()
    assert kinds(await output.publish(plain(b"1", b"2"))) == [DependencyDown] * 2
    assert await trouble(output) == "no stream holds feed.out"

    await provision(output)
    assert await trouble(output) == ""
    assert await output.publish(plain(b"1")) == [None]


async def test_a_subscribers_answer_is_no_confirmation(rig):
    async def answer(message):
        await message.respond(b'{"thanks": true}')

    await rig.admin.subscribe("feed.out", cb=answer)
    await rig.streams()
    assert kinds(await rig.output().publish(plain(b"1"))) == [DependencyDown]


@pytest.mark.parametrize("limit", [{"max_msgs": 1}, {"max_bytes": 1500}])
async def test_the_check_fails_while_the_stream_is_full(rig, limit):
    await rig.add_stream("OUT", ["feed.out"], discard="new", **limit)
    output = rig.output()
    assert kinds(await output.publish(plain(b"x" * 1000, b"y" * 1000))) == [None, DependencyDown]
    assert "OUT is full" in await trouble(output)

    await rig.js.purge_stream("OUT")
    assert await trouble(output) == ""


async def test_a_user_who_may_only_publish_runs_and_still_sees_an_outage(rig):
    await rig.add_stream("OUT", ["feed.out"], discard="new", max_msgs=1)
    rig.log_in("blind")
    output = rig.output()
    assert [it.state for it in await output.survey()] == ["ok"]
    assert await trouble(output) == ""

    messages = [(body, {"Nats-Msg-Id": body.decode()}) for body in numbered(2)]
    assert kinds(await output.publish(messages)) == [None, DependencyDown]
    assert "maximum messages" in await trouble(output)

    await rig.js.delete_stream("OUT")
    assert "no stream" in await trouble(output)

    await rig.add_stream("OUT", ["feed.out"])
    assert await trouble(output) == ""
    assert await output.publish(messages[1:]) == [None]
    assert [it.data for it in await rig.stored("OUT")] == [b"1"]


@pytest.mark.parametrize("mode", ["jetstream", "core"])
async def test_a_denied_publish_is_an_outage_without_waiting_for_a_timeout(rig, mode, monkeypatch):
    monkeypatch.setattr(link, "TIMEOUT", 3600)
    await rig.add_stream("OUT", ["Feed.Out"])
    rig.site.configure({"nats.mode": mode})
    rig.log_in("looker")
    output = rig.output("Feed.Out")

    outcomes = await output.publish(plain(b"1", b"2"))

    assert [isinstance(outcome, Unavailable) for outcome in outcomes] == [True] * 2
    assert "may not publish to Feed.Out" in await trouble(output)


async def test_a_user_without_an_inbox_is_told_so_and_loses_no_message(rig):
    rig.log_in("deaf")
    output = rig.output()
    assert kinds(await output.publish(plain(b"1"))) == [DependencyDown]
    with pytest.raises(SetupError, match=r"may not subscribe to _INBOX\.>"):
        await output.survey()


async def test_core_mode_publishes_without_a_stream(rig):
    rig.site.configure({"nats.mode": "core"})
    subscription = await rig.admin.subscribe("feed.out")
    await rig.streams()
    await provision(output := rig.output())

    assert await output.publish([(b"1", {"A": "b"})]) == [None]

    message = await subscription.next_msg(10)
    assert (message.data, message.headers, message.reply) == (b"1", {"A": "b"}, "")
    assert await rig.streams() == []


async def test_nothing_is_buffered_through_a_disconnect(rig):
    with Proxy(rig.url) as proxy:
        rig.site.configure({"nats.url": proxy.url})
        await provision(output := rig.output())
        proxy.refuse()
        assert kinds(await output.publish(plain(b"lost"))) == [DependencyDown]
        assert f"cannot connect to {proxy.url}" in await trouble(output)

        proxy.heal()
        assert await output.publish(plain(b"kept")) == [None]
    assert [it.data for it in await rig.stored("FEED_OUT")] == [b"kept"]


@pytest.mark.parametrize("mode", ["jetstream", "core"])
async def test_a_black_hole_fails_the_check_and_is_left_behind(rig, mode, monkeypatch):
    monkeypatch.setattr(link, "_PING_INTERVAL", 0.3)
    with Proxy(rig.url) as proxy:
        rig.site.configure({"nats.url": proxy.url, "nats.mode": mode})
        await provision(output := rig.output())
        proxy.swallow()
        outcomes, reason = await asyncio.gather(output.publish(plain(b"1")), trouble(output))
        assert kinds(outcomes) == [DependencyDown]
        assert "stale connection" in reason

        proxy.heal(reset=False)
        await until_equal(lambda: trouble(output), "")


async def test_a_frozen_server_delays_neither_cancelling_nor_closing(rig, own_stack):
    own_stack.up(["nats"])
    rig.site.configure({"nats.url": own_stack.nats_url})
    await provision(output := rig.output())
    os.kill(own_stack.pid("nats"), signal.SIGSTOP)
    try:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.2):
                await output.publish(plain(b"x" * (MAX_PAYLOAD - 1)))
        await output.close()
    finally:
        own_stack.kill("nats")


async def test_any_server_of_a_list_will_do_and_passwords_may_be_percent_encoded(rig):
    with Proxy(rig.url) as dead:
        dead.refuse()
        rig.site.configure(
            {"nats.url": f"{dead.url}, {rig.url.replace('//', '//blind:s%65cret@')}"}
        )
        assert "may not publish" in await details(rig.output(), "ok")


async def test_a_wrong_password_is_an_outage_that_keeps_the_secret(rig):
    rig.site.configure({"nats.url": rig.url.replace("//", "//admin:wrong@")})
    assert f"cannot connect to {rig.url}: the login was refused" in await trouble(rig.output())


async def test_a_server_without_jetstream_is_named_as_such(rig, own_stack):
    own_stack.configure("nats", "jetstream: false")
    own_stack.up(["nats"])
    rig.site.configure({"nats.url": own_stack.nats_url})
    assert "JetStream" in await eventually(lambda: trouble(rig.output()))


async def test_a_file_without_credentials_is_refused(rig):
    rig.site.configure({"nats.auth.credentials_file": str(rig.site.config)})
    with pytest.raises(SetupError, match=r"not a \.creds file"):
        rig.output()


@pytest.mark.parametrize("subject", ["", "a b", "a..b", "a.", "a\r\nb", "a.*", "a.>"])
def test_a_subject_that_cannot_be_published_to_is_refused(subject):
    with pytest.raises(SetupError, match="the subject to publish to"):
        Nats(subject)
