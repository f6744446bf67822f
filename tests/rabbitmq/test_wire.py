"""Our reading of deliveries, against frames written by aio-pika's own encoder."""

from hypothesis import given, settings
from hypothesis import strategies as st
from pamqp.body import ContentBody
from pamqp.commands import Basic
from pamqp.frame import marshal
from pamqp.header import ContentHeader

from streamapp.connections.rabbitmq.properties import read_properties
from streamapp.connections.rabbitmq.wire import Wire


def frames(method, body, channel=1):
    header = ContentHeader(body_size=len(body), properties=Basic.Properties(message_id="id"))
    pieces = [ContentBody(body[start : start + 4]) for start in range(0, len(body), 4)]
    return [marshal(frame, channel) for frame in (method, header, *pieces)]


async def test_deliveries_are_whole_wherever_the_stream_is_cut():
    first = frames(Basic.Deliver("ctag", 1, False, "shop", "order.é"), b"0123456789")
    second = frames(Basic.Deliver("ctag", 2**40, True, "", "queue"), b"")
    others = b"".join(frames(Basic.Return(312, "NO_ROUTE", "shop", "key"), b"back", channel=2))
    stream = b"".join([*first[:3], others, *first[3:], *second])

    for size in range(1, len(stream) + 1):
        wire = Wire(heartbeat=0)
        for start in range(0, len(stream), size):
            wire.data_received(stream[start : start + size])
        wire.reader.feed_eof()

        found = [it._replace(properties=read_properties(it.properties)) for it in wire.take()]
        assert found == [
            (1, "shop", "order.é", ("id", {}), b"0123456789"),
            (2**40, "", "queue", ("id", {}), b""),
        ]
        assert await wire.reader.read() == others


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from([*b"tbBsuIilLfdTDSxAFV?", 0, 0, 0, 0, 1, 1, 5, 255])).map(bytes))
def test_a_malformed_header_table_spoils_no_other_property(table):
    data = b"\x20\x80" + len(table).to_bytes(4) + table + b"\x02id"

    message_id, headers = read_properties(data)

    assert message_id == "id"
    assert all(isinstance(text, str) for pair in headers.items() for text in pair)
