"""NATS with JetStream."""

import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from streamapp.errors import SetupError
from streamapp.stack.cache import FETCH_TIMEOUT, cache_directory, fetched, from_conda_forge
from streamapp.stack.ports import HOST
from streamapp.stack.processes import Command
from streamapp.stack.servers.base import Server

GO_MODULE = "github.com/nats-io/nats-server/v2@v2.15.3"


class Nats(Server):
    def install(self) -> None:
        self._program = (
            shutil.which("nats-server")
            or shutil.which("/usr/sbin/nats-server")
            or fetched(cache_directory() / "nats", "NATS", _fetch) / "nats-server"
        )

    def prepare(self) -> list[Command]:
        lines = [
            f'listen: "{HOST}:{self.port()}"',
            "max_payload: 8MB",
            # Streams reserve their max_bytes against this, by default a share of the free disk.
            f'jetstream {{ store_dir: "{self.data.name}", max_file_store: 1TB }}',
        ]
        self.write_configuration(self.home / "nats.conf", lines)
        return [Command([self._program, "--config", "nats.conf"], self.home)]

    def serves(self) -> bool:
        # The server recovers its streams before it greets anyone.
        with self.connect() as connection:
            return connection.recv(4) == b"INFO"


def newest() -> Path:
    """A directory with the newest server that is tested. Put it first on PATH to use it."""

    def build(target: Path) -> None:
        with TemporaryDirectory(dir=target) as scratch:
            _build(target, Path(scratch))

    version = GO_MODULE.partition("@v")[2]
    return fetched(cache_directory() / f"nats-{version}", f"NATS {version}", build)


def _fetch(target: Path) -> None:
    """conda-forge has no server. Debian's takes seconds to unpack; a build takes a minute."""
    with TemporaryDirectory(dir=target) as scratch:
        with suppress(SetupError):
            return _unpack_debian_package(target, Path(scratch))
        return _build(target, Path(scratch))


def _unpack_debian_package(target: Path, scratch: Path) -> None:
    # With package lists of its own, apt needs no root and leaves the system's alone.
    (scratch / "lists/partial").mkdir(parents=True)
    (scratch / "apt.conf").write_text(
        "#clear APT::Update::Pre-Invoke;\n"
        "#clear APT::Update::Post-Invoke;\n"
        "#clear APT::Update::Post-Invoke-Success;\n"
    )
    apt = ["apt-get", "--quiet", "--config-file", "apt.conf"]
    apt += ["-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
    Command([*apt, "update"], scratch).run(timeout=FETCH_TIMEOUT)
    Command([*apt, "download", "nats-server"], scratch).run(timeout=FETCH_TIMEOUT)
    Command(["dpkg-deb", "--extract", *scratch.glob("*.deb"), "root"], scratch).run()
    programs = list(scratch.glob("root/usr/*bin/nats-server"))
    if not programs:
        raise SetupError("The package nats-server holds no server.")
    programs[0].rename(target / "nats-server")


def _build(target: Path, scratch: Path) -> None:
    go = shutil.which("go") or from_conda_forge("go-nocgo >=1.24") / "bin/go"
    env = {
        "CGO_ENABLED": "0",
        "GOBIN": str(target),
        "GOCACHE": str(scratch / "cache"),
        "GOFLAGS": "-modcacherw",  # Lets us delete the sources afterwards.
        "GOMODCACHE": str(scratch / "modules"),
        "GOPATH": str(scratch / "go"),
        "GOTOOLCHAIN": "auto",
    }
    Command([go, "install", GO_MODULE], scratch, env).run(timeout=FETCH_TIMEOUT)
