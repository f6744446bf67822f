"""Gives each worker on a host a folder of its own, and a restarted one its old folder back."""

import fcntl
import itertools
import os
from pathlib import Path

from streamapp.errors import SetupError


def claim(parent: Path) -> Path:
    """The lowest numbered folder that no living process has. The lock ends with the process."""
    try:
        for number in itertools.count():
            folder = Path(os.path.expanduser(parent)).absolute() / str(number)
            folder.mkdir(parents=True, exist_ok=True)
            lock = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                os.close(lock)
    except OSError as error:
        raise SetupError(
            f"cannot use {parent} for the local store: {error.strerror}. "
            "Set worker.data_dir to a folder that this user can write"
        ) from None
    return folder
