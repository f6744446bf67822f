"""What the stack needs to know about a server."""

import secrets
import shutil
import signal
import socket
from abc import ABC, abstractmethod
from pathlib import Path

from streamapp.stack import ports
from streamapp.stack.processes import Command
from streamapp.stack.state import StateFile


class Server(ABC):
    stop_signal = signal.SIGTERM
    #: Ports besides the one for clients, labelled ``NAME.ROLE``.
    port_roles: tuple[str, ...] = ()

    def __init__(self, name: str, state: StateFile) -> None:
        self.name = name
        self.state = state
        self.home = state.path.parent / name
        self.data = self.home / "data"
        self.log = self.home / "server.log"

    @abstractmethod
    def install(self) -> None:
        """Find the programs on this machine, or fetch them."""

    def initialise(self) -> None:
        """Create the data directory."""
        self.data.mkdir()

    @abstractmethod
    def prepare(self) -> list[Command]:
        """Write the configuration. Return what to run: any helpers first, the server last."""

    @abstractmethod
    def serves(self) -> bool:
        """Whether a client would be served now. An ``OSError`` also means no."""

    def erase(self) -> None:
        if self.data.exists():
            shutil.rmtree(self.data)

    def port(self, role: str = "") -> int:
        return ports.reserved(self.state, f"{self.name}.{role}" if role else self.name)

    def connect(self) -> socket.socket:
        return socket.create_connection((ports.HOST, self.port()), timeout=2)

    def token(self, label: str) -> str:
        """A random word that stays the same for the life of the stack."""
        if token := self.state.read().tokens.get(label):
            return token
        with self.state.edit() as state:
            return state.tokens.setdefault(label, secrets.token_hex(16))

    def write_configuration(self, path: Path, lines: list[str]) -> None:
        """The user's text comes last, where it overrides ours."""
        extra = self.state.read().configuration.get(self.name, "")
        path.write_text("\n".join([*lines, extra, ""]), encoding="utf-8")
