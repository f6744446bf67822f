import os
import signal

from tests.support.waiting import eventually


async def reload_nats(stack, old, new):
    """Replace a text in the running server's configuration, and wait until that is in force.

    Meanwhile JetStream may say that it is off, have no responder, or drop a request.
    """
    file, log = stack.directory / "nats" / "nats.conf", stack.directory / "nats" / "server.log"

    def reloads():
        return log.read_bytes().count(b"Reloaded server configuration")

    before = reloads()
    file.write_text(file.read_text().replace(old, new))
    os.kill(stack.pid("nats"), signal.SIGHUP)
    await eventually(lambda: reloads() > before)
