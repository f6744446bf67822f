"""The overview and ``streamapp status``, while servers fail and a worker dies."""

import json
import re

import pytest
from playwright.async_api import expect

from tests.alarms.broker import dashboard_feed
from tests.alarms.support import body
from tests.console.support import fits_a_phone, until_shown, visitor
from tests.support.browser import chromium
from tests.support.kafka_proxy import kafka_proxy
from tests.support.proxy import Proxy
from tests.support.waiting import eventually, until_equal
from tests.telegrams.support import Broker, arrival

SINCE = re.compile(r"PostgreSQL has been down since \S+ \S+ UTC")


@pytest.mark.long
async def test_the_overview_stays_true_as_one_thing_after_another_fails(site, own_stack):
    with kafka_proxy(own_stack) as kafka, Proxy(site.postgres_url) as postgres:
        own_stack.up(["kafka"])
        async with chromium() as browser, Broker(site) as broker, dashboard_feed(site) as publish:
            subjects = {"subject": broker.input, "publish_subject": broker.output}
            site.configure({"kafka.brokers": [kafka.url], "postgres.url": postgres.url})
            site.configure({"pipelines.telegrams": subjects | {"stream": site.name}})
            site.configure({"pipelines.alarms.dashboard.create": True})
            first, page = await site.worker(), await browser.new_page()
            main, banner = page.get_by_role("main"), page.get_by_label("What is down")

            async def sees(part, text):
                await expect(part).to_contain_text(text, timeout=60_000)

            # The pipeline is idle, and a worker that joins later does not restart the clock.
            await page.goto(f"{first.url}/console?live=1")
            postgres.refuse()
            await sees(banner, "telegrams: Handling has stopped. Messages wait in Kafka")
            since = SINCE.search(await banner.inner_text())[0]
            second = site.launch()
            await sees(main, "2 workers")
            await page.get_by_role("link", name=second.url.removeprefix("http://")).click()
            await page.get_by_role("link", name="Keep refreshing").click()
            await sees(banner, since)
            await expect(banner).not_to_contain_text("or earlier")
            assert page.url.startswith(second.url)
            await fits_a_phone(page)
            assert (await site.cli("status")).stdout.startswith(since)

            # With Kafka down too, messages wait at the source, and nobody is taken for lost.
            kafka.refuse()
            await broker.send(*(arrival(f"TMQ000{number}") for number in range(7)))
            await publish(*(body(id, severity="MINOR") for id in range(3)))
            await sees(banner, re.compile(r"^\s*Kafka has been down since"))
            await sees(banner, "Nothing is taken in or handled. Waiting in NATS: 7")
            await sees(banner, since)
            await sees(main, "2 workers known")
            # RabbitMQ does not count what it has handed to a bridge, and only that worker knows.
            await sees(main, re.compile(r"In RabbitMQ\s*\d or more"))
            async with visitor(first) as there:
                await until_shown(there, "", "Waiting in RabbitMQ: 3.")
            await expect(main).not_to_contain_text(re.compile("wait in Kafka|lost|Running"))
            await fits_a_phone(page)
            status = await site.cli("status", expect=1)
            assert "PostgreSQL is down for telegrams" in status.stdout
            assert "Waiting in NATS for telegrams: 7" in status.stdout

            # The first worker's report is the only witness of the outage's start, and it dies.
            await first.kill()
            kafka.heal()
            await sees(main, f"({first.url.removeprefix('http://')}) was last heard")
            await sees(banner, since)
            await fits_a_phone(page)
            statuses = json.loads((await site.cli("status", "--json")).stdout)
            (status,) = (each for each in statuses if each["pipeline"] == "telegrams")
            states = {worker["address"]: worker["state"] for worker in status["workers"]}
            assert states == {first.url: "lost", second.url: "live"}
            assert [outage["server"] for outage in status["outages"]] == ["postgres"]

            postgres.heal()
            await until_equal(lambda: site.count("aviation.telegrams"), 7)
            await eventually(banner.is_hidden)
            await sees(main, "Running")
            await second.kill()  # or it would create its streams again
