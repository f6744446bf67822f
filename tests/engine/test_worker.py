"""A real worker's ordinary life: outcomes, pages, logs, bad input and stopping."""

import base64
import json
import re
import signal
from importlib.metadata import version

import msgspec
import pytest

from streamapp.connections.kafka import Kafka, overflow
from streamapp.records import MAX_BODY, Overflow
from tests.support.waiting import eventually, until_equal

LOG_LINE = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d - streamapp[\w.]* - [A-Z]+ - .+")


def test_the_versions_whose_private_parts_we_use_have_not_moved():
    """To change them, read streamapp/runtime against the new source, and run scripts/chaos."""
    found = {name: version(name) for name in ("faust-streaming", "aiokafka", "mode-streaming")}
    assert found == {"faust-streaming": "0.15.3", "aiokafka": "0.14.0", "mode-streaming": "0.7.1"}


async def test_outcomes_show_in_rows_topics_stats_metrics_and_logs(site, jobs):
    jobs.configure(retry={"backoff": ["300ms", "600ms"], "max_deliver": 3})
    worker = await site.worker()
    assert await worker.metric("streamapp_messages_total", outcome="dead") == 0

    await jobs.send(
        *({"id": f"ok{n}"} for n in range(20)),
        {"id": "ok0"},
        {"id": "skipped", "skip": True},
        {"id": "flaky", "fail": 2},
        {"id": "doomed", "fail": 9},
        {"id": "forged\n2026-01-01 - \x1b[31m", "permanent": "no such customer"},
    )
    await until_equal(lambda: worker.metric("streamapp_messages_total", outcome="dead"), 2)
    await until_equal(lambda: site.count("effects"), 21)

    assert await jobs.attempts("flaky") == await jobs.attempts("doomed") == [1, 2, 3]
    first, second = await jobs.gaps("flaky")
    assert first >= 0.3 and second >= 0.6
    assert sorted((it["kind"], it["deliveries"]) for it in await jobs.dead_letters()) == [
        ("exhausted", 3),
        ("permanent", 1),
    ]
    for outcome, count in {"done": 21, "duplicate": 1, "filtered": 1, "retry": 4}.items():
        await until_equal(
            lambda o=outcome: worker.metric("streamapp_messages_total", outcome=o), count
        )

    async def stats():
        page = (await worker.get("/")).json()["Sensor0"]
        return page["messages_received_total"], page["events_total"], page["messages_active"]

    await until_equal(stats, (29, 29, 0))
    for hidden in ("/table/", "/router/"):
        assert await worker.status(hidden) == 404
    assert (await worker.get("/assignment/")).json()["actives"][jobs.topics.input] == [0, 1]
    health = (await worker.get("/healthz")).json()
    assert health["dependencies"]["postgres"]["status"] == health["status"] == "ok"

    assert await worker.stop() == 0
    assert [line for line in worker.log.splitlines() if not LOG_LINE.fullmatch(line)] == []
    assert "INFO - Skipped duplicate job ok0" in worker.log
    assert "WARNING - Error processing job flaky (retry 1): job flaky failed" in worker.log
    assert "WARNING - Scheduling retry 2 for job flaky in 0.6s" in worker.log
    assert "ERROR - Max retries (2) exceeded for job doomed" in worker.log
    assert "skipped" not in worker.log and "\x1b" not in worker.log
    status = await jobs.status()
    assert (status["received"], status["lag"], status["retries_waiting"]) == (25, 0, 0)


async def test_bad_records_on_any_topic_each_leave_one_dead_letter_with_their_bytes(site, jobs):
    worker = await site.worker(STREAMAPP_LOG__FORMAT="json")
    bad = [b"", b"\xff\xfe\x00", b'{"id": "\x00"}', b"\x01" * 500_000, b"x" * (MAX_BODY + 1)]
    for topic in (jobs.topics.input, jobs.topics.retries[3]):
        await site.produce(topic, [*bad, json.dumps({"id": topic}).encode()])
        await site.produce(topic, [None], key=b"a tombstone")
        await site.produce(topic, [b'{"id": 1}'], headers=[("streamapp", b"\xff junk")])
    await site.produce(jobs.topics.changelog, [b"junk"], key=b'["last"]')
    await site.produce(site.name + ".control", [b"junk"], key=b"pause/jobs")
    await jobs.send({"id": "last"})

    await until_equal(lambda: site.count("effects"), 3)
    await until_equal(lambda: worker.metric("streamapp_dead_letters_total"), 14)
    entries, kafka = await jobs.dead_letters(), Kafka(site.settings.kafka)

    async def exact(entry):
        if entry["overflow"]:
            return await overflow.fetch(kafka, msgspec.convert(entry["overflow"], Overflow))
        return base64.b64decode(entry["body_base64"] or "") or entry["body"].encode()

    assert sorted([await exact(it) for it in entries]) == sorted([*bad, b"", b'{"id": 1}'] * 2)
    assert len({entry["id"] for entry in entries}) == 14
    assert {entry["deliveries"] for entry in entries} == {1}
    oversized = [entry["error"] for entry in entries if entry["kind"] == "oversized"]
    assert oversized == ["the body has 900,001 bytes, and the limit is 900,000"] * 2
    levels = [json.loads(line)["level"] for line in worker.log.splitlines()]
    assert levels.count("ERROR") == 14


async def test_a_message_too_large_for_kafka_is_kept_whole(site, jobs):
    await site.worker()
    body = bytes(range(256)) * 12_000
    await site.cli("send", "jobs", "--raw", "-", input=body)
    (entry,) = await eventually(jobs.dead_letters)
    kept = msgspec.convert(entry["overflow"], Overflow)
    assert (entry["kind"], kept.topic) == ("oversized", jobs.topics.overflow)
    assert await overflow.fetch(Kafka(site.settings.kafka), kept) == body


async def test_a_long_wait_delays_neither_a_short_one_nor_fresh_traffic(site, jobs):
    jobs.configure(retry={"backoff": ["200ms"]})
    worker = await site.worker()
    await jobs.send({"id": "patient", "fail": 1, "retry_after": 3600})
    await jobs.send({"id": "odd", "fail": 1, "retry_after": 1.3})
    await jobs.send({"id": "quick", "fail": 1}, {"id": "fresh"})
    await until_equal(lambda: site.count("effects"), 3)
    assert await jobs.attempts("patient") == [1]
    assert (await jobs.gaps("odd"))[0] >= 1.3
    await until_equal(lambda: worker.metric("streamapp_retries_waiting"), 1)
    assert await worker.status("/livez") == await worker.status("/readyz") == 200


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=lambda it: it.name)
async def test_a_signal_finishes_or_releases_the_work_and_retries_survive(site, jobs, how):
    site.configure({"worker.shutdown_timeout": "6s"})
    jobs.configure(retry={"backoff": ["4s"]}, timeout="1h")
    worker = await site.worker()
    await jobs.send({"id": "waiting", "fail": 1})
    await until_equal(lambda: worker.metric("streamapp_retries_total"), 1)
    await jobs.send({"id": "endless", "sleep": 3600}, partition=1)
    await jobs.send({"id": "in hand", "sleep": 1})
    await until_equal(lambda: site.count("calls"), 3)

    assert await worker.stop(how) == 0
    assert await jobs.effects() == ["in hand"]
    status = await jobs.status()
    assert (status["lag"], status["retries_waiting"]) == (1, 1)

    jobs.configure(retry={"backoff": ["100ms", "1m"]})  # a changed schedule strands nothing
    await site.worker()
    await until_equal(jobs.effects, ["in hand", "waiting"])
    assert (await jobs.gaps("waiting"))[0] >= 4
    await until_equal(lambda: jobs.attempts("endless"), [1, 1])


async def test_a_worker_refuses_another_key_or_partition_count(site):
    site.configure({"pipelines.telegrams.subject": f"{site.name}.in"})
    site.configure({"pipelines.telegrams.publish_subject": f"{site.name}.out"})
    site.configure({"nats.mode": "core"})
    await site.cli("check", expect=1)
    assert "kafka-topics.sh --create" in (await site.cli("provision", "--dry-run")).stdout
    await site.cli("provision")
    await site.cli("check")

    other_key = site.launch(STREAMAPP_PIPELINES__TELEGRAMS__KEY_FIELDS="originator")
    other_count = site.launch(STREAMAPP_KAFKA__PARTITIONS="3")
    assert await other_key.exited() == await other_count.exited() == 1
    assert (
        "the settings now say 2 partitions and the key (message_id, date_time, orig"
        in other_key.log
    )
    assert "it has 2 partitions, not 3" in other_count.log
    assert "Traceback" not in other_key.log + other_count.log


async def test_pytables_in_the_environment_is_named(site, jobs):
    (site.directory / "other/tables").mkdir(parents=True)
    (site.directory / "other/tables/__init__.py").write_text(
        '"""PyTables, not changelog-backed."""\n'
    )
    worker = site.launch(PYTHONPATH=str(site.directory / "other"))
    assert await worker.exited() == 1
    assert "PyTables has the same name" in worker.log
