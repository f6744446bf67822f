"""`streamapp check` on topics whose settings weaken the promise."""

from dataclasses import replace

import pytest
from aiokafka.admin import NewTopic

from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.layout import TopicLayout
from tests.security.kafka_admin import administrator
from tests.security.support import findings
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("security")


async def test_check_reports_each_weak_topic(servers, site):
    site.configure({"pipelines.jobs.module": "tests.support.pipelines"})
    topics, week = site.topics("jobs"), str(7 * 86400 * 1000)
    cases = {
        topics.input: (2, {"retention.ms": "-1"}, "warning", "replication is 1"),
        topics.changelog: (2, {"retention.ms": week}, "warning", "set retention.ms=-1"),
        topics.dead_letters: (1, {"retention.ms": week}, "warning", "set retention.ms=-1"),
        topics.retries[0]: (3, {}, "wrong", "it has 3 partitions, not 2"),
        topics.retries[1]: (2, {"retention.ms": "60000"}, "warning", "expire too soon"),
        topics.retries[2]: (2, {"retention.bytes": "1000"}, "warning", "a size limit"),
        topics.retries[3]: (2, {"cleanup.policy": "compact"}, "wrong", "compaction"),
        topics.retries[4]: (2, {"max.message.bytes": "1000"}, "wrong", "would not fit"),
        topics.retries[5]: (2, {"unclean.leader.election.enable": "true"}, "warning", "lagging"),
        topics.retries[6]: (2, {"retention.ms": "-1"}, "ok", ""),
    }
    async with administrator(servers.stack) as admin:
        await admin.create_topics(
            [NewTopic(name, case[0], 1, topic_configs=case[1]) for name, case in cases.items()]
        )

    async def all_seen():
        lines = {it.resource.split()[-1]: it for it in await findings(site.settings)}
        return all(lines[name].state != "missing" for name in cases) and lines

    lines = await eventually(all_seen)
    for name, (_, _, state, words) in cases.items():
        assert (lines[name].state, words in lines[name].detail) == (state, True), lines[name]


async def test_replicas_are_judged(site):
    """One broker cannot hold three replicas, so its topics are described as if it did."""
    site.configure({"pipelines.jobs.module": "tests.support.pipelines"})
    await findings(site.settings, create=True)
    layout, topics = TopicLayout(site.plan("jobs"), Kafka(site.settings.kafka)), site.topics("jobs")
    await layout.survey()
    source = layout.found[topics.input] = replace(layout.found[topics.input], replicas=3)

    assert "set min.insync.replicas=2" in layout._judge(source).detail
    safe = replace(source, config={**source.config, "min.insync.replicas": "2"})
    assert layout._judge(safe).state == "ok"
    assert "fewer replicas" in layout._judge(layout.found[topics.dead_letters]).detail
