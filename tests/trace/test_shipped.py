"""Telegrams and alarms are traced under other settings than those that they were handled with."""

import asyncio
import re

import pytest

from streamapp.connections.kafka import Kafka
from streamapp.trace import trace
from tests.alarms.support import body
from tests.replay.support import settled, site_with_history
from tests.telegrams.support import NOW, Broker, arrival

pytestmark = pytest.mark.xdist_group("trace-shipped")

METAR = f"METAR ZBTJ {NOW:%d%H%M}Z 36003MPS CAVOK 12/08 Q1015 NOSIG=".encode()
FLIGHT = ["TMQ0003", "TMQ0001", "TMQ0002"]


async def live(site):
    async with Broker(site) as broker:
        subjects = {"subject": broker.input, "publish_subject": broker.output, "stream": site.name}
        site.configure({"pipelines.telegrams": subjects})
        site.configure({"pipelines.alarms": {"source": "kafka", "dashboard": {"create": True}}})
        worker = await site.worker()
        await site.sql("INSERT INTO dashboard_alarm VALUES (101), (102)")
        await site.produce(site.topics("alarms").input, [body(101), body(102, severity="MINOR")])
        await settled(worker, "alarms", done=1, filtered=1)
        invalid = arrival("TMQ0005", "CES9").replace(b"FF ", b"XX ")
        await broker.send(*map(arrival, FLIGHT), arrival("TMQ0004", "CCA123"), invalid, METAR)
        await settled(worker, "telegrams", done=6)
        await worker.stop()
    await site.sql("DELETE FROM aviation.telegrams WHERE message_id = 'TMQ0004'")


@pytest.fixture(scope="module")
def history(stack, tmp_path_factory):
    with site_with_history(stack, tmp_path_factory.mktemp("telegrams"), live) as (site, _):
        yield site


async def stories(site, id, pipeline="telegrams", *, validating=False):
    site.configure({"pipelines.telegrams.aftn.validation_enabled": validating})
    site.configure({"pipelines.alarms.rules.severity": ["MINOR"]})
    plan = site.plan(pipeline)
    try:
        return (await trace(Kafka(site.settings.kafka), [plan], id)).stories
    finally:
        await asyncio.gather(*(need.close() for need in plan.pipeline.needs))


async def test_a_flights_telegrams_are_told_in_their_order(history):
    found = await stories(history, "cca1234")
    assert [(it.identity[0], it.state) for it in found] == [(id, "done") for id in FLIGHT]


async def test_a_station_a_later_part_of_an_identity_and_a_printed_uuid_find_it(history):
    (report,) = await stories(history, "ZBTJ")
    assert report.body == METAR.decode()
    assert await stories(history, report.identity[-1]) == [report]
    for story in (report, *await stories(history, "TMQ0001")):
        uuid = re.match(r"row (\S+)", story.effect)[1]
        assert await stories(history, uuid) == [story]


async def test_a_row_that_has_gone_is_said_to_be_missing(history):
    (story,) = await stories(history, "CCA123")
    assert (story.state, story.effect, story.effect_missing) == ("done", None, True)


async def test_a_stored_telegram_stays_done_once_validation_would_refuse_it(history):
    (before,) = await stories(history, "TMQ0005")
    (after,) = await stories(history, "TMQ0005", validating=True)
    assert (after.state, after.identity, after.events) == ("done", before.identity, before.events)
    assert after.effect_error.startswith("today's settings cannot read it")
    assert not after.effect_missing


async def test_alarms_keep_their_fates_once_the_rules_are_reversed(history):
    (ticketed,) = await stories(history, "101", "alarms")
    (filtered,) = await stories(history, "102", "alarms")
    [(ticket,)] = await history.sql("SELECT ticket_ref FROM dashboard_alarm WHERE id = 101")
    assert (ticketed.state, ticketed.events[-1].text) == ("done", ticket)
    assert filtered.state == "filtered"
    assert re.search("MINOR.*rules.severity.*CRITICAL", filtered.events[-1].text)
