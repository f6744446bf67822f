import logging

import pytest

from benchmarks.chaos import jetstream
from benchmarks.chaos.history import Ack

BODIES = [b"%d" % number for number in range(7)]


@pytest.fixture
async def nats(own_stack, monkeypatch):
    """A client that reads a stream in pulls of three."""
    monkeypatch.setattr(jetstream, "_PULL", 3)
    own_stack.up(["nats"])
    async with jetstream.connect(own_stack.nats_url) as client:
        await client.api("STREAM.CREATE.OUT", name="OUT", subjects=["out"])
        await client.publish("out", BODIES, [Ack.UNKNOWN] * len(BODIES))
        yield client


async def test_a_stream_that_gives_fewer_than_it_counted_is_read_to_its_end(nats, caplog):
    caplog.set_level(logging.INFO, "chaos")
    reading = nats.read("OUT")
    read = await anext(reading)
    await nats.api("STREAM.MSG.DELETE.OUT", seq=5)
    read += [frame async for frames in reading for frame in frames]
    assert [frame.body for frame in read] == BODIES[:4] + BODIES[5:]
    assert "NATS gave 1 fewer than the 7 it counted" in caplog.text


async def test_a_stream_that_stays_silent_fails_the_reading(nats, monkeypatch):
    reading = nats.read("OUT")
    await anext(reading)
    monkeypatch.setattr(jetstream, "_TIMEOUT", 2)
    monkeypatch.setattr(nats, "_request", lambda *_: None)
    with pytest.raises(TimeoutError):
        await anext(reading)
