import pytest

from benchmarks.chaos import jetstream
from benchmarks.chaos.history import Ack

BODIES = [b"%d" % number for number in range(7)]


@pytest.fixture
async def read_dropping(own_stack, monkeypatch):
    """Reads a stream in pulls of three, of which those with the given numbers never arrive."""
    own_stack.up(["nats"])
    async with jetstream.connect(own_stack.nats_url) as nats:
        await nats.api("STREAM.CREATE.OUT", name="OUT", subjects=["out"])
        await nats.publish("out", BODIES, [Ack.UNKNOWN] * len(BODIES))
        monkeypatch.setattr(jetstream, "_PULL", 3)
        monkeypatch.setattr(jetstream, "_TIMEOUT", 2)
        request, pulls = nats._request, []

        async def read(*dropped):
            def lossy(call, body):
                if "MSG.NEXT" in call:
                    pulls.append(body)
                if len(pulls) not in dropped:
                    request(call, body)

            monkeypatch.setattr(nats, "_request", lossy)
            return [frame.body async for frames in nats.read("OUT") for frame in frames]

        yield read


async def test_a_dropped_pull_is_made_again(read_dropping):
    assert await read_dropping(1, 3) == BODIES


async def test_a_stream_that_stays_silent_fails_the_reading(read_dropping):
    with pytest.raises(TimeoutError):
        await read_dropping(2, 3)
