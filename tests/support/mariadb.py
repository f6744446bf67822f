"""A throwaway MariaDB on loopback: Debian's package, unpacked into the cache."""

import os
import socket
from contextlib import asynccontextmanager, closing, contextmanager, suppress

import asyncmy

from streamapp.stack import ports
from streamapp.stack.processes import Command
from tests.support import debian
from tests.support.serving import serving

_SYSTEM_TABLES = ("mysql_system_tables", "mysql_performance_tables", "mysql_system_tables_data")


class MariaDb:
    def __init__(self):
        self.port = ports.free_port()

    @asynccontextmanager
    async def session(self, database=None):
        """A function that runs a script as root, and returns its first statement's rows."""
        options = {"host": ports.HOST, "port": self.port, "database": database}
        with closing(await asyncmy.connect(user="root", autocommit=True, **options)) as connection:

            async def run(script):
                async with connection.cursor() as cursor:
                    await cursor.execute(script)
                    return list(await cursor.fetchall())

            yield run

    def answers(self):
        with suppress(OSError), socket.create_connection((ports.HOST, self.port), 30) as link:
            return bool(link.recv(1))
        return False


@contextmanager
def mariadb(directory, *options):
    """``options`` are more of the server's."""
    root, server = debian.unpacked("mariadb-server-core"), MariaDb()
    share, env = root / "usr/share/mysql", debian.libraries(root)
    (directory / "data/mysql").mkdir(parents=True)
    program = [root / "usr/sbin/mariadbd", "--no-defaults", f"--datadir={directory}/data"]
    program += [f"--lc-messages-dir={share}", "--innodb-log-file-size=8M"]
    program += ["--innodb-flush-log-at-trx-commit=0", *["--user=root"] * (os.geteuid() == 0)]
    # What mariadb-install-db does, which needs the client's package too.
    scripts = "".join((share / f"{name}.sql").read_text() for name in _SYSTEM_TABLES)
    (directory / "setup.sql").write_text(f"USE mysql;\nSET @auth_root_socket=NULL;\n{scripts}")
    Command(["sh", "-c", '"$@" --bootstrap <setup.sql', "sh", *program], directory, env).run()
    listen = [f"--bind-address={ports.HOST}", f"--port={server.port}", "--socket=socket"]
    command = Command([*program, *listen, "--skip-name-resolve", *options], directory, env)
    with serving(command, directory / "mariadb.log", server.answers):
        yield server
