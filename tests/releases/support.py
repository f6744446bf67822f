"""An installation that can run a release's code or today's."""

import json
from contextlib import asynccontextmanager

from tests.alarms.broker import dashboard_feed
from tests.support.site import ROOT
from tests.support.waiting import until_equal
from tests.telegrams.support import Broker

TODAY = ROOT


def use_code(site, directory):
    """The site's next workers and commands import streamapp from there."""
    site.environment["PYTHONPATH"] = f"{directory}:{ROOT}"


@asynccontextmanager
async def shipped_pipelines(site):
    """Configures telegrams on NATS and alarms on RabbitMQ, and yields the NATS side."""
    async with Broker(site) as broker, dashboard_feed(site):
        site.configure(
            {
                "pipelines.telegrams.subject": broker.input,
                "pipelines.telegrams.publish_subject": broker.output,
                "pipelines.telegrams.stream": site.name,
                "pipelines.alarms.dashboard.create": True,
            }
        )
        yield broker


async def send(site, pipeline, *bodies):
    await site.cli("send", pipeline, "-", input=b"\n".join(bodies))


async def ask(site, *arguments):
    """A command's answer, read as JSON."""
    return json.loads((await site.cli(*arguments, "--json")).stdout)


async def counted(worker, pipeline, **expected):
    """Wait until the worker has had exactly these numbers of outcomes."""

    async def counts():
        name = "streamapp_messages_total"
        return {it: await worker.metric(name, pipeline=pipeline, outcome=it) for it in expected}

    await until_equal(counts, expected)
