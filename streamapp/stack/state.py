"""What a stack keeps in its directory, so that any process can take it over.

``stack.json`` has the ports, PostgreSQL's password, extra configuration, and each pid with its
start time.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from streamapp.errors import SetupError
from streamapp.stack.locks import locked
from streamapp.stack.processes import Process

FORMAT = 1


class State(msgspec.Struct):
    format: int
    servers: list[str] = []
    ports: dict[str, int] = {}
    tokens: dict[str, str] = {}
    configuration: dict[str, str] = {}
    processes: dict[str, list[Process]] = {}
    clients: list[Process] = []


class _Header(msgspec.Struct):
    format: int


class StateFile:
    def __init__(self, directory: Path) -> None:
        self.path = directory / "stack.json"

    def read(self) -> State:
        try:
            stored = self.path.read_bytes()
            version = msgspec.json.decode(stored, type=_Header).format
            if version != FORMAT:
                raise SetupError(
                    f"{self.path} has format {version}, and this streamapp reads format {FORMAT}. "
                    "Upgrade streamapp, or use another directory."
                )
            return msgspec.json.decode(stored, type=State)
        except FileNotFoundError:
            return State(FORMAT)
        except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
            raise SetupError(
                f"Cannot read the stack's state from {self.path}: {error}. "
                "Restore the file, or use another directory."
            ) from error

    @contextmanager
    def edit(self) -> Iterator[State]:
        """Change the state under a lock. Readers need none: the file is replaced whole."""
        with locked(self.path.with_suffix(".lock")):
            state = self.read()
            yield state
            draft = self.path.with_suffix(".new")
            draft.touch(mode=0o600)
            draft.write_bytes(msgspec.json.format(msgspec.json.encode(state)))
            draft.replace(self.path)
