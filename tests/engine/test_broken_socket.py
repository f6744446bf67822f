"""A worker runs on uvloop, where writing to a socket that has just broken is a RuntimeError."""

import asyncio

import pytest
import uvloop
from aiokafka.conn import create_conn
from aiokafka.protocol.metadata import MetadataRequest

from streamapp import DependencyDown
from streamapp.connections.kafka import Kafka


@pytest.mark.parametrize(
    "send",
    [lambda it: it.send(MetadataRequest([])), lambda it: it._send_sasl_token(b"token")],
    ids=["request", "login"],
)
def test_a_write_before_aiokafka_hears_of_the_break_is_an_outage(site, send):
    async def attempt():
        host, _, port = site.settings.kafka.brokers[0].rpartition(":")
        connection = await create_conn(host, int(port))
        connection._writer.transport.abort()
        await asyncio.sleep(0)  # the socket closes in this turn, and its reader wakes in the next
        with pytest.raises(DependencyDown):
            async with Kafka(site.settings.kafka).as_outage():
                await send(connection)
        assert not connection.connected()

    uvloop.run(attempt())
