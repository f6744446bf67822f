import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import REGISTRY, Histogram
from prometheus_client.parser import text_string_to_metric_families

from streamapp import DependencyDown, Pipeline, metrics
from streamapp.records import VERSION, Envelope
from streamapp.testing import Harness
from tests.alarms.support import body
from tests.support.site import ROOT
from tests.support.waiting import until_equal
from tests.telegrams.support import arrival

# These describe the worker rather than count its work.
NOT_ZERO = re.compile(
    r"streamapp_(.*_info|ready|partitions|retention_seconds|bridge_(up|active)|dependency_up"
    r"|database_(connections|seconds.*))"
)


async def scrape(worker):
    families = text_string_to_metric_families((await worker.get("/metrics")).text)
    return [it for it in families if it.name.startswith(("streamapp_", "caatsm_"))]


def series(families):
    return {(it.name, *sorted(it.labels.items())) for family in families for it in family.samples}


async def test_series_start_at_zero_match_the_manual_and_count_truly(
    site, telegrams, alarms, fail_once
):
    worker = await site.worker()

    async def indexing():
        name = "streamapp_dead_letters_open"
        return [await worker.metric(name, pipeline=it) for it in ("telegrams", "alarms")]

    await until_equal(indexing, [0, 0])
    before = await scrape(worker)
    ours = [family for family in before if family.name.startswith("streamapp_")]
    samples = [sample for family in ours for sample in family.samples]
    assert [it for it in samples if it.value and not NOT_ZERO.fullmatch(it.name)] == []

    rows = re.findall(
        r"^\| `(streamapp_\w+)` \| (\w+) \|([^|]*)\|",
        (ROOT / "docs/reference/monitoring.md").read_text(),
        re.MULTILINE,
    )
    # The tests of the HTTP source cover its series, which only such a pipeline has.
    rows = [row for row in rows if row[0] != "streamapp_ingress_requests_total"]
    assert {name: (kind, set(re.findall(r"`(\w+)`", labels))) for name, kind, labels in rows} == {
        family.name + "_total" * (family.type == "counter"): (
            family.type,
            family.samples[0].labels.keys() - {"le"},
        )
        for family in ours
        if family.samples
    }

    await fail_once()
    await site.sql("INSERT INTO dashboard_alarm VALUES (7)")
    await telegrams.send(arrival())
    await until_equal(lambda: worker.metric("streamapp_messages_total", outcome="done"), 1)
    await telegrams.send(arrival(), b"noise", *[arrival(f"TMQ010{n}") for n in range(5)])
    await alarms(body(), body(phase="PENDING"), b"{")
    old = Envelope(VERSION, "old", time.time() - 1000).as_headers()
    await site.produce(site.topics("telegrams").input, [arrival("TMQ0200")], headers=old)
    await until_equal(lambda: worker.metric("streamapp_messages_total"), 13)
    await until_equal(indexing, [1, 1])
    for name, labels, expected in [
        ("messages_total", {"outcome": "done"}, 8),
        ("messages_total", {"outcome": "duplicate"}, 1),
        ("messages_total", {"outcome": "filtered"}, 1),
        ("retries_total", {"reason": "error"}, 1),
        ("dead_letters_total", {"kind": "poison"}, 2),
        ("bridged_total", {}, 11),
        ("end_to_end_seconds_count", {}, 8),
        ("end_to_end_seconds_bucket", {"le": "300.0"}, 7),
        ("end_to_end_seconds_bucket", {"le": "1800.0"}, 8),
        ("handler_seconds_count", {"pipeline": "alarms"}, 1),
        ("database_errors_total", {"pipeline": "telegrams"}, 1),
        ("database_connections", {"pipeline": "alarms", "state": "max"}, 30),
        ("database_connections", {"dependency": "dashboard", "state": "in_use"}, 0),
        ("database_connections", {"dependency": "dashboard", "state": "idle"}, 1),
        ("lag_messages", {}, 0),
        ("retries_waiting", {}, 0),
    ]:
        await until_equal(
            lambda name=name, labels=labels: worker.metric(f"streamapp_{name}", **labels), expected
        )
    assert series(await scrape(worker)) == series(before)


async def test_the_sources_backlog_shows_while_kafka_takes_nothing(site, telegrams, alarms):
    site.configure(
        {
            "pipelines.alarms.prefetch": 2,
            "nats.consumer_rules.max_ack_pending": 3,
            "nats.consumer_rules.ack_wait": "1s",
            "pipelines.stall.module": "tests.monitoring.stalled_bridge",
        }
    )
    worker = await site.worker()
    await telegrams.send(*[arrival(f"TMQ000{n}") for n in range(8)])
    await alarms(*[body(n) for n in range(6)])

    async def backlog():
        await worker.get("/readyz")  # a check reads the queue's depth
        return [
            await worker.metric(f"streamapp_source_{name}_messages", pipeline=pipeline)
            for pipeline, name in [
                ("telegrams", "pending"),
                ("telegrams", "ack_pending"),
                ("alarms", "pending"),
            ]
        ]

    await until_equal(backlog, [5, 3, 4])
    assert await worker.metric("streamapp_bridged_total") == 0

    await worker.kill()
    worker = await site.worker()
    await until_equal(lambda: worker.metric("streamapp_source_redelivered_messages"), 3)


async def test_a_dead_letter_that_kafka_refuses_twice_counts_two_failures_and_a_hold():
    pipeline = Pipeline("refused", identity=lambda message: message.json["id"])

    @pipeline.handler
    async def ignore(message):
        pass

    refusals = [DependencyDown("kafka", "too few replicas")] * 2

    async def write(*arguments):
        if refusals:
            raise refusals.pop()

    harness = Harness(pipeline)
    harness._kafka.write = write
    assert await harness.send(b"not JSON") == ["dead"]
    for name, expected in [("dead_letter_write_failures_total", 2), ("holds_total", 1)]:
        assert REGISTRY.get_sample_value(f"streamapp_{name}", {"pipeline": "refused"}) == expected


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.floats(-5, 5000) | st.sampled_from([0.005, 1, 1800]))))
def test_a_light_histogram_counts_as_the_librarys_does(batches):
    ours = metrics.LightHistogram("batched_seconds", "")
    REGISTRY.unregister(ours)
    theirs = Histogram(
        "streamapp_batched_seconds", "", ["pipeline"], registry=None, buckets=metrics._SECONDS
    )
    for batch in [[], *batches]:
        ours.labels("jobs").add_all(batch[1:])
        for value in batch[:1]:
            ours.labels("jobs").add(max(value, 0))
        child = theirs.labels("jobs")
        for value in batch:
            child.observe(max(value, 0))
    (got,), (expected,) = ours.collect(), theirs.collect()
    assert [it[:2] for it in got.samples] == [it[:2] for it in expected.samples]
    assert [it.value for it in got.samples] == pytest.approx([it.value for it in expected.samples])
