"""``streamapp send`` with a subject and headers, through the brokers."""

import nats
import pytest

from streamapp import SetupError
from streamapp.bridges.base import Label
from tests.sources.rig import arrivals, configure, running
from tests.support.waiting import eventually


@pytest.fixture(params=["nats", "rabbitmq"])
async def broker(request, site):
    if request.param == "nats":
        configure(site, subject=f"{site.name}.>", stream=site.name)
        yield
        async with await nats.connect(site.stack.nats_url) as client:
            await client.jetstream().delete_stream(site.name)
    else:
        configure(site, queue=site.name, exchange=site.name, routing_keys=[f"{site.name}.*"])
        yield
        await site.delete_queue()


async def test_the_subject_and_headers_reach_the_pipeline(site, broker):
    subject = f"{site.name}.paid"
    async with running(site) as (bridge, _):
        options = ["--subject", subject, "--header", "A=1", "--header", "B: 2"]
        await site.cli("send", "feed", "-", *options, input=b"{}")
        [(envelope, _)] = await eventually(lambda: arrivals(site))
        assert (envelope.subject, envelope.headers) == (subject, {"A": "1", "B": "2"})
        with pytest.raises(SetupError, match="elsewhere"):
            await bridge.send([b"{}"], Label("elsewhere"))
        with pytest.raises(SetupError, match="has no key"):
            await bridge.send([b"{}"], Label(subject, b"key"))
