"""The part of the wire protocol that streamapp reads itself."""

import pytest

from streamapp.connections.nats.client import RawClient

WIRE = (
    b"MSG a 1 9\r\nMSG a 1 0\r\n"
    b"+OK\r\n"
    b"MSG a 2 7\r\nunheard\r\n"
    b"MSG b 1 reply 0\r\n\r\n"
    b"HMSG c 1 12 14\r\nNATS/1.0\r\n\r\n\r\n\r\n"
    b"HMSG d 1 reply 1 2\r\nhb\r\n"
)


@pytest.mark.parametrize("step", [1, 2, 7, len(WIRE)])
async def test_messages_are_the_same_however_the_bytes_are_cut(step):
    client, received = RawClient(lambda: None), []
    client.receivers[b"1"] = lambda *message: received.append(message)
    for start in range(0, len(WIRE), step):
        await client._ps.parse(WIRE[start : start + step])
    assert received == [
        (b"a", b"", b"MSG a 1 0", b""),
        (b"b", b"reply", b"", b""),
        (b"c", b"", b"\r\n", b"NATS/1.0\r\n\r\n"),
        (b"d", b"reply", b"b", b"h"),
    ]
