"""RabbitMQ, with an Erlang port mapper of its own."""

import os
import shutil
from pathlib import Path

from streamapp.stack.cache import from_conda_forge
from streamapp.stack.ports import HOST
from streamapp.stack.processes import Command
from streamapp.stack.servers.base import Server

# Linux packages put a wrapper on PATH that switches to the system's account and directories.
_BEHIND_THE_WRAPPER = "/usr/lib/rabbitmq/bin/rabbitmq-server"

_ERLANG_FLAGS = (
    "+sbwt none +sbwtdcpu none +sbwtdio none"  # Idle schedulers sleep rather than spin.
    " -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
)


class RabbitMQ(Server):
    port_roles = ("distribution", "epmd")

    def install(self) -> None:
        server = shutil.which(_BEHIND_THE_WRAPPER) or shutil.which("rabbitmq-server")
        epmd = shutil.which("epmd")
        if server and epmd:
            self._server, self._epmd = Path(server), Path(epmd)
        else:
            prefix = from_conda_forge("rabbitmq-server", "4.2.*")
            self._server = prefix / "lib/rabbitmq/sbin/rabbitmq-server"
            self._epmd = prefix / "bin/epmd"

    def prepare(self) -> list[Command]:
        lines = [f"listeners.tcp.default = {HOST}:{self.port()}"]
        self.write_configuration(self.home / "rabbitmq.conf", lines)
        (self.home / "enabled_plugins").write_text("[].\n")
        env = {
            "HOME": str(self.home),
            "PATH": f"{self._epmd.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(self.port("epmd")),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.home / "advanced.config"),
            "RABBITMQ_CONF_ENV_FILE": str(self.home / "rabbitmq-env.conf"),
            "RABBITMQ_CONFIG_FILE": str(self.home / "rabbitmq.conf"),
            "RABBITMQ_DIST_PORT": str(self.port("distribution")),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.home / "enabled_plugins"),
            "RABBITMQ_LOG_BASE": str(self.home),
            "RABBITMQ_LOGS": "-",
            # Relative, because its disk monitor passes this path to a shell unquoted.
            "RABBITMQ_MNESIA_BASE": self.data.name,
            "RABBITMQ_NODENAME": "stack@localhost",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": _ERLANG_FLAGS,
            # Makes the start script exec the server, so that the pid is the server's own.
            "RUNNING_UNDER_SYSTEMD": "true",
        }
        # Left to itself, Erlang starts epmd as a daemon whose pid nobody knows.
        return [Command([self._epmd], self.home, env), Command([self._server], self.home, env)]

    def serves(self) -> bool:
        with self.connect() as connection:
            connection.sendall(b"AMQP\x00\x00\x09\x01")
            return connection.recv(1) == b"\x01"  # A method frame: Connection.Start.
