"""Connections to Kafka that go silent without closing."""

from tests.support.kafka_proxy import HEARTBEAT, kafka_proxy, requests_of
from tests.support.waiting import eventually, until_equal


async def test_a_worker_starts_no_batch_while_its_heartbeats_go_unanswered(site, jobs, own_stack):
    with kafka_proxy(own_stack) as proxy:
        own_stack.up(["kafka"])
        site.configure({"kafka.brokers": [proxy.url], "kafka.session_timeout": "2s"})
        await site.worker()
        await jobs.send({"id": "before"})
        await until_equal(jobs.effects, ["before"])

        proxy.lose_reply(requests_of(HEARTBEAT), times=None, hang=True)
        await eventually(lambda: proxy.lost_replies >= 3)  # the session timeout has passed
        await jobs.send({"id": "in doubt"})
        lost = proxy.lost_replies
        await eventually(lambda: proxy.lost_replies >= lost + 2)
        assert await jobs.effects() == ["before"]

        proxy.heal(reset=False)
        await until_equal(jobs.effects, ["before", "in doubt"])
