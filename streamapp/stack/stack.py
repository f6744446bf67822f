"""The life cycle of a set of local servers."""

import signal
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

import psutil

from streamapp.errors import SetupError
from streamapp.stack import ports, processes
from streamapp.stack.locks import locked
from streamapp.stack.ports import HOST
from streamapp.stack.servers.base import Server
from streamapp.stack.servers.kafka import KAFKA_CLUSTER, Kafka, java_command
from streamapp.stack.servers.nats import Nats
from streamapp.stack.servers.postgres import Postgres
from streamapp.stack.servers.rabbitmq import RabbitMQ
from streamapp.stack.state import StateFile

SERVERS = ("kafka", "postgres", "nats", "rabbitmq")
START_TIMEOUT = 120.0
STOP_TIMEOUT = 10.0

# Slowest first: each boots while the next is being prepared.
_KINDS: dict[str, type[Server]] = {
    "rabbitmq": RabbitMQ,
    **dict.fromkeys(KAFKA_CLUSTER, Kafka),
    "postgres": Postgres,
    "nats": Nats,
}


class Stack:
    """Servers that live in one directory. Any process that names it can stop and start them.

    As a context manager it brings up the servers in ``names``, and takes all down at the end.
    """

    def __init__(self, directory: Path, names: Iterable[str] = SERVERS) -> None:
        self.directory = Path(directory).resolve()
        self._names = tuple(names)
        self._state = StateFile(self.directory)

    def __enter__(self) -> Self:
        self.up()
        return self

    def __exit__(self, *exception: object) -> None:
        self.down()

    @property
    def names(self) -> list[str]:
        """The servers that were ever brought up here, whether they run or not."""
        return self._state.read().servers

    @property
    def kafka_brokers(self) -> list[str]:
        return [f"{HOST}:{broker.port()}" for broker in Kafka("kafka", self._state).brokers()]

    @property
    def postgres_url(self) -> str:
        return Postgres("postgres", self._state).url

    @property
    def nats_url(self) -> str:
        return f"nats://{HOST}:{self.port('nats')}"

    @property
    def rabbitmq_url(self) -> str:
        return f"amqp://guest:guest@{HOST}:{self.port('rabbitmq')}/"

    def kafka_tool(
        self, main_class: str = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
    ) -> list[str]:
        """The command line of one of Apache's tools, by default ``kafka-consumer-groups``."""
        return [*java_command(), main_class, "--bootstrap-server", ",".join(self.kafka_brokers)]

    def port(self, label: str) -> int:
        """A server's port. Any other label reserves a further one, say for a TLS listener."""
        return ports.reserved(self._state, label)

    def configure(self, name: str, text: str) -> None:
        """From the server's next start, append ``text`` to its configuration file.

        Kafka's ``listeners`` must repeat PLAINTEXT and CONTROLLER, since the last such line wins.
        """
        with self._state.edit() as state:
            state.configuration[self._server(name).name] = text

    def up(self, names: Iterable[str] | None = None) -> None:
        """Start those that do not run, and wait until all serve. A failure undoes the starts."""
        wanted = {self._server(name).name for name in (self._names if names is None else names)}
        self._enrol(wanted)
        servers = [self._server(name) for name in _KINDS if name in wanted]
        with self._controlling(servers):
            stopped = [server for server in servers if not self.running(server.name)]
            for server in stopped:
                server.install()
            try:
                for server in stopped:
                    self._launch(server)
                self._wait_until_serving(servers)
            except BaseException:
                self._end(stopped, patience=0)
                raise

    def down(self) -> None:
        """Stop every server. Data and ports are kept for the next ``up``."""
        self._end_clients(patience=STOP_TIMEOUT)
        self.stop(*self.names)

    def discard(self) -> None:
        """Kill every server and delete its data, some of which may lie outside the directory."""
        self._end_clients(patience=0)
        self.kill(*self.names)
        for name in self.names:
            self.wipe(name)

    def adopt(self, pid: int) -> None:
        """End this process too, ahead of the servers, when the stack goes down."""
        with self._state.edit() as state:
            state.clients.append(processes.Process.of(psutil.Process(pid)))

    def start(self, *names: str) -> None:
        self.up(names)

    def stop(self, *names: str) -> None:
        """Ask for a clean shutdown, and kill what still runs after ``STOP_TIMEOUT``."""
        with self._controlling([self._server(name) for name in names]) as servers:
            self._end(servers, patience=STOP_TIMEOUT)

    def kill(self, *names: str) -> None:
        with self._controlling([self._server(name) for name in names]) as servers:
            self._end(servers, patience=0)

    def wipe(self, name: str) -> None:
        """Delete the data of a stopped server."""
        with self._controlling([self._server(name)]) as (server,):
            if self.running(name):
                raise SetupError(f"{name} is running. Stop it before wiping its data.")
            if name in self.names:
                (server.home / "initialised").unlink(missing_ok=True)
                server.erase()

    def running(self, name: str) -> bool:
        return self.pid(name) is not None

    def pid(self, name: str) -> int | None:
        started = self._state.read().processes.get(self._server(name).name)
        return started[-1].pid if started and started[-1].find() else None

    def _server(self, name: str) -> Server:
        if name not in _KINDS:
            raise SetupError(f"There is no server {name!r}. Choose from {', '.join(SERVERS)}.")
        return _KINDS[name](name, self._state)

    def _enrol(self, wanted: set[str]) -> None:
        with self._state.edit() as state:
            new_brokers = wanted.intersection(KAFKA_CLUSTER).difference(state.servers)
            if new_brokers not in (set(), {"kafka"}, set(KAFKA_CLUSTER)):
                raise SetupError(
                    "The number of Kafka brokers is fixed at their first start. "
                    f"For three, bring up {', '.join(KAFKA_CLUSTER)} together in a new directory."
                )
            for name in wanted.difference(state.servers):
                home = self._server(name).home
                if home.is_file() or any(file.name != "lock" for file in home.glob("*")):
                    raise SetupError(
                        f"{home} exists and is not this stack's. "
                        "Move it away, or use another directory."
                    )
            state.servers = sorted(wanted.union(state.servers))

    @contextmanager
    def _controlling(self, servers: Sequence[Server]) -> Iterator[Sequence[Server]]:
        # A lock for each, so that one server can be stopped while another is starting.
        with ExitStack() as locks:
            for home in sorted({server.home for server in servers}):
                locks.enter_context(locked(home / "lock"))
            yield servers

    def _launch(self, server: Server) -> None:
        self._end([server], patience=0)  # A crashed server may have left its helpers.
        for port in map(server.port, ("", *server.port_roles)):
            if not ports.is_free(port):
                raise SetupError(
                    f"{server.name} cannot start: another program listens on its port, {port}. "
                    "End that program, or use a new directory for the stack."
                )
        initialised = server.home / "initialised"
        if not initialised.exists():
            server.erase()
            server.initialise()
            initialised.touch()
        if server.log.exists():
            server.log.replace(server.log.with_suffix(".previous.log"))
        started: list[processes.Process] = []
        try:
            for command in server.prepare():
                started.append(command.spawn(server.log))
            with self._state.edit() as state:
                state.processes[server.name] = started
        except BaseException:
            processes.kill(started)
            raise

    def _wait_until_serving(self, servers: Sequence[Server]) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        waiting = list(servers)
        while waiting := [server for server in waiting if not _serves(server)]:
            for server in waiting:
                if not self.running(server.name):
                    raise _failure(server, "exited while starting")
                if time.monotonic() > deadline:
                    raise _failure(server, f"did not serve within {START_TIMEOUT:.0f} s")
            time.sleep(0.05)

    def _end_clients(self, *, patience: float) -> None:
        clients = self._state.read().clients
        for client in clients:
            client.send(signal.SIGTERM)
        processes.wait_for_exit(clients, patience)
        processes.kill(clients)

    def _end(self, servers: Sequence[Server], *, patience: float) -> None:
        recorded = self._state.read().processes
        running = [(server, recorded[server.name]) for server in servers if server.name in recorded]
        if not running:
            return
        everyone = [each for _, started in running for one in started for each in one.family()]
        try:
            if patience:
                for server, started in running:
                    started[-1].send(server.stop_signal)
                    started[-1].send(signal.SIGCONT)  # A test may have frozen it.
                processes.wait_for_exit([started[-1] for _, started in running], patience)
        finally:
            processes.kill(everyone)
        with self._state.edit() as state:
            for server, _ in running:
                del state.processes[server.name]


def _serves(server: Server) -> bool:
    with suppress(OSError):
        return server.serves()
    return False


def _failure(server: Server, what: str) -> SetupError:
    log = processes.tail(server.log.read_text(errors="replace"))
    return SetupError(f"{server.name} {what}. Its log, {server.log}, ends:\n{log}")
