import logging

from benchmarks.chaos import jetstream
from benchmarks.chaos.history import Ack

BODIES = [b"%d" % number for number in range(7)]


async def test_a_stream_that_gives_fewer_than_it_counted_is_read_to_its_end(
    own_stack, monkeypatch, caplog
):
    caplog.set_level(logging.INFO, "chaos")
    monkeypatch.setattr(jetstream, "_PULL", 3)
    own_stack.up(["nats"])
    async with jetstream.connect(own_stack.nats_url) as nats:
        await nats.api("STREAM.CREATE.OUT", name="OUT", subjects=["out"])
        await nats.publish("out", BODIES, [Ack.UNKNOWN] * len(BODIES))
        reading = nats.read("OUT")
        read = await anext(reading)
        await nats.api("STREAM.MSG.DELETE.OUT", seq=5)
        read += [frame async for frames in reading for frame in frames]
    assert [frame.body for frame in read] == BODIES[:4] + BODIES[5:]
    assert "NATS gave 1 fewer than the 7 it counted" in caplog.text
