"""RabbitMQ, with an Erlang port mapper of its own."""

import os
import shutil
from pathlib import Path

from streamapp.stack.cache import from_conda_forge
from streamapp.stack.ports import HOST
from streamapp.stack.processes import Command
from streamapp.stack.servers.base import Server

# Erlang is run directly. RabbitMQ's start scripts break on a space in their own path, and the
# one that Linux packages put on PATH switches to the system's account and directories.
_ERLANG_ARGUMENTS = [
    *("-noinput", "-boot", "start_sasl", "-s", "rabbit", "boot"),
    *("+sbwt", "none", "+sbwtdcpu", "none", "+sbwtdio", "none"),  # Idle schedulers do not spin.
    *("-syslog", "logger", "[]", "-syslog", "syslog_error_logger", "false"),
    *("-start_epmd", "false", "-kernel", "inet_dist_use_interface", "{127,0,0,1}"),
]


class RabbitMQ(Server):
    port_roles = ("distribution", "epmd")

    def install(self) -> None:
        self._erl, self._plugins = _installed() or _fetch()

    def prepare(self) -> list[Command]:
        lines = [f"listeners.tcp.default = {HOST}:{self.port()}"]
        self.write_configuration(self.home / "rabbitmq.conf", lines)
        (self.home / "enabled_plugins").write_text("[].\n")
        # Relative, because its disk monitor passes this path to a shell unquoted. But 3.13 does
        # not start with a relative one.
        data = str(self.data) if any(self._plugins.glob("rabbit-3.13.*")) else self.data.name
        env = {
            "HOME": str(self.home),
            "PATH": f"{self._erl.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(self.port("epmd")),
            "ERL_LIBS": str(self._plugins),
            "ERL_MAX_PORTS": "65536",
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.home / "advanced.config"),
            "RABBITMQ_CONF_ENV_FILE": str(self.home / "rabbitmq-env.conf"),
            "RABBITMQ_CONFIG_FILE": str(self.home / "rabbitmq.conf"),
            "RABBITMQ_CONFIG_FILES": str(self.home / "conf.d"),
            "RABBITMQ_DIST_PORT": str(self.port("distribution")),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.home / "enabled_plugins"),
            "RABBITMQ_LOG_BASE": str(self.home),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_MNESIA_BASE": data,
            "RABBITMQ_NODENAME": "stack@localhost",
            "RABBITMQ_PLUGINS_DIR": str(self._plugins),
        }
        return [
            # Left to itself, Erlang starts epmd as a daemon whose pid nobody knows.
            Command(["epmd"], self.home, env),
            Command([self._erl, *_ERLANG_ARGUMENTS], self.home, env),
        ]

    def serves(self) -> bool:
        with self.connect() as connection:
            connection.sendall(b"AMQP\x00\x00\x09\x01")
            return connection.recv(1) == b"\x01"  # A method frame: Connection.Start.


def _installed() -> tuple[Path, Path] | None:
    """Erlang, and the directory that holds RabbitMQ's code."""
    erl = shutil.which("erl")
    for name in ("rabbitmq-server", "/usr/lib/rabbitmq/bin/rabbitmq-server"):
        if erl and (script := shutil.which(name)):
            plugins = Path(script).resolve().parent.parent / "plugins"
            if any(plugins.glob("rabbit-*")):
                return Path(erl), plugins
    return None


def _fetch() -> tuple[Path, Path]:
    prefix = from_conda_forge("rabbitmq-server 4.2.*")
    return prefix / "bin/erl", prefix / "lib/rabbitmq/plugins"
