"""Streams and consumers: creating the missing, and judging those that exist."""

import asyncio

import pytest

from streamapp import SetupError
from streamapp.connections.nats import link
from streamapp.connections.nats.subjects import overlap
from tests.nats.rig import details, provision, trouble

SECOND = 10**9
DLQ = {"dlq.enabled": True, "dlq.subject": "feed.dlq"}


async def test_workers_that_start_together_create_everything_once_and_draw_no_warning(rig):
    rig.site.configure(DLQ)
    workers = [(rig.bridge(stream=None, consumer=None), rig.output()) for _ in range(4)]
    assert {it.state for each in workers[0] for it in await each.survey()} == {"missing"}
    assert await rig.streams() == []

    await asyncio.gather(*(provision(*worker) for worker in workers))

    assert await rig.streams() == ["FEED_DLQ", "FEED_OUT", rig.name.upper()]
    assert {it.state for each in workers[0] for it in await each.survey()} == {"ok"}
    config = (await rig.consumer(rig.name.upper(), f"{rig.name}-{rig.name}"))["config"]
    assert (config["ack_policy"], config["ack_wait"]) == ("explicit", 10 * SECOND)
    assert (config["max_deliver"], config.get("backoff")) == (-1, None)


async def test_new_streams_get_the_configured_limits(rig):
    limits = {"max_msgs": 7, "max_bytes": 4096, "discard": "new", "storage": "memory"}
    rig.site.configure(DLQ | {"nats.stream_limits": limits | {"max_age": "1h"}})
    await provision(rig.bridge(), rig.output())
    for stream in ("IN", "FEED_OUT", "FEED_DLQ"):
        config = (await rig.api(f"STREAM.INFO.{stream}"))["config"]
        assert (limits | {"max_age": 3600 * SECOND}).items() <= config.items()


async def test_one_pipelines_output_can_be_anothers_input(rig):
    await provision(rig.output("feed.in"), bridge := rig.bridge(stream=None))
    assert await rig.streams() == ["FEED_IN"]
    assert await trouble(bridge) == ""


@pytest.mark.parametrize(
    ("rules", "pending"),
    [
        ({"deliver_policy": "new"}, 0),
        ({"deliver_policy": "last"}, 1),
        ({"deliver_policy": "sequence", "start_sequence": 2}, 2),
        ({"deliver_policy": "time", "start_time": "2001-01-01T00:00:00"}, 3),
    ],
)
async def test_a_new_consumer_starts_where_the_settings_say(rig, rules, pending):
    await rig.add_stream()
    await rig.publish([b"1", b"2", b"3"])
    rig.site.configure({"nats.consumer_rules": rules})
    await provision(rig.bridge())
    assert (await rig.consumer())["num_pending"] == pending


async def test_go_caatsms_layout_is_left_alone_and_continued(rig):
    limits = {"max_msgs": 100_000, "max_bytes": 2**26, "max_age": 86400 * SECOND}
    subjects = ["feed.in", "feed.out", "feed.dlq"]
    await rig.add_stream("TELEGRAM", subjects, retention="workqueue", **limits)
    await rig.add_consumer("TELEGRAM", max_deliver=5, max_ack_pending=1024)
    await rig.publish([b"done before", b"left over"])
    [taken] = await (await rig.js.pull_subscribe_bind("bridge", "TELEGRAM")).fetch(1)
    await taken.ack_sync()
    before = (await rig.consumer("TELEGRAM"))["config"]
    rig.site.configure(DLQ)
    output = rig.output(stream="TELEGRAM_OUT")
    bridge = rig.bridge(output, stream=None)

    await provision(bridge, output)
    await rig.start(bridge)
    assert await output.publish([(b"json", {})]) == [None]

    await rig.bridged([b"left over"])
    assert await rig.streams() == ["TELEGRAM"]
    assert (await rig.consumer("TELEGRAM"))["config"] == before
    warnings = await details(bridge, "warning")
    assert "`nats stream edit TELEGRAM --discard=new --max-age=604800s`" in warnings
    assert "`nats consumer edit TELEGRAM bridge --max-deliver=-1`" in warnings


@pytest.mark.parametrize("mode", ["jetstream", "core"])
@pytest.mark.parametrize(("subject", "output"), [("feed.>", "feed.out"), ("*.dlq", "feed.dlq")])
async def test_a_subject_that_matches_the_pipelines_output_is_refused(rig, mode, subject, output):
    rig.site.configure(DLQ | {"nats.mode": mode})
    findings = await rig.bridge(rig.output(), subject=subject).survey()
    assert {it.state for it in findings} == {"wrong"}
    assert f"it matches {output}" in findings[0].detail


@pytest.mark.parametrize(
    ("config", "state", "text"),
    [
        ({"filter_subject": ""}, "wrong", "would consume its own output on feed.out"),
        ({"filter_subject": "feed.other"}, "wrong", "misses feed.in"),
        ({"deliver_subject": "pushed"}, "wrong", "push consumer"),
        ({"ack_policy": "all"}, "wrong", "ack policy is all"),
        ({"headers_only": True}, "wrong", "without bodies"),
        ({"inactive_threshold": 60 * SECOND}, "warning", "deletes it after 60s"),
    ],
)
async def test_an_unsuitable_consumer_is_explained(rig, config, state, text):
    await rig.add_stream(subjects=["feed.>"])
    await rig.add_consumer(**config)
    assert text in await details(rig.bridge(rig.output()), state)


async def test_a_consumer_with_priority_groups_is_refused(rig):
    rig.needs_server(2, 11)
    await rig.add_stream()
    await rig.add_consumer(priority_groups=["jobs"], priority_policy="overflow")
    assert "priority groups" in await details(rig.bridge(), "wrong")


async def test_a_consumer_without_a_filter_is_fine_on_a_stream_of_its_own(rig):
    await rig.add_stream()
    await rig.add_consumer(filter_subject="")
    assert {it.state for it in await rig.bridge(rig.output()).survey()} == {"ok"}


async def test_a_stream_that_does_not_fit_is_explained(rig):
    await rig.add_stream("IN", ["other"])
    assert "`nats stream edit IN --subjects=other,feed.in`" in await details(rig.bridge(), "wrong")

    await rig.add_stream("A", ["feed.in"], max_msgs_per_subject=1, storage="memory")
    assert "is held by A" in await details(rig.bridge(), "wrong")
    warning = await details(rig.bridge(stream="A"), "warning")
    assert "max_msgs_per_subject = 1, and lives in memory" in warning

    await rig.add_stream("B", ["feed.out"], no_ack=True)
    assert "spans A, B" in await details(rig.bridge(subject="feed.*", stream=None), "wrong")
    assert "confirms nothing" in await details(rig.output(), "wrong")


async def test_without_permission_the_error_says_what_to_provision(rig, monkeypatch):
    monkeypatch.setattr(link, "TIMEOUT", 3600)
    rig.log_in("looker")
    with pytest.raises(SetupError, match=r"may not .* `nats stream add IN --subjects=feed\.in "):
        await provision(rig.bridge())
    with pytest.raises(SetupError, match=r"`nats stream add FEED_OUT --subjects=feed\.out "):
        await provision(rig.output())
    await rig.add_stream()
    with pytest.raises(SetupError, match=r"`nats consumer add IN bridge --pull --filter=feed\.in "):
        await provision(rig.bridge())


async def test_the_servers_own_refusal_is_passed_on(rig):
    rig.site.configure({"nats.stream_limits.replicas": 3})
    with pytest.raises(SetupError, match="replicas > 1 not supported"):
        await provision(rig.bridge())


async def test_a_user_who_may_not_pull_or_acknowledge_is_refused(rig):
    await provision(rig.bridge())
    rig.log_in("idler")
    lacking = "$JS.API.CONSUMER.MSG.NEXT.IN.bridge or $JS.ACK.IN.bridge.>"
    assert lacking in await details(rig.bridge(), "wrong")


@pytest.mark.parametrize("user", ["looker", "blind"])
async def test_a_least_privilege_user_runs_on_what_exists(rig, user):
    await provision(rig.bridge())
    await rig.publish([b"1"])
    rig.log_in(user)
    await provision(bridge := rig.bridge())
    await rig.start(bridge)

    await rig.bridged([b"1"])
    await rig.settled()
    assert await trouble(bridge) == ""


async def test_a_user_who_may_not_list_streams_must_name_one(rig):
    rig.log_in("blind")
    assert f"set pipelines.{rig.name}.stream" in await details(rig.bridge(stream=None), "wrong")


@pytest.mark.parametrize("option", [{"subject": "a b"}, {"stream": "A.B"}, {"consumer": "a/b"}])
async def test_a_name_that_nats_would_refuse_names_its_setting(rig, option):
    with pytest.raises(SetupError, match=f"pipelines.{rig.name}.{next(iter(option))} is "):
        rig.bridge(**option)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("a.b", "a.b", True),
        ("a.*", "*.b", True),
        ("a.>", "a.b.c", True),
        ("a.>", "a", False),
        ("a.*", "a.b.c", False),
        ("a.b*", "a.bc", False),
    ],
)
def test_subjects_overlap_as_nats_matches_them(one, other, expected):
    assert overlap(one, other) == overlap(other, one) == expected
