"""What all outputs have in common."""

import msgspec
import nats
import pydantic
import pytest

from streamapp import Kafka, Nats, PermanentError, Rabbit, SetupError
from streamapp.output import Send, intercept

OUTPUTS = [Kafka("a"), Kafka.pipeline("a"), Rabbit("a"), Nats("a")]


@pytest.fixture
def taken():
    sends = []
    token = intercept.set(lambda output, send: sends.append(send))
    yield sends
    intercept.reset(token)


@pytest.mark.parametrize("output", OUTPUTS, ids=lambda output: output.address)
async def test_an_intercepted_send_needs_no_server_and_can_be_stored(output, taken):
    await output.send({"id": 1}, key=7, headers={"A": 1})
    assert taken == [Send(b'{"id":1}', b"7", {"A": "1"})]
    assert msgspec.json.decode(msgspec.json.encode(taken), type=list[Send]) == taken
    with pytest.raises(SetupError, match="must be listed in its pipeline's needs"):
        await output.deliver(taken)


async def test_a_typed_handlers_value_can_be_sent_on(taken):
    class Paid(pydantic.BaseModel):
        order_id: int = pydantic.Field(alias="orderId")

    await Kafka("a").send({"events": [Paid(orderId=7)]})
    assert taken == [Send(b'{"events":[{"orderId":7}]}')]
    with pytest.raises(TypeError, match="object cannot be written as JSON"):
        await Kafka("a").send(object())


@pytest.mark.parametrize(
    ("output", "send"),
    [
        (Kafka("a"), {"body": b"x" * 1_000_000}),
        (Kafka.pipeline("a"), {"body": b"x" * 900_001}),
        (Kafka.pipeline("a"), {"body": b"", "headers": {"A": "x" * 32_000}}),
        (Rabbit("a"), {"body": b"", "key": "x" * 256}),
        (Rabbit("a"), {"body": b"", "key": b"\xff"}),
        (Rabbit("a"), {"body": b"", "headers": {"CC": "a"}}),
        (Nats("a"), {"body": b"", "headers": {"a b": "c"}}),
    ],
)
async def test_what_could_never_be_sent_is_refused_before_it_is_stored(output, send, taken):
    with pytest.raises(PermanentError):
        await output.send(**send)
    assert taken == []


async def test_jetstream_drops_the_repeat_of_an_id(site, ready):
    output = await ready(Nats(site.name, stream=site.name))
    await output.deliver([Send(b"1", id="a"), Send(b"1", id="a"), Send(b"2", id="b")])
    async with await nats.connect(site.stack.nats_url) as client:
        assert (await client.jetstream().stream_info(site.name)).state.messages == 2
        await client.jetstream().delete_stream(site.name)
