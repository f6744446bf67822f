import tempfile
from pathlib import Path

import pytest

from streamapp.stack import Stack
from tests.nats.rig import Rig

PULL = '"$JS.API.CONSUMER.MSG.NEXT.IN.bridge"'
ACK = '"$JS.ACK.IN.bridge.>", "$JS.ACK.*.*.IN.bridge.>"'
LOOK = '"$JS.API.STREAM.NAMES", "$JS.API.STREAM.INFO.*", "$JS.API.CONSUMER.INFO.>"'
PERMISSIONS = {
    "admin": 'publish: ">"',
    "looker": f"publish: [{LOOK}, {PULL}, {ACK}]",
    "blind": f'publish: [{PULL}, {ACK}, "feed.out"]',
    "idler": f"publish: [{LOOK}]",
    "deaf": 'subscribe: {deny: ">"}',
}


@pytest.fixture(scope="session")
def nats_url():
    """A server with restricted users, where the tests may use the same names one after another."""
    users = [
        f"{{user: {user}, password: secret, permissions: {{{rules}}}}}"
        for user, rules in PERMISSIONS.items()
    ]
    with tempfile.TemporaryDirectory(prefix="streamapp-test-") as directory:
        server = Stack(Path(directory), ["nats"])
        server.configure(
            "nats", f"authorization {{users: [{', '.join(users)}]}}\nno_auth_user: admin"
        )
        with server:
            yield server.nats_url


@pytest.fixture
async def rig(site, nats_url):
    async with Rig(site, nats_url) as rig:
        yield rig
