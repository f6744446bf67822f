"""Locks between processes. The kernel releases them when their holder dies."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamapp.errors import SetupError

PATIENCE = 1200.0  # The holder may be downloading a JDK over a slow line.


@contextmanager
def locked(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a")
    except OSError as error:
        raise SetupError(
            f"Cannot write in {path.parent}: {error.strerror}. Use a directory that you own."
        ) from error
    with file:
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise SetupError(
                        f"Another process has held {path} for {PATIENCE:.0f} s. "
                        "End it and try again."
                    ) from None
                time.sleep(0.02)
        yield
