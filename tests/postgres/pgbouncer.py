"""A real PgBouncer in transaction mode: the installed one, or Debian's, unpacked into the cache."""

import os
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

from streamapp.stack import ports, processes
from streamapp.stack.processes import Command
from tests.support import debian

_SETTINGS = """
[databases]
* = host={url.hostname} port={url.port} user={url.username} password={url.password}
[pgbouncer]
listen_addr = {host}
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
"""


@contextmanager
def pgbouncer(url, directory):
    """Starts one in front of `url`, and gives the URL through it. It listens a moment later."""
    port, parts = ports.free_port(), urlsplit(url)
    settings = directory / "pgbouncer.ini"
    settings.write_text(_SETTINGS.format(url=parts, host=ports.HOST, port=port))
    program, env = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer"), {}
    if not program:
        root = debian.unpacked("pgbouncer")
        program = root / "usr/sbin/pgbouncer"
        env = debian.libraries(root)
    user = ["--user", "nobody"] if os.geteuid() == 0 else []
    process = Command([program, *user, settings], directory, env).spawn(directory / "pgbouncer.log")
    try:
        yield url.replace(f":{parts.port}/", f":{port}/")
    finally:
        processes.kill([process])
