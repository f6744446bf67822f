"""Puts a `Proxy` before a Kafka broker."""

from streamapp.stack.ports import HOST
from tests.support.proxy import Proxy

PRODUCE, HEARTBEAT = 0, 12


def kafka_proxy(stack, broker="kafka"):
    """Call it before the broker starts.

    A broker tells its clients where to connect, so it gets a second listener that names the proxy.
    """
    direct, controller, hidden = (
        f"{HOST}:{stack.port(broker + role)}" for role in ("", ".controller", ".proxied")
    )
    proxy = Proxy(hidden)
    lines = [
        f"listeners=PLAINTEXT://{direct},CONTROLLER://{controller},PROXIED://{hidden}",
        f"advertised.listeners=PLAINTEXT://{direct},PROXIED://{proxy.url}",
        "listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT",
    ]
    stack.configure(broker, "\n".join(lines))
    return proxy


def requests_of(api_key):
    """A predicate for `Proxy.lose_reply`."""
    return lambda request: request[4:6] == api_key.to_bytes(2)
