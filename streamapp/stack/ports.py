"""Loopback ports that stay a stack's own while its servers are stopped."""

import atexit
import os
import random
import shutil
import socket
import tempfile
from functools import cache
from pathlib import Path

from streamapp.errors import SetupError
from streamapp.stack.cache import cache_directory
from streamapp.stack.locks import locked
from streamapp.stack.state import StateFile

HOST = "127.0.0.1"

# Below the range that Linux and macOS give to outgoing connections, any of which could
# otherwise take a stopped server's port.
CANDIDATES = range(12000, 32000)


def free_port() -> int:
    """A port for this process to use, or to hand to a child, until it exits."""
    return claim(_until_exit())


def reserved(file: StateFile, label: str) -> int:
    """The stack's port with this label, claimed on first use."""
    if port := file.read().ports.get(label):
        return port
    with file.edit() as state:
        if label not in state.ports:
            state.ports[label] = claim(file.path.parent)
        return state.ports[label]


def claim(owner: Path) -> int:
    """Pick a free port, which no other stack of this user gets for as long as ``owner`` exists."""
    claims = cache_directory() / "ports"
    with locked(claims / ".lock"):
        for link in claims.iterdir():
            if not os.path.exists(link):
                link.unlink()
        # Not the shared generator: tests seed it, and would all try the same ports.
        for port in random.SystemRandom().sample(CANDIDATES, 500):
            link = claims / str(port)
            if not link.is_symlink() and is_free(port):
                link.symlink_to(owner)
                return port
    raise SetupError(f"Found no free port on {HOST}. Delete the directories of unused stacks.")


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


@cache
def _until_exit() -> Path:
    directory = tempfile.mkdtemp(prefix="streamapp-ports-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
