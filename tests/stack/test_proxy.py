"""Each fault of the proxy does to a connection what its name says."""

import socket
import socketserver
import threading
import time

import pytest

from tests.support.proxy import Proxy


class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            self.server.heard.append(line)
            self.wfile.write(line)


@pytest.fixture
def server():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server:
        server.heard = []
        server.handle_error = lambda *request: None  # Resets are the point.
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def proxy(server, caplog):
    with Proxy(f"127.0.0.1:{server.server_address[1]}") as proxy:
        yield proxy
    assert not caplog.get_records("call") + caplog.get_records("teardown")


@pytest.fixture
def connect(proxy):
    clients = []

    def connect():
        clients.append(socket.create_connection(("127.0.0.1", proxy.port), timeout=10))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


def ask(client, line=b"hello\n", timeout=10):
    client.settimeout(timeout)
    client.sendall(line)
    with client.makefile("rb") as replies:
        return replies.readline()


def test_passes_large_messages_and_half_closes(connect):
    client = connect()
    line = b"x" * 3_000_000
    client.sendall(line)
    client.shutdown(socket.SHUT_WR)
    with client.makefile("rb") as replies:
        assert replies.read() == line


def test_url_keeps_all_but_the_address():
    with Proxy("amqp://user:secret@localhost:1/vhost?a=1") as proxy:
        assert proxy.url == f"amqp://user:secret@127.0.0.1:{proxy.port}/vhost?a=1"


def test_cut_resets_open_connections_only(proxy, connect):
    client = connect()
    ask(client)
    proxy.cut()
    with pytest.raises(ConnectionError):
        ask(client)
    assert ask(connect()) == b"hello\n"


def test_refuses_until_healed(proxy, connect):
    proxy.refuse()
    with pytest.raises(ConnectionRefusedError):
        connect()
    proxy.heal()
    assert ask(connect()) == b"hello\n"


def test_delays_both_directions(proxy, connect):
    proxy.delay(0.05)
    began = time.monotonic()
    assert ask(connect()) == b"hello\n"
    assert time.monotonic() - began >= 0.1


def test_swallows_on_old_and_new_connections(server, proxy, connect):
    old = connect()
    ask(old, b"before\n")
    proxy.swallow()
    clients = [old, connect()]
    for client in clients:
        with pytest.raises(TimeoutError):
            ask(client, timeout=0.2)
    proxy.heal(reset=False)
    with pytest.raises(TimeoutError):
        ask(old, timeout=0.2)
    proxy.heal()
    for client in clients:
        with pytest.raises(ConnectionError):
            ask(client)
    assert ask(connect(), b"after\n") == b"after\n"
    assert server.heard == [b"before\n", b"after\n"]


def test_loses_the_replies_to_matching_requests(server, proxy, connect):
    proxy.lose_reply(b"write", times=2)
    assert ask(connect(), b"read\n") == b"read\n"
    for _ in range(2):
        with pytest.raises(ConnectionResetError):
            ask(connect(), b"write\n")
    assert ask(connect(), b"write\n") == b"write\n"
    assert server.heard.count(b"write\n") == 3
    assert proxy.lost_replies == 2


def test_a_lost_reply_can_leave_the_client_waiting(server, proxy, connect):
    proxy.lose_reply(lambda request: request.startswith(b"hel"), hang=True)
    with pytest.raises(TimeoutError):
        ask(connect(), timeout=0.2)
    while not proxy.lost_replies:
        time.sleep(0.01)
    assert server.heard == [b"hello\n"]
