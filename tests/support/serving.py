import time
from contextlib import contextmanager

from streamapp.errors import SetupError
from streamapp.stack import processes

START_TIMEOUT = 120


@contextmanager
def serving(command, log, answers):
    """Runs a server, from when ``answers()`` is true until the end of the block."""
    process = command.spawn(log)
    deadline = time.monotonic() + START_TIMEOUT
    try:
        while not answers():
            if not process.find() or time.monotonic() > deadline:
                ending = processes.tail(log.read_text(errors="replace"))
                raise SetupError(f"{command.arguments[0]} did not start. Its log ends:\n{ending}")
            time.sleep(0.05)
        yield process
    finally:
        processes.kill([process])
