"""The look at recent input records, and the checks that pipelines share."""

import asyncio
import json
import os
import signal

from streamapp.bridges import keys
from streamapp.bridges.base import InputProducer
from streamapp.records import VERSION, Envelope, partition_for
from tests.support.waiting import eventually


async def bridge(site, kafka, count):
    arrivals = [
        (Envelope(VERSION, f"origin {number}", 0), json.dumps({"id": number}).encode())
        for number in range(count)
    ]
    await InputProducer(site.plan("jobs"), kafka).write_once(arrivals)


async def warnings(site, kafka):
    findings = await keys.survey_keys(site.plan("jobs"), kafka)
    return " ".join(finding.detail for finding in findings)


async def test_a_worker_and_check_warn_of_a_changed_key(site, kafka, monkeypatch):
    monkeypatch.setattr(site.plan("jobs").pipeline, "order_key", lambda message: message.body)
    await bridge(site, kafka, 20)
    warning = "20 of 20 recent records would get another key today"
    worker = await site.worker()
    await eventually(lambda: warning in worker.log)
    assert warning in (await site.cli("check")).stdout


async def test_a_rare_change_is_no_warning_and_bad_code_does_no_harm(site, kafka, monkeypatch):
    pipeline = site.plan("jobs").pipeline
    await bridge(site, kafka, 40)
    assert await warnings(site, kafka) == ""
    monkeypatch.setattr(pipeline, "order_key", lambda message: "x" * (message.json["id"] < 6))
    assert await warnings(site, kafka) == ""
    monkeypatch.setattr(keys, "_SECONDS", 1)
    for bad in (lambda _: os.kill(os.getpid(), signal.SIGKILL), lambda _: signal.pause()):
        monkeypatch.setattr(pipeline, "order_key", bad)
        assert "it is unknown whether the key has changed" in await warnings(site, kafka)


async def test_records_whose_key_cannot_be_read_today_show_no_change(site, kafka, monkeypatch):
    await bridge(site, kafka, 20)
    monkeypatch.setattr(site.plan("jobs").pipeline, "order_key", lambda message: message.json["x"])
    found = await warnings(site, kafka)
    assert "it is unknown whether the key has changed" in found
    assert "another key" not in found


async def test_other_producers_are_judged_by_whom_they_share_the_topic_with(site, jobs, kafka):
    async def produce(key, partition):
        await kafka.write(jobs.topics.input, partition, [(key, b"{}", ())])

    await produce(b"a", 1 - partition_for(b"a", 2))
    assert await warnings(site, kafka) == ""
    await produce(b"a", partition_for(b"a", 2))
    assert "not on the partition that others have for their key" in await warnings(site, kafka)
    await bridge(site, kafka, 1)
    await produce(None, 0)
    found = await warnings(site, kafka)
    assert "1 of 3 recent records from other producers have no key" in found
    assert "1 of 3 recent records from other producers are not on the partition that str" in found


async def test_checks_share_a_request_but_none_that_was_sent_before_them(jobs, kafka, monkeypatch):
    await kafka.check()
    sent, answer, send = [], asyncio.Event(), kafka._producer.client.send

    async def held_back(broker, request):
        sent.append(request)
        await answer.wait()
        return await send(broker, request)

    monkeypatch.setattr(kafka._producer.client, "send", held_back)
    early = asyncio.gather(*(kafka.partition_counts([topic]) for topic in jobs.topics.retries))
    await eventually(lambda: sent)
    late = asyncio.create_task(kafka.partition_counts(["absent"]))
    await eventually(lambda: len(sent) == 2)
    answer.set()
    assert await early == [{topic: 2} for topic in jobs.topics.retries]
    assert await late == {"absent": 0}
    assert len(sent) == 2
