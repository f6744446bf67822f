"""Makes connections to whichever of a URL's hosts serves."""

import asyncio
import os
import random
from contextlib import suppress

import asyncpg

from streamapp.connections.causes import why_not_connected
from streamapp.connections.postgres.connection import INTERRUPTIONS, Connection
from streamapp.connections.postgres.faults import DRIVER_ERRORS, sqlstate
from streamapp.connections.postgres.url import Host, Url
from streamapp.errors import SetupError, Unavailable
from streamapp.redaction import explain
from streamapp.settings.model import PostgresSettings

QUERY_SECONDS = 120.0
"""The deadline of a query that gives no ``timeout`` of its own."""

_SESSION = (
    # Otherwise a terminated connection's query runs on, with its locks, until it has a result.
    "client_connection_check_interval = '2s'",
    # A plan kept from when a table was small would go on scanning it as it grows.
    "plan_cache_mode = force_custom_plan",
    # Compiling costs more than a short statement can gain.
    "jit = off",
)
# A setting's name, value, syntax, or that it cannot be changed.
_BAD_SETTING = ("42704", "42602", "22023", "42601", "55P02")


class Dialer:
    """Tries the hosts in turn, and the next time starts with the one that served."""

    def __init__(self, url: Url, settings: PostgresSettings) -> None:
        self.url = url
        self.current: Host | None = None
        """The host of the latest connection."""
        self._settings = settings
        self._hosts = random.sample(url.hosts, len(url.hosts)) if url.shuffle else [*url.hosts]

    async def connect(self, name: str) -> Connection:
        for key, path in self.url.files.items():
            if not os.access(path, os.R_OK):
                raise SetupError(f"cannot read {path}, which PostgreSQL's URL has as {key}")
        errors: dict[Host, Exception] = {}
        hosts = [*self._hosts]
        for target in self.url.targets:
            for host in hosts:
                try:
                    return await self._open(host, target)
                except (*DRIVER_ERRORS, asyncpg.TargetServerAttributeNotMatched) as error:
                    self._refuse_if_ours(error, name)
                    errors[host] = error
                except (ValueError, OverflowError):  # its text may quote a secret
                    raise SetupError(
                        f"cannot read the address of {name}: correct its URL, or PGHOST and PGPORT"
                    ) from None
            hosts = [host for host in hosts if _is_other_kind(errors[host])]
        reasons = (self._reason(host, errors[host]) for host in self.url.hosts)
        raise Unavailable(name, "; ".join(reasons)) from errors[self.url.hosts[-1]]

    async def _open(self, host: Host, target: str) -> Connection:
        settings = self._settings
        try:
            async with asyncio.timeout(self.url.connect_timeout):
                connection = await asyncpg.connect(
                    self.url.dsn,
                    host=host.name,
                    port=host.port,
                    password=settings.password.get_secret_value() if settings.password else None,
                    server_settings=self.url.server_settings,
                    target_session_attrs=target,  # type: ignore[call-overload]
                    timeout=None,
                    command_timeout=QUERY_SECONDS,
                    statement_cache_size=0 if settings.pgbouncer else 100,
                    connection_class=Connection,
                )
                assert isinstance(connection, Connection)
                await self._tune(connection)
        except INTERRUPTIONS:
            # Also when the caller gave up first, or a short deadline would never get past it.
            self._hosts.sort(key=lambda other: other == host)
            raise
        self._hosts.sort(key=lambda other: other != host)
        self.current = connection.host = host
        return connection

    async def _tune(self, connection: Connection) -> None:
        try:
            connection.set_socket_options(self.url.socket_options)
            for setting in () if self._settings.pgbouncer else _SESSION:
                with suppress(asyncpg.UndefinedObjectError, asyncpg.InvalidParameterValueError):
                    await connection.execute(f"SET {setting}")
        except BaseException:
            connection.terminate()
            raise

    def _refuse_if_ours(self, error: Exception, name: str) -> None:
        """Waiting cures nothing that the driver, the server or a pooler finds wrong in the URL."""
        if isinstance(error, asyncpg.ClientConfigurationError):
            raise SetupError(f"the URL of {name} cannot be used: {explain(error)}") from None
        if self.url.server_settings and (
            sqlstate(error) in _BAD_SETTING or "unsupported startup parameter" in str(error)
        ):
            raise SetupError(
                f"the server refuses a parameter in the URL of {name} ({explain(error)}): "
                f"correct or remove {' or '.join(self.url.server_settings)}"
            ) from None

    def _reason(self, host: Host, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"no connection to {host} in {self.url.connect_timeout:g} s"
        if isinstance(error, OSError | asyncpg.ConnectionDoesNotExistError):
            reason = why_not_connected(error, if_closed="it may not trust the client certificate")
            return f"cannot connect to {host}: {reason}"
        if _is_other_kind(error):
            return f"{host} is not {self.url.targets[0]}, as target_session_attrs asks"
        return f"{host}: {explain(error)}" if len(self._hosts) > 1 else explain(error)


def _is_other_kind(error: Exception) -> bool:
    return isinstance(error, asyncpg.TargetServerAttributeNotMatched)
