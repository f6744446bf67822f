"""Starting and ending programs, including those that another process started."""

import os
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import psutil

from streamapp.errors import SetupError

# The user's settings for their own servers must not reach ours.
_FOREIGN_SETTINGS = ("PG", "RABBITMQ_", "ERL_")

_children: list[subprocess.Popen[bytes]] = []


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    cwd: Path | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    account: Account | None = None

    def run(self, *, timeout: float = 120) -> str:
        """Run to the end and return the output. Nothing of it survives an interruption."""
        program = Path(self.arguments[0]).name
        with self._open(subprocess.PIPE) as child:
            try:
                output = child.communicate(timeout=timeout)[0].decode(errors="replace")
            except BaseException as error:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                if isinstance(error, subprocess.TimeoutExpired):
                    raise SetupError(f"{program} did not finish in {timeout:.0f} s.") from None
                raise
        if child.returncode:
            raise SetupError(f"{program} failed with status {child.returncode}:\n{tail(output)}")
        return output

    def spawn(self, log: Path) -> "Process":
        """Start in the background, in a session that outlives this process and its terminal."""
        with log.open("ab") as file:
            child = self._open(file.fileno())
        _children.append(child)
        return Process.of(psutil.Process(child.pid))

    def _open(self, output: int) -> subprocess.Popen[bytes]:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_FOREIGN_SETTINGS)}
        identity: dict[str, Any] = {}
        if self.account:
            identity = {"user": self.account.uid, "group": self.account.gid, "extra_groups": []}
        try:
            return subprocess.Popen(
                self.arguments,
                cwd=self.cwd,
                env={**inherited, **self.env},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **identity,
            )
        except OSError as error:
            raise SetupError(f"Cannot run {self.arguments[0]}: {error.strerror}.") from error


@dataclass(frozen=True)
class Process:
    """A pid with its start time, which tells it from a later process given the same pid."""

    pid: int
    started: float

    @classmethod
    def of(cls, process: psutil.Process) -> Self:
        # Linux counts from boot, so its absolute times move whenever the clock is set.
        origin = psutil.boot_time() if psutil.LINUX else 0.0
        return cls(process.pid, round(process.create_time() - origin, 2))

    def find(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            # A zombie with threads still holds its ports and files.
            ended = process.status() == psutil.STATUS_ZOMBIE and (
                not psutil.LINUX or process.num_threads() <= 1
            )
            if not ended and Process.of(process) == self:
                return process
        return None

    def send(self, number: signal.Signals) -> None:
        if process := self.find():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def family(self) -> list["Process"]:
        """This process and its descendants, as far as they are alive."""
        members = []
        with suppress(psutil.NoSuchProcess):
            if process := self.find():
                for member in (process, *process.children(recursive=True)):
                    with suppress(psutil.NoSuchProcess):
                        members.append(Process.of(member))
        return members


def wait_for_exit(processes: Sequence[Process], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while any(process.find() for process in processes) and time.monotonic() < deadline:
        time.sleep(0.02)
    for child in _children:
        child.poll()  # Collects the zombies.


def kill(processes: Iterable[Process]) -> None:
    """End the processes and their descendants at once."""
    doomed = []
    for process in processes:
        process.send(signal.SIGSTOP)  # So that it starts no child that we would miss.
        doomed += process.family()
    for process in doomed:
        process.send(signal.SIGKILL)
    wait_for_exit(doomed, timeout=30)


def tail(text: str) -> str:
    # Java's stack frames would crowd out the line that gives the cause.
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("\tat ")]
    return "\n".join(f"    {line[:600]}" for line in lines[-20:])
