"""Connections to MariaDB or MySQL, with the server's errors sorted by whose fault they are."""

import asyncio
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import asyncmy
from asyncmy.errors import MySQLError

from streamapp import DependencyDown, PermanentError, SetupError, TransientError, Unavailable

MOST_CONNECTIONS = 10
CONNECT_TIMEOUT = 5.0
ROW_LOCK_TIMEOUT = 10
_TIMEOUT = ROW_LOCK_TIMEOUT + 5.0
_LONGEST_IDLE = 30.0
"""Servers and firewalls drop idle connections without a word."""

# Whatever the server's defaults: a value is refused rather than cut, and a backslash escapes.
# A short wait for a table's lock keeps our statements from piling up behind an ALTER TABLE.
_SESSION = (
    "SET SESSION sql_mode = 'STRICT_ALL_TABLES', lock_wait_timeout = 1, "
    f"innodb_lock_wait_timeout = {ROW_LOCK_TIMEOUT}"
)

_DENIED = {1044, 1142, 1143}
_MISSING = {1049, 1054, 1146}
# Read-only, out of space or memory, past a quota, an expired password, a cluster node not ready.
_NOBODYS_FAULT = {1036, 1290, 1792, 1836, 1021, 1030, 1037, 1041, 1114, 1226, 1820, 1047}
# A lock wait, a deadlock, a shutdown, a killed statement or connection.
_INTERRUPTED = {1205, 1213, 1053, 1317, 1927, 4031}
# Too long, out of range, or not in the column's character set.
_BAD_DATA = {1264, 1265, 1267, 1292, 1366, 1406, 3854, 3988}
_DRIVERS_OWN = range(2000, 3000)

_FILES = ("ssl_ca", "ssl_cert", "ssl_key")
_PARAMETERS = ("ssl", *_FILES, "unix_socket", "allow_public_key_retrieval", "charset")
_SWITCH = {"true": True, "1": True, "false": False, "0": False}


class Denied(Unavailable):
    """The account lacks a right."""


class Missing(Unavailable):
    """There is no such table or column."""


@dataclass(frozen=True)
class Result:
    rows: list[Any]
    count: int
    """How many were read or changed."""


class Client:
    """A bounded pool. Each statement commits by itself, and has a deadline."""

    def __init__(self, url: str, name: str) -> None:
        self._name = name
        try:
            self._options = _options(url)
        except ValueError as error:
            raise SetupError(f"pipelines.alarms.dashboard.url: {error}") from None
        self.database: str = self._options["database"]
        self._slots = asyncio.Semaphore(MOST_CONNECTIONS)
        self._idle: list[tuple[asyncmy.Connection, float]] = []

    @staticmethod
    def literal(text: str) -> str:
        """In hex, which no character set or SQL mode can read as anything but the text."""
        return f"_utf8mb4 X'{text.encode(errors='replace').hex()}'"

    async def run(self, statement: str) -> Result:
        async with self._slots:
            return await self.look(statement)

    async def look(self, statement: str) -> Result:
        """Like `run`, but for checks: it does not queue behind busy handlers."""
        connection = await self._connection()
        try:
            async with asyncio.timeout(_TIMEOUT):
                cursor = connection.cursor()
                count = await cursor.execute(statement)
                result = Result(list(await cursor.fetchall()), count)
        except BaseException as error:
            connection.close()
            self._drop_idle()  # they may lead to the same silent or demoted server
            if isinstance(error, MySQLError | OSError):
                raise self._as_ours(error) from error
            raise
        self._idle.append((connection, time.monotonic()))
        return result

    async def close(self) -> None:
        while self._idle:
            with suppress(MySQLError, OSError):  # a goodbye spares the server's log a warning
                await self._idle.pop()[0].ensure_closed()

    async def _connection(self) -> asyncmy.Connection:
        while self._idle and time.monotonic() - self._idle[0][1] > _LONGEST_IDLE:
            await self._idle.pop(0)[0].ensure_closed()
        if self._idle:
            return self._idle.pop()[0]
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                connection: asyncmy.Connection = await asyncmy.connect(
                    autocommit=True, init_command=_SESSION, **self._options
                )
        except (MySQLError, OSError) as error:
            raise Unavailable(self._name, _reason(error)) from error
        return connection

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    def _as_ours(self, error: Exception) -> Exception:
        code, reason = error.args[0] if error.args else None, _reason(error)
        if code in _DENIED:
            return Denied(self._name, reason)
        if code in _MISSING:
            return Missing(self._name, reason)
        if code in _NOBODYS_FAULT:
            return Unavailable(self._name, reason)
        if code in _BAD_DATA:
            return PermanentError(f"{self._name} refuses the data: {reason}")
        if isinstance(error, OSError) or code in _INTERRUPTED or code in _DRIVERS_OWN:
            return DependencyDown(self._name, reason)
        return TransientError(f"{self._name}: {reason}")


def _reason(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return str(error.args[-1]) if error.args else type(error).__name__


def _options(url: str) -> dict[str, Any]:
    """The driver's arguments. No error quotes the URL, which has the password."""
    try:
        parts = urlsplit(url)
        port = parts.port or 3306
        if parts.fragment or "@" in parts.path or not parts.username or len(parts.path) < 2:
            raise ValueError
    except ValueError:
        raise ValueError(
            "expected mariadb://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with any of / ? # [ ] in the password percent-encoded"
        ) from None
    query = {key.replace("-", "_"): value for key, value in parse_qsl(parts.query)}
    if unknown := query.keys() - _PARAMETERS:
        raise ValueError(f"{min(unknown)} is unknown; there are {', '.join(_PARAMETERS)}")
    return {
        "host": parts.hostname or "localhost",
        "port": port,
        "unix_socket": query.get("unix_socket"),
        "user": unquote(parts.username),
        "password": unquote(parts.password or "").encode(),
        "database": unquote(parts.path[1:]),
        "charset": "utf8mb4",  # whatever the URL says: the server converts to the column's
        "ssl": _tls(query),
        "allow_public_key_retrieval": _is_on(query, "allow_public_key_retrieval"),
    }


def _tls(query: dict[str, str]) -> ssl.SSLContext | None:
    authority, certificate, key = files = [query.get(name) for name in _FILES]
    if not (_is_on(query, "ssl") or any(files)):
        return None
    if key and not certificate:
        raise ValueError("ssl_key is of no use alone: add ssl_cert")
    try:
        context = ssl.create_default_context(cafile=authority)
        if certificate:
            context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise ValueError(
            f"cannot load {', '.join(filter(None, files))}: {error.strerror}"
        ) from None
    return context


def _is_on(query: dict[str, str], name: str) -> bool:
    if (value := _SWITCH.get(query.get(name, "false").lower())) is None:
        raise ValueError(f"{name} must be true or false")
    return value
