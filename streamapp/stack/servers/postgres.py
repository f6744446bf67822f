"""PostgreSQL, which refuses to run as root and so borrows an account from a root user."""

import os
import pwd
import re
import shutil
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

from streamapp.errors import SetupError
from streamapp.stack.cache import cache_directory, from_conda_forge
from streamapp.stack.ports import HOST
from streamapp.stack.processes import Account, Command
from streamapp.stack.servers.base import Server

OLDEST_VERSION = 14

# Root's home, among others, is closed to the borrowed account. These places are open to it.
_OPEN_CACHE = Path("/var/cache/streamapp")
_OPEN_DATA = Path("/var/tmp")
_OPEN_DATA_PREFIX = "streamapp-postgres-"


class Postgres(Server):
    stop_signal = signal.SIGINT  # After SIGTERM it would wait for its clients to leave.

    @property
    def url(self) -> str:
        return f"postgresql://postgres:{self.token('postgres')}@{HOST}:{self.port()}/postgres"

    def install(self) -> None:
        self._programs = _installed() or _fetch()

    def initialise(self) -> None:
        if _reachable(self.home):
            self.data.mkdir()
        else:
            self._link_to_open_directory()
        data = self.data.resolve()
        password = data.with_name("password")
        password.touch(mode=0o600)
        password.write_text(self.token("postgres"))
        if account := _account():
            for path in (data, password):
                os.chown(path, account.uid, account.gid)
        options = ["--username=postgres", f"--pwfile={password}", "--auth=scram-sha-256"]
        self._command("initdb", *options, "--encoding=UTF8", "--locale=C", "--no-sync").run()
        password.unlink()
        with (data / "postgresql.conf").open("a") as file:
            file.write("include 'stack.conf'\n")

    def prepare(self) -> list[Command]:
        if not self.data.exists():
            raise SetupError(
                f"PostgreSQL's data in {self.data.resolve()} is gone. "
                f"Delete {self.home} to start with an empty database."
            )
        lines = [
            f"listen_addresses = '{HOST}'",
            f"port = {self.port()}",
            "unix_socket_directories = ''",
            "max_connections = 300",
            "timezone = 'UTC'",
        ]
        self.write_configuration(self.data / "stack.conf", lines)
        (self.data / "stack.conf").chmod(0o644)
        # A killed server leaves this behind, saying "ready" and naming a pid that may be reused.
        (self.data / "postmaster.pid").unlink(missing_ok=True)
        return [self._command("postgres")]

    def serves(self) -> bool:
        return b"\nready" in (self.data / "postmaster.pid").read_bytes()

    def erase(self) -> None:
        if self.data.is_symlink():
            self.data.unlink()
            _delete_abandoned_data()
        super().erase()

    def _command(self, program: str, *options: str) -> Command:
        data = self.data.resolve()
        arguments = [str(self._programs / program), "-D", str(data), *options]
        return Command(arguments, data, {"LC_ALL": "C"}, _account())

    def _link_to_open_directory(self) -> None:
        _delete_abandoned_data()
        directory = Path(tempfile.mkdtemp(prefix=_OPEN_DATA_PREFIX, dir=_OPEN_DATA))
        directory.chmod(0o755)
        (directory / "data").mkdir()
        self.data.symlink_to(directory / "data")
        (directory / "owner").symlink_to(self.data)


def _delete_abandoned_data() -> None:
    """Deleting a stack's directory does not delete the data that it only linked to."""
    for owner in _OPEN_DATA.glob(f"{_OPEN_DATA_PREFIX}*"):
        with suppress(OSError):
            link = owner / "owner"
            ours = owner.lstat().st_uid == os.geteuid() and link.is_symlink()
            if ours and link.resolve() != (owner / "data").resolve():
                shutil.rmtree(owner)


def _account() -> Account | None:
    if os.geteuid() != 0:
        return None
    for name in ("postgres", "nobody"):
        with suppress(KeyError):
            entry = pwd.getpwnam(name)
            return Account(entry.pw_uid, entry.pw_gid)
    raise SetupError("PostgreSQL does not run as root. Add an account named postgres or nobody.")


def _reachable(path: Path) -> bool:
    existing = (each for each in (path, *path.parents) if each.exists())
    return _account() is None or all(each.stat().st_mode & 0o001 for each in existing)


def _installed() -> Path | None:
    on_path = shutil.which("initdb")
    candidates = [Path(on_path).resolve()] if on_path else []
    for pattern in ("lib/postgresql/*/bin/initdb", "pgsql-*/bin/initdb"):
        candidates += sorted(Path("/usr").glob(pattern), reverse=True)
    for initdb in candidates:
        with suppress(SetupError):
            ask = Command([initdb.with_name("postgres"), "--version"], Path("/"), {}, _account())
            version = re.search(r"\d+", ask.run())
            if version and int(version[0]) >= OLDEST_VERSION:
                return initdb.parent
    return None


def _fetch() -> Path:
    cache = cache_directory() if _reachable(cache_directory()) else _OPEN_CACHE
    prefix = from_conda_forge("postgresql 18.*", cache=cache)
    if _account():
        for directory in (cache, prefix):
            directory.chmod(0o755)  # Whatever root's umask.
    return prefix / "bin"
